"""An epoch over pairs of any number, as batches drawn from one window of them at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.contrastive.step import PairBatch
from xmodal._solvers.contrastive.towers import Tower
from xmodal._solvers.linalg import label_vectors
from xmodal._solvers.pairs import Pairs

#: The features that are in memory at once.
WINDOW_VALUES = 1 << 25
#: The runs of neighbouring rows that make up a window: a file may be sorted by topic. On Dask a run
#: costs a whole partition, so they are longer.
RUNS, DASK_RUNS = 64, 4


def read(
    rows: Rows, function: Callable[[Matrix], np.ndarray], width: int, work: Work
) -> np.ndarray:
    """What a function makes of the rows, as float32 in this process."""
    rows = Rows(rows.load(), rows.what) if rows.distributed else rows
    out = np.empty((len(rows), width), np.float32)

    def fill(block: slice) -> None:
        out[block] = function(rows[block])

    size = block_rows(8 * (width if rows.sparse else max(width, rows.shape[1])))
    work.map(fill, split(len(rows), size))
    return out


def windows(pairs: Pairs, width: int, random: np.random.Generator) -> list[np.ndarray]:
    """The places of the pairs, in as few windows as hold `width` values for each."""
    count = -(-len(pairs) // max(WINDOW_VALUES // width, 256))
    runs = DASK_RUNS if count > 1 and any(view.distributed for view in pairs.views) else RUNS
    parts = np.array_split(np.arange(len(pairs)), count * runs)
    order = np.sort(random.permutation(count * runs).reshape(count, runs))
    return [np.concatenate([parts[run] for run in chosen]) for chosen in order]


@dataclass(frozen=True)
class Window:
    """Pairs with the features of their items in memory, and each pair's rows among those."""

    pairs: Pairs
    features: list[np.ndarray]
    places: list[np.ndarray]

    @classmethod
    def of(cls, pairs: Pairs, towers: Sequence[Tower], work: Work) -> Self:
        """Load a window of pairs, reading each item once."""
        features, places = [], []
        for position, (view, tower) in enumerate(zip(pairs.views, towers, strict=True)):
            rows, place = pairs.distinct(position)
            features.append(read(view.take(rows), tower.features, len(tower.hidden) - 1, work))
            places.append(place)
        return cls(pairs, features, places)

    def batches(
        self, chosen: np.ndarray, size: int, sigma: float, random: np.random.Generator
    ) -> Iterator[PairBatch]:
        """The chosen pairs, shuffled. A photo stands once in a batch, with any of its captions.

        Keeping all its captions together would halve the cost of an epoch, but leave each caption
        fewer rivals, and learn less in the same time.
        """
        order, labels = random.permutation(np.flatnonzero(chosen)), self.pairs.labels
        for part in np.array_split(order, -(-len(order) // size)) if len(order) else []:
            found = [np.unique(places[part], return_inverse=True) for places in self.places]
            soft = () if labels is None else similarities(labels[self.pairs.rows[part]], sigma)
            yield PairBatch(self.features, *zip(*found, strict=True), *soft)


def similarities(labels: Labels, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label set, and the Gaussian similarity of the sets, to sum to about 1 a row.

    It is exp(−‖a − b‖² / sigma) between unit label vectors, less that of sets with no label in
    common. Set 0 is the empty one, which is like no other.
    """
    points, counts = label_vectors(labels.sets, unit=True), labels.counts
    cosines = dense(points @ points.T).astype(np.float32)
    similarity = np.exp((cosines - 1) * (2 / sigma)) * -np.expm1(cosines * (-2 / sigma))
    scales = (similarity @ counts) ** -0.5
    return labels.index + 1, np.pad(similarity * scales * scales[:, None], (1, 0))
