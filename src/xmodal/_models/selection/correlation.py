"""Tuning CCA on the sample, which both goals need: closely for pairs, and broadly for topics."""

from collections.abc import Sequence
from dataclasses import replace

from xmodal._models.selection.candidates import LINEAR, Candidate, Features, Recipe
from xmodal._models.selection.contest import BLEND_GAIN, Contest
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.screening import Screened, nth_best
from xmodal._validation.thresholds import CLEAR, LIKELY, TIE

WEIGHTINGS = (2.0, 1.0, 4.0)
#: The factor between neighbouring ridges, and the most steps that their search takes.
RIDGE_STEP, RIDGE_STEPS = 5.0, 3
#: Where pairs are hard to find, fine detail that finds them only a little better costs more in
#: topical retrieval than it gains. So below this NDCG, a broad CCA wins unless it loses this much.
HARD_TO_FIND, BROAD_LOSS = 0.5, 0.015
#: A broad CCA's most ridge on the views that predict its anchor.
BROAD_RIDGE = 2.0
#: Its weighting when it is judged by pairs, and when it is used: topics gain from a stronger one.
JUDGED_WEIGHTING, BROAD_WEIGHTING = 1.0, 1.5


def cca_on(maps: Sequence[Screened]) -> Recipe:
    """With the ridges that screening found."""
    features, ridges = zip(*((entry.features, entry.ridge) for entry in maps), strict=True)
    return Recipe("CCA", features, ridges, WEIGHTINGS[0])


def tune_cca(contest: Contest, ranked: list[list[Screened]]) -> None:
    """Offer CCA on the best maps, the runners-up and linear ones; tune the best; blend the rest."""
    linear = [
        next((entry for entry in entries if entry.features.kernel == "linear"), Screened(LINEAR))
        for entries in ranked
    ]
    recipes = []
    for maps in (nth_best(ranked, 0), linear, nth_best(ranked, 1)):
        recipes.append(_best_weighting(contest, cca_on(maps)))
        if is_solved(contest):
            return
    recipes = sorted(dict.fromkeys(recipes), key=lambda each: -contest.mean(Candidate.of(each)))
    recipes[0] = _best_ridges(contest, recipes[0])
    if leader := contest.leader:
        for recipe in recipes:
            contest.offer(leader.mixed(Candidate.of(recipe), 0.5), CLEAR, BLEND_GAIN)


def offer_untrained(contest: Contest, sample: Sample) -> None:
    """For aligned views: the rows as they are, and under each scaling that suits them."""
    is_sparse = any(columns.sparse for columns in sample.data.columns)
    for scaling in (None, "tfidf") if is_sparse else (None, "unit", "pearson"):
        features = (Features("linear", scaling),) * len(sample.views)
        contest.offer(Candidate.of(Recipe("no training", features)))


def is_solved(contest: Contest) -> bool:
    """The leader makes no mistake, so nothing could beat it."""
    return contest.leader is not None and contest.mean(contest.leader) > 1 - TIE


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
    """Pairs can hardly be found, and the leader finds them little better than a broad CCA."""
    if pairs.leader is None or pairs.mean(pairs.leader) >= HARD_TO_FIND:
        return False
    broad = Candidate.of(_judged_broad(pairs, sample, ranked))
    return not pairs.beats(pairs.leader, broad, CLEAR, BROAD_LOSS)


def _best_weighting(contest: Contest, recipe: Recipe) -> Recipe:
    """All the weightings share one fit."""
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
