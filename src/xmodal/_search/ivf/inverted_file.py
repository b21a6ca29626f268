"""The inverted file as a whole: building it, keeping it up with the rows, and searching it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xmodal._core.threads import resolve_threads, single_threaded_blas, split
from xmodal._core.work import Work
from xmodal._kernels import ivf as kernels
from xmodal._search import flat
from xmodal._search.contents import IndexContents
from xmodal._search.ivf.calibration import ENDLESS, RecallCalibration
from xmodal._search.ivf.kmeans import Centres
from xmodal._search.ivf.quantizer import SHORTEST_LISTS, Quantizer, item_bytes, train
from xmodal._search.ivf.segment import Segment, file_rows
from xmodal._search.ivf.space import QuerySpace
from xmodal._search.storage import Storage, kept

#: Half the sample, up to so many queries, is held out for calibration.
MOST_HELD_OUT = 600
#: The rows may grow by these factors before all is learned again, and before the thresholds are.
RETRAINING, RECALIBRATION = 4, 1.5
#: Up to so many added rows are in no list, and are scored for every query.
MOST_UNFILED = 128
#: A segment is coded again with later rows unless it has this many times as many, or is half full.
MERGING = 8
#: The most bytes of codes in a segment. Building one takes about 2.5 times that of memory.
SEGMENT_BYTES = 192 << 20
#: With `n_probes`, the items in the lists are scored as for this recall.
PROBING_RECALL = 0.99
#: A task has at most so many queries × rows, and queries × results, so that Ctrl-C is soon noticed.
TASK_ROWS, TASK_RESULTS = 1 << 24, 1 << 13


@dataclass(frozen=True, eq=False)
class InvertedFile:
    """The inverted lists. They are immutable: a change gives new ones, in the given storage."""

    #: Distinct queries in a random order, as `inputs.read_sample` gives them. Maybe none.
    sample: np.ndarray
    n_trained: int
    space: QuerySpace
    centres: Centres
    quantizer: Quantizer
    segments: tuple[Segment, ...]
    calibration: RecallCalibration

    @classmethod
    def built(
        cls, contents: IndexContents, sample: np.ndarray, storage: Storage, work: Work
    ) -> Self:
        """Build the inverted lists, for contents with no dead rows."""
        with single_threaded_blas():
            shaping = flat.for_searcher(contents, sample[_n_held_out(sample) :])
            space, centres, quantizer = train(contents, shaping, work)
        model = kept(space, storage), kept(centres, storage), kept(quantizer, storage)
        blank = cls(sample, len(contents), *model, (), RecallCalibration(0, np.zeros(0)))
        return blank._filed(contents, storage, work)._calibrated(contents, work)

    @property
    def n_filed(self) -> int:
        """The rows below this one are in lists."""
        return self.segments[-1].stop if self.segments else 0

    def suits(self, contents: IndexContents) -> bool:
        """Whether what was learned still serves, now that rows were appended."""
        if len(contents.rows) >= RETRAINING * self.n_trained:
            return False
        return self.space.holds(contents, slice(self.n_filed, len(contents.rows)))

    def caught_up(self, contents: IndexContents, storage: Storage, work: Work) -> Self:
        """The inverted file for contents that have grown."""
        if len(contents.rows) - self.n_filed <= MOST_UNFILED:
            return self
        filed = self._filed(contents, storage, work)
        if len(contents.rows) < RECALIBRATION * self.calibration.n_rows:
            return filed
        return filed._calibrated(contents, work)

    def new_searcher(self, contents: IndexContents) -> "kernels.Searcher":
        """The compiled search of these lists."""
        searcher = contents.new_searcher()
        searcher.use_lists(self.space, self.quantizer, self.segments)
        return searcher

    def effort(self, n_rows: int, k: int, recall: float, n_probes: int | None) -> "Effort | None":
        """What a `Searcher` needs for a recall or for `n_probes`. None for an exact search."""
        if n_probes is None:
            list_z, item_z = self.calibration.thresholds(k, recall)
            return (list_z, item_z, 0) if recall < 1 and item_z < 1e-6 * ENDLESS else None
        n_shares = max(min(math.isqrt(n_rows), n_rows // SHORTEST_LISTS), 1)
        if n_probes >= n_shares:
            return None
        _, item_z = self.calibration.thresholds(k, PROBING_RECALL)
        return 0.0, item_z, max(n_probes * len(self.centres.centres) // n_shares, n_probes)

    def _filed(self, contents: IndexContents, storage: Storage, work: Work) -> Self:
        segments, end = list(self.segments), len(contents.rows)
        starts, most = [0, *(s.stop for s in segments)], SEGMENT_BYTES // item_bytes(self.quantizer)
        while segments and starts[-1] - starts[-2] < min(MERGING * (end - starts[-1]), most // 2):
            segments.pop()
            starts.pop()
        count, n_parts = end - starts[-1], -(-(end - starts[-1]) // most)
        for part in range(n_parts):
            span = slice(*(starts[-1] + count * at // n_parts for at in (part, part + 1)))
            model = self.space, self.centres, self.quantizer
            segments.append(kept(file_rows(contents, span, *model, work), storage))
        return replace(self, segments=tuple(segments))

    def _calibrated(self, contents: IndexContents, work: Work) -> Self:
        held_out, searcher = self.sample[: _n_held_out(self.sample)], self.new_searcher(contents)
        calibration = RecallCalibration.measured(contents, self.segments, searcher, held_out, work)
        return replace(self, calibration=calibration)


#: The thresholds of lists and of items, and a fixed number of lists to scan or 0.
Effort = tuple[float, float, int]


def _n_held_out(sample: np.ndarray) -> int:
    return min(len(sample) // 2, MOST_HELD_OUT)


def top_k(
    searcher: "kernels.Searcher",
    n_rows: int,
    queries: np.ndarray,
    k: int,
    single: bool,
    effort: Effort,
    among: np.ndarray | None,
    work: Work,
) -> tuple[np.ndarray, np.ndarray]:
    """`Searcher.search`, on threads."""
    costs, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    mask = None if among is None else among.view(np.uint8)
    if len(queries) == 1:
        searcher.search(queries, mask, single, *effort, costs, rows)
        return costs, rows

    def run(block: slice) -> None:
        searcher.search(queries[block], mask, single, *effort, costs[block], rows[block])

    share = max(-(-len(queries) // resolve_threads(work.n_threads)), 8)
    size = max(min(share, TASK_ROWS // n_rows, TASK_RESULTS // k), 1)
    if len(queries) <= size and not work.verbose:
        run(slice(None))
    else:
        work.map(run, split(len(queries), size), "Searching")
    return costs, rows
