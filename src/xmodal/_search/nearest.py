"""The top k of a gallery that the caller holds, for any part of the library that needs no more."""

import numpy as np

from xmodal._core.matrices import squared_lengths
from xmodal._core.work import SERIAL, Work
from xmodal._search.exact import top_k
from xmodal._search.int8_filter import ITEMS_A_RESULT
from xmodal._search.prepared import PreparedRows, check_lengths, describe, with_int8

#: For fewer queries, making the int8 filter takes longer than it saves.
MANY_QUERIES = 256


def is_worth_searching(n_queries: int, n_items: int, k: int) -> bool:
    """Whether `nearest` has the int8 filter on its side, and so beats scoring all the items."""
    return n_queries >= MANY_QUERIES and n_items >= ITEMS_A_RESULT * k


def prepare(gallery: np.ndarray, metric: str, work: Work = SERIAL) -> PreparedRows:
    """A gallery for many calls of `nearest`. It refers to the array, which must stay as it is."""
    return with_int8(describe(gallery, metric), work)


def nearest(
    queries: np.ndarray,
    gallery: np.ndarray | PreparedRows,
    k: int,
    metric: str,
    work: Work,
    allowed: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The scores and row numbers that `Index.search` gives, without its copy of the gallery.

    Arrays are finite, C-ordered floats, or for Hamming distance as `spaces.pack_bits` gives them.
    With a mask only the `allowed` rows are searched. If there are fewer than k, all are returned.
    """
    items = gallery if isinstance(gallery, PreparedRows) else describe(gallery, metric)
    if items is not gallery and len(queries) >= MANY_QUERIES:
        items = with_int8(items, work)
    k = min(k, len(items.rows) if allowed is None else int(np.count_nonzero(allowed)))
    dtype = cost_type(metric, items.rows.dtype, queries)
    costs, places = top_k(items, queries, k, dtype, work, allowed)
    return as_scores(costs, metric), places


def cost_type(metric: str, stored: np.dtype, queries: np.ndarray) -> np.dtype:
    """The precision of the costs. Queries whose products would overflow are refused."""
    if metric == "hamming":
        return np.dtype(np.float32)
    if metric != "cosine":
        check_lengths(squared_lengths(queries, np.float64), stored, "queries")
    return np.result_type(stored, queries)


def as_scores(costs: np.ndarray, metric: str) -> np.ndarray:
    """Similarities for cosine and dot, and otherwise distances."""
    if metric == "hamming":
        return costs.astype(np.int32)
    return costs if metric == "euclidean" else 0 - costs
