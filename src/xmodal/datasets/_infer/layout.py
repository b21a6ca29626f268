"""Inferring a layout from the variables of some files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._infer.families import Family, with_role
from xmodal.datasets._infer.label_text import infer_label_names, infer_label_text
from xmodal.datasets._infer.links import infer_link, infer_repeats, possible_starts
from xmodal.datasets._infer.pairing import Match, infer_matches, with_ids
from xmodal.datasets._infer.selection import Selection, select
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._layout import Entry, PartLayout, written
from xmodal.datasets._names import role_of
from xmodal.datasets._request import ReadRequest

_HOW_TO_LINK = (
    "If an item of one view has several rows of another, name the variable or column that gives "
    "each row's item, as in owner='image_id', or pass owner='order' if each has equally many, one "
    "after another. If the columns are the items, add .T to the names in views=."
)
_HOW_TO_LABEL = (
    "In a list of labels, a first line that is a heading must be 'label'. Empty lines are skipped: "
    "to leave an item without a label, give ids too."
)


def infer_layout(
    contents: Contents, variables: list[Variable], request: ReadRequest
) -> dict[str, Any]:
    if request.owner is None and {"encoder", "owner"} <= {variable.name for variable in variables}:
        request = replace(request, owner="owner@0")  # as `xmodal encode` writes it
    selection = select(contents, variables, request)
    parts = {key: _PartInference(selection, key, request).layout() for key in selection.parts}
    layout = {"parts": written(parts)}
    if labels := selection.labels.at(parts) if selection.labels else []:
        names = [family.main for family in with_role(selection.others, "label names")]
        layout["label_names"] = infer_label_names(names, labels)
        layout["label_text"] = "label_text" not in request.layout and infer_label_text(labels)
    return {key: value for key, value in layout.items() if value}


def _vectors(families: Sequence[Family | None], key: str) -> list[Variable]:
    """The vectors of numbers or strings that these families have in a part."""
    found = dict.fromkeys(v for family in filter(None, families) for v in family.at([key]))
    return [v for v in found if v.is_vector and not (v.problem or v.lists or v.value.dtype == bool)]


class _PartInference:
    """The sources of one part, each with its keys; the link between them; and their matches."""

    def __init__(self, selection: Selection, key: str, request: ReadRequest) -> None:
        self.request = request
        rows = [replace(view.members[key], title=name) for name, view in selection.views.items()]
        labels = selection.labels.at([key]) if selection.labels else []
        lengths = sorted({n for v in rows + labels for n in (v.n_named, v.shape[0])})
        self.split = selection.split.members if selection.split else {}
        masks = [m for part, m in self.split.items() if part == "all" or _is_mask(m, lengths)]
        named = [] if request.ids is False else selection.ids + with_role(selection.others, "ids")
        self.sources = with_ids(rows + labels + masks, _vectors(named, key), request)
        self.views = self.sources[: len(rows)]
        self.labels = self.sources[len(rows)] if labels else None
        self.ids = self._ids(_vectors(selection.ids, key), lengths)
        self.sources += filter(None, [self.ids])
        self.owner = selection.owner and selection.owner.members.get(key)
        #: The vectors that may identify items, and below, all that may reveal the order of rows.
        free = [family for family in selection.others if family.role not in ("labels", "split")]
        self.vectors = [v for v in _vectors(selection.ids + free, key) if v not in rows + masks]
        self.all_vectors = _vectors([*selection.others, selection.labels, selection.split], key)
        self.link = infer_link(self.views, self.sources, self.vectors, self.owner, request)
        self.matches = self._matches("item") | self._matches("pair")

    def _ids(self, found: list[Variable], lengths: list[int]) -> Variable | None:
        """Choose the ids, preferring the photos'. With missing items, prefer the first view's."""
        if self.request.partial and all(vector.is_distinct for vector in found):
            lengths = [self.sources[0].n_named, *lengths]
        ids = next((vector for n in lengths for vector in found if vector.size == n), None)
        if ids is None and self.request.ids:
            raise ValueError(f"ids names {listing(found)}, which is not one id for each row.")
        keys = next((source.keys for source in self.sources if ids in source.keys), ())
        return ids and replace(ids, keys=keys or ids.keys)

    def _per(self, source: Variable) -> str:
        if self.link is None or source.runs is not None:
            return "item"
        told = [self.link.vector, *self.link.captions]
        n_pairs = self.link.captions[0].shape[0]
        if source in self.views or source in told:
            return "pair" if source in told else "item"
        if all(view.n_named == n_pairs for view in self.views):  # then only its table tells
            tables = [v.table for v in told if v and v.table and v.runs is None]
            return "pair" if source.table in tables else "item"
        return "pair" if source.n_named == n_pairs else "item"

    def _matches(self, per: str) -> dict[Variable, Match]:
        """Match the sources of one level by their ids. A lone owner or id vector is in step."""
        told = [self.link.vector] if self.link and self.link.vector else []
        level = [s for s in self.sources + told if s.keys or s not in (self.ids, *told)]
        level = [source for source in level if self._per(source) == per]
        matches = infer_matches(level, self.all_vectors, self.request) if level else {}
        if len({source.n_named for source in level if source not in matches}) > 1:
            are_views = len({view.n_named for view in self.views if view in level}) > 1
            raise ValueError(
                f"{listing(level)} do not fit together: they have different numbers of rows. "
                + (_HOW_TO_LINK if are_views else _HOW_TO_LABEL)
            )
        return matches

    def _entry(self, source: Variable, **fields: Any) -> Entry:
        match = self.matches.get(source)
        names = match and (match[0].source, match[1].source)
        return Entry(source.source, self._per(source), names, source.runs is not None, **fields)

    def layout(self) -> PartLayout:
        views = {view.title: self._entry(view) for view in self.views}
        labels, ids = (
            self._entry(source) if source else None for source in (self.labels, self.ids)
        )
        if self.link or self.request.owner is False:
            return PartLayout(views, labels, ids, self._owner(), self._split())
        for name, vector in reversed(infer_repeats(self.views, self.vectors, self.owner).items()):
            repeats = views[name]._replace(source=vector.source)
            views[name] = views[name]._replace(repeats=repeats)
            # A photo's id stands beside each of its captions.
            ids = repeats if self.request.ids is None and role_of(vector.name) == "ids" else ids
        return PartLayout(views, labels, ids, None, self._split())

    def _owner(self) -> Any:
        if (link := self.link) is None or link.vector is None:
            return "order" if link and all(view.runs is None for view in link.captions) else None
        how = {"ids": link.key.source} if link.key else {"counts_from": link.start}
        return self._entry(link.vector, **how)._replace(per="item")

    def _split(self) -> dict[str, Entry]:
        if (whole := self.split.get("all")) and whole.numeric and self.request.split is None:
            raise ValueError(
                f"{whole} does not say which rows are for training. Name it with split= if 1 "
                "marks them, or pass split=False."
            )
        lists = [marker for marker in self.split.values() if marker not in self.sources]
        fields = self._list_fields(lists) if lists else {}
        return {
            part: Entry(marker.source, **fields) if marker in lists else self._entry(marker)
            for part, marker in self.split.items()
        }

    def _list_fields(self, lists: list[Variable]) -> dict[str, Any]:
        """Read split lists as ids, or else as photo rows if possible, or else as caption rows."""
        if self.ids and all(not m.numeric or role_of(m.name) == "ids" for m in lists):
            lead = self.matches.get(self.ids, (None, self.ids))[1]
            return {"per": self._per(self.ids), "ids": lead.source}
        numbers = np.concatenate([marker.values for marker in lists])
        for source in sorted(self.sources, key=lambda source: source.n_named):
            if len(starts := possible_starts(numbers, source.n_named)) > 1:
                break
            if starts and all(marker.is_distinct for marker in lists):
                return {"per": self._per(source), "counts_from": starts[0]}
        raise ValueError(
            f"{listing(lists)} is neither a mask of the rows nor row numbers that clearly count "
            "from 0 or from 1. Give a mask as split=, or pass split=False."
        )


def _is_mask(marker: Variable, lengths: list[int]) -> bool:
    return marker.size in lengths and marker.numeric and bool(np.isin(marker.values, (0, 1)).all())
