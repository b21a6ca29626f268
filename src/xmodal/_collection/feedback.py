"""Relevance feedback: a query moves towards the photos that are known, or likely, to answer it."""

from collections.abc import Callable, Sequence

import numpy as np

from xmodal._collection.models import Space
from xmodal._collection.store import Connection
from xmodal._collection.terms import Term


def refine(
    db: Connection,
    space: Space,
    query: np.ndarray,
    terms: Sequence[Term],
    top: Callable[[np.ndarray, int], np.ndarray],
) -> tuple[np.ndarray, list[int], list[int]]:
    """The query to search with, and the numbers of the items judged right and wrong for it."""
    return query, [], []
