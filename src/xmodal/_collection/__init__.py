"""Items kept in SQLite and searched. This is also all that the search page may import."""

from xmodal._collection.collection import Collection
from xmodal._collection.columns import Column
from xmodal._collection.filters import read_where
from xmodal._collection.items import Hit
from xmodal._collection.suggestions import Suggestion
from xmodal._collection.terms import MINUS
from xmodal._core.pictures import PictureError, thumbnail

__all__ = [
    "MINUS",
    "Collection",
    "Column",
    "Hit",
    "PictureError",
    "Suggestion",
    "read_where",
    "thumbnail",
]
