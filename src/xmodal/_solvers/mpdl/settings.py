"""The parameters of one fit, and their checks."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows

#: The most atoms when their number is not given.
DEFAULT_ATOMS = 32
#: Up to this many rows an exact search for neighbours is a small part of a fit.
EXACT_ROWS = 20_000
#: With ``normalize="auto"``, views wider than this get rows of length 1 unless standardised.
WIDE = 1000

_CHOICES = {
    "pace": ("loss", "agreement", None),
    "neighbors": ("auto", "exact", "approximate"),
    "init": ("spectral", "joint", "separate"),
    "encoder": ("regression", "lasso"),
    "standardize": ("auto", True, False),
    "normalize": ("auto", True, False),
}


@dataclass(frozen=True)
class Settings:
    """The parameters of `xmodal.MPDL` that decide the result, checked, and the seed."""

    n_components: int | None
    alpha: float
    beta: float
    gamma: float
    pace: str | None
    keep: Any
    pace_rounds: int
    mu_step: float | None
    inertia: float
    n_groups: int | None
    n_neighbors: int
    neighbors: str
    init: str
    encoder: str
    ridge: Any
    standardize: Any
    normalize: Any
    max_iter: int
    tol: float
    code_iter: int
    seed: int

    @property
    def stopping(self) -> tuple[int, float]:
        """FISTA's most iterations, and its tolerance."""
        return self.code_iter, self.tol / 10

    @property
    def penalties(self) -> tuple[float, float, float]:
        """α, β and γ."""
        return self.alpha, self.beta, self.gamma

    def normalizes(self, width: int, standardize: bool) -> bool:
        """Whether a view of that width has its rows scaled to length 1."""
        return width > WIDE and not standardize if self.normalize == "auto" else self.normalize

    def for_views(self, views: Sequence[Rows]) -> "Settings":
        """With a ridge for each view, and a way to find neighbours that is installed."""
        ridge, neighbors = self.ridge, self.neighbors
        if ridge != "auto" and not isinstance(ridge, list):
            ridge = [ridge] * len(views)
        if ridge != "auto" and len(ridge) != len(views):
            raise ValueError(f"ridge has {len(ridge)} values for {len(views)} views.")
        large = len(views[0]) > EXACT_ROWS and self.beta
        if large and neighbors == "auto" and not find_spec("faiss"):
            warnings.warn(
                "Finding exact neighbours, which takes time quadratic in the rows. For approximate "
                'ones install xmodal with its [faiss] extra; neighbors="exact" silences this.',
                stacklevel=3,
            )
            neighbors = "exact"
        return replace(self, ridge=ridge, neighbors=neighbors)


def read_settings(params: dict[str, Any], seed: int = 0) -> Settings:
    """The model's parameters as plain values, or a ValueError that names the bad one."""
    values: dict[str, Any] = {"seed": seed, "ridge": _ridges(params["ridge"]), "keep": "auto"}
    for name, choices in _CHOICES.items():
        check_choice(name, params[name], choices)
        values[name] = choices[choices.index(params[name])]
    for name in ("alpha", "beta", "gamma", "inertia", "tol"):
        values[name] = check_float(name, params[name])
    for name in ("pace_rounds", "n_neighbors", "max_iter", "code_iter"):
        values[name] = check_int(name, params[name])
    for name in ("n_components", "n_groups"):
        values[name] = None if params[name] is None else check_int(name, params[name])
    step = params["mu_step"]
    values["mu_step"] = None if step is None else check_float("mu_step", step, positive=True)
    if isinstance(keep := params["keep"], str):
        if keep != "auto":
            raise ValueError(f'keep must be a share of the pairs or "auto", not {keep!r}.')
    else:
        values["keep"] = check_float("keep", keep, positive=True, most=1)
    return Settings(**values)


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Each pair's group as a number from 0."""
    if groups is None:
        return None
    labels = encode_labels(groups, n_rows, "pace_groups")
    if (labels.index < 0).any() or (labels.sets.sum(axis=1) > 1).any():
        raise ValueError("pace_groups must put each pair in exactly one group.")
    return labels.index


def _ridges(ridge: Any) -> Any:
    if isinstance(ridge, str):
        if ridge != "auto":
            raise ValueError(f'ridge must be "auto", None, a number or one a view, not {ridge!r}.')
        return ridge
    if np.ndim(ridge):
        return [None if value is None else check_float("ridge", value) for value in ridge]
    return None if ridge is None else check_float("ridge", ridge)
