"""The 8-bit first pass: a gallery's codes, and some queries' way through them.

The bound that makes it exact is in ``_ext/sieve.pyx``.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from xmodal._core.matrices import squared_lengths, unit_rows
from xmodal._core.memory import require_memory
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import sieve
from xmodal._search import spaces

#: Bounds are float32, which holds the products of rows between these lengths.
SHORTEST, LONGEST = 1e-14, 2e17
#: The sums behind a bound are exact or precise enough up to this width.
WIDEST = 1 << 17
#: Codes pay where a gallery has so many items for each result,
ITEMS_A_RESULT = 400
#: and are made for one that has so many in all, if they add at most this share to its memory.
FEWEST_ITEMS, MOST_MEMORY = 4000, 0.3


@dataclass(frozen=True)
class Codes:
    """Rows in 8 bits a value. Item i is the row ``order[i]``, or row i if `order` is empty."""

    metric: str
    centre: np.ndarray
    #: What lies along it is not rounded, so a common offset or one huge column costs no precision.
    direction: np.ndarray
    panels: np.ndarray
    #: No row is longer, as it is coded.
    reach: float
    order: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))
    #: A bit for each item that may be found, if not all.
    allowed: np.ndarray | None = None

    def coder(self) -> "sieve.Coder":
        """For one thread."""
        return sieve.Coder(spaces.METRICS.index(self.metric), self.centre, self.direction)

    def write(self, rows: np.ndarray, first: int, work: Work) -> None:
        """Code the items from `first` on, of a gallery that has these rows."""

        def encode(block: slice) -> None:
            block = slice(first + block.start, first + block.stop)
            some = rows[self.order[block] if len(self.order) else block]
            self.coder().encode(some, self.panels, block.start)

        count = (len(self.order) or len(rows)) - first
        work.map(encode, split(count, block_rows(rows.shape[1])))

    def among(self, allowed: np.ndarray) -> Self:
        """The same codes, of which only the rows of a mask are found."""
        bits = np.zeros(len(self.panels) * sieve.PANEL_ITEMS, bool)
        bits[: len(allowed)] = allowed
        return replace(self, allowed=np.packbits(bits, bitorder="little").view("<u2"))


def pays(rows: np.ndarray) -> bool:
    """Whether an exact search of these rows is better off with codes."""
    row_bytes = (rows.shape[1] + 2) * rows.itemsize
    small = sieve.panel_bytes(rows.shape[1]) <= MOST_MEMORY * row_bytes * sieve.PANEL_ITEMS
    return sieve.IS_VECTORISED and small and FEWEST_ITEMS <= len(rows) < 1 << 32


def blank_panels(rows: np.ndarray, held: int = 0) -> np.ndarray:
    """The panels that the rows need, beyond so many."""
    shape = -(-len(rows) // sieve.PANEL_ITEMS) - held, sieve.panel_bytes(rows.shape[1])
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


class Sifting:
    """Fills the heaps of `kernels.search` for some queries, which come as `for_scoring` gives them.

    Attributes
    ----------
    usable : bool
        False if a query is too long for the bounds.
    """

    def __init__(
        self,
        codes: Codes,
        rows: np.ndarray,
        queries: np.ndarray,
        costs: np.ndarray,
        places: np.ndarray,
    ) -> None:
        self.n_queries, self.k = len(queries), costs.shape[1] - 1
        self.room = self.n_queries * (256 + 8 * self.k) + 4096
        self.survivors = np.empty((self.room, 2), np.uint32), np.empty((self.room, 2), np.float32)
        limits = np.empty(self.n_queries, np.float32)
        self.sieve = sieve.Sieve(
            codes.coder(),
            codes.panels,
            codes.reach,
            codes.allowed,
            queries,
            limits,
            *self.survivors,
        )
        self.usable = self.sieve.longest <= LONGEST
        self.metric, worst = spaces.METRICS.index(codes.metric), costs[:, 0].astype(np.float64)
        if self.usable:
            limits[:] = (
                worst**2 / 2 if codes.metric == "euclidean" else worst
            ) + self.sieve.margins
        self.scoring = self.sieve.margins, limits, queries, rows, codes.order, costs, places
        #: The survivors that are held, those held after the last weeding, and those scored in vain.
        self.count = self.weeded = self.in_vain = 0

    def try_span(self, span: slice) -> slice:
        """Let all the queries meet a span of items while that pays. Returns the span that is left.

        Scoring one survivor costs as much as a float product with about 50 items, and for few
        queries, whose product waits for memory, with fewer.
        """
        if not self.usable:
            return span
        visits = np.array([[span.start, span.stop, 0, self.n_queries]], np.int64)
        members = np.arange(self.n_queries, dtype=np.uint32)
        allowance = self.n_queries * (32 + 4 * self.k + (span.stop - span.start) // 2000)
        share = (self.n_queries + 12) / 100
        while not self._advance(visits, members, 0):
            if self.weeded + self.in_vain > allowance + share * (visits[0, 0] - span.start):
                break
        self._finish()
        return slice(int(visits[0, 0]), span.stop)

    def read(self, visits: np.ndarray, members: np.ndarray) -> None:
        """Make all the `visits` of `sieve.Sieve.run`, however many items survive."""
        visit = 0
        while visit < len(visits):
            visit = self._advance(visits, members, visit)
        self._finish()

    def _advance(self, visits: np.ndarray, members: np.ndarray, visit: int) -> int:
        """Go some way through the `visits` of `sieve.Sieve.run`. Returns the first unfinished."""
        start = self.count
        enough = start + 8 * self.n_queries + 64
        visit, self.count = self.sieve.run(visits, members, visit, start, enough)
        self._settle(start, False)
        if self.count > min(1.5 * self.weeded + 16 * self.n_queries, self.room // 2):
            self._settle(0, False)
            self.weeded = self.count
            if self.count > 0.4 * self.room:
                self._finish()
        return visit

    def _finish(self) -> None:
        """Score what is held, so that the heaps are right for all the items met so far."""
        self._settle(0, True)
        self.weeded = 0

    def _settle(self, start: int, everything: bool) -> None:
        from xmodal._search.kernels.search import settle

        self.count, in_vain = settle(
            self.metric, self.survivors, start, self.count, everything, *self.scoring
        )
        self.in_vain += in_vain
