"""A fitted model and the data that it meets: where it came from, and which view is which.

Nothing here imports NumPy, so the command line may import it before it has parsed anything.
"""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

#: A file is known by this many bytes at each end.
_END = 1 << 16


def remember(model: Any, path: Path, options: dict[str, Any], headings: Mapping[str, Any]) -> None:
    """Keep in a model how its data was read, so that its test rows stay its test rows."""
    model._source_ = {"data": _identity(path), "options": options}
    model._columns_ = [headings.get(name) for name in model.view_names_]


def remembered(model: Any, path: Path) -> dict[str, Any] | None:
    """The options given to `remember`, if it was given this data."""
    match vars(model).get("_source_"):
        case {"data": identity, "options": dict(options)} if identity == _identity(path):
            return options
    return None


def match_views(model: Any, views: Any, where: object, advice: str = "") -> dict[str, str]:
    """For each view of the model, its name among `views`: the same, or else by place and width."""
    if set(model.view_names_) <= set(views.names):
        return {name: name for name in model.view_names_}
    widths = tuple(array.shape[1] for array in views.arrays)
    if widths == model.n_features_ and not set(model.view_names_) & set(views.names):
        names = dict(zip(model.view_names_, views.names, strict=True))
        taken = ", ".join(f"{b} for the model's {a}" for a, b in names.items())
        warnings.warn(f"taking {taken}.", stacklevel=2)
        return names
    raise ValueError(
        f"The model has the views {_listed(model.view_names_, model.n_features_)}, but {where} "
        f"has {_listed(views.names, widths)}. {advice}"
    )


def checked_view(model: Any, X: Any, position: int, headings: list[str] | None) -> Any:
    """One view as `Rows`. A table that has the training headings in other places is refused."""
    rows = model._known_view(X, position)
    if set(headings or ()) & set(model._columns_[position] or ()):
        model._check_columns(headings, position)
    return rows


def _listed(names: Sequence[str], widths: Sequence[int]) -> str:
    return ", ".join(f"{name} ({n} features)" for name, n in zip(names, widths, strict=True))


def _identity(path: Path) -> str:
    """A folder is known by its name; a file, whatever its name, by its size and its two ends."""
    if not path.is_file():
        return path.resolve().name
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_END))
        file.seek(max(size - _END, 0))
        digest.update(file.read())
    return f"{size}:{digest.hexdigest()}"
