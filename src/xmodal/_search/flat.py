"""Exact search of an index's contents, wherever they are stored and whatever was removed."""

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._search import exact
from xmodal._search.contents import IndexContents
from xmodal._search.nearest import MANY_QUERIES
from xmodal._search.prepared import PreparedRows, describe, with_int8

#: Up to this many queries score the rows one by one. For more, preparing blocks of rows pays.
FEW_QUERIES = 6
#: The values in such a block.
BLOCK_VALUES = 1 << 23
#: A filter that passes less than this share has its rows picked out, not the others masked.
FEW_ITEMS = 1 / 16

Results = tuple[np.ndarray, np.ndarray]


def top_k(
    contents: IndexContents,
    prepared: PreparedRows | None,
    queries: np.ndarray,
    k: int,
    dtype: np.dtype,
    work: Work,
    among: np.ndarray | None = None,
) -> Results:
    """Each query's k lowest costs, and their rows. There must be k items `among` the positions."""
    if prepared is None or (among is not None and np.count_nonzero(among) < FEW_ITEMS * len(among)):
        chosen = None if among is None else np.flatnonzero(among)
        return _unprepared(contents, chosen, queries, k, dtype, work)
    if (positions := contents.positions) is None:
        return exact.top_k(prepared, queries, k, dtype, work, among)
    # Ties go by position, so the rows that are out of order are searched apart.
    allowed = positions >= 0 if among is None else (positions >= 0) & among[positions]
    moved = np.sort(contents.positions_of(contents.moved[allowed[contents.moved]]))
    allowed[contents.moved] = False
    n_in_order = int(np.count_nonzero(allowed))
    costs, rows = exact.top_k(prepared, queries, min(k, n_in_order), dtype, work, allowed)
    if not len(moved):
        return costs, rows
    more, at = _unprepared(contents, moved, queries, min(k, len(moved)), dtype, work)
    found = contents.positions_of(np.hstack([rows, at]))
    costs, found = exact.in_order(np.hstack([costs, more]), found, k)
    return costs, contents.rows_at(found)


def for_searcher(contents: IndexContents, queries: np.ndarray) -> np.ndarray:
    """Queries as a `Searcher` takes them."""
    if contents.metric == "hamming":
        queries = np.unpackbits(queries.view(np.uint8), 1, contents.width)
    return queries.astype(np.float64, copy=False)


def from_searcher(
    contents: IndexContents,
    queries: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    dtype: np.dtype,
) -> Results:
    """A `Searcher`'s results as `exact` gives them. Its sums differ in the last bits of float64."""
    if dtype == np.float32:
        return costs.astype(dtype), rows
    for block in split(len(rows), max(BLOCK_VALUES // (rows.shape[1] * contents.width), 1)):
        found = contents.read(rows[block].ravel())
        costs[block] = exact.paired_costs(queries[block], found, contents.metric)
    costs, positions = exact.in_order(costs, contents.positions_of(rows), rows.shape[1])
    return costs, contents.rows_at(positions)


def _unprepared(
    contents: IndexContents,
    chosen: np.ndarray | None,
    queries: np.ndarray,
    k: int,
    dtype: np.dtype,
    work: Work,
) -> Results:
    """The search of some increasing positions, or with None of all."""
    if len(queries) > FEW_QUERIES or contents.metric == "hamming":
        return _by_blocks(contents, chosen, queries, k, dtype, work)
    costs, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    searcher, values = contents.new_searcher(), for_searcher(contents, queries)
    rows = None if chosen is None else contents.rows_at(chosen)
    for one in split(len(queries), 1):
        searcher.score(values[one], rows, dtype == np.float32, costs[one], found[one])
    return from_searcher(contents, queries, costs, found, dtype)


def _by_blocks(
    contents: IndexContents,
    chosen: np.ndarray | None,
    queries: np.ndarray,
    k: int,
    dtype: np.dtype,
    work: Work,
) -> Results:
    beyond, quiet = len(contents), Work(work.n_threads, False)
    costs, found = np.full((len(queries), k), np.inf, dtype), np.full((len(queries), k), beyond)
    size = max(BLOCK_VALUES // max(contents.rows.shape[1], 16), k)
    blocks = split(beyond if chosen is None else len(chosen), size)
    with work.bar("Searching", len(blocks)) as step:
        for block in blocks:
            positions = np.arange(block.start, block.stop) if chosen is None else chosen[block]
            whole = chosen is None and contents.order is None
            rows = contents.read(block if whole else contents.rows_at(positions))
            prepared = describe(rows, contents.metric)
            if len(queries) >= MANY_QUERIES:
                prepared = with_int8(prepared, quiet)
            depth = min(k, len(rows))
            more, at = exact.top_k(prepared, queries, depth, dtype, quiet, bounds=costs[:, -1])
            at = np.append(positions, beyond)[at]
            costs, found = exact.in_order(np.hstack([costs, more]), np.hstack([found, at]), k)
            step()
    return costs, contents.rows_at(found)
