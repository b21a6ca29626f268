"""From a query's terms and their vectors to the best items."""

from typing import Any

import numpy as np

from xmodal._collection import models
from xmodal._collection.gallery import Gallery, Stored
from xmodal._collection.items import Hit, as_id, number_of, read_hit
from xmodal._collection.store import Connection
from xmodal._collection.terms import Term, summed
from xmodal._core.contract import capabilities_of
from xmodal._core.matrices import unit_rows

#: Words and photos in one query are balanced on about this many items.
SAMPLE = 256


def best_items(
    db: Connection,
    gallery: Gallery,
    terms: list[Term],
    k: int,
    among: np.ndarray,
    learned: bool,
) -> list[Hit]:
    """The top k of the items that `among` marks. A term holds a vector, or an item's id."""
    vectors = [term.value for term in terms]
    for place, term in enumerate(terms):
        if term.kind == "item":
            own = gallery.numbers == number_of(db, as_id(term.value))
            vectors[place], among = Stored(db, gallery.numbers[own], None)[:][0], among & ~own
    if not among.any():
        return []
    space = space_of(db, learned) if any(term.kind == "text" for term in terms) else None
    query = _query(db, gallery, gallery.model(db, space), terms, vectors)
    scores, places = gallery.index(db, space).search(query, k, among=None if among.all() else among)
    found = zip(gallery.numbers[places[0]].tolist(), scores[0].tolist(), strict=True)
    return [read_hit(db, number, score) for number, score in found]


def space_of(db: Connection, learned: bool) -> int | None:
    """The number of the model under which words meet photos; None for the encoder's own space."""
    if (number := models.latest(db) if learned else None) is None and not db.shared_space():
        raise ValueError(
            "Texts and photos have no shared space in this collection until it has learned one: "
            "run learn, and search with the learned model."
        )
    return number


def _query(
    db: Connection, gallery: Gallery, model: Any, terms: list[Term], vectors: list[Any]
) -> np.ndarray:
    views = ["text" if term.kind == "text" else "image" for term in terms]
    width = Stored(db, gallery.numbers[:1], None).shape[1]
    for view, vector in zip(views, vectors, strict=True):
        if len(vector) != width and (model is None or view == "image"):
            raise ValueError(
                f"The {view} vector has {len(vector)} values, but photos have {width}."
            )
    rows = np.vstack([models.embed(model, v[None], n) for v, n in zip(vectors, views, strict=True)])
    if n_hubs := capabilities_of(model).hub_columns:  # which are for scores across the views
        rows[np.equal(views, "image"), -n_hubs:] = 0
    sample = None
    if len(set(views)) > 1:
        sample = Stored(db, gallery.numbers[:: len(gallery.numbers) // SAMPLE + 1], model)[:]
    if model is None or model.metric == "cosine":
        rows, sample = unit_rows(rows), None if sample is None else unit_rows(sample)
    return summed(terms, rows, sample)
