"""The parameters of one fit."""

from dataclasses import dataclass
from typing import Any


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
    def penalties(self) -> tuple[float, float, float]:
        """α, β and γ."""
        return self.alpha, self.beta, self.gamma
