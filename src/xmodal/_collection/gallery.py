"""The items as search needs them in memory: an index for each space, and the filters."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from xmodal._collection import models
from xmodal._collection.store import Connection, matrix
from xmodal._core.work import Work
from xmodal._search.index import Index

#: The filter that every photo below the top of its folder has, unless a column takes the name.
FOLDER = "folder"

Where = Mapping[str, Any]


class Gallery:
    """It follows one edition of a collection, and reads only the items that are new to it."""

    def __init__(self, edition: Any, work: Work) -> None:
        self.edition, self.work = edition, work
        self.numbers = np.zeros(0, np.int64)
        self._spaces: dict[int | None, tuple[Any, Index | None]] = {}
        self._columns: dict[str, dict[str, array]] = defaultdict(dict)
        self._n_described = 0

    def catch_up(self, db: Connection) -> None:
        last = int(self.numbers[-1]) if len(self.numbers) else 0
        rows = db.execute("SELECT number FROM items WHERE number > ? ORDER BY number", (last,))
        if new := [number for (number,) in rows]:
            self.numbers = np.concatenate([self.numbers, new])

    def model(self, db: Connection, number: int | None) -> Any:
        """The model of a space. None stands for the encoder's own."""
        if number not in self._spaces:
            model = None if number is None else models.read_model(db, number, self.work)
            self._spaces = {n: space for n, space in self._spaces.items() if None in (n, number)}
            self._spaces[number] = model, None
        return self._spaces[number][0]

    def index(self, db: Connection, number: int | None) -> Index:
        model, index = self.model(db, number), self._spaces[number][1]
        if index is None:
            rows, metric = Stored(db, self.numbers, model), model.metric if model else "cosine"
            index = Index(rows, metric, n_threads=self.work.n_threads, verbose=False)
        elif len(index) < len(self.numbers):
            index.add(Stored(db, self.numbers[len(index) :], model))
        self._spaces[number] = model, index
        return index

    def columns(self, db: Connection) -> dict[str, dict[str, array]]:
        """For each column and each of its values as text, the places of the items that have it."""
        if self._n_described < len(self.numbers):
            query = "SELECT id, metadata FROM items WHERE number >= ? ORDER BY number"
            rows = db.execute(query, (int(self.numbers[self._n_described]),))
            for place, (name, metadata) in enumerate(rows, self._n_described):
                above = list(accumulate(name.split("/")[:-1], "{}/{}".format))
                for column, value in ({FOLDER: above} | json.loads(metadata)).items():
                    for text in as_texts(value):
                        self._columns[column].setdefault(text, array("i")).append(place)
            self._n_described = len(self.numbers)
        return dict(self._columns)

    def matching(self, db: Connection, where: Where | None) -> np.ndarray:
        """Which items have, in every column of `where`, one of the values that it gives."""
        if not isinstance(where, Mapping | None):
            raise TypeError(f"A filter is a dict from column to value, not {where!r:.60}.")
        matches = np.ones(len(self.numbers), bool)
        for name, value in (where or {}).items():
            if name not in (columns := self.columns(db)):
                known = f"The columns are {', '.join(columns)}." if columns else "There are none."
                raise ValueError(f"No item has a column {name!r}. {known}")
            allowed = np.zeros_like(matches)
            for text in as_texts(value) & columns[name].keys():
                allowed[np.array(columns[name][text])] = True
            matches &= allowed
        return matches


def read_where(filters: Iterable[str]) -> dict[str, list[str]]:
    """Filters as people type them, COLUMN=VALUE. Those of one column are alternatives."""
    where = defaultdict(list)
    for each in filters:
        name, equals, value = each.partition("=")
        if not (name and equals):
            raise ValueError(f"A filter is COLUMN=VALUE, as in label=harbor, not {each!r}.")
        where[name].append(value)
    return dict(where)


def as_texts(value: Any) -> set[str]:
    """A value, or several, as filters compare them: 2020, 2020.0 and "2020" are the same."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return {text for each in value for text in as_texts(each)}
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value)
    return {text.lower() if text.lower() in ("true", "false") else text} - {""}


class Stored:
    """Items' vectors in one space, as a matrix that `Index` reads block by block."""

    dtype = np.dtype(np.float32)

    def __init__(self, db: Connection, numbers: np.ndarray, model: Any) -> None:
        self.db, self.numbers, self.model = db, numbers, model
        self.shape = len(numbers), self[:1].shape[1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted, table = self.numbers[rows], "embeddings" if self.model else "vectors"
        found = self.db.execute(
            f"SELECT key, vector FROM items LEFT JOIN {table} USING (key) "
            "WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number",
            (json.dumps(wanted.tolist()),),
        )
        keys, blobs = map(list, zip(*found, strict=True))
        if late := [row for row, blob in enumerate(blobs) if blob is None]:  # a writer is at work
            made = models.embed(self.model, self.db.vectors(keys[row] for row in late), "image")
            for row, vector in zip(late, made.astype("<f4"), strict=True):
                blobs[row] = vector.tobytes()
        return matrix(blobs)
