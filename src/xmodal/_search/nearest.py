"""The top k of a gallery that the caller holds, for any part of the library that needs no more."""

import numpy as np

from xmodal._core.matrices import squared_lengths
from xmodal._core.work import SERIAL, Work
from xmodal._search import store
from xmodal._search.exact import Items, top_k
from xmodal._search.sifting import ITEMS_A_RESULT

#: For fewer queries, making the codes takes longer than they save.
MANY_QUERIES = 256


def is_worth_searching(n_queries: int, n_items: int, k: int) -> bool:
    """Whether `nearest` has the int8 filter on its side, and so beats scoring all the items."""
    return n_queries >= MANY_QUERIES and n_items >= ITEMS_A_RESULT * k


def prepare(gallery: np.ndarray, metric: str, work: Work = SERIAL) -> Items:
    """A gallery for many calls of `nearest`. It refers to the array, which must stay as it is."""
    return store.with_codes(store.describe(gallery, metric), work)


def nearest(
    queries: np.ndarray,
    gallery: np.ndarray | Items,
    k: int,
    metric: str,
    work: Work,
    allowed: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The scores and row numbers that `Index.search` gives, without its copy of the gallery.

    Arrays are finite, C-ordered floats, or for Hamming distance as `spaces.pack_bits` gives them.
    With a mask only the `allowed` rows are searched. If there are fewer than k, all are returned.
    """
    items = gallery if isinstance(gallery, Items) else store.describe(gallery, metric)
    if items is not gallery and len(queries) >= MANY_QUERIES:
        items = store.with_codes(items, work)
    k = min(k, len(items.rows) if allowed is None else int(np.count_nonzero(allowed)))
    costs, places = top_k(items, queries, k, cost_type(items, queries), work, allowed)
    return as_scores(costs, metric), places


def cost_type(items: Items, queries: np.ndarray) -> np.dtype:
    """The precision of the costs. Queries whose products would overflow are refused."""
    if items.metric == "hamming":
        return items.scales.dtype
    if items.metric != "cosine":
        store.check_lengths(squared_lengths(queries, np.float64), items.rows.dtype, "queries")
    return np.result_type(items.rows, queries)


def as_scores(costs: np.ndarray, metric: str) -> np.ndarray:
    """Similarities for cosine and dot, and otherwise distances."""
    if metric == "hamming":
        return costs.astype(np.int32)
    return costs if metric == "euclidean" else 0 - costs
