"""What `partial_fit` remembers, so that its batches give the model of one `fit`."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xmodal._core.copies import MATERIAL, fingerprints
from xmodal._core.labels import Labels
from xmodal._core.outliers import BatchScreen
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import procrustes
from xmodal._solvers.summary import Summary
from xmodal._solvers.totals import Totals

#: Copies of earlier batches' pairs are looked for until this many distinct pairs have come.
REMEMBERED_PAIRS = 100_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Batches:
    """The batches so far.

    Attributes
    ----------
    totals : Totals or None
        Of the rows that are no copy of an earlier pair.
    copies : Totals or None
        Of the others. As in `fit`, they count only while they are too few to matter.
    n_rows, n_copies : int
    seen : array of uint64
        The fingerprints of the pairs, sorted.
    screens : list of BatchScreen
        One per view.
    space : list of arrays
        The weights that the model last had, if it has been used.
    sample : dict or None
        Rows that the model keeps to validate on.
    """

    totals: Totals | None = None
    copies: Totals | None = None
    n_rows: int = 0
    n_copies: int = 0
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    screens: list[BatchScreen] = field(default_factory=list)
    space: list[np.ndarray] = field(default_factory=list)
    sample: dict[str, Any] | None = None

    @property
    def counted(self) -> Totals:
        """The totals from which the model is solved."""
        assert self.totals is not None
        few = self.n_copies <= MATERIAL * self.n_rows
        return self.totals + self.copies if self.copies and few else self.totals

    def screen(self, views: Sequence[Rows], work: Work) -> list[Rows]:
        """The next batch, with its outliers marked as missing."""
        self.screens = self.screens or [BatchScreen() for _ in views]
        return [screen.add(view, work) for screen, view in zip(self.screens, views, strict=True)]

    def note_copies(self, views: Sequence[Rows], labels: Labels | None, work: Work) -> np.ndarray:
        """Which rows of the next batch repeat an earlier pair, with its labels."""
        copied = np.zeros(len(views[0]), bool)
        self.n_rows += len(copied)
        if len(self.seen) < REMEMBERED_PAIRS:
            rows, keys = _pair_keys(views, labels, work)
            distinct, first = np.unique(keys, return_index=True)
            copied[rows] = True
            places = self.seen.searchsorted(distinct)
            copied[rows[first]] = known = self.seen.searchsorted(distinct, "right") > places
            new = np.flatnonzero(~known[:REMEMBERED_PAIRS])
            self.seen = np.insert(self.seen, places[new], distinct[new])
        self.n_copies += int(copied.sum())
        return copied

    def rotation(self, weights: Sequence[np.ndarray], summary: Summary) -> np.ndarray:
        """The rotation that brings these weights' embeddings nearest to those of `space`."""
        pairs = zip(summary.views, weights, self.space, strict=True)
        return procrustes(np.sum([view.between(new, old) for view, new, old in pairs], axis=0))

    def state(self) -> dict[str, Any]:
        """Plain values that can be saved: those of the totals, and the rest under "batches"."""
        assert self.totals is not None
        rest = vars(self) | {
            "totals": None,
            "copies": self.copies and self.copies.state(),
            "screens": [dict(vars(screen)) for screen in self.screens],
        }
        return self.totals.state() | {"batches": rest}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Batches":
        """The reverse of `state`."""
        rest: dict[str, Any] = state.get("batches", {}) | {"totals": Totals.from_state(state)}
        rest["copies"] = rest.get("copies") and Totals.from_state(rest["copies"])
        rest["screens"] = [BatchScreen(**screen) for screen in rest.get("screens", ())]
        return cls(**rest)

    def fits(self, widths: Sequence[int]) -> bool:
        """Whether every part has the shape that views of these widths give."""
        return (
            all(totals.fits(widths) for totals in (self.totals, self.copies) if totals)
            and len(self.screens) in (0, len(widths))
            and [len(weights) for weights in self.space] in ([], list(widths))
        )


def _pair_keys(
    views: Sequence[Rows], labels: Labels | None, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be checked for copies, and 64 bits for each one's views and labels."""
    parts = [fingerprints(view, work) for view in views]
    telling = np.any([part & np.uint64(1) for part in parts], axis=0)
    if labels is not None:
        telling &= labels.index >= 0
        names = np.array([zlib.crc32(str(name).encode()) for name in labels.names], np.uint64)
        parts.append(labels.matrix().astype(np.uint64) @ _mixed(names + np.uint64(1)))
    keys = np.zeros(len(telling), np.uint64)
    for part in parts:
        keys = _mixed(keys + part)
    return np.flatnonzero(telling), keys[telling]


def _mixed(keys: np.ndarray) -> np.ndarray:
    keys = keys * _MIXER
    return keys ^ keys >> np.uint64(29)
