"""From DATA and the reading options to the rows that a command works on."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xmodal as xm
from xmodal._cli.console import note, warn

if TYPE_CHECKING:
    from xmodal.datasets._dataset import Dataset, Part


_OPTIONS = ("views", "labels", "ids", "split", "top_labels", "seed")
_END = 1 << 16


def given(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that were typed."""
    return {key: value for key, value in reading.items() if value not in (None, ())}


def remember(model: Any, data: Dataset, reading: dict[str, Any]) -> None:
    """Keep in a model how its data was read, so that its test rows stay its test rows."""
    model._source_ = {"data": _identity(data.path), "options": given(reading)}
    model._columns_ = [data._columns.get(name) for name in model.view_names_]


def check_columns(model: Any, position: int, columns: list[str] | None) -> None:
    """Refuse a table that has the training table's headings in other places."""
    if set(columns or ()) & set(model._columns_[position] or ()):
        model._check_columns(columns, position)


def remembered(model: Any, path: Path) -> dict[str, Any] | None:
    """The reading options of `fit`, if it was given this data."""
    match vars(model).get("_source_"):
        case {"data": identity, "options": dict(options)} if identity == _identity(path):
            return {key: value for key, value in options.items() if key in _OPTIONS}
    return None


def read(path: Path, reading: dict[str, Any], model: Any = None) -> Dataset:
    """The data set. For a fitted model, it has that model's views only, in its order."""
    from xmodal.datasets._load import require_pairs

    options = given(reading)
    if model is not None and (earlier := remembered(model, path)) is not None:
        if reused := [key for key in earlier if key not in options]:
            flags = ", ".join(f"--{key.replace('_', '-')}" for key in reused)
            note(f"Reading {path} with the same {flags} as fit.")
        if any(options[k] != earlier.get(k) for k in ("split", "seed") if k in options):
            warn("this is not the split that fit used, so test rows may have been trained on.")
        options = earlier | options
    data = xm.datasets.load(path, **_keywords(options))
    require_pairs(data)
    note(str(data))
    if model is None:
        return data
    names = _matching(data, model)
    for position, name in enumerate(names.values()):
        check_columns(model, position, data._columns.get(name))
    return _with_views(data, names)


def for_fitting(part: Part, model: Any) -> Any:
    """The views that an unfitted model can take."""
    views: Any = part.views
    if not model._two_views or len(views.names) == 2:
        return views
    first, second = views.names[:2]
    warn(
        f"{type(model).__name__} takes two views, so it uses {first} and {second}, the first of "
        f"{len(views.names)}. Choose others with --views."
    )
    return xm.Views({first: views[first], second: views[second]})


def part_of(data: Dataset, name: str | None) -> tuple[str, Part]:
    """A part and its name. By default it is the test rows, or all the rows if there is no split."""
    name = name or ("train" if data.test is None else "test")
    if (part := getattr(data, name)) is None:
        raise ValueError(f"{data.path} has no {name} part.")
    return "all" if data.test is None else name, part


def gallery_of(data: Dataset, name: str | None, queries: tuple[str, Part]) -> tuple[str, Part]:
    """The part that the queries search, and its name."""
    if name is None and (data.gallery is None or queries[1].labels is None):
        return queries
    return part_of(data, name or "gallery")


def ids_of(part: Part) -> list[Any]:
    """Each item's id, or else its row number in the part."""
    return list(range(len(part))) if part.ids is None else part.ids.tolist()


def labels_of(part: Part, data: Dataset) -> list[list[str]] | None:
    """The names of each item's labels."""
    from xmodal._core.labels import encode_labels
    from xmodal._core.text import label_lists

    if part.labels is None:
        return None
    return label_lists(encode_labels(part.labels), data.label_names)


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


def _keywords(options: dict[str, Any]) -> dict[str, Any]:
    keywords = {key: False if value == "none" else value for key, value in options.items()}
    if "seed" in keywords:
        keywords["random_state"] = keywords.pop("seed")
    if "views" in keywords:
        keywords["views"] = _views(options["views"])
    if isinstance(split := keywords.get("split"), str) and split.replace(".", "", 1).isdecimal():
        keywords["split"] = float(split) if "." in split else int(split)
    return keywords


def _views(typed: tuple[str, ...]) -> list[str] | dict[str, str]:
    # One view is of no use, so the commas of a single --views separate views, not train and test.
    items = typed[0].split(",") if len(typed) == 1 else list(typed)
    if not any("=" in item for item in items):
        return items
    named = {item.partition("=")[0]: item.split("=", 1)[-1] for item in items}
    if len(named) < len(items):
        raise ValueError("--views gives two views the same name.")
    return named


def _matching(data: Dataset, model: Any) -> dict[str, str]:
    """For each view of the model, its name in the data."""
    views: Any = data.train.views
    if set(model.view_names_) <= set(views.names):
        return {name: name for name in model.view_names_}
    widths = tuple(array.shape[1] for array in views.arrays)
    if widths == model.n_features_ and not set(model.view_names_) & set(views.names):
        names = dict(zip(model.view_names_, views.names, strict=True))
        warn("taking " + ", ".join(f"{b} for the model's {a}" for a, b in names.items()) + ".")
        return names

    def listed(names: tuple[str, ...], widths: tuple[int, ...]) -> str:
        return ", ".join(f"{name} ({n} features)" for name, n in zip(names, widths, strict=True))

    raise ValueError(
        f"The model has the views {listed(model.view_names_, model.n_features_)}, but {data.path} "
        f"has {listed(views.names, widths)}. Match them with --views {model.view_names_[0]}=SOURCE."
    )


def _with_views(data: Dataset, names: dict[str, str]) -> Dataset:
    def chosen(part: Any) -> Any:
        views = xm.Views({new: part.views[old] for new, old in names.items()})
        images = {new: part.images[old] for new, old in names.items() if old in part.images}
        return replace(part, views=views, images=images)

    parts = {p: chosen(p) for p in (data.train, data.test, data.gallery) if p is not None}
    kept: Any = {name: parts.get(getattr(data, name)) for name in ("train", "test", "gallery")}
    return replace(data, **kept)
