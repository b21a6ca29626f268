"""Exact top-k search: a cheap pass rules items out, and the rest are scored one by one.

The pass is that of `sifting` where the items have codes and those serve, and else a float product.
"""

from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.matrices import near_one, squared_lengths
from xmodal._core.threads import resolve_threads, single_threaded_blas, split
from xmodal._core.work import SERIAL, Work
from xmodal._search import hamming, sifting, spaces

#: The most queries in a tile, and the products in it.
TILE_QUERIES, TILE_VALUES = 2048, 1 << 21
#: Up to this many queries, a large gallery is multiplied without BLAS.
FEW_QUERIES = 8
#: One task does about this many multiplications, so Ctrl-C is soon noticed. Threads share no less
#: than the smaller number.
MOST_WORK, LEAST_WORK = 1 << 34, 1 << 22


@dataclass(frozen=True)
class Items:
    """Gallery rows as they were given (packed, for Hamming), and what searching them needs.

    ``(query @ rows.T) * scales + offsets`` ranks them, for a query made by `_probes`.
    """

    metric: str
    rows: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray
    #: The greatest length of a row, and its greatest distance from the centre.
    reach: tuple[float, float]
    codes: sifting.Codes | None = None


def top_k(
    items: Items,
    queries: np.ndarray,
    k: int,
    dtype: np.dtype,
    work: Work,
    allowed: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest costs of each query, in `dtype`, and the numbers of the rows that have them.

    With a mask, only the `allowed` rows are searched. There must be k of them.
    """
    n_items, width = items.rows.shape
    costs, places = np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int64)
    if not k:
        return costs, places
    if items.metric == "hamming":
        costs[:], places[:] = hamming.top_k(queries, items.rows, k, work, allowed)
        return costs, places
    if allowed is not None:
        codes = items.codes and items.codes.among(allowed)
        items = replace(items, offsets=np.where(allowed, items.offsets, np.inf), codes=codes)
    blocks = split(len(queries), min(TILE_QUERIES, max(TILE_VALUES // k, 1)))
    effort = len(queries) // max(len(blocks), 1) * n_items * max(width, 32)
    if items.codes and n_items < sifting.ITEMS_A_RESULT * k:
        items = replace(items, codes=None)
    effort, least = (effort // 3, 4 * LEAST_WORK) if items.codes else (effort, LEAST_WORK)
    # Results don't depend on how the gallery is divided, so that may follow the thread count.
    wanted = min(-(-resolve_threads(work.n_threads) // max(len(blocks), 1)), effort // least)
    n_spans = max(wanted, 1) * (effort // (MOST_WORK * max(wanted, 1)) + 1)
    spans = split(n_items, max(-(-n_items // n_spans), k))
    to_beat = np.full(len(queries), np.inf, dtype)  # the k-th cost in the spans that are merged

    def run(task: tuple[slice, slice]) -> tuple[slice, slice, np.ndarray, np.ndarray]:
        block, span = task
        heaps = empty_heaps(to_beat[block], k, n_items)
        return block, span, *search_span(items, span, queries[block], *heaps)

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
    exact = queries.astype(np.float64)
    return np.ldexp(exact, near_one(exact)) if metric == "cosine" else exact


def empty_heaps(to_beat: np.ndarray, k: int, n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """Costs and places as the kernels keep them, filled with an item beyond the gallery."""
    costs = np.repeat(to_beat.copy()[:, None], k + 1, axis=1)
    return costs, np.full(costs.shape, n_items, np.int64)


def search_span(
    items: Items, span: slice, queries: np.ndarray, costs: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Offer the heaps a span of rows, later than any that they hold. Returns them in order."""
    if items.metric == "hamming" and span.start < span.stop:
        found, at = hamming.top_k(queries, items.rows[span], k := costs.shape[1] - 1, SERIAL)
        costs, places = (
            np.hstack([costs[:, :k], found]),
            np.hstack([places[:, :k], at + span.start]),
        )
        return in_order(costs, places, k)
    if items.codes:
        exact = for_scoring(queries, items.metric)
        span = sifting.Sifting(items.codes, items.rows, exact, costs, places).try_span(span)
    if span.start < span.stop:
        with single_threaded_blas():
            _multiply_and_select(items, span, queries, costs, places)
    return in_order(costs[:, :-1], places[:, :-1], costs.shape[1] - 1)


def _multiply_and_select(
    items: Items, span: slice, queries: np.ndarray, costs: np.ndarray, places: np.ndarray
) -> None:
    from xmodal._search.kernels.search import multiply, select

    n_queries, metric = len(queries), spaces.METRICS.index(items.metric)
    exact, probes, margins = _probes(items, queries)
    size = min(TILE_VALUES // max(n_queries, 16), span.stop - span.start)
    buffer = np.empty(n_queries * size, items.scales.dtype)
    for start in range(span.start, span.stop, size):
        tile = slice(start, min(start + size, span.stop))
        rows = items.rows[tile]
        products = buffer[: n_queries * len(rows)].reshape(n_queries, len(rows))
        if n_queries <= FEW_QUERIES and items.rows.size >= LEAST_WORK:
            multiply(probes, rows, products)
        else:
            np.matmul(probes, rows.T, out=products)
        terms = items.scales[tile], items.offsets[tile]
        select(metric, products, terms, margins, exact, rows, start, costs, places)


def _probes(items: Items, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The queries for exact scoring, those for the multiply, and the `margins` of `select`."""
    margins = np.zeros(len(queries))
    exact = for_scoring(queries, items.metric)
    probes = exact - items.centre
    lengths = np.sqrt(squared_lengths(probes, np.float64))
    if items.metric == "cosine":
        probes /= np.where(lengths > 0, lengths, 1)[:, None]
        sizes = (lengths > 0) * 1.0
    else:
        sizes = lengths * items.reach[0]
    if items.metric == "euclidean":
        # ‖q − g‖²/2 = ‖g − c‖²/2 − (q − c)·g + (q − c)·c + ‖q − c‖²/2
        margins -= probes @ items.centre + lengths**2 / 2
        sizes += lengths * np.linalg.norm(items.centre) + (lengths + items.reach[1]) ** 2
    # The worst rounding error of a sum of products, with room for the other steps and underflow.
    limits = np.finfo(items.rows.dtype)
    margins += (queries.shape[1] + 8) * (limits.eps * sizes + limits.tiny * (sizes > 0))
    return exact, probes.astype(items.rows.dtype), margins
