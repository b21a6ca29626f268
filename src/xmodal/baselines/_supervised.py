"""The base of the linear rivals that learn from labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from xmodal._core.contract import Capabilities
from xmodal._core.groups import complete_pairs
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._models.linear import LinearModel
from xmodal._solvers.summary import Summary, from_totals
from xmodal._solvers.totals import Totals
from xmodal._solvers.wide import MAX_FEATURES


@dataclass
class SummaryWithRows(Summary):
    """A summary and its data, for a method that must read the rows again."""

    rows: Sequence[Rows] = ()
    labels: Labels | None = None


class SupervisedLinearModel(LinearModel):
    """A linear model whose `_solve`, when called by `fit`, gets a `SummaryWithRows`."""

    capabilities = Capabilities(labels="required", missing_views=True)
    #: Whether the method treats features one by one, so that views are rotated only if they must
    #: be.
    _selects_features = False

    unit_labels: bool

    @property
    def _rereading_setting(self) -> str | None:
        """The parameter value, if any, that makes `_solve` read the rows again."""
        return None

    def partial_fit(self, views: Any, y: Any = None) -> Self:
        """Add a batch of rows. The result is that of `fit` on all the batches so far."""
        if self._rereading_setting:
            raise ValueError(
                f"{type(self).__name__} with {self._rereading_setting} reads the rows more than "
                "once, so it has no partial_fit. Use the default, or fit, which also reads from "
                "disk."
            )
        return super().partial_fit(views, y)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("unit_labels", self.unit_labels, (True, False))

    def _summarize(self, views: Sequence[Rows], labels: Labels | None) -> Summary:
        if self._rereading_setting:
            name = f"{type(self).__name__} with {self._rereading_setting}"
            views, labels = complete_pairs(views, labels, name)
        if self._selects_features and max(self.n_features_) <= MAX_FEATURES:
            totals = Totals.of(views, labels, self._work, cross=self._needs_cross)
            summary = from_totals(totals, [v.what for v in views], standardize=self._standardizes)
        else:
            summary = super()._summarize(views, labels)
        return SummaryWithRows(**vars(summary), rows=views, labels=labels)
