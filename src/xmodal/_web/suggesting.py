"""The tags, or else the captions, that a record suggests for its photo."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from xmodal._collection import Collection

#: If no column was learned, tags come from one whose name ends in one of these, tried in order.
_TAG_COLUMNS = (
    "tag",
    "tags",
    "keyword",
    "keywords",
    "label",
    "labels",
    "subject",
    "class",
    "category",
)
#: The first suggestion encodes all of a column's tags. That is done once, and holds up no search.
_SUGGESTING = ThreadPoolExecutor(1)


class Suggested(NamedTuple):
    #: The column that the texts are values of. None stands for the captions.
    column: str | None
    texts: list[str]


def suggested_for(collection: Collection, id: str) -> Suggested | None:
    for column in dict.fromkeys([_tag_column(collection), None]):
        # A column may have too many values, and photos and words may share no space yet.
        with suppress(ValueError):
            found = _SUGGESTING.submit(collection.suggest, id, column, save=False).result()
            return Suggested(column, [suggestion.text for suggestion in found])
    return None


def _tag_column(collection: Collection) -> str | None:
    if (learned := collection.learned) and learned.labels:
        return learned.labels
    sizes = {
        name: column.n_values
        for name, column in collection.columns().items()
        if column.type == "text" and column.n_values > 1
    }
    for ending in _TAG_COLUMNS:  # of "category" and "subcategory", the finer one
        if names := [name for name in sizes if name.casefold().endswith(ending)]:
            return max(names, key=sizes.__getitem__)
    return None
