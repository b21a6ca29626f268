"""All that the page says of one item."""

from collections.abc import Mapping
from dataclasses import dataclass

from xmodal._collection import Collection, Column, Hit

N_SIMILAR, N_SUGGESTED = 12, 5
#: The columns whose values are suggested if none was learned from, likeliest first.
_TAG_COLUMNS = ("tags", "keywords", "labels", "label", "subjects", "subject", "class", "category")
#: The values of such a column are encoded when the first record opens, so there must be few.
_MAX_UNLEARNED = 500


@dataclass
class Record:
    item: Hit
    similar: list[Hit]
    #: The column that the suggestions are values of. None stands for the captions.
    tag_column: str | None
    suggestions: list[str]


def read_record(collection: Collection, item: Hit, columns: Mapping[str, Column]) -> Record:
    column = _tag_column(collection, columns)
    try:
        suggestions = [each.text for each in collection.suggest(item.id, column, N_SUGGESTED)]
    except ValueError:  # its photos and words share no space until it has learned
        suggestions = []
    return Record(item, collection.search(item=[item.id], k=N_SIMILAR), column, suggestions)


def _tag_column(collection: Collection, columns: Mapping[str, Column]) -> str | None:
    if (learned := collection.learned) and learned.labels in columns:
        return learned.labels
    usable = {
        name.casefold(): name
        for name, column in columns.items()
        if column.type == "text" and 1 < column.n_values <= _MAX_UNLEARNED
    }
    return next((usable[name] for name in _TAG_COLUMNS if name in usable), None)
