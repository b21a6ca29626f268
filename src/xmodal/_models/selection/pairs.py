"""Choosing the model that best finds an item's own pair."""

from collections.abc import Sequence
from dataclasses import replace

from xmodal._models.selection.candidates import AS_GIVEN, LINEAR, Candidate, Recipe
from xmodal._models.selection.contest import BLEND_GAIN, Contest, Outcome
from xmodal._models.selection.cross_validation import CrossValidation
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.screening import Screened, nth_best, screen_by_pairs
from xmodal._validation.thresholds import CLEAR, LIKELY

#: The share of the time that CCA may take, before `Contrastive` is tried.
CCA_TIME = 0.7
#: The weightings of CCA, and the strengths of hub correction, that are tried.
WEIGHTINGS, STRENGTHS = (2.0, 1.0, 4.0), (0.35, 0.7, 1.0)
#: The shares of a blend with `Contrastive` that go to CCA.
CCA_SHARES = (0.5, 0.25, 0.1)
#: The units of a hidden layer, the fewest groups that it is tried on, and what it costs in fits
#: without one.
HIDDEN, HIDDEN_GROUPS, HIDDEN_COST = 1024, 4000, 4
#: The factor between neighbouring ridges, and the most steps that their search takes.
RIDGE_STEP, RIDGE_STEPS = 5.0, 3
#: Where pairs are hard to find, fine detail that finds them only a little better costs more in
#: topical retrieval than it gains. So below this NDCG, a broad CCA wins unless it loses this much.
HARD_TO_FIND, BROAD_LOSS = 0.5, 0.015
#: A broad CCA's most ridge on the views that predict its anchor.
BROAD_RIDGE = 2.0
#: Its weighting when it is judged by pairs, and when it is used: topics gain from a stronger one.
JUDGED_WEIGHTING, BROAD_WEIGHTING = 1.0, 1.5


def choose_for_pairs(validation: CrossValidation, *, or_topics: bool = False) -> Outcome:
    """The best of a tuned CCA, `Contrastive` and their blends, each with its best hub correction.

    With `or_topics`, a broad CCA wins at once if pairs turn out to be too hard to find.
    """
    sample, contest = validation.sample, validation.pairs
    data, clock = sample.data, sample.clock
    with clock.until(CCA_TIME):
        ranked = screen_by_pairs(sample)
        contest.offer(cca := Candidate.of(cca_on(nth_best(ranked, 0))))
        or_topics = or_topics and not data.untrained and pairs_are_hard(contest, sample, ranked)
        tune_cca(contest, ranked)
    if or_topics and pairs_are_hard(contest, sample, ranked):
        contest.scores(broad := Candidate.of(broad_cca(contest, sample, ranked)))
        return Outcome(broad, contest)

    cca, recipe = contest.leader or cca, Recipe("Contrastive", (AS_GIVEN,) * len(data.views))
    if sample.hurried or not validation.folds:
        return Outcome(Candidate.of(data.untrained) if data.untrained else cca, contest)
    if data.untrained:
        return _for_aligned(validation, recipe, cca)

    with clock.stopped():
        contest.leader = _with_hubs(contest, cca)
        contest.offer(_with_hubs(contest, contrastive := Candidate.of(recipe)), 0)
    if data.n_groups >= HIDDEN_GROUPS and clock.allows(HIDDEN_COST * clock.stood):
        deeper = Candidate.of(replace(recipe, hidden=HIDDEN))
        contrastive = deeper if contest.offer(_with_hubs(contest, deeper), LIKELY) else contrastive
    for share in CCA_SHARES:
        contest.offer(_with_hubs(contest, contrastive.mixed(cca, share)), LIKELY, BLEND_GAIN)
    return Outcome(contest.leader, contest)


def _for_aligned(validation: CrossValidation, contrastive: Recipe, cca: Candidate) -> Outcome:
    """`Contrastive` guards aligned views itself, so its fit on all the rows is the one to beat."""
    data, contest = validation.sample.data, validation.pairs
    assert data.untrained is not None
    with validation.sample.clock.stopped():
        fitted = data.fit(contrastive)
    recipe = contrastive if fitted.model_.blend_ else data.untrained
    winner = Candidate((recipe,), hubs=fitted.model_.hubs_)
    if contest.beats(cca, Candidate.of(data.untrained), 0):
        rivals = (_with_hubs(contest, winner.mixed(cca, share)) for share in (1, *CCA_SHARES))
        winner = contest.sure_winner(winner, rivals)
    return Outcome(winner, contest, {contrastive: fitted})


def _with_hubs(contest: Contest, candidate: Candidate) -> Candidate:
    best = max((replace(candidate, hubs=strength) for strength in STRENGTHS), key=contest.mean)
    return best if contest.beats(best, candidate, LIKELY) else candidate


def cca_on(maps: Sequence[Screened]) -> Recipe:
    """A CCA on these maps, with the ridges that screening found."""
    features, ridges = zip(*((entry.features, entry.ridge) for entry in maps), strict=True)
    return Recipe("CCA", features, ridges, WEIGHTINGS[0])


def tune_cca(contest: Contest, ranked: list[list[Screened]]) -> None:
    """Offer CCA on the best maps, the runners-up and linear ones; tune the best; blend the rest."""
    linear = [
        next((entry for entry in entries if entry.features.kernel == "linear"), Screened(LINEAR))
        for entries in ranked
    ]
    starts = nth_best(ranked, 0), linear, nth_best(ranked, 1)
    recipes = [_best_weighting(contest, cca_on(maps)) for maps in starts]
    recipes = sorted(dict.fromkeys(recipes), key=lambda each: -contest.mean(Candidate.of(each)))
    recipes[0] = _best_ridges(contest, recipes[0])
    if leader := contest.leader:
        for recipe in recipes:
            contest.offer(leader.mixed(Candidate.of(recipe), 0.5), CLEAR, BLEND_GAIN)


def broad_cca(pairs: Contest, sample: Sample, ranked: list[list[Screened]]) -> Recipe:
    """A CCA that predicts only the main directions of one view: the narrowest, unless it loses."""
    return replace(_judged_broad(pairs, sample, ranked), weighting=BROAD_WEIGHTING)


def _judged_broad(pairs: Contest, sample: Sample, ranked: list[list[Screened]]) -> Recipe:
    widths, recipes = [view.shape[1] for view in sample.views], []
    for anchor in sorted(range(len(widths)), key=widths.__getitem__)[:2]:
        maps = [
            replace(entry, ridge=min(entry.ridge, BROAD_RIDGE)) for entry in nth_best(ranked, 0)
        ]
        maps[anchor] = Screened(LINEAR)
        recipes.append(replace(cca_on(maps), anchor=anchor, weighting=JUDGED_WEIGHTING))
    return recipes[pairs.beats(Candidate.of(recipes[1]), Candidate.of(recipes[0]))]


def pairs_are_hard(pairs: Contest, sample: Sample, ranked: list[list[Screened]]) -> bool:
    """Whether pairs can hardly be found, and the leader barely beats a broad CCA."""
    if pairs.leader is None or pairs.mean(pairs.leader) >= HARD_TO_FIND:
        return False
    broad = Candidate.of(_judged_broad(pairs, sample, ranked))
    return not pairs.beats(pairs.leader, broad, CLEAR, BROAD_LOSS)


def _best_weighting(contest: Contest, recipe: Recipe) -> Recipe:
    """Try each weighting. They all share one fit."""
    candidates = [Candidate.of(replace(recipe, weighting=each)) for each in WEIGHTINGS]
    for candidate in candidates:
        contest.offer(candidate)
    return max(candidates, key=contest.mean).recipes[0]


def _best_ridges(contest: Contest, best: Recipe) -> Recipe:
    """Move all the ridges together and then, for two views, each alone."""
    n_views = len(best.ridges)
    for moved in [range(n_views), *([[0], [1]] if n_views == 2 else [])]:
        start = best
        for factor in (1 / RIDGE_STEP, RIDGE_STEP):
            for _ in range(RIDGE_STEPS):
                ridges = tuple(r * factor if i in moved else r for i, r in enumerate(best.ridges))
                recipe = _best_weighting(contest, replace(best, ridges=ridges))
                if not contest.beats(Candidate.of(recipe), Candidate.of(best), LIKELY):
                    break
                best = recipe
            if best != start:
                break
    return best
