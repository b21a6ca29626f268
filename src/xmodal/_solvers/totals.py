"""The moments of data in which some items lack a view or a label, kept apart by kind of item."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from xmodal._core.groups import complete, selected
from xmodal._core.labels import Labels, concatenate
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.block_reader import Projection
from xmodal._solvers.moments import Moments, accumulate
from xmodal._solvers.set_sums import SetSums


@dataclass
class Totals:
    """What a linear model keeps of its rows. ``a + b`` has the rows of both.

    Attributes
    ----------
    pairs : Moments
        Of the items that have every view and, if there are labels, a label.
    unpaired : list of Moments
        For each view, of its labelled rows whose item lacks another view. Empty if there are none.
    unlabelled : Moments or None
        Of the complete pairs that have no label, if a model asked for them.
    """

    pairs: Moments
    unpaired: list[Moments] = field(default_factory=list)
    unlabelled: Moments | None = None

    @classmethod
    def of(
        cls,
        views: Sequence[Rows],
        labels: Labels | None,
        work: Work,
        *,
        cross: bool,
        unlabelled: bool = False,
        projections: Sequence[Projection | None] | None = None,
    ) -> "Totals":
        """Read the rows. `cross` asks for the products between views."""
        projections = projections or [None] * len(views)
        whole = complete(views)
        if labels is None or (whole.all() and not unlabelled):
            paired = selected(views, labels, whole)
            return cls(accumulate(*paired, work, cross=cross, projections=projections))

        labelled = labels.labelled
        paired = selected(views, labels, whole & labelled)
        totals = cls(accumulate(*paired, work, cross=cross, projections=projections))
        totals.pairs.skipped = int(np.count_nonzero(~labelled))
        if (alone := labelled & ~whole).any():
            for view, projection in zip(views, projections, strict=True):
                rows = selected([view], labels, alone & view.mask)
                totals.unpaired += [accumulate(*rows, work, cross=False, projections=[projection])]
        if unlabelled and (whole & ~labelled).any():
            paired = selected(views, None, whole & ~labelled)
            totals.unlabelled = accumulate(*paired, work, cross=True, projections=projections)
        return totals

    def __add__(self, other: "Totals") -> "Totals":
        unpaired = self.unpaired or other.unpaired
        if self.unpaired and other.unpaired:
            unpaired = [a + b for a, b in zip(self.unpaired, other.unpaired, strict=True)]
        unlabelled = self.unlabelled or other.unlabelled
        if self.unlabelled and other.unlabelled:
            unlabelled = self.unlabelled + other.unlabelled
        return Totals(self.pairs + other.pairs, unpaired, unlabelled)

    def view(self, position: int) -> Moments:
        """The moments of all that one view has of the items that count."""
        moments = self.pairs.only(position)
        return moments + self.unpaired[position] if self.unpaired else moments

    def completed(self) -> tuple[Moments, list[int]]:
        """Moments as if every item had every view, and each view's number of independent rows.

        A view's own rows stand for all the items, so it keeps their covariance, and their
        regression on the labels. Between views only the pairs count.
        """
        views = [self.view(i) for i in range(len(self.pairs.means))]
        independent = [view.count - view.repeats for view in views]
        if not self.unpaired:
            return self.pairs, independent
        parts = [view.labels for view in views if view.labels is not None]
        labels = concatenate(parts)
        places = np.split(labels.index, np.cumsum([len(part) for part in parts])[:-1])
        counts = np.zeros(labels.sets.shape[0], np.int64)
        for view, at in zip(views, places, strict=True):
            counts[at] = np.maximum(counts[at], view.counts)
        count = int(counts.sum())

        factors = [count / max(view.count, 1) for view in views]
        products = {
            (i, j): (views[i].products[0, 0] if i == j else product)
            * np.sqrt(factors[i] * factors[j])
            for (i, j), product in self.pairs.products.items()
        }
        sums = [np.zeros((len(counts), len(mean))) for mean in self.pairs.means]
        for by_set, view, at, factor in zip(sums, views, places, factors, strict=True):
            by_set[at] = factor * view.sums[0].toarray()
        shares = labels.sets.T @ counts / count
        means = [
            _mean_at(view, labels.sets[at], shares) for view, at in zip(views, places, strict=True)
        ]
        moments = Moments(
            count=count,
            skipped=self.pairs.skipped,
            means=means,
            products=products,
            labels=replace(labels, index=np.arange(len(counts), dtype=np.int32)),
            counts=counts,
            sums=[SetSums(by_set, counts, mean) for by_set, mean in zip(sums, means, strict=True)],
            single=any(view.single for view in views),
        )
        return moments, independent

    def state(self) -> dict[str, Any]:
        """Plain values that can be saved: those of the pairs' moments, and two more."""
        return self.pairs.state() | {
            "unpaired": [moments.state() for moments in self.unpaired],
            "unlabelled": self.unlabelled and self.unlabelled.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Totals":
        """The reverse of `state`."""
        unpaired = [Moments.from_state(each) for each in state.get("unpaired", ())]
        unlabelled = state.get("unlabelled")
        pairs = Moments.from_state(state)
        return cls(pairs, unpaired, Moments.from_state(unlabelled) if unlabelled else None)

    def fits(self, widths: Sequence[int]) -> bool:
        """Every part has the shape that views of these widths give."""
        return (
            self.pairs.fits(widths)
            and len(self.unpaired) in (0, len(widths))
            and all(part.fits([n]) for part, n in zip(self.unpaired, widths, strict=False))
            and (self.unlabelled is None or self.unlabelled.fits(widths))
        )


def _mean_at(view: Moments, sets: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    """The mean that the view would have if the labels had these shares, by ridge regression.

    Views that are missing more often in some classes would otherwise have different origins.
    """
    if not view.count:
        return view.means[0]
    sets = sets.astype(np.float64)
    own = sets.T @ view.counts / view.count
    gram = (sets.T @ sparse.diags_array(view.counts * 1.0) @ sets).toarray()
    gram += np.eye(len(own)) - view.count * np.outer(own, own)
    weights = sets @ linalg.solve(gram, shares - own, assume_a="pos")
    return view.means[0] + view.sums[0].combined(weights[:, None])[0]
