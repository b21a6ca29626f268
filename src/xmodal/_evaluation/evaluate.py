"""Scoring a fitted model in every direction between its views."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import Any

import numpy as np

from xmodal._core.contract import capabilities_of
from xmodal._core.frames import require_same_order
from xmodal._core.groups import complete
from xmodal._core.labels import encode_labels
from xmodal._core.leaks import declare_copies
from xmodal._core.params import check_choice, check_int
from xmodal._core.rows import Rows
from xmodal._core.views import Views, default_names, matched, view_position
from xmodal._core.work import Work
from xmodal._evaluation import measures
from xmodal._evaluation.distinct import declared_index
from xmodal._evaluation.ranking import Ranking, mean_of, pair_labels, read_labels
from xmodal._evaluation.report import HASHING_CUT, Direction, Report


def evaluate(
    model: Any,
    views: Any,
    labels: Any = None,
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
    directions: str | Sequence[tuple[int | str, int | str]] = "all",
    include_query: bool = False,
    k: int = HASHING_CUT,
    n_threads: int | None = None,
    verbose: bool | None = None,
) -> Report:
    """Score a fitted model in every direction between its views.

    Parameters
    ----------
    model : fitted model, or a fitted search over one
    views : Views, list or dict
        The features of the queries. Each item queries once and is in the gallery once, whether a
        `Repeated` view declares it or a plain one holds copies of it. With Dask arrays the work
        runs on the cluster. With a `Partial` view, the items that have a view query with it and are
        searched in it. A query with nothing to find is counted, and left out of the means.
    labels : array, sparse matrix or list of sets, optional
        An item is relevant if it shares a label with the query. Without labels only the query's own
        pairs are, so there are no directions within a view. Labels go with the rows, and an item
        has those of all its rows.
    gallery, gallery_labels : optional
        The items to search, and their labels. By default they are the queries themselves.
        `BinaryCodes` with gallery="labelled" codes them from these labels, and the report says so.
    directions : "all", "cross" or list of (query view, gallery view)
        "cross" leaves out the directions within a view.
    include_query : bool
        Let a query find itself, where its own view of the same items is searched.
    k : int
        The cut-off of the MAP@k that the table shows for binary codes.
    n_threads, verbose : optional
        By default, the model's.

    Returns
    -------
    Report
        It prints as a table, and ``report["image", "text"].map`` is one direction's MAP.
        ``report.mean_recall`` is the mR of image-text papers, as a fraction.

    Notes
    -----
    Without labels, or with a `Repeated` view, the table adds R@1, R@5, R@10 and the median rank.
    These count only a query's own pairs, even if there are labels. If both views repeat, a query's
    pairs are the items that share a row with it. Items with no pair or no label stay in the
    gallery, as wrong results. If no query has anything to find, that is an error between views, and
    NaN within one.

    Without Dask, memory holds a dense copy of the gallery (two while it is prepared), and one block
    of scores of at most 235 MB.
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
    asked = _as_items(Views(views), labels, "labels", work), labels
    separate = None
    if gallery is not None:
        separate = _as_items(Views(gallery), gallery_labels, "gallery_labels", work), gallery_labels
    return score_directions(model, asked, separate, directions, include_query, work, k)


def score_directions(
    model: Any,
    asked: tuple[Any, Any],
    gallery: tuple[Any, Any] | None,
    directions: Any,
    include_query: bool,
    work: Work,
    k: int = HASHING_CUT,
) -> Report:
    """`evaluate`, for the (views, labels) of the queries and of a separate gallery if any."""
    check_int("k", k)
    names, queries = _embedded(model, asked[0])
    if asked[1] is None and gallery is None and not complete(queries).any():
        raise ValueError("No item has all the views, so without labels there is nothing to score.")
    from_labels = gallery is not None and capabilities_of(model).labelled_gallery
    items, labels, sides = queries, asked[1], None
    if gallery is not None:
        known = {"labels": gallery[1]} if from_labels else {}
        items = _embedded(model, gallery[0], "gallery ", **known)[1]
        sizes = len(queries[0]), len(items[0])
        sides = read_labels(labels, gallery[1], *sizes, work, ("labels", "gallery_labels"))
    elif labels is not None:
        sides = (same := encode_labels(labels, len(queries[0]), "labels"), same)
    by_links = any(view.index is not None or view.present is not None for view in queries)
    results = {}
    for a, b in _chosen(directions, names, labels is not None):
        leave_out = a == b and gallery is None and not include_query
        ranking = Ranking.by_item(queries[a], items[b], sides, model.metric, work, leave_out)
        paired = a != b and gallery is None and (queries[a].mask & items[b].mask).any()
        links = pair_labels(queries[a], items[b]) if paired and by_links else None
        results[a, b] = Direction(names[a], names[b], ranking, labels is not None, paired, links, k)
        if not leave_out:
            mean_of(results[a, b].average_precision)
    return Report(names, results, from_labels)


def cross_modal_map(model: Any, views: Any, y: Any, work: Work) -> float:
    """Mean MAP over the directions between different views of the same items."""
    embedded = _embedded(model, _as_items(Views(views), y, "y", work))[1]
    sides = None if y is None else (same := encode_labels(y, len(embedded[0])), same)
    maps = []
    for a, b in permutations(embedded, 2):
        ranking = Ranking.by_item(a, b, sides, model.metric, work)
        maps.append(mean_of(ranking.measure(measures.average_precision(ranking.n_items))[1]))
    return float(np.mean(maps))


def _as_items(views: Views, labels: Any, argument: str, work: Work) -> Views:
    """Check that the labels are in the views' row order, and mark copied rows as one item."""
    require_same_order({f"view {name!r}": views[name] for name in views.names} | {argument: labels})
    return declare_copies(views, work, labels)


def _embedded(
    model: Any, views: Any, side: str = "", **known_labels: Any
) -> tuple[tuple[str, ...], list[Rows]]:
    """The names of the views, and their embeddings with the items that the views declare."""
    embeddings, given = model.transform(views, **known_labels), Views(views)
    names = tuple(getattr(model, "view_names_", default_names(len(embeddings))))
    known = matched(given, names) or given
    if names == default_names(len(names)) and set(given.names) != set(names):
        names = given.names
    embedded = []
    for name, embedding, view in zip(names, embeddings, known.arrays, strict=True):
        rows, index = Rows(embedding, f"The embedding of {side}view {name!r}"), declared_index(view)
        embedded.append(rows if index is None else rows.with_index(index).held())
    return names, embedded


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
