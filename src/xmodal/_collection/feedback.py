"""Relevance feedback: a query moves towards the photos that are known, or likely, to answer it."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xmodal._collection.connection import Connection
from xmodal._collection.gallery import read_rows
from xmodal._collection.models import Space
from xmodal._collection.terms import Term, is_vector, read_terms

#: The number of top results, called rivals, from which feedback sets the relevant photos apart.
N_RIVALS = 450
#: A result's weight in pseudo-relevance feedback falls by e over this share of the rivals.
RELEVANT_SHARE = 0.05
#: Rocchio's weights for the photos that were judged right, and wrong.
RIGHT, WRONG = 0.75, 0.35


def query_key(query: Any) -> str | bytes:
    """What verdicts are stored under: words without case or spacing, or a vector's bytes."""
    terms = read_terms(text=query)
    if len(terms) != 1 or not (isinstance(value := terms[0].value, str) or is_vector(value)):
        raise ValueError(f"Verdicts are on one query, as words or a vector, not {query!r:.60}.")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.lower().split()))
    return np.asarray(value, "<f4").tobytes()


def verdicts_on(db: Connection, key: str | bytes) -> dict[int, bool]:
    """By item number, whether it was judged right."""
    rows = db.execute("SELECT item, is_right FROM verdicts WHERE query = ?", (key,))
    return {number: bool(is_right) for number, is_right in rows}


def refine(
    db: Connection,
    space: Space,
    query: np.ndarray,
    terms: Sequence[Term],
    top: Callable[[np.ndarray, int], np.ndarray],
) -> tuple[np.ndarray, list[int], list[int]]:
    """The query to search with, and the numbers of the items judged right and wrong for it.

    Verdicts count if the query has one positive term. `top` gives a query's best photos in `space`.
    """
    wanted = [term for term in terms if term.weight > 0]
    judged = {}
    if len(wanted) == 1 and wanted[0].kind == "text":
        judged = verdicts_on(db, query_key(wanted[0].value))
    right, wrong = ([n for n in judged if judged[n] is side] for side in (True, False))
    if not (judged or space.feedback):
        return query, right, wrong
    rivals = space.scaled(top(query, N_RIVALS))
    shift = space.feedback * pseudo_relevance(len(rivals)) @ rivals
    for numbers, weight in ((right, RIGHT), (wrong, -WRONG)):
        if numbers:
            rows = space.scaled(read_rows(db, np.array(numbers), space))
            shift += weight * (rows.mean(axis=0) - rivals.mean(axis=0))
    length = np.linalg.norm(space.looks(rivals), axis=1).mean() or 1
    return shifted(space, query, shift / length), right, wrong


def pseudo_relevance(n_rivals: int) -> np.ndarray:
    """Weights by rank that give the mean of the first few results, minus the mean of them all."""
    weights = np.exp(-np.arange(n_rivals) / (RELEVANT_SHARE * n_rivals))
    return (weights / weights.sum() - 1 / n_rivals).astype(np.float32)


def shifted(space: Space, queries: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move queries in their visual dimensions only, in proportion to their norm in those."""
    lengths = np.linalg.norm(space.looks(queries), axis=-1, keepdims=True)
    return (queries + lengths * space.looks(shifts)).astype(np.float32)
