"""The eigentransformation of one view into the other."""

from typing import Literal

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._core.params import check_choice
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import Scaling, fix_signs
from xmodal._solvers.summary import Summary


class Eigentransform(LinearModel):
    """The sketch transform (STM), after Tang and Wang (2004).

    Unsupervised, for two views. A row of the first view (the photo) is written as a mix of the
    training rows, within the leading principal axes. The same mix of their partners is its
    pseudo-sketch, which is compared with real rows of the second view on that view's principal
    axes. This is principal-component regression from the first view to the second.

    Parameters
    ----------
    n_components : int, optional
        The principal axes kept of each view: by default 32, or as many as it has.
    distance : {"cosine", "euclidean"}, default "cosine"
        The model's `metric`. The authors use Euclidean distance, which suffers where regression
        shrinks the pseudo-sketches.
    standardize, n_threads, verbose
        As in `CCA`.
    """

    capabilities = Capabilities(labels="ignored", missing_views=True, two_views=True)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        distance: Literal["cosine", "euclidean"] = "cosine",
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.distance = distance
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return self.distance

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("distance", self.distance, ("cosine", "euclidean"))

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        kept = slice(self.n_components or 32)
        (variances, photos), (_, sketches) = (view.axes for view in summary.views)
        variances, photos, sketches = variances[kept], photos[:, kept], sketches[:, kept]
        regression = photos / variances @ (photos.T @ summary.cross[0, 1] @ sketches)
        return fix_signs(sketches, regression)[::-1]
