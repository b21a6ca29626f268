"""Each caption and value remembers its source, and a source changes only what it supplied."""

import ntpath
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

from xmodal._collection.values import plain_record, valid_text
from xmodal._tables.names import clean_name

if TYPE_CHECKING:
    from xmodal._captions.captions import CaptionSource

#: The sources that are not caption files. The text files beside photos are one source a folder.
DICT, EXIF, FORMAT_1, TEXT_FILES = "dict", "EXIF", "format 1", "*.txt"


class Supply(TypedDict):
    """What one source says of one photo."""

    #: Where the photo was when the source named it. It may have moved since.
    folder: str
    name: str
    captions: list[str]
    metadata: dict[str, Any]
    #: Where sources disagree on a column, the highest turn counts: that of the last one read.
    turn: int


#: By source, what each says of one photo.
Supplied = dict[str, Supply]


def merged(supplied: Supplied) -> tuple[list[str], dict[str, Any]]:
    """A photo's captions and metadata."""
    captions: list[str] = []
    for supply in supplied.values():
        earlier = set(captions)
        captions += [text for text in supply["captions"] if text not in earlier]
    metadata = {column: None for supply in supplied.values() for column in supply["metadata"]}
    for supply in sorted(supplied.values(), key=lambda supply: supply["turn"]):
        metadata |= supply["metadata"]
    return captions, metadata


@dataclass
class Update:
    """The changes that follow from reading one source again, for the photos of one folder."""

    source: "CaptionSource"
    folder: str
    #: The ids of the photos in the folder now.
    ids: Collection[str]
    #: The earlier names of this source.
    predecessors: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.columns = {column for row in self.source.metadata.values() for column in row}
        self.has_captions = any(self.source.texts.values()) or not self.source.whole
        self.absent = set(map(_plain, self.source.absent))
        self.is_text_files = self.source.name.endswith(TEXT_FILES)

    def recognise(self, photos: Iterable[tuple[str, Supplied]]) -> None:
        """Find out whether this is a file that was renamed, or the one that filled format 1.

        It is if it agrees with a source that is gone on at least half of the photos that both
        describe. Its edits then replace what that one said, and are not added to it.
        """
        is_gone = cache(lambda name: name not in (DICT, EXIF) and not os.path.exists(name))
        compared, agreed = Counter[str](), Counter[str]()
        for name, supplied in photos:
            for other, supply in supplied.items():
                lost = other == FORMAT_1 or (is_gone(other) and not other.endswith(TEXT_FILES))
                if lost and self._names(name):
                    compared[other] += 1
                    agreed[other] += self._agrees(name, supply)
        self.predecessors = {other for other in compared if 2 * agreed[other] >= compared[other]}
        if not self.source.whole:  # a dict has no earlier name, and nothing else can edit format 1
            self.predecessors = {FORMAT_1}

    def apply(self, supplied: Supplied, name: str | None, reachable: bool) -> None:
        """Update what sources say of a photo. `name` is its id, if it is in this folder now."""
        source = self.source
        if self.is_text_files and not reachable:  # its text file is out of reach too
            return
        self._inherit(supplied, name)
        own = supplied.get(source.name)
        if name is not None and self._names(name):
            self._supply(supplied, name)
        elif own is None or (name is None and own["folder"] != self.folder):
            return
        elif self._names(own["name"]):
            if own["name"] not in self.ids:  # the photo has moved, and its row still follows it
                self._supply(supplied, own["name"])
        # A row may still give the whole path that the photo had before its folder moved.
        elif source.whole and _plain(f"{own['folder']}/{own['name']}") not in self.absent:
            del supplied[source.name]

    def _names(self, name: str) -> bool:
        return name in self.source.texts or name in self.source.metadata

    def _agrees(self, name: str, supply: Supply) -> bool:
        captions, row = self.source.texts.get(name), self.source.metadata.get(name, {})
        if captions and supply["captions"]:
            return not set(captions).isdisjoint(supply["captions"])
        shared = row.keys() & supply["metadata"].keys()
        return bool(shared) and all(row[each] == supply["metadata"][each] for each in shared)

    def _supply(self, supplied: Supplied, name: str) -> None:
        source, own = self.source, supplied.get(self.source.name)
        captions = [valid_text(text) for text in source.texts.get(name, ())]
        metadata = plain_record(source.metadata.get(name, {}))
        if not (captions or metadata):
            supplied.pop(source.name, None)
            return
        turn = own["turn"] if own else 0
        rivals = [
            other["turn"]
            for other in supplied.values()
            if other is not own and not metadata.keys().isdisjoint(other["metadata"])
        ]
        supplied[source.name] = Supply(
            folder=self.folder,
            name=name,
            captions=captions,
            metadata=metadata,
            turn=max([turn, *(rival + 1 for rival in rivals)]),
        )

    def _inherit(self, supplied: Supplied, name: str | None) -> None:
        """Take over what this source supplied under its earlier names."""
        own, named = self.source.name, name is not None and self._names(name)
        for other in [other for other in supplied if other != own]:
            supply = supplied[other]
            if named and self.is_text_files and self._is_same_text_file(other, supply, name or ""):
                _hand_over(supplied, other, own, None)
            elif other not in self.predecessors:
                continue
            # The file has only moved. ntpath knows the separators of every platform.
            elif ntpath.basename(other) == ntpath.basename(own):
                if name is not None or self._names(supply["name"]):
                    _hand_over(supplied, other, own, None)
            elif named:
                rest = supply.copy()
                rest["captions"] = [] if self.has_captions else supply["captions"]
                rest["metadata"] = _without(supply["metadata"], self.columns)
                _hand_over(supplied, other, own, rest)

    def _is_same_text_file(self, other: str, supply: Supply, name: str) -> bool:
        """Whether a photo's text file was read before from another folder, or has moved here."""
        if not other.endswith(TEXT_FILES):
            return False
        old = os.path.normpath(other.removesuffix(TEXT_FILES) + supply["name"])
        new = os.path.normpath(self.source.name.removesuffix(TEXT_FILES) + name)
        files = (f"{os.path.splitext(old)[0]}.txt", f"{old}.txt")
        return old == new or not any(map(os.path.exists, files))


def _plain(path: str) -> str:
    return clean_name(path).casefold()


def _hand_over(supplied: Supplied, old: str, new: str, rest: Supply | None) -> None:
    """Put a source in the place of another, so that captions keep their order."""
    entries = list(supplied.items())
    supplied.clear()
    for source, supply in entries:
        supplied.setdefault(new if source == old else source, supply)
        if source == old and rest and (rest["captions"] or rest["metadata"]):
            supplied[old] = rest


def _without(metadata: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
    return {column: value for column, value in metadata.items() if column not in columns}
