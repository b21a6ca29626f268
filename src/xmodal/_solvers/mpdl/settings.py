"""The parameters of one fit, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows

#: The version of checkpoints, which is not that of saved models. A fit that resumes from version 1
#: keeps to its rules: every row is its own item, ranks are not blurred, and nothing is tied.
#: Up to version 2, every Dask chunk is a partition. Up to version 3, rows in memory are one.
VERSION = 4
#: The most atoms when their number is not given.
DEFAULT_ATOMS = 32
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
class MPDLSettings:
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
    tie: Any
    seed: int
    version: int = VERSION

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

    def for_views(self, views: Sequence[Rows]) -> "MPDLSettings":
        """With a ridge for each view."""
        ridge = self.ridge
        if ridge != "auto" and not isinstance(ridge, list):
            ridge = [ridge] * len(views)
        if ridge != "auto" and len(ridge) != len(views):
            raise ValueError(f"ridge has {len(ridge)} values for {len(views)} views.")
        if self.tie not in (0, "auto") and len({view.shape[1] for view in views}) > 1:
            raise ValueError(f"tie={self.tie} needs views with the same features.")
        return replace(self, ridge=ridge)


def read_settings(params: dict[str, Any], seed: int = 0) -> MPDLSettings:
    """The model's parameters as plain values, or a ValueError that names the bad one."""
    values: dict[str, Any] = {"seed": seed, "ridge": _ridges(params["ridge"])}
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
    values["keep"] = _share("keep", params["keep"], positive=True, most=1)
    values["tie"] = _share("tie", params["tie"], most=0.5)
    return MPDLSettings(**values)


def read_groups(groups: Any, paired: np.ndarray) -> np.ndarray | None:
    """The group of each row that is `paired`, as a number from 0."""
    if groups is None:
        return None
    labels = encode_labels(groups, len(paired), "pace_groups")[paired]
    if (labels.index < 0).any() or (labels.sets.sum(axis=1) > 1).any():
        raise ValueError("pace_groups must put each pair in exactly one group.")
    return labels.index


def _share(name: str, value: Any, **limits: Any) -> Any:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f'{name} must be a share or "auto", not {value!r}.')
    return value if isinstance(value, str) else check_float(name, value, **limits)


def _ridges(ridge: Any) -> Any:
    if isinstance(ridge, str):
        if ridge != "auto":
            raise ValueError(f'ridge must be "auto", None, a number or one a view, not {ridge!r}.')
        return ridge
    if np.ndim(ridge):
        return [None if value is None else check_float("ridge", value) for value in ridge]
    return None if ridge is None else check_float("ridge", ridge)
