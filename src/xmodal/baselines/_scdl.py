"""Semi-coupled dictionary learning."""

import numpy as np

from xmodal.baselines._coupled import CoupledModel


class SCDL(CoupledModel):
    """Semi-coupled dictionary learning, after Wang et al. (2012).

    Unsupervised, for two views. Each has its own dictionary, and a linear map in each direction
    predicts one's codes from the other's. Items are compared in the second view's code space.

    It starts from `JDL`, and has its parameters and attributes, with these besides.

    Parameters
    ----------
    gamma : float, default 10
        The weight of the error in predicting the other view's codes.
    l2 : float, default 3
        The penalty on ‖code‖², here in training too.
    map_ridge : float, default 0.1
        The ridge of the maps, as a multiple of the mean eigenvalue of the codes.
    map_rate : float, default 0.05
        The share of the way to their best values that the maps move each round.

    Attributes
    ----------
    maps_ : list of two arrays of shape (n_components, n_components)
        What a view's codes are multiplied by to embed them.
    n_iter_ : int
        The number of rounds that were run.

    Notes
    -----
    A round gives the first view the codes S₁ that minimise ‖X₁ − S₁D₁‖² + gamma ‖S₂ − S₁W₁₂‖² + l2
    ‖S₁‖² + alpha ‖S₁‖₁, and updates its atoms D₁. It does the same for the second view, and then
    moves the maps W. The rounds minimise no single objective. If `gamma` and `map_ridge` are both
    large the codes diverge, which is an error.
    """

    def _fitted_matrices(self, codes: list[np.ndarray], old: np.ndarray) -> list[np.ndarray]:
        return [self._regression(codes[i], codes[1 - i]) for i in (0, 1)]

    def _across(self, matrices: np.ndarray) -> list[np.ndarray]:
        return list(matrices)

    def _to_shared(self, matrices: np.ndarray) -> list[np.ndarray]:
        return [matrices[0], np.eye(self.n_components_)]
