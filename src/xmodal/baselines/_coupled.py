"""The training loop of SCDL and CDL, which differ only in the maps between their codes."""

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._core.params import check_float
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.dictionary_learning import replace_atoms
from xmodal._solvers.lasso import solve_lasso
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.ridges import Penalty
from xmodal.baselines._sparse_coding import DictionaryModel


class CoupledModel(DictionaryModel):
    """Two dictionaries whose codes predict each other through linear maps.

    The maps are made of two square matrices, which start as the identity. A subclass says what
    those should become, and what they mean.
    """

    _saved = "n_iter_"
    capabilities = Capabilities(labels="ignored", two_views=True)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 0.02,
        gamma: float = 10.0,
        l2: float = 3.0,
        map_ridge: float = 0.1,
        map_rate: float = 0.05,
        ridge: Penalty | None = "auto",
        standardize: Scaling = "soft",
        max_iter: int = 30,
        tol: float = 1e-3,
        max_samples: int | None = 50_000,
        random_state: int | None = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        super().__init__(
            n_components,
            alpha=alpha,
            l2=l2,
            ridge=ridge,
            standardize=standardize,
            max_iter=max_iter,
            tol=tol,
            max_samples=max_samples,
            random_state=random_state,
            n_threads=n_threads,
            verbose=verbose,
        )
        self.gamma = gamma
        self.map_ridge = map_ridge
        self.map_rate = map_rate

    def _fitted_matrices(self, codes: list[np.ndarray], old: np.ndarray) -> list[np.ndarray]:
        """The two matrices that suit these codes best."""
        raise NotImplementedError

    def _across(self, matrices: np.ndarray) -> list[np.ndarray]:
        """The maps from each view's codes to the other's."""
        raise NotImplementedError

    def _to_shared(self, matrices: np.ndarray) -> list[np.ndarray]:
        """The maps from each view's codes to the space where they are compared."""
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        check_float("gamma", self.gamma)
        check_float("map_ridge", self.map_ridge, positive=True)
        check_float("map_rate", self.map_rate, most=1)

    def _couple(self, views: list[np.ndarray], joint: np.ndarray) -> list[np.ndarray]:
        atoms = self.dictionaries_
        for part in atoms:
            part /= np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1)
        codes, first, last = [joint, joint], 0.0, np.inf
        matrices = np.array([np.eye(self.n_components_)] * 2)
        with self._work.bar("Coupling", None if self.tol else self.max_iter) as step:
            for round_ in range(self.max_iter):
                self.n_iter_, energy = round_ + 1, 0.0
                for i, across in enumerate(self._across(matrices)):
                    codes[i], part = self._code(views[i], atoms[i], codes[i], codes[1 - i], across)
                    energy += part
                    gram, products = codes[i].T @ codes[i], codes[i].T @ views[i]
                    atoms[i], unused = update_dictionary(atoms[i], gram, products, max_sweeps=1)
                    if unused.any():
                        replace_atoms(atoms[i], unused, views[i], codes[i])
                first = first or energy
                if energy > 100 * first or not (codes[0].any() and codes[1].any()):
                    raise ValueError(
                        f"The codes of {type(self).__name__} grew without bound or fell to zero. "
                        "Lower map_ridge, gamma or alpha."
                    )
                matrices += self.map_rate * (self._fitted_matrices(codes, matrices) - matrices)
                step()
                if abs(last - energy) < self.tol * energy:
                    break
                last = energy
        return self._to_shared(matrices)

    def _code(
        self,
        X: np.ndarray,
        atoms: np.ndarray,
        start: np.ndarray,
        others: np.ndarray,
        across: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        """The minimiser S of this view's energy, and that energy.

        It is ‖X − S D‖² + gamma ‖others − S across‖² + l2 ‖S‖² + alpha ‖S‖₁.
        """
        gram = atoms @ atoms.T + self.gamma * across @ across.T + self.l2 * np.eye(len(atoms))
        pull = X @ atoms.T + self.gamma * others @ across.T
        codes = solve_lasso(gram, pull, self.alpha, self._work, start=start)
        constant = np.vdot(X, X) + self.gamma * np.vdot(others, others)
        varying = np.vdot(codes @ gram - 2 * pull, codes) + self.alpha * np.abs(codes).sum()
        return codes, float(constant + varying)

    def _regression(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The ridge map between two sets of codes; the ridge is in mean eigenvalues."""
        gram = inputs.T @ inputs
        ridge = self.map_ridge * gram.diagonal().mean()
        return np.linalg.solve(gram + ridge * np.eye(len(gram)), inputs.T @ targets)
