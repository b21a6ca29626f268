"""Reading DATA with a command's options, and choosing the rows to work on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xmodal as xm
from xmodal._cli.console import note
from xmodal._models import source

if TYPE_CHECKING:
    from xmodal.datasets._dataset import Dataset, Part


#: The options that a layout replaces, and all the options that a model remembers.
_NAMING = ("views", "labels", "ids", "owner")
_OPTIONS = (*_NAMING, "split", "top_labels", "seed", "encoding", "layout", "partial", "allow_leak")


def given(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that were typed. A layout is read here, so that a model can keep it."""
    typed = {k: v for k, v in reading.items() if v is not False and v not in (None, ())}
    return typed | (
        {"layout": dict(xm.datasets.Layout(typed["layout"]))} if "layout" in typed else {}
    )


def load(path: Path, options: dict[str, Any], **how: Any) -> Dataset:
    """`how` may set the `lazy` and `distributed` of a `ReadRequest`."""
    from xmodal.datasets._load import read_dataset
    from xmodal.datasets._request import check_request

    keywords = _keywords(options)
    seed, allow_leak = keywords.pop("seed", 0), keywords.pop("allow_leak", False)
    return read_dataset(path, replace(check_request(**keywords), **how), seed, allow_leak)


def placed(part: Part, client: Any) -> Any:
    """The part as it is or, on a cluster, as Dask arrays that its workers read from the files."""
    from xmodal.datasets._distributed import on_workers

    return part if client is None else on_workers(part)


def options_for(path: Path, reading: dict[str, Any], model: Any) -> dict[str, Any]:
    """The reading options that were typed, added to those the model remembers for this data."""
    options = given(reading)
    earlier = {} if model is None else source.remembered(model, path) or {}
    outdated = _NAMING if "layout" in options else ("layout",) * bool(options.keys() & _NAMING)
    return {k: v for k, v in earlier.items() if k in _OPTIONS and k not in outdated} | options


def read(path: Path, reading: dict[str, Any], model: Any = None, **how: bool) -> Dataset:
    """The data set. For a fitted model, it has that model's views only, in its order."""
    from xmodal.datasets._load import require_pairs

    options = options_for(path, reading, model)
    if reused := [f"--{key.replace('_', '-')}" for key in options if key not in given(reading)]:
        note(f"Reading {path} with the same {', '.join(reused)} as fit.")
    data = load(path, options, **how)
    require_pairs(data)
    note(str(data))
    if model is None:
        return data
    views: Any = data.train.views
    advice = " ".join(f"--views {name}=SOURCE" for name in model.view_names_)
    names = source.match_views(model, views, data.path, f"Match them with {advice}.")
    for position, (ours, name) in enumerate(names.items()):
        source.checked_view(model, views[name], position, data._columns.get(name))
        if name != ours:
            note(f"Taking {name} for the model's {ours}, which alone is as wide.")
    return data._with_views(names)


def part_of(data: Dataset, name: str | None) -> tuple[str, Any]:
    """A part and its name. By default it is the test rows, or all the rows if there is no split."""
    name = name or ("train" if data.test is None else "test")
    if name == "all" and (data.test or data.validation):
        raise ValueError(f"{data.path} has a split. For all its rows, add --split none.")
    if (part := getattr(data, "train" if name == "all" else name)) is None:
        raise ValueError(f"{data.path} has no {name} part.")
    return "all" if data.test is None and data.validation is None else name, part


def gallery_of(data: Dataset, name: str | None, queries: tuple[str, Part]) -> tuple[str, Any]:
    """The part that the queries search, and its name."""
    if name is None and (data.gallery is None or queries[1].labels is None):
        return queries
    return part_of(data, name or "gallery")


def complete_pairs(part: Part) -> Part:
    """The rows that have every view."""
    import numpy as np

    from xmodal._core.partial import Partial
    from xmodal.datasets._splits import subset

    views: Any = part.views
    if not (masks := [view.present for view in views.arrays if isinstance(view, Partial)]):
        return part
    if not len(rows := np.flatnonzero(np.all(masks, axis=0))):
        raise ValueError("No item has all the views, and this needs complete pairs.")
    return subset(part, rows)


def listing(part: Any, view: str, data: Dataset) -> Any:
    """The items of one view, each once."""
    from xmodal._evaluation.distinct import ItemListing

    return ItemListing.of(part.views[view], part.labels, data.label_names, part.ids)


def items_of(view: Any, ids: Any = None) -> tuple[Any, Any]:
    """The features and the ids of `listing`. Rows that are on disk stay there."""
    from xmodal._core.on_disk import take_rows
    from xmodal._core.repeated import IndirectView, Repeated
    from xmodal._evaluation.distinct import ItemListing

    if not isinstance(view, IndirectView):
        return view, ids
    items = ItemListing.of(view, ids=ids)
    if isinstance(features := items.features, Repeated):
        features = take_rows(features.data, features.index)
    return features, items.ids


def labels_of(part: Any, view: str) -> Any:
    """The labels of the items in `listing`, for making codes. None if the part has none."""
    from xmodal._core.labels import encode_labels
    from xmodal._evaluation.distinct import item_labels

    if part.labels is None:
        return None
    note("Coding the items from their labels.")
    return item_labels(part.views[view], encode_labels(part.labels))


def ids_of(items: Any) -> list[Any]:
    """Each item's id, or else its number in the part."""
    return list(range(len(items))) if items.ids is None else items.ids.tolist()


def counted(part: Any) -> str | None:
    """How many items each view has, if some repeat or are missing."""
    counts = {name: items_of(part.views[name])[0].shape[0] for name in part.views.names}
    listed = " and ".join(f"{count:,} {name}" for name, count in counts.items())
    return f"{listed} items" if min(counts.values()) < len(part) else None


def _keywords(options: dict[str, Any]) -> dict[str, Any]:
    keywords = {key: False if value == "none" else value for key, value in options.items()}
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
