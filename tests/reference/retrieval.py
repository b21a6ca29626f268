"""Scores and ranking metrics, stated plainly. Ties are averaged by listing their orders."""

from fractions import Fraction
from itertools import combinations, product
from math import ceil

import numpy as np
from scipy.spatial.distance import cdist


def costs(queries, gallery, metric):
    """Lower is better. Each pair is computed by itself, so equal rows get equal costs."""
    queries, gallery = np.asarray(queries, float), np.asarray(gallery, float)
    if metric == "hamming":
        return (queries[:, None] != gallery).sum(axis=2).astype(float)
    if metric == "euclidean":
        return cdist(queries, gallery)
    dots = (queries[:, None] * gallery).sum(axis=2)
    if metric == "dot":
        return -dots
    squares = np.outer((queries**2).sum(axis=1), (gallery**2).sum(axis=1))
    return -np.sign(dots) * np.sqrt(dots**2 / np.where(squares > 0, squares, 1))


def top_k(queries, gallery, metric, k):
    table = costs(queries, gallery, metric)
    ids = np.argsort(table, axis=1, kind="stable")[:, :k]
    sign = -1 if metric in ("cosine", "dot") else 1
    return sign * np.take_along_axis(table, ids, axis=1), ids


def orders(cost, relevant):
    """Every sequence of hits and misses that the ties allow. All are equally likely."""
    groups = []
    for value in np.unique(cost):
        tie = relevant[cost == value]
        places = combinations(range(len(tie)), int(tie.sum()))
        groups.append([np.isin(np.arange(len(tie)), chosen) for chosen in places])
    return [np.concatenate(parts) for parts in product(*groups)]


def expected(function, table, relevant):
    """For each query with a relevant item, the mean of `function` over its orders."""
    return np.array(
        [
            np.mean([function(hits) for hits in orders(cost, wanted)], axis=0)
            for cost, wanted in zip(table, relevant, strict=True)
            if wanted.any()
        ]
    )


def average_precision(hits, k=None, divisor="retrieved"):
    ranks = np.flatnonzero(hits[:k]) + 1
    divisors = {"retrieved": len(ranks), "min": min(hits.sum(), k or len(hits))}
    total = (np.arange(1, len(ranks) + 1) / ranks).sum()
    return total / divisors.get(divisor, hits.sum()) if len(ranks) else 0.0


def precision_at_recalls(hits, n_points):
    ranks = np.flatnonzero(hits) + 1
    wanted = [ceil(Fraction(level * len(ranks), n_points)) for level in range(1, n_points + 1)]
    return [count / ranks[count - 1] for count in wanted]


def tied_average_precision(cost, relevant):
    """The expectation, rank by rank, for rankings with too many orders to list."""
    _, tie, sizes = np.unique(cost, return_inverse=True, return_counts=True)
    hits = np.bincount(tie, relevant)
    at = np.sort(tie)
    ranks = np.arange(1, len(cost) + 1)
    inside = ranks - 1 - (np.cumsum(sizes) - sizes)[at]
    earlier = (np.cumsum(hits) - hits)[at] + inside * ((hits - 1) / np.maximum(sizes - 1, 1))[at]
    return ((hits / sizes)[at] * (earlier + 1) / ranks).sum() / relevant.sum()


def caption_protocol(photos, captions, owner):
    """R@1, R@5, R@10 and the median rank, as on COCO: for photo queries, then for captions."""
    photos, captions = (X / np.linalg.norm(X, axis=1, keepdims=True) for X in (photos, captions))
    table = -photos @ captions.T
    own = np.arange(len(photos))[:, None] == owner
    results = []
    for cost, relevant in ((table, own), (table.T, own.T)):
        ranks = np.take_along_axis(relevant, cost.argsort(axis=1), axis=1).argmax(axis=1) + 1
        results.append(([np.mean(ranks <= k) for k in (1, 5, 10)], np.median(ranks)))
    return results
