"""Choosing the model that best finds items like the query."""

from dataclasses import replace
from itertools import product

import numpy as np

from xmodal._models.selection.candidates import Candidate, Recipe, feature_options
from xmodal._models.selection.contest import BLEND_GAIN, Outcome
from xmodal._models.selection.cross_validation import CrossValidation
from xmodal._models.selection.pairs import (
    broad_cca,
    cca_on,
    choose_for_pairs,
    pairs_are_hard,
    tune_cca,
)
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.screening import Screened, nth_best, screen_by_labels, screen_by_pairs
from xmodal._validation.balance import label_share, other_examples
from xmodal._validation.thresholds import CLEAR

#: With more labels than this, MDLL takes the place of SemanticMatching. `Contrastive` is never
#: tried for topics: in validation, blending it in gained 0.001 MAP at most.
MAX_LABELS = 256
#: Fewer labelled items than this cannot rank maps. Nor can pairs, which favour too fine a kernel.
SCREENING_LABELS = 200
#: With more groups than this, a blend gains too little to be worth fitting several models.
MAX_BLENDED = 20_000
#: The shares of a blend that go to a runner-up.
RUNNER_UP_SHARES = (0.1, 0.4)
#: Where pairs are easy to find: the ridge of a CCA for topics, and the share of a broad one in it.
TOPIC_RIDGE, BROAD_SHARE = 3.0, 0.4
#: The shares of a blend with aligned views that go to what is learned, and what the blend may lose
#: on unseen labels or in finding pairs.
LEARNED_SHARES, TOLERANCE = (1.0, 0.8, 0.6, 0.4, 0.25, 0.12, 0.05), 0.003
#: The share of the time for a first stage, where a second follows.
FIRST_STAGE = 0.6


def choose_for_topics(validation: CrossValidation, *, keep_pairs: bool) -> Outcome:
    """A model of the labels, a model of the pairs, or their blend if only some pairs have labels.

    With `keep_pairs`, aligned views must go on finding their pairs as well as they did.
    """
    sample, data = validation.sample, validation.sample.data
    if data.untrained:
        return _from_aligned(validation, keep_pairs)
    if data.labels is None:
        return Outcome(_from_pairs(validation, screen_by_pairs(sample)), validation.pairs)
    contest = validation.topics
    if not data.partly_labelled:
        return Outcome(_from_labels(validation, screen_by_labels(sample)), contest)

    with sample.clock.until(FIRST_STAGE):
        unsupervised = _from_pairs(validation, screen_by_pairs(sample))
    if len(data.labelled) >= SCREENING_LABELS:
        supervised = _from_labels(validation, screen_by_labels(sample))
    else:
        likeliest = [Screened(feature_options(columns)[0]) for columns in data.columns]
        supervised = Candidate.of(_label_model(sample, likeliest))
    contest.scores(unsupervised)
    examples = other_examples(data.labels[data.labelled])
    share = label_share(
        examples, lambda share: contest.scores(unsupervised.mixed(supervised, share))
    )
    return Outcome(unsupervised.mixed(supervised, share), contest)


def _from_pairs(validation: CrossValidation, ranked: list[list[Screened]]) -> Candidate:
    """No score tells topics without labels, but strong ridges and broad directions favour them."""
    sample, pairs, maps = validation.sample, validation.pairs, nth_best(ranked, 0)
    pairs.offer(Candidate.of(cca_on(maps)))
    winner = Candidate.of(broad_cca(pairs, sample, ranked))
    if pairs.leader and not pairs_are_hard(pairs, sample, ranked):
        smooth = cca_on([replace(entry, ridge=TOPIC_RIDGE) for entry in maps])
        winner = Candidate.of(smooth).mixed(winner, BROAD_SHARE)
    pairs.scores(winner)
    return winner


def _from_labels(validation: CrossValidation, ranked: list[list[Screened]]) -> Candidate:
    """The label model on the best maps, unless its average over maps, a rival or a blend gains."""
    sample, contest = validation.sample, validation.topics
    first, second, third = (
        Candidate.of(_label_model(sample, nth_best(ranked, n))) for n in range(3)
    )
    if not contest.offer(first):
        return first
    blends = sample.data.n_groups <= MAX_BLENDED
    if first.recipes[0].model == "MDLL":
        tune_cca(contest, ranked)
    elif blends and len({first, second, third}) > 1:
        contest.offer(first.mixed(second, 1 / 2).mixed(third, 1 / 3), 0)
    rivals = [Candidate.of(cca_on(nth_best(ranked, 0)))]
    if len(ranked) == 2:
        rivals.append(Candidate.of(Recipe("MDLL", first.recipes[0].features)))
    for rival in rivals:
        contest.offer(rival)
    leader = contest.leader or first
    if blends and not sample.data.partly_labelled:
        for rival, share in product(rivals, RUNNER_UP_SHARES):
            contest.offer(leader.mixed(rival, share), CLEAR, BLEND_GAIN)
    return contest.leader or first


def _label_model(sample: Sample, maps: list[Screened]) -> Recipe:
    assert sample.labels is not None
    many = len(np.unique(sample.labels.sets.indices)) > MAX_LABELS and len(maps) == 2
    return Recipe("MDLL" if many else "SemanticMatching", tuple(entry.features for entry in maps))


def _from_aligned(validation: CrossValidation, keep_pairs: bool) -> Outcome:
    """Blend a model of the labels into aligned views, as far as that costs them nothing.

    An encoder finds classes that no training row has, and each item's own pair. A model of the
    training labels forgets both, and ordinary validation would never show it.
    """
    sample, contest = validation.sample, validation.topics
    assert sample.data.untrained is not None
    if sample.labels is None:
        return choose_for_pairs(validation)
    start = Outcome(Candidate.of(sample.data.untrained), contest)
    if sample.data.partly_labelled:
        with sample.clock.until(FIRST_STAGE):
            start = choose_for_pairs(validation)
    if contest.scores(plain := start.winner) is None:
        return start
    with sample.clock.until((1 + FIRST_STAGE) / 2):
        ranked = screen_by_labels(sample)
        rivals = [_from_labels(validation, ranked), Candidate.of(cca_on(nth_best(ranked, 0)))]

    checks = [validation.unseen_labels(), validation.pairs if keep_pairs else None]

    def harmless(candidate: Candidate) -> bool:
        return all(check.beats(candidate, plain, 0, -TOLERANCE) for check in checks if check)

    blends = (plain.mixed(rival, share) for rival in rivals for share in LEARNED_SHARES)
    return Outcome(contest.sure_winner(plain, blends, harmless), contest, start.fitted)
