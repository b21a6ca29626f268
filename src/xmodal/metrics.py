"""Retrieval metrics, computed from embeddings without holding all their scores.

An item is relevant to a query if they share a label. Where items tie, a metric is its exact mean
over all their orders, so the gallery's order never matters. Four equal scores with two relevant
items give an AP of 49/72. Duplicate rows always tie, and so do equal scores of small whole numbers,
such as those of tags and binary codes. Means leave out the queries that have no relevant item. A k
beyond the gallery counts as the gallery's size. Either side may be `xmodal.Repeated`: each item
then counts once, with the labels and pairs of all its rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xmodal._core.work import Work
from xmodal._evaluation import measures
from xmodal._evaluation.hits import hit_chances
from xmodal._evaluation.ranking import Ranking, mean_at, mean_of

__all__ = [
    "average_precision",
    "hit_rate",
    "mean_average_precision",
    "median_rank",
    "ndcg",
    "pair_recall",
    "precision_at_k",
    "precision_recall_curve",
    "precision_within_radius",
    "recall_at_k",
]


def mean_average_precision(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | None = None,
    divisor: str = "retrieved",
    n_threads: int | None = None,
) -> float:
    """Mean average precision (MAP), over the whole gallery or its top k.

    Parameters
    ----------
    queries, gallery : matrices of the same width
        Embeddings, one per row. With Dask arrays the work runs on the cluster.
    query_labels, gallery_labels : array, sparse matrix or list of sets
        Class ids or names, a 0/1 matrix, or a set of labels per row. If both are None, row i of the
        gallery is the only match of query i.
    metric : {"cosine", "dot", "euclidean", "hamming"}
        How embeddings are compared.
    k : int, optional
        Score only the first k results.
    divisor : {"retrieved", "min", "relevant"}
        With `k`, what a query's sum of precisions is divided by: the relevant items in the top k,
        the smaller of k and all its relevant items, or all its relevant items. If the relevant
        items stand at ranks 1, 4, 5 and 6, the AP at k = 3 is 1, 1/3 or 1/4. With none in the top k
        it is 0.
    n_threads : int, optional
        By default, all the cores that the process may use.

    Examples
    --------
    >>> from xmodal.metrics import mean_average_precision
    >>> mean_average_precision([[1, 0]], [[1, 1], [2, 1]], ["cat"], ["cat", "dog"])
    0.5
    """
    options: dict[str, Any] = {"metric": metric, "k": k, "divisor": divisor, "n_threads": n_threads}
    values = average_precision(queries, gallery, query_labels, gallery_labels, **options)
    return float(mean_of(values))


def average_precision(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | None = None,
    divisor: str = "retrieved",
    n_threads: int | None = None,
) -> np.ndarray:
    """Each query's average precision, or NaN if nothing is relevant to it.

    The parameters are those of `mean_average_precision`.
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    return ranking.measure(measures.average_precision(ranking.n_items, k, divisor))[1]


def precision_at_k(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | Sequence[int] = 10,
    n_threads: int | None = None,
) -> Any:
    """The mean share of the top k that is relevant: a float, or an array for a list of k.

    The other parameters are those of `mean_average_precision`.
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    return mean_at(ranking.measure(measures.precision(ranking.n_items, k))[1], k)


def precision_within_radius(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    radius: int = 2,
    n_threads: int | None = None,
) -> float:
    """For binary codes: the mean share that is relevant among the items within a Hamming radius.

    A query with no item so near scores 0. The other parameters are those of
    `mean_average_precision`.
    """
    labels = query_labels, gallery_labels
    ranking = Ranking.of(queries, gallery, labels, "hamming", Work(n_threads))
    return float(mean_of(ranking.measure(measures.precision_within(radius))[1]))


def recall_at_k(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | Sequence[int] = 10,
    n_threads: int | None = None,
) -> Any:
    """The mean share of the relevant items in the top k: a float, or an array for a list of k.

    The other parameters are those of `mean_average_precision`.
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    return mean_at(ranking.measure(measures.recall(ranking.n_items, k))[1], k)


def hit_rate(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | Sequence[int] = 10,
    n_threads: int | None = None,
) -> Any:
    """The share of queries with any relevant item in the top k: a float, or an array for a list.

    With each caption's photo as its label, this is the R@k of image-text papers. The other
    parameters are those of `mean_average_precision`.

    Examples
    --------
    >>> from xmodal.metrics import hit_rate
    >>> photos, captions = [[1, 0], [0, 1]], [[9, 1], [1, 9], [2, 8], [3, 7]]
    >>> hit_rate(photos, captions, [0, 1], [0, 0, 1, 1], k=[1, 2])
    array([0.5, 1. ])
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    return mean_at(hit_chances(ranking, k), k)


def ndcg(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    k: int | Sequence[int] | None = None,
    gain: str = "linear",
    n_threads: int | None = None,
) -> Any:
    """Mean normalised discounted cumulative gain: a float, or an array for a list of k.

    An item that shares s labels with the query gains s, or 2ˢ − 1 with ``gain="exponential"``,
    divided by log₂(1 + rank). The other parameters are those of `mean_average_precision`.
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    return mean_at(ranking.measure(measures.ndcg(ranking.n_items, k, gain))[1], k)


def precision_recall_curve(
    queries: Any,
    gallery: Any,
    query_labels: Any,
    gallery_labels: Any,
    *,
    metric: str = "cosine",
    n_points: int = 20,
    n_threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean precision at the rank where a query's recall first reaches each level.

    Precision is not interpolated, so the area under the curve tends to the MAP. The other
    parameters are those of `mean_average_precision`.

    Returns
    -------
    precision, recall : arrays of shape (n_points,)
        Recall rises in equal steps from 1 / n_points to 1.
    """
    ranking = Ranking.of(queries, gallery, (query_labels, gallery_labels), metric, Work(n_threads))
    precision = mean_of(ranking.measure(measures.precision_by_recall(n_points))[1])
    return precision, measures.recall_levels(n_points)


def pair_recall(
    queries: Any,
    gallery: Any,
    *,
    metric: str = "cosine",
    k: int | Sequence[int] = (1, 5, 10),
    n_threads: int | None = None,
) -> Any:
    """R@k, the share of queries whose own pair is in the top k: a float, or an array for a list.

    Row i of the gallery is the pair of query i, and for a `Repeated` item any of its pairs will do.
    The other parameters are those of `mean_average_precision`.
    """
    return hit_rate(queries, gallery, None, None, metric=metric, k=k, n_threads=n_threads)


def median_rank(
    queries: Any, gallery: Any, *, metric: str = "cosine", n_threads: int | None = None
) -> float:
    """The median rank of a query's own pair, counting from 1. A tie gives its middle rank.

    Of several pairs the first counts. The parameters are those of `pair_recall`.
    """
    ranking = Ranking.of(queries, gallery, None, metric, Work(n_threads))
    return float(np.median(ranking.measure(measures.first_rank)[1]))
