"""A layout: which array of the files is what, and how their rows go together."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from xmodal._core.files import atomic_write
from xmodal._tables.typed import read_json

PARTS = ("train", "test", "gallery")
#: One name, or several: matrices side by side, or vectors that name rows together.
Names: TypeAlias = tuple[str, ...]


class Entry(NamedTuple):
    """One source of a layout, and how its rows go with others. See docs/reference/formats.md."""

    source: Names
    per: str = "item"
    match: tuple[Names, Names] | None = None
    stacked: bool = False
    repeats: Any = None
    counts_from: int | None = None
    ids: Names | None = None

    @classmethod
    def of(cls, written: Any) -> "Entry":
        fields = dict(written) if isinstance(written, Mapping) else {"source": written}
        fields |= {key: _names(fields[key]) for key in fields.keys() & {"source", "ids"}}
        fields |= {"match": tuple(map(_names, fields["match"]))} if "match" in fields else {}
        fields |= {"repeats": cls.of(fields["repeats"])} if "repeats" in fields else {}
        return cls(**fields)

    @property
    def is_list(self) -> bool:
        """Its values refer to rows, by number or by id."""
        return self.counts_from is not None or self.ids is not None

    def sources(self) -> list[Names]:
        """Every source that this entry refers to."""
        return [self.source, *(self.match or ()), *filter(None, [self.ids])]


def _names(written: Any) -> Names:
    return (written,) if isinstance(written, str) else tuple(written)


class PartLayout(NamedTuple):
    """The sources of one part. `owner` is None, "order" or an entry."""

    views: Mapping[str, Entry] = {}
    labels: Entry | None = None
    ids: Entry | None = None
    owner: Any = None
    split: Mapping[str, Entry] = {}

    @classmethod
    def of(cls, written: Mapping[str, Any]) -> "PartLayout":
        fields = {key: _entries(key, value) for key, value in written.items()}
        if isinstance(owner := fields.get("owner"), Entry):
            fields["owner"] = owner._replace(per="pair")
        return cls(**fields)

    def entries(self) -> list[tuple[str, Entry]]:
        """Each source, under the name of its role."""
        found: list[tuple[str, Any]] = [
            (f"view {name}", entry) for name, entry in self.views.items()
        ]
        found += [("labels", self.labels), ("ids", self.ids), ("owner", self.owner)]
        found += [(f"owner of each row of {n}", view.repeats) for n, view in self.views.items()]
        found += [("split", entry) for entry in self.split.values()]
        return [(role, entry) for role, entry in found if isinstance(entry, Entry)]


def _entries(key: str, written: Any) -> Any:
    if key in ("views", "split"):
        return {name: Entry.of(entry) for name, entry in written.items()}
    return written if (key, written) == ("owner", "order") else Entry.of(written)


def written(value: Any) -> Any:
    """The reverse of `of`, without the fields that have their defaults."""
    if isinstance(value, Entry | PartLayout):
        given = {k: v for k, v in value._asdict().items() if v != value._field_defaults.get(k)}
        return written(given["source"] if [*given] == ["source"] else given)
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else list(map(written, value))
    return {k: written(v) for k, v in value.items()} if isinstance(value, dict) else value


# What may be written. A dict has those keys at most, or under `str` any; a list has members of one
# kind, or two; a tuple offers a choice.
_NAMES = (str, [str])
_ROWS = {"source": _NAMES, "per": ("item", "pair"), "match": [_NAMES, _NAMES]}
_VIEW = _ROWS | {"stacked": bool, "repeats": (*_NAMES, _ROWS)}
_LIST = _ROWS | {"counts_from": (0, 1), "ids": _NAMES}
_PART_NAMES = ("all", "validation", *PARTS)
_PART = {
    "views": {str: (*_NAMES, _VIEW)},
    "labels": (*_NAMES, _ROWS),
    "ids": (*_NAMES, _ROWS),
    "owner": ("order", _LIST),
    "split": dict.fromkeys(_PART_NAMES, (*_NAMES, _LIST)),
}
_TABLE = {"separator": str, "decimal": (".", ","), "header": int, "start": int, "as_typed": [int]}
_LAYOUT = {
    "parts": dict.fromkeys(_PART_NAMES, _PART),
    "label_names": {"source": str, "counts_from": (0, 1)},
    "label_text": {"separators": str, "missing": [str]},
    "tables": {str: _TABLE},
    "partial": bool,
    "incomplete": bool,
}


def _check(value: Any, kinds: Any, where: str) -> None:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    kind = next((kind for kind in kinds if type(kind) is type(value)), None)
    if isinstance(kind, dict):
        if "source" in kind and not value.get("source"):
            raise ValueError(f"{where} needs a source.")
        for key, member in value.items():
            if key not in kind and str not in kind:
                raise ValueError(f"{where} has {key!r}, but takes only {', '.join(kind)}.")
            _check(member, kind.get(key, kind.get(str)), f"{where}.{key}")
    elif isinstance(kind, list) and len(kind) in (1, len(value)):
        for member in value:
            _check(member, kind[0], where)
    elif type(value) not in kinds and (kind is None or value not in kinds):
        raise ValueError(f"{where} must be {' or '.join(map(_described, kinds))}, not {value!r}.")


def _described(kind: Any) -> str:
    if isinstance(kind, list | dict):
        return "an object" if isinstance(kind, dict) else "a list" + " of two" * (len(kind) > 1)
    return {str: "text", int: "a whole number", bool: "true or false"}.get(kind) or json.dumps(kind)


class Layout(dict[str, Any]):
    """How `load` reads some files: a dict that prints as JSON.

    ``load(path).layout`` is the one that was inferred. Edit it, in Python or in its saved file,
    and give it back as ``load(path, layout=...)``.

    Parameters
    ----------
    layout : dict, path, or str
        The layout, a file that holds it, or its JSON.

    Notes
    -----
    Every key is optional. A random split, `top_labels` and `encoding` are not part of a layout.

    - "parts" names the sources of each part. The manual's page on file formats describes it.
    - "label_names", such as ``{"source": "classes", "counts_from": 1}``, gives the name of each
      class id, or of each column of a label matrix.
    - "label_text", such as ``{"separators": ";", "missing": ["NA"]}``, says how cells of labels are
      read. Each of the separators is one character. With ``{}``, each cell is one class.
    - "partial", if true, lets ids be missing from one side.
    - "incomplete", if true, reads what is there of a file that lacks pieces or chunks.
    - "tables" says how each text file is written, and what it leaves out is inferred. "separator"
      is one character, " " for any run of blanks, or "" for one cell a line. "decimal" is "." or
      ",". "header" is the line of the headings, or 0 for none, and "start" that of the first row.
      "as_typed" lists the columns in which 007 is not 7. Lines and columns count from 1.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> np.savez("features.npz", p=np.eye(4, 6), q=np.eye(4, 3))
    >>> layout = xm.datasets.Layout({"parts": {"all": {"views": {"image": "p", "text": "q"}}}})
    >>> layout.save("layout.json")
    >>> xm.datasets.load("features.npz", layout="layout.json").train.views
    Views(image: 4 × 6, text: 4 × 3)
    """

    def __init__(self, layout: "Mapping[str, Any] | str | PathLike[str]") -> None:
        if isinstance(layout, str | PathLike) and not str(layout).lstrip().startswith("{"):
            written = read_json(Path(layout).expanduser(), None)
        else:
            try:
                written = json.loads(layout if isinstance(layout, str) else json.dumps(layout))
            except (TypeError, ValueError) as error:
                raise ValueError(f"layout is not JSON: {error}.") from None
        _check(written, _LAYOUT, "layout")
        super().__init__(written)

    def save(self, path: "str | PathLike[str]") -> None:
        """Write it as JSON."""
        with atomic_write(path, text=True) as file:
            file.write(f"{self}\n")

    def __repr__(self) -> str:
        return _json(self, "")


def _json(value: Any, indent: str) -> str:
    """What fits on a line stays on one."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or len(indent + line) <= 80:
        return line
    members = (f"{indent}  {_json(k, '')}: {_json(v, indent + '  ')}" for k, v in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
