"""Exact top-k search: a cheap filter rules items out, and the rest are scored one by one.

The filter is `int8_filter` where the rows have one and it serves, and else a float product.
"""

from dataclasses import replace

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.matrices import near_one, squared_lengths
from xmodal._core.threads import resolve_threads, single_threaded_blas, split
from xmodal._core.work import Work
from xmodal._search import hamming, int8_filter
from xmodal._search.prepared import PreparedRows

#: The maximum number of queries in a tile, and the products in it.
TILE_QUERIES, TILE_VALUES = 2048, 1 << 21
#: Up to this many queries, a large gallery is multiplied without BLAS.
FEW_QUERIES = 8
#: One task does about this many multiplications, so Ctrl-C is soon noticed. Threads share no less
#: than the smaller number.
MOST_WORK, LEAST_WORK = 1 << 34, 1 << 22
#: And it has at most this many results, each of which is replaced several times in its heap.
MOST_RESULTS = 1 << 16


def top_k(
    prepared: PreparedRows,
    queries: np.ndarray,
    k: int,
    dtype: np.dtype,
    work: Work,
    allowed: np.ndarray | None = None,
    bounds: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest costs of each query, in `dtype`, and the numbers of the rows that have them.

    With a mask, only the `allowed` rows are searched. There must be k of them. A query
    with a cost in `bounds` may get that cost, and the row after the last, for worse results.
    """
    n_items, width = prepared.rows.shape
    costs, places = np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int64)
    if not k:
        return costs, places
    if prepared.metric == "hamming":
        costs[:], places[:] = hamming.top_k(queries, prepared.rows, k, work, allowed)
        return costs, places
    if allowed is not None:
        int8 = prepared.int8 and prepared.int8.among(allowed)
        prepared = replace(prepared, offsets=np.where(allowed, prepared.offsets, np.inf), int8=int8)
    blocks = split(len(queries), min(TILE_QUERIES, max(MOST_RESULTS // k, 1)))
    effort = len(queries) // max(len(blocks), 1) * n_items * max(width, 32)
    if prepared.int8 and n_items < int8_filter.ITEMS_A_RESULT * k:
        prepared = replace(prepared, int8=None)
    effort, least = (effort // 3, 4 * LEAST_WORK) if prepared.int8 else (effort, LEAST_WORK)
    # Results don't depend on how the gallery is divided, so that may follow the thread count.
    wanted = min(-(-resolve_threads(work.n_threads) // max(len(blocks), 1)), effort // least)
    n_spans = max(wanted, 1) * (effort // (MOST_WORK * max(wanted, 1)) + 1)
    spans = split(n_items, max(-(-n_items // n_spans), k))
    # The k-th cost in the spans that are merged.
    to_beat = np.full(len(queries), np.inf, dtype) if bounds is None else bounds.copy()

    def run(task: tuple[slice, slice]) -> tuple[slice, slice, np.ndarray, np.ndarray]:
        block, span = task
        heaps = empty_heaps(to_beat[block], k, n_items)
        return block, span, *search_span(prepared, span, queries[block], *heaps)

    def merge(result: tuple[slice, slice, np.ndarray, np.ndarray]) -> None:
        block, span, found, at = result
        if span.start:
            found, at = np.hstack([costs[block], found]), np.hstack([places[block], at])
            found, at = in_order(found, at, k)
        costs[block], places[block], to_beat[block] = found, at, found[:, -1]

    tasks = [(block, span) for span in spans for block in blocks]
    if len(tasks) == 1 and not work.verbose:  # a bar and BLAS's limits would slow one query
        return run(tasks[0])[2:]
    work.each(run, tasks, merge, "Searching")
    return costs, places


def in_order(costs: np.ndarray, places: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best of each row: by cost, and then by place in the gallery."""
    best = np.arange(len(costs))[:, None], np.lexsort((places, costs))[:, :k]
    return costs[best], places[best]


def for_scoring(queries: np.ndarray, metric: str) -> np.ndarray:
    """Queries as the kernels take them."""
    exact = queries.astype(np.float64, order="C")
    return np.ldexp(exact, near_one(exact)) if metric == "cosine" else exact


def paired_costs(queries: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    """The float64 costs that a search gives each query's own rows, which come query by query."""
    from xmodal._search.kernels.search import rescore

    places = np.arange(len(rows)).reshape(len(queries), -1)
    costs = np.empty(places.shape)
    rescore(METRICS.index(metric), for_scoring(queries, metric), rows, places, costs)
    return costs


def empty_heaps(to_beat: np.ndarray, k: int, n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """Costs and places as the kernels keep them, filled with an item beyond the gallery."""
    costs = np.repeat(to_beat.copy()[:, None], k + 1, axis=1)
    return costs, np.full(costs.shape, n_items, np.int64)


def search_span(
    prepared: PreparedRows, span: slice, queries: np.ndarray, costs: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Offer the heaps a span of rows, later than any that they hold. Returns them in order."""
    if prepared.int8:
        exact = for_scoring(queries, prepared.metric)
        span = int8_filter.Int8Filter(prepared.int8, prepared.rows, exact, costs, places).try_span(
            span
        )
    if span.start < span.stop:
        with single_threaded_blas():
            _multiply_and_select(prepared, span, queries, costs, places)
    return in_order(costs[:, :-1], places[:, :-1], costs.shape[1] - 1)


def _multiply_and_select(
    prepared: PreparedRows, span: slice, queries: np.ndarray, costs: np.ndarray, places: np.ndarray
) -> None:
    from xmodal._search.kernels.search import multiply, select

    n_queries, metric = len(queries), METRICS.index(prepared.metric)
    exact, centred, margins = _for_products(prepared, queries)
    size = min(TILE_VALUES // max(n_queries, 16), span.stop - span.start)
    buffer = np.empty(n_queries * size, prepared.scales.dtype)
    for start in range(span.start, span.stop, size):
        tile = slice(start, min(start + size, span.stop))
        rows = prepared.rows[tile]
        products = buffer[: n_queries * len(rows)].reshape(n_queries, len(rows))
        if n_queries <= FEW_QUERIES and prepared.rows.size >= LEAST_WORK:
            multiply(centred, rows, products)
        else:
            np.matmul(centred, rows.T, out=products)
        terms = prepared.scales[tile], prepared.offsets[tile]
        select(metric, products, terms, margins, exact, rows, start, costs, places)


def _for_products(
    prepared: PreparedRows, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The queries for exact scoring, those for the multiply, and the `margins` of `select`."""
    margins = np.zeros(len(queries))
    exact = for_scoring(queries, prepared.metric)
    centred = exact - prepared.centre
    lengths = np.sqrt(squared_lengths(centred, np.float64))
    if prepared.metric == "cosine":
        centred /= np.where(lengths > 0, lengths, 1)[:, None]
        sizes = (lengths > 0) * 1.0
    else:
        sizes = lengths * prepared.reach[0]
    if prepared.metric == "euclidean":
        # ‖q − g‖²/2 = ‖g − c‖²/2 − (q − c)·g + (q − c)·c + ‖q − c‖²/2
        margins -= centred @ prepared.centre + lengths**2 / 2
        sizes += lengths * np.linalg.norm(prepared.centre) + (lengths + prepared.reach[1]) ** 2
    # The worst rounding error of a sum of products, with room for the other steps and underflow.
    limits = np.finfo(prepared.rows.dtype)
    margins += (queries.shape[1] + 8) * (limits.eps * sizes + limits.tiny * (sizes > 0))
    return exact, centred.astype(prepared.rows.dtype), margins
