"""Headings, the words for the parts of a split, and the names of items, however they are typed."""

import posixpath
import re
import unicodedata

#: The `plain` headings of a column that holds the split.
SPLIT_HEADINGS = ("split", "part", "set", "subset", "partition")
_PART_WORDS = {
    "train": "tr trn tra train training trainset trainval restval",
    "test": "te tst tes test testing testset query queries",
    "gallery": "db re database retrieval gallery",
    "validation": "val valid validation dev",
    "all": "all",
}
_PART = {word: part for part, words in _PART_WORDS.items() for word in words.split()}


def plain(heading: str) -> str:
    """A heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def part_named(word: str) -> str | None:
    """What one word stands for: "train", "validation", "test", "gallery", "all" or None."""
    return _PART.get(word.strip().lower())


def clean_name(name: str) -> str:
    """A file's name or path in one spelling: composed accents, forward slashes, and no "./"."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))
