"""Cross-view hashing."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from xmodal._core.labels import Labels, encode_labels
from xmodal._core.params import check_float
from xmodal._core.rows import Rows
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.ridges import Penalty, check_penalty, label_ridges, pair_ridges
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary
from xmodal.baselines._affinity import Affinity


class CVH(LinearModel):
    """Cross-view hashing, after Kumar and Udupa (2011): ±1 codes, compared by Hamming distance.

    For two or more views. The relaxed codes of similar items are drawn together, within and
    across the views, and their signs are kept. By default an item is similar only to itself,
    which gives the sign of CCA and needs no labels.

    Parameters
    ----------
    n_components : int, optional
        The number of bits. By default 16, or as many as the data allows.
    sigma : float, optional
        If given, the model is supervised, with the default label similarity of `MLCCA`.
    ridge : "auto", float or one float per view, default "auto"
        As in `CCA`, or with `sigma` as in `MLCCA`.
    standardize, n_threads, verbose
        As in `CCA`.

    Attributes
    ----------
    ridges_ : array of shape (n_views,)
        The ridge that was used for each view.
    """

    _saved = "ridges_"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sigma: float | None = None,
        ridge: Penalty = "auto",
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.sigma = sigma
        self.ridge = ridge
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "hamming"

    def _check_params(self) -> None:
        super()._check_params()
        check_penalty("ridge", self.ridge)
        if self.sigma is not None:
            check_float("sigma", self.sigma, positive=True)

    def _read_labels(self, y: Any, n_rows: int) -> Labels | None:
        if self.sigma is not None and y is None:
            raise ValueError("CVH with sigma needs labels: call fit(views, y), or use sigma=None.")
        return None if self.sigma is None else encode_labels(y, n_rows)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        if self.sigma is None:
            self.ridges_ = pair_ridges(self.ridge, summary)
        else:
            self.ridges_ = label_ridges(self.ridge, summary)
            affinity = Affinity(summary, self.sigma, self._work, unit=True, balance=True)
            # With unit degrees, 2 × Laplacian + degrees is 3I − 2F.
            views = [
                replace(view, covariance=3 * view.covariance - 2 * affinity.covariance(i, i))
                for i, view in enumerate(summary.views)
            ]
            cross = {
                pair: affinity.covariance(*pair) for pair in combinations(range(len(views)), 2)
            }
            summary = replace(summary, views=views, cross=cross)
        return canonical_directions(summary, self.ridges_, self.n_components or 16)[0]

    def _embed(self, rows: Rows, position: int) -> Any:
        return 2 * (super()._embed(rows, position) >= 0).astype(rows.dtype) - 1
