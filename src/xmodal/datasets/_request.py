"""Checking the arguments of `load`, and parsing the source names in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from xmodal._core.params import check_int
from xmodal._tables.text import check_encoding
from xmodal.datasets._layout import Layout, PartLayout


@dataclass(frozen=True)
class ReadRequest:
    """What the user asked for. Each of `views` is the view's name, if given, and its source.

    Commands may add two things. If `lazy`, large labels and ids stay on disk like the features. If
    `distributed`, the checks that read all the features run on Dask.
    """

    views: tuple[tuple[str | None, str], ...] = ()
    labels: str | bool | None = None
    ids: str | bool | None = None
    split: Any = None
    top_labels: int | None = None
    owner: str | bool | None = None
    encoding: str | None = None
    layout: Layout = field(default_factory=lambda: Layout({}))
    lazy: bool = False
    distributed: bool = False

    @property
    def keeps_split(self) -> bool:
        """Whether the files' own split is wanted."""
        return self.split is None or (isinstance(self.split, str) and self.split == "official")

    @property
    def partial(self) -> bool:
        return bool(self.layout.get("partial"))

    @property
    def view_sources(self) -> list[str]:
        """The single names that the layout, or else the argument, gives as views."""
        parts = map(PartLayout.of, self.layout.get("parts", {}).values())
        laid_out = [name for part in parts for view in part.views.values() for name in view.source]
        return laid_out or self.atoms("views")

    def atoms(self, *arguments: str) -> list[str]:
        """The single names in the given arguments, or in all."""
        sources: list[Any] = []
        for argument in arguments or ("views", "labels", "ids", "split", "owner"):
            value = getattr(self, argument)
            sources += [source for _, source in value] if argument == "views" else [value]
        return [
            re.sub(r"(\.T|@[01])$", "", atom)
            for source in sources
            if isinstance(source, str)
            for terms in parse_source(source)
            for atom in terms
        ]


def parse_source(source: str) -> list[list[str]]:
    """Commas separate the train, test and gallery sources. Plus signs join matrices."""
    return [[atom.strip() for atom in piece.split("+")] for piece in source.split(",")]


def check_request(
    views: Any = None,
    labels: Any = None,
    ids: Any = None,
    split: Any = None,
    top_labels: Any = None,
    owner: Any = None,
    encoding: Any = None,
    layout: Any = None,
    partial: bool = False,
) -> ReadRequest:
    if isinstance(views, str):
        views = [views]
    if views is not None and not (isinstance(views, Mapping | list | tuple) and views):
        raise ValueError(f"views must be a list of names or a dict of them, not {views!r}.")
    pairs = views.items() if isinstance(views, Mapping) else [(None, v) for v in views or ()]
    return ReadRequest(
        tuple((name, _source("Each of views", source)) for name, source in pairs),
        labels if labels is None or labels is False else _source("labels", labels),
        ids if ids is None or ids is False else _source("ids", ids),
        _split(split),
        None if top_labels is None else check_int("top_labels", top_labels),
        owner if owner is None or owner is False else _source("owner", owner),
        check_encoding(encoding),
        _layout(layout, partial, [views, labels, ids, owner], split),
    )


def _layout(given: Any, partial: bool, sources: list[Any], split: Any) -> Layout:
    layout = Layout({} if given is None else given)
    is_named = isinstance(split, str) and split != "official"
    if "parts" in layout and (is_named or any(source is not None for source in sources)):
        raise ValueError(
            "A layout names the views, labels, ids, owner and split: change them there."
        )
    return Layout(layout | {"partial": True}) if partial else layout


def _source(argument: str, source: Any) -> str:
    if isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
        source = ",".join(source)
    if not isinstance(source, str) or source.count(",") > 2 or not source.strip():
        raise ValueError(
            f"{argument} must name a variable, a file or columns, or one each for train, test "
            f"and gallery, not {source!r}."
        )
    return source


def _split(split: Any) -> Any:
    if split is None or split is False or isinstance(split, str):
        return split
    if isinstance(split, Real) and split is not True:
        if isinstance(split, Integral) and int(split) > 0:
            return int(split)
        if 0 < float(split) < 1:
            return float(split)
    elif np.ndim(split) == 1:
        return np.asarray(split)
    raise ValueError(
        "split must be a name, a share or number of test rows, a mask of the training rows, "
        f"or False, not {split!r}."
    )
