"""How well held-out items are found, item by item, so that two models can be told apart."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import SERIAL
from xmodal._evaluation import measures
from xmodal._evaluation.ranking import Ranking, own_pairs


def precisions(embeddings: Sequence[Matrix], labels: Labels | None, metric: str) -> np.ndarray:
    """Each row's average precision, as each view searches the next. It is 0 with no label."""
    views = [Rows(each, "An embedding") for each in embeddings]
    labels = own_pairs(len(views[0])) if labels is None else labels
    values = [
        Ranking(a, b, labels, labels, metric, SERIAL).measure(measures.average_precision(len(b)))[1]
        for a, b in zip(views, views[1:] + views[:1], strict=True)
    ]
    return np.nan_to_num(np.mean(values, axis=0))


def pair_scores(embeddings: Sequence[np.ndarray], places: Sequence[np.ndarray]) -> np.ndarray:
    """For each pair, the mean over the directions of 1 / √rank. `places` are its items' rows."""
    ranks: list[np.ndarray] = []
    for i, j in combinations(range(len(embeddings)), 2):
        ranks += pair_ranks(embeddings[i] @ embeddings[j].T, places[i], places[j])
    return np.mean(np.power(ranks, -0.5), axis=0)


def pair_ranks(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """For each pair, the rank of its row's best match, and of its column's. Ties rank last."""
    ranks = []
    for matrix, queries in ((scores, rows), (scores.T, columns)):
        best = np.full(len(matrix), -np.inf, scores.dtype)
        np.maximum.at(best, queries, scores[rows, columns])
        ahead = (matrix >= best[:, None]).view(np.uint8)
        ranks.append(ahead.sum(axis=1, dtype=np.uint32)[queries])
    return ranks


def margin(scores: np.ndarray, rival: np.ndarray, errors: float) -> float:
    """By how much the scores beat the rival's, less some standard errors of that."""
    gains = scores - rival
    return float(gains.mean() - errors * gains.std(ddof=1) / len(gains) ** 0.5)
