"""A fitted model and the data that it meets: where it came from, and which view is which.

Nothing here imports NumPy until it is called, so the command line may import it at once.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

#: A file is known by this many bytes at each end.
_END = 1 << 16
#: A model knows its training rows again by this many of them.
_SAMPLE = 512


def remember(
    model: Any,
    path: Path,
    options: dict[str, Any],
    headings: Mapping[str, Any],
    views: Any,
    repeated: list[bool],
) -> None:
    """Keep in a model how its data was read, and a sample of the rows that it was fitted on."""
    from xmodal._core.leaks import TrainingRows
    from xmodal._core.work import SERIAL

    rows = replace(TrainingRows.of(views, SERIAL, _SAMPLE), repeated=repeated)
    model._source_ = {"data": _identity(path), "options": options, "rows": asdict(rows)}
    model._columns_ = [headings.get(name) for name in model.view_names_]


def training_rows(model: Any) -> Any:
    """The `TrainingRows` that `remember` kept, if it did."""
    from xmodal._core.leaks import TrainingRows

    match vars(model).get("_source_"):
        case {"rows": {"n_rows": int(n), "keys": list(keys), "repeated": list(repeated)}}:
            return TrainingRows(n, keys, repeated)
    return None


def remembered(model: Any, path: Path) -> dict[str, Any] | None:
    """The options given to `remember`, if it was given this data."""
    match vars(model).get("_source_"):
        case {"data": identity, "options": dict(options)} if identity == _identity(path):
            return options
    return None


def match_views(model: Any, views: Any, where: object, advice: str = "") -> dict[str, str]:
    """For each view of the model, its name among `views`: the same, or else the one as wide.

    Under other names, views that are equally wide cannot be told apart.
    """
    if set(model.view_names_) <= set(views.names):
        return {name: name for name in model.view_names_}
    widths = tuple(array.shape[1] for array in views.arrays)
    is_clear = widths == model.n_features_ and len(set(widths)) == len(widths)
    if is_clear and not set(model.view_names_) & set(views.names):
        return dict(zip(model.view_names_, views.names, strict=True))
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
