"""The base of the linear rivals that learn from labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._models.linear import LinearModel
from xmodal._solvers.moments import accumulate
from xmodal._solvers.summary import Summary, from_moments, summarize
from xmodal._solvers.wide import MAX_FEATURES


@dataclass
class SummaryWithRows(Summary):
    """A summary and its data, for a method that must read the rows again."""

    rows: Sequence[Rows] = ()
    labels: Labels | None = None


class SupervisedLinearModel(LinearModel):
    """A linear model whose `_solve`, when called by `fit`, gets a `SummaryWithRows`."""

    capabilities = Capabilities(labels="required")
    #: The method treats features one by one, so views are rotated only if they must be.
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

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        cross, standardize = self._needs_cross, self._standardizes
        if self._selects_features and max(self.n_features_) <= MAX_FEATURES:
            moments = accumulate(views, labels, self._work, cross=cross)
            summary = from_moments(moments, [v.what for v in views], standardize=standardize)
        else:
            summary = summarize(views, labels, self._work, cross=cross, standardize=standardize)
        self._fit_summary(SummaryWithRows(**vars(summary), rows=views, labels=labels))
