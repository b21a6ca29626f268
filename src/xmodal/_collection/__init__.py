"""Items kept in SQLite and searched."""

from xmodal._collection.collection import Collection
from xmodal._collection.columns import Column
from xmodal._collection.filters import read_where
from xmodal._collection.items import Hit
from xmodal._collection.suggestions import Suggestion
from xmodal._collection.terms import MINUS

__all__ = [
    "MINUS",
    "Collection",
    "Column",
    "Hit",
    "Suggestion",
    "read_where",
]
