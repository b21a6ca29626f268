"""Setting up a model whose class is not known in advance. Nothing here imports NumPy."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any


def set_checked(model: Any, params: Mapping[str, Any]) -> None:
    """Set parameters and check them now, rather than once the data has been read."""
    known = model.get_params()
    if unknown := [name for name in params if name not in known]:
        raise ValueError(
            f"{type(model).__name__} has no parameter {unknown[0]!r}. It has: {', '.join(known)}."
        )
    model.set_params(**params)._check_params()


def set_throughout(model: Any, **params: Any) -> Any:
    """Set parameters, where they exist, in a model, its steps and the fitted models inside it."""
    names = {path: path.rpartition("__")[2] for path in model.get_params()}
    model.set_params(**{path: params[name] for path, name in names.items() if name in params})
    for name, value in vars(model).items():
        members = value.values() if isinstance(value, dict) else value
        for inner in members if isinstance(value, list | dict) else [value]:
            if name.endswith("_") and hasattr(inner, "get_params"):
                set_throughout(inner, **params)
    return model


def label_use(model: Any) -> str:
    """Whether labels are "required", "optional" or "ignored"."""
    return str(model._label_use)


def codes_labels(model: Any) -> bool:
    """Whether a fitted model can code a gallery from its labels."""
    return bool(getattr(model, "_labelled_gallery", False))


def usable_views(views: Any, models: Iterable[Any]) -> dict[str, Any]:
    """The views that all the models can take: the first two, with a warning, if one needs that."""
    names = views.names
    if len(names) > 2 and (limited := [model for model in models if model._two_views]):
        warnings.warn(
            f"{type(limited[0]).__name__} takes two views, so it uses {names[0]} and {names[1]}, "
            f"the first of {len(names)}. Choose others with views=.",
            stacklevel=2,
        )
        names = names[:2]
    return {name: views[name] for name in names}
