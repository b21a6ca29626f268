"""The same search for every model: a fixed number of candidates on one validation split."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import zip_longest
from typing import Any, TypeAlias

from sklearn.base import clone

from xmodal._comparison.splits import Subset
from xmodal._models.base import Model

Grid: TypeAlias = dict[str, list[Any]]

_SCALINGS = [False, True, "soft"]
_RIDGES = [1.0, 0.1, 10.0]
_REGRESSION: Grid = {"max_iter": [1, 15], "alpha": [0.01, 0.003, 0.03], "standardize": _SCALINGS}
_SIZES = [16, 64, 8, 128, 4]
_ATOMS: Grid = {"n_components": [16, 64, 8], "standardize": [False], "alpha": [0.005, 0.08]}

#: What is tried for each class, the likeliest gains first. AutoModel does its own search.
GRIDS: dict[str, Grid] = {
    "Bilinear": {"n_components": _SIZES, "coupling": [100.0, 1.0], "standardize": _SCALINGS},
    "CCA": {"weighting": [1.0, 3.0], "ridge": _RIDGES, "standardize": _SCALINGS},
    "CDL": _ATOMS | {"gamma": [3.0, 1.0]},
    "CFA": {"n_components": _SIZES, "standardize": _SCALINGS},
    "CVH": {"n_components": [8, 4, 32, 64], "ridge": _RIDGES, "standardize": _SCALINGS},
    "Eigentransform": {"n_components": _SIZES, "standardize": _SCALINGS},
    "JDL": _ATOMS | {"l2": [0.3, 30.0]},
    "LCFS": _REGRESSION | {"beta": [0.1, 0.001]},
    "LGCFL": _REGRESSION,
    "MDLL": {"ridge": _RIDGES, "weighting": [0.25, 0.75], "sigma": [10.0, 1.0], "mu": [1.0]},
    "MLCCA": {"ridge": _RIDGES, "weighting": [0.25, 0.75], "sigma": [32.0, 1.0]},
    "MPDL": {"n_components": [16, 64, 8], "gamma": [2.0, 0.1], "alpha": [0.3], "beta": [0.0, 0.3]},
    "PLS": {"n_components": _SIZES, "mode": ["regression"], "standardize": _SCALINGS},
    "SCDL": _ATOMS | {"gamma": [3.0, 1.0]},
    "SCM": {"n_components": _SIZES, "ridge": _RIDGES, "standardize": _SCALINGS},
    "SemanticMatching": {"ridge": _RIDGES, "discount": [0.25, 1.0], "standardize": _SCALINGS},
}


def grid_for(model: Model, given: Mapping[str, Iterable[Any]] | None) -> Grid:
    """The user's grid, or else the built-in one without the parameters that the user has set."""
    if given is not None:
        return _checked(model, given)
    params = model.get_params(deep=False)
    if isinstance(inner := params.get("model"), Model):
        return {f"model__{name}": values for name, values in grid_for(inner, None).items()}
    grid = next((GRIDS[c.__name__] for c in type(model).__mro__ if c.__name__ in GRIDS), {})
    signature = inspect.signature(type(model)).parameters
    return {
        name: values
        for name, values in grid.items()
        if name in params and _same(params[name], signature[name].default)
    }


def tune(
    model: Model, grid: Grid, n_candidates: int, train: Subset, validation: Subset
) -> tuple[dict[str, Any], int]:
    """The best changes to the model's parameters, and the number of candidates tried.

    The first candidate is the model as given. Each later one changes one parameter of the best so
    far, the parameters taking turns. A candidate that fails is passed over.
    """
    start = model.get_params()
    turns = zip_longest(*([{name: value} for value in grid[name]] for name in grid))
    moves = [move for turn in turns for move in turn if move]
    best: dict[str, Any] = {}
    best_score, tried = -1.0, set[str]()
    pending: list[dict[str, Any]] = [{}, *moves]
    while pending and len(tried) < n_candidates:
        changes = best | pending.pop(0)
        changes = {k: changes[k] for k in sorted(changes) if not _same(changes[k], start[k])}
        if repr(changes) in tried:
            continue
        tried.add(repr(changes))
        if (score := _score(model, changes, train, validation)) > best_score:
            best, best_score = changes, score
            pending += moves
    return best, len(tried)


def _score(model: Model, changes: dict[str, Any], train: Subset, validation: Subset) -> float:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        candidate = clone(model).set_params(**clone(changes, safe=False))
        return candidate.fit(train.views, train.labels).score(validation.views, validation.labels)
    return -1.0


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, str | int | float) and type(a) is type(b) and a == b)


def _checked(model: Model, grid: Mapping[str, Iterable[Any]]) -> Grid:
    known = model.get_params()
    for name, values in grid.items():
        if name not in known:
            raise ValueError(
                f"grids names {name!r}, but {type(model).__name__} has only {sorted(known)}."
            )
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grids must give a list of values for {name!r}, not {values!r}.")
    return {name: list(values) for name, values in grid.items()}
