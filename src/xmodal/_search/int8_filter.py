"""The int8 filter: a gallery's rows rounded to 8 bits, by which exact search rules items out.

The bound that keeps the search exact is in ``_ext/int8_scan.pyx``.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.matrices import squared_lengths, unit_rows
from xmodal._core.memory import require_memory
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import int8_scan
from xmodal._search import spaces

#: Bounds are float32, which holds the products of rows between these lengths.
SHORTEST, LONGEST = 1e-14, 2e17
#: The sums behind a bound are exact or precise enough up to this width.
WIDEST = 1 << 17
#: The filter pays where a gallery has this many items for each result,
ITEMS_A_RESULT = 400
#: and is made for one that has this many in all, if it adds at most this share to its memory.
FEWEST_ITEMS, MOST_MEMORY = 4000, 0.3


@dataclass(frozen=True)
class Int8Rows:
    """Rows in 8 bits per value."""

    metric: str
    centre: np.ndarray
    #: What lies along it is not rounded, so a common offset or one huge column costs no precision.
    direction: np.ndarray
    panels: np.ndarray
    #: No row is longer, as it is rounded.
    reach: float
    #: A bit for each item that may be found, if not all.
    allowed: np.ndarray | None = None

    def rounder(self) -> "int8_scan.Rounder":
        """The kernel that rounds rows to int8. Each thread needs its own."""
        return int8_scan.Rounder(METRICS.index(self.metric), self.centre, self.direction)

    def write(self, rows: np.ndarray, first: int, work: Work) -> None:
        """Round the items from `first` on, of a gallery that has these rows."""

        def encode(block: slice) -> None:
            block = slice(first + block.start, first + block.stop)
            self.rounder().encode(rows[block], self.panels, block.start)

        work.map(encode, split(len(rows) - first, block_rows(rows.shape[1])))

    def among(self, allowed: np.ndarray) -> Self:
        """The same rows, of which only those of a mask are found."""
        bits = np.zeros(len(self.panels) * int8_scan.PANEL_ITEMS, bool)
        bits[: len(allowed)] = allowed
        return replace(self, allowed=np.packbits(bits, bitorder="little").view("<u2"))


def pays(rows: np.ndarray) -> bool:
    """Whether an exact search of these rows is better off with the filter."""
    row_bytes = (rows.shape[1] + 2) * rows.itemsize
    small = int8_scan.panel_bytes(rows.shape[1]) <= MOST_MEMORY * row_bytes * int8_scan.PANEL_ITEMS
    return int8_scan.IS_VECTORISED and small and FEWEST_ITEMS <= len(rows) < 1 << 32


def blank_panels(rows: np.ndarray, held: int = 0) -> np.ndarray:
    """The panels that the rows need, beyond so many."""
    shape = -(-len(rows) // int8_scan.PANEL_ITEMS) - held, int8_scan.panel_bytes(rows.shape[1])
    require_memory(shape[0] * shape[1], f"An index of {len(rows):,} items")
    return np.zeros(shape, np.uint8)


def main_direction(rows: np.ndarray, metric: str, centre: np.ndarray) -> np.ndarray:
    """Roughly the unit vector along which the rows are longest, or zeros."""
    sample = rows[:: -(-len(rows) // spaces.CENTRE_ROWS)]
    sample = unit_rows(sample) if metric == "cosine" else sample - centre
    direction = unit_rows(sample[[squared_lengths(sample).argmax()]])
    for _ in range(4):
        along = np.einsum("ij,j->i", sample, direction[0])
        direction = unit_rows(np.einsum("i,ij->j", along, sample)[None])
    return direction[0]


class Int8Filter:
    """Fills the heaps of `kernels.search` for some queries, which come as `for_scoring` gives them.

    Attributes
    ----------
    usable : bool
        False if a query is too long for the bounds.
    """

    def __init__(
        self,
        int8: Int8Rows,
        rows: np.ndarray,
        queries: np.ndarray,
        costs: np.ndarray,
        places: np.ndarray,
    ) -> None:
        self.n_queries, self.k = len(queries), costs.shape[1] - 1
        self.room = self.n_queries * (256 + 8 * self.k) + 4096
        self.survivors = np.empty((self.room, 2), np.uint32), np.empty((self.room, 2), np.float32)
        limits = np.empty(self.n_queries, np.float32)
        self.scan = int8_scan.Scan(
            int8.rounder(),
            int8.panels,
            int8.reach,
            int8.allowed,
            queries,
            limits,
            *self.survivors,
        )
        self.usable = self.scan.longest <= LONGEST
        self.metric, worst = METRICS.index(int8.metric), costs[:, 0].astype(np.float64)
        if self.usable:
            limits[:] = (worst**2 / 2 if int8.metric == "euclidean" else worst) + self.scan.margins
        self.scoring = self.scan.margins, limits, queries, rows, costs, places
        #: The survivors that are held, those held after the last pruning, and those scored
        #: needlessly.
        self.count = self.after_pruning = self.in_vain = 0

    def try_span(self, span: slice) -> slice:
        """Let all the queries meet a span of items while that pays. Returns the span that is left.

        Scoring one survivor costs as much as a float product with about 50 items, and for few
        queries, whose product waits for memory, with fewer.
        """
        if not self.usable:
            return span
        allowance = self.n_queries * (32 + 4 * self.k + (span.stop - span.start) // 2000)
        share = (self.n_queries + 12) / 100
        at = span.start
        while (at := self._advance(at, span.stop)) < span.stop:
            if self.after_pruning + self.in_vain > allowance + share * (at - span.start):
                break
        self._finish()
        return slice(at, span.stop)

    def _advance(self, at: int, stop: int) -> int:
        """Go some way through the items from `at` to `stop`. Returns the first that is left."""
        start = self.count
        at, self.count = self.scan.run(at, stop, start, start + 8 * self.n_queries + 64)
        self._score_survivors(start, False)
        if self.count > min(1.5 * self.after_pruning + 16 * self.n_queries, self.room // 2):
            self._score_survivors(0, False)
            self.after_pruning = self.count
            if self.count > 0.4 * self.room:
                self._finish()
        return at

    def _finish(self) -> None:
        """Score what is held, so that the heaps are right for all the items met so far."""
        self._score_survivors(0, True)
        self.after_pruning = 0

    def _score_survivors(self, start: int, everything: bool) -> None:
        from xmodal._search.kernels.search import score_survivors

        self.count, in_vain = score_survivors(
            self.metric, self.survivors, start, self.count, everything, *self.scoring
        )
        self.in_vain += in_vain
