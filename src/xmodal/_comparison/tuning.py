"""The same search for every model: a fixed number of candidates on one validation split."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from sklearn.base import clone

from xmodal._comparison.splits import Subset
from xmodal._core.contract import Estimator
from xmodal._evaluation.evaluate import cross_modal_map
from xmodal._models.estimators import labels_for, work_of
from xmodal._models.wrapper import Wrapper
from xmodal._registry import GRIDS, Grid


def grid_for(model: Estimator, given: Mapping[str, Iterable[Any]] | None) -> Grid:
    """The user's grid, or else the built-in one without the parameters that the user has set."""
    if given is not None:
        return _checked(model, given)
    params = model.get_params(deep=False)
    if isinstance(model, Wrapper) and not (model.prefit or isinstance(model.model, str)):
        return {f"model__{name}": values for name, values in grid_for(model.model, None).items()}
    ours = [cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("xmodal.")]
    grid = next((GRIDS[name] for name in ours if name in GRIDS), {})
    signature = inspect.signature(type(model)).parameters
    return {
        name: values
        for name, values in grid.items()
        if name in params and _same(params[name], signature[name].default)
    }


def tune(
    model: Estimator, grid: Grid, n_candidates: int, train: Subset, validation: Subset
) -> tuple[dict[str, Any], int]:
    """The best changes to the model's parameters, and the number of candidates tried.

    The first candidate is the model as given. Each later one changes one parameter of the best so
    far, the parameters taking turns. A candidate that fails is skipped.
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


def fit_on(model: Estimator, part: Subset) -> None:
    """Fit the model in place."""
    model.fit(part.views, labels_for(model, part.labels))


def _score(model: Estimator, changes: dict[str, Any], train: Subset, validation: Subset) -> float:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        candidate = clone(model).set_params(**clone(changes, safe=False))
        fit_on(candidate, train)
        return cross_modal_map(candidate, validation.views, validation.labels, work_of(candidate))
    return -1.0


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, str | int | float) and type(a) is type(b) and a == b)


def _checked(model: Estimator, grid: Mapping[str, Iterable[Any]]) -> Grid:
    known = model.get_params()
    for name, values in grid.items():
        if name not in known:
            raise ValueError(
                f"grids names {name!r}, but {type(model).__name__} has only {sorted(known)}."
            )
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grids must give a list of values for {name!r}, not {values!r}.")
    return {name: list(values) for name, values in grid.items()}
