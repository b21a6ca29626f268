"""A query as weighted terms, and their sum."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xmodal._collection.values import valid_text
from xmodal._core.tensors import from_tensor

#: The most terms in a query, and letters in a term.
MAX_TERMS, MAX_LETTERS = 64, 100_000
#: The weight of a "without" term on the command line and the page.
MINUS = -0.5


class Term(NamedTuple):
    kind: str  # "text", "image" or "item"
    value: Any
    weight: float

    @property
    def is_words(self) -> bool:
        return self.kind == "text" and isinstance(self.value, str)


def read_terms(**given: Any) -> list[Term]:
    """Each kind comes as one term, a dict from term to weight, or a list of terms and pairs."""
    terms = []
    for kind, query in given.items():
        if isinstance(query, Mapping):
            query = list(query.items())
        elif query is None:
            query = []
        elif not isinstance(query, list) or (query and isinstance(query[0], Real)):
            query = [query]
        for term in query:
            value, weight = term if isinstance(term, tuple) and len(term) == 2 else (term, 1)
            if not (isinstance(weight, Real) and math.isfinite(weight)):
                raise ValueError(f"A term's weight must be a finite number, not {weight!r}.")
            terms.append(Term(kind, _checked(kind, value), float(weight)))
    if len(terms) > MAX_TERMS:
        raise ValueError(f"A query may have {MAX_TERMS} terms, and this one has {len(terms):,}.")
    return [term for term in terms if term.weight]


def _checked(kind: str, value: Any) -> Any:
    """A term's value, with a tensor or a matrix of one row as a vector."""
    if kind == "text" and isinstance(value, str):
        if not value.strip():
            raise ValueError("The text is empty.")
        if len(value) > MAX_LETTERS:
            raise ValueError(f"A text may have {MAX_LETTERS:,} letters, not {len(value):,}.")
        return valid_text(value)
    value = from_tensor(value)
    if kind != "item" and hasattr(value, "shape"):
        value = np.asarray(value)
        return (
            value[0] if value.ndim == 2 and len(value) == 1 and value.dtype.kind == "f" else value
        )
    return value


def is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and np.ndim(value) == 1


def summed(terms: Sequence[Term], rows: np.ndarray, sample: np.ndarray | None) -> np.ndarray:
    """The weighted mean of the terms' embeddings.

    Scores vary far more for a photo query than for words, and would drown them. So in a mixed
    query, each term is scaled to have the same spread of scores on `sample`, a part of the gallery.
    """
    weights = np.array([term.weight for term in terms])
    weights /= np.abs(weights).max()
    if sample is not None and (spreads := (sample @ rows.T).std(axis=0)).all():
        weights /= spreads
    query = weights @ rows / np.abs(weights).sum()
    if np.abs(query).max() <= 1e-6 * np.abs(rows).max():
        raise ValueError(
            "The query's terms cancel out, or are zero: nothing is left to search for."
        )
    return query.astype(np.float32)
