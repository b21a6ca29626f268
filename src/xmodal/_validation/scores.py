"""How well held-out items are found, group by group, so that two models can be told apart."""

from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import SERIAL
from xmodal._evaluation import measures
from xmodal._evaluation.ranking import Ranking

#: With more views than this, each searches only the next for topics.
ALL_DIRECTIONS = 3


class HeldOut:
    """Held-out pairs, read once, with each item once.

    A model embeds `items`. The methods take those embeddings, which are compared by their dot
    product, and give one score per group.

    Parameters
    ----------
    views, groups, labels
        Of all the rows.
    rows : array of int
        The held-out ones.

    Attributes
    ----------
    items : list of Rows
        Each view's distinct items, in memory.
    places : list of arrays
        Each pair's row among them.
    groups, first : arrays
        Each pair's group, numbered from 0, and each group's first pair.
    """

    def __init__(
        self,
        views: Sequence[Rows],
        rows: np.ndarray,
        groups: np.ndarray,
        labels: Labels | None = None,
    ) -> None:
        distinct = [view.take(rows).distinct() for view in views]
        self.items = [Rows(items.load(), items.what) for items, _ in distinct]
        self.places = [np.arange(len(rows)) if at is None else at for _, at in distinct]
        _, self.first, self.groups = np.unique(groups[rows], return_index=True, return_inverse=True)
        self.labels = None if labels is None else labels[rows[self.first]]

    def by_group(self, scores: np.ndarray) -> np.ndarray:
        """The mean of each group's pairs."""
        return np.bincount(self.groups, scores) / np.bincount(self.groups)

    def pair_scores(self, embeddings: Sequence[np.ndarray]) -> np.ndarray:
        """How well an item finds its own pair: see `pair_ndcg`."""
        return self.by_group(pair_ndcg(embeddings, self.places))

    def topic_scores(self, embeddings: Sequence[np.ndarray]) -> np.ndarray:
        """How well one pair of each group finds the others that share a label with it."""
        assert self.labels is not None
        firsts = [rows[at[self.first]] for rows, at in zip(embeddings, self.places, strict=True)]
        return average_precisions(firsts, self.labels)


def pair_ndcg(
    embeddings: Sequence[np.ndarray], places: Sequence[np.ndarray] | None = None
) -> np.ndarray:
    """For each pair, the mean over all directions of 1 / log₂(1 + the rank of its match).

    `places` has each pair's row in each view's embeddings, if they are not one row per pair.
    """
    places = places or [np.arange(len(rows)) for rows in embeddings]
    ranks: list[np.ndarray] = []
    for i, j in combinations(range(len(embeddings)), 2):
        ranks += pair_ranks(embeddings[i] @ embeddings[j].T, places[i], places[j])
    return np.mean(1 / np.log2(1.0 + np.array(ranks)), axis=0)


def pair_ranks(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """For each pair, the rank of its row's best match, and of its column's. Ties rank last."""
    ranks = []
    for matrix, queries in ((scores, rows), (scores.T, columns)):
        best = np.full(len(matrix), -np.inf, scores.dtype)
        np.maximum.at(best, queries, scores[rows, columns])
        ahead = (matrix >= best[:, None]).view(np.uint8)
        ranks.append(ahead.sum(axis=1, dtype=np.uint32)[queries])
    return ranks


def average_precisions(
    embeddings: Sequence[Matrix | Rows], labels: Labels, metric: str = "dot", *, own: bool = True
) -> np.ndarray:
    """Each row's average precision, as the views search each other. It is 0 with nothing to find.

    Views may have gaps. Without `own`, a row of complete views does not meet its own pair, which
    counts for far more among a few held-out rows than in a real gallery.
    """
    views = [Rows(each, "An embedding") for each in embeddings]
    leave_out = not own and len(labels) > 1 and all(view.present is None for view in views)
    if len(views) <= ALL_DIRECTIONS:
        directions = list(permutations(views, 2))
    else:
        directions = list(zip(views, views[1:] + views[:1], strict=True))
    totals, counts = np.zeros((2, len(labels)))
    for queries, gallery in directions:
        if len(queries.stored) and len(gallery.stored):
            sides = queries.stored, gallery.stored, labels[queries.mask], labels[gallery.mask]
            ranking = Ranking(*sides, metric, SERIAL, leave_out)
            values = ranking.measure(measures.average_precision(ranking.n_items))[1]
            totals[queries.mask] += np.nan_to_num(values)
            counts += queries.mask
    return totals / np.maximum(counts, 1)
