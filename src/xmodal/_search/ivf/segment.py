"""The codes of a run of rows, filed by inverted list."""

from dataclasses import dataclass

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import pq
from xmodal._search.contents import IndexContents
from xmodal._search.ivf.kmeans import BLOCK_POINTS, Centres, sums_by
from xmodal._search.ivf.quantizer import Coded, Quantizer, encode, item_bytes
from xmodal._search.ivf.space import QuerySpace

#: The items in a block of ``_ext/pq_scan.h``, and the row number of a slot that has none.
BLOCK, NO_ROW = 16, 0xFFFFFFFF
#: The maximum number of values of rows that are mapped at once.
BLOCK_VALUES = 1 << 22
#: A list's spread is moved this far towards the median list's: it tells only so much of its tails.
SHRINKAGE = 0.1


@dataclass(frozen=True, eq=False)
class Segment:
    """The immutable codes of the rows below `stop` that no earlier segment has."""

    stop: int
    #: The blocks of all lists in turn, and the first of each list, with the end of the last.
    blocks: np.ndarray
    starts: np.ndarray
    #: The row in each slot of the blocks.
    rows: np.ndarray
    #: Of each list's `Coded.offsets`: across², along², along × bias, and bias². NaN if it is empty.
    moments: np.ndarray


def file_rows(
    contents: IndexContents,
    span: slice,
    space: QuerySpace,
    centres: Centres,
    quantizer: Quantizer,
    work: Work,
) -> Segment:
    """Code and file a span of rows."""
    n_rows, n_lists, size = span.stop - span.start, len(quantizer.centroids), item_bytes(quantizer)
    require_memory(n_rows * (2 * size + 32), f"Coding {n_rows:,} items")
    lists, items = np.empty(n_rows, np.uint16), np.empty((n_rows, size), np.uint8)
    sums = np.zeros((n_lists, 5))

    def code(block: slice) -> np.ndarray:
        rows = slice(span.start + block.start, span.start + block.stop)
        coded = encode(space.whole_points(contents, rows), centres, quantizer)
        lists[block], items[block] = coded.lists, coded.items
        return sums_by(_products(coded), coded.lists, n_lists)

    blocks = split(n_rows, min(BLOCK_POINTS, max(BLOCK_VALUES // contents.width, 1)))
    work.each(code, blocks, lambda part: np.add(sums, part, out=sums), "Coding")
    return Segment(span.stop, *_filed(items, lists, n_lists, span.start), _moments(sums))


def _products(coded: Coded) -> np.ndarray:
    """What is summed for the moments, after a 1 that counts the items."""
    across, along, bias = coded.offsets.T.astype(np.float64)
    return np.column_stack([np.ones(len(bias)), across**2, along**2, along * bias, bias**2])


def _moments(sums: np.ndarray) -> np.ndarray:
    filled = sums[:, 0] > 0
    moments = np.full((4, len(sums)), np.nan, np.float32)
    moments[:, filled] = sums[filled, 1:].T / sums[filled, 0]
    moments[0] += SHRINKAGE * (np.median(moments[0, filled]) - moments[0])
    return moments


def _filed(
    items: np.ndarray, lists: np.ndarray, n_lists: int, first_row: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sizes = np.bincount(lists, minlength=n_lists)
    starts = np.append(0, np.cumsum(-(-sizes // BLOCK)))
    padding_before = BLOCK * starts[:-1] - (np.cumsum(sizes) - sizes)
    slots = np.empty(len(lists), np.int64)
    slots[np.argsort(lists, kind="stable")] = np.arange(len(lists)) + padding_before.repeat(sizes)
    blocks = np.zeros((starts[-1], BLOCK * items.shape[1]), np.uint8)
    blocks.view(np.float32)[:, -BLOCK:] = np.nan
    pq.file_items(items, slots, blocks)
    rows = np.full(BLOCK * starts[-1], NO_ROW, np.uint32)
    rows[slots] = np.arange(first_row, first_row + len(lists), dtype=np.uint32)
    return blocks, starts, rows
