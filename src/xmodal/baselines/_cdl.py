"""Coupled dictionary and feature space learning."""

import numpy as np

from xmodal.baselines._coupled import CoupledModel


class CDL(CoupledModel):
    """Coupled dictionary and feature space learning, after Huang and Wang (2013).

    Unsupervised, for two views. Each has its own dictionary and an invertible matrix G. Codes S
    meet in a common space, as S G⁻¹, from which either view's G leads back to its codes. They are
    compared by cosine, which retrieved better than the authors' Euclidean distance.

    It has the parameters and attributes of `SCDL`; `map_ridge` and `map_rate` apply to G.
    """

    def _fitted_matrices(self, codes: list[np.ndarray], old: np.ndarray) -> list[np.ndarray]:
        inverses = self._to_shared(old)
        return [self._regression(codes[1 - i] @ inverses[1 - i], codes[i]) for i in (0, 1)]

    def _across(self, matrices: np.ndarray) -> list[np.ndarray]:
        inverses = self._to_shared(matrices)
        return [inverses[i] @ matrices[1 - i] for i in (0, 1)]

    def _to_shared(self, matrices: np.ndarray) -> list[np.ndarray]:
        return list(np.linalg.pinv(matrices))
