"""The tags, or else the captions, that a record suggests for its photo."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from xmodal._collection import Collection

#: The columns whose values are suggested if none was learned from, likeliest first.
_TAG_COLUMNS = ("tags", "keywords", "labels", "label", "subjects", "subject", "class", "category")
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
            found = _SUGGESTING.submit(collection.suggest, id, column).result()
            return Suggested(column, [suggestion.text for suggestion in found])
    return None


def _tag_column(collection: Collection) -> str | None:
    if (learned := collection.learned) and learned.labels:
        return learned.labels
    usable = {
        name.casefold(): name
        for name, column in collection.columns().items()
        if column.type == "text" and column.n_values > 1
    }
    return next((usable[name] for name in _TAG_COLUMNS if name in usable), None)
