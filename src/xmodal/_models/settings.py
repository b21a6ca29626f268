"""Setting up a model whose class is not known in advance. Nothing here imports NumPy."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from xmodal._core.contract import Estimator, capabilities_of

M = TypeVar("M", bound=Estimator)


def set_checked(model: Any, params: Mapping[str, Any]) -> None:
    """Set parameters and check them now, rather than once the data has been read."""
    known = model.get_params()
    if unknown := [name for name in params if name not in known]:
        raise ValueError(
            f"{type(model).__name__} has no parameter {unknown[0]!r}. It has: {', '.join(known)}."
        )
    model.set_params(**params)._check_params()


def set_throughout(model: M, **params: Any) -> M:
    """Set parameters, where they exist, in a model, its steps and the fitted models inside it."""
    names = {path: path.rpartition("__")[2] for path in model.get_params()}
    model.set_params(**{path: params[name] for path, name in names.items() if name in params})
    for name, value in vars(model).items():
        members = value.values() if isinstance(value, dict) else value
        for inner in members if isinstance(value, list | dict) else [value]:
            if name.endswith("_") and hasattr(inner, "get_params"):
                set_throughout(inner, **params)
    return model


def usable_views(views: Any, models: Iterable[Estimator]) -> dict[str, Any]:
    """The views that all the models can take: the first two, with a warning, if one needs that."""
    names = views.names
    limited = [model for model in models if capabilities_of(model).two_views]
    if len(names) > 2 and limited:
        warnings.warn(
            f"{type(limited[0]).__name__} takes two views, so it uses {names[0]} and {names[1]}, "
            f"the first of {len(names)}. Choose others with views=.",
            stacklevel=2,
        )
        names = names[:2]
    return {name: views[name] for name in names}
