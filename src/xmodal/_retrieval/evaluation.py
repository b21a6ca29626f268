"""Scoring a fitted model in every direction between its views."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._core.views import Views, default_names, view_position
from xmodal._core.work import Work
from xmodal._retrieval import measures
from xmodal._retrieval.ranking import Ranking, mean_of, own_pairs, read_labels
from xmodal._retrieval.report import Direction, Report


def evaluate(
    model: Any,
    views: Any,
    labels: Any = None,
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
    directions: str | Sequence[tuple[int | str, int | str]] = "all",
    include_query: bool = False,
    n_threads: int | None = None,
    verbose: bool | None = None,
) -> Report:
    """Query each view with each, and score the rankings.

    Parameters
    ----------
    model : fitted model, or a fitted search over one
    views : Views, list or dict
        The features of the queries. With Dask arrays the work runs on the cluster.
    labels : array, sparse matrix or list of sets, optional
        An item is relevant if it shares a label with the query. Without labels only the query's own
        pair is, so there are no directions within a view.
    gallery, gallery_labels : optional
        The items to search, and their labels. By default they are the queries themselves.
    directions : "all", "cross" or list of (query view, gallery view)
        "cross" leaves out the directions within a view.
    include_query : bool
        Let a query find itself, where its own view of the same items is searched.
    n_threads, verbose : optional
        By default, the model's.

    Returns
    -------
    Report
        It prints as a table, and ``report["image", "text"].map`` is one direction's MAP.
    """
    model = getattr(model, "best_estimator_", model)
    if not (hasattr(model, "transform") and hasattr(model, "metric")):
        raise TypeError(
            f"evaluate needs a fitted model, or a search fitted with refit=True, "
            f"not this {type(model).__name__}. To score embeddings, use xmodal.metrics."
        )
    if gallery is None and gallery_labels is not None:
        raise ValueError("gallery_labels was given without gallery.")
    work = Work(
        getattr(model, "n_threads", None) if n_threads is None else n_threads,
        getattr(model, "verbose", None) if verbose is None else verbose,
    )
    embeddings = model.transform(views)
    names = tuple(getattr(model, "view_names_", default_names(len(embeddings))))
    if names == default_names(len(names)) and set(given := Views(views).names) != set(names):
        names = given
    queries = items = _as_rows(embeddings, names)
    if gallery is not None:
        items = _as_rows(model.transform(gallery), names, "gallery ")
        sizes = len(queries[0]), len(items[0])
        sides = read_labels(labels, gallery_labels, *sizes, ("labels", "gallery_labels"))
    else:
        n_rows = len(queries[0])
        same = own_pairs(n_rows) if labels is None else encode_labels(labels, n_rows, "labels")
        sides = same, same
    results = {}
    for a, b in _chosen(directions, names, labels is not None):
        leave_out = a == b and gallery is None and not include_query
        ranking = Ranking(queries[a], items[b], *sides, model.metric, work, leave_out)
        paired = a != b and gallery is None
        results[a, b] = Direction(names[a], names[b], ranking, labels is not None, paired)
        if not leave_out:
            mean_of(results[a, b].average_precision)
    return Report(names, results)


def cross_modal_map(embeddings: Sequence[Any], y: Any, metric: str, work: Work) -> float:
    """Mean MAP over the directions between different views of the same items."""
    views = _as_rows(embeddings, default_names(len(embeddings)))
    n_rows = len(views[0])
    labels = own_pairs(n_rows) if y is None else encode_labels(y, n_rows)
    measure = measures.average_precision(n_rows)
    rankings = [Ranking(a, b, labels, labels, metric, work) for a, b in permutations(views, 2)]
    return float(np.mean([mean_of(ranking.measure(measure)[1]) for ranking in rankings]))


def _as_rows(embeddings: Sequence[Any], names: Sequence[str], side: str = "") -> list[Rows]:
    return [
        Rows(embedding, f"The embedding of {side}view {name!r}")
        for embedding, name in zip(embeddings, names, strict=True)
    ]


def _chosen(directions: Any, names: Sequence[str], labelled: bool) -> list[tuple[int, int]]:
    if isinstance(directions, str):
        check_choice("directions", directions, ("all", "cross"))
        pairs = product(range(len(names)), repeat=2)
        within = labelled and directions == "all"
        return sorted(((a, b) for a, b in pairs if a != b or within), key=lambda p: p[0] == p[1])
    if not directions or not all(isinstance(p, tuple | list) and len(p) == 2 for p in directions):
        raise ValueError(
            f'directions must be "all", "cross" or a list of (query view, gallery view), '
            f"not {directions!r}."
        )
    chosen = [(view_position(a, names), view_position(b, names)) for a, b in directions]
    if not labelled and any(a == b for a, b in chosen):
        raise ValueError("A direction within one view needs labels: a query has no pair there.")
    return list(dict.fromkeys(chosen))
