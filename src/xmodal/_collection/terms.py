"""A query as weighted terms, and their sum."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

#: The most terms in a query.
MAX_TERMS = 64
#: The weight of a "without" term on the command line and the page.
MINUS = -0.5


class Term(NamedTuple):
    kind: str  # "text", "image" or "item"
    value: Any
    weight: float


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
            terms.append(Term(kind, value, float(weight)))
    if len(terms) > MAX_TERMS:
        raise ValueError(f"A query may have {MAX_TERMS} terms, and this one has {len(terms):,}.")
    if not (terms := [term for term in terms if term.weight]):
        raise ValueError("There is nothing to search for: give words, a photo or an item.")
    return terms


def is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and np.ndim(value) == 1


def summed(terms: Sequence[Term], rows: np.ndarray, sample: np.ndarray | None) -> np.ndarray:
    """The weighted mean of the terms' embeddings.

    Photos' scores for a photo vary far more than for words, and would drown them. So where both
    are mixed, `sample` holds some of the gallery, on which each term gets the same spread.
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
