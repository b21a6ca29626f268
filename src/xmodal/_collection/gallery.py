"""The items as search needs them in memory: an index for each space, and the columns."""

import json
from typing import TYPE_CHECKING

import numpy as np

from xmodal._collection.columns import Columns
from xmodal._collection.connection import Connection, DamageError, decoded, matrix, verified
from xmodal._collection.models import Space
from xmodal._core.work import Work

if TYPE_CHECKING:
    from xmodal._search.index import Index

#: Vectors are read from the file this many at a time.
BLOCK = 1024
#: From `LARGE` items on, words are searched through an approximate index. The other two bound
#: the number of captions that it is built for.
LARGE, FEWEST_QUERIES, MOST_QUERIES = 500_000, 200, 2000
_LISTED = "number IN (SELECT value FROM json_each(?))"


class Gallery:
    """A collection's items in memory. After an edit, only the changed items are read again.

    Each item has a place, which it keeps: `numbers` is sorted, and `present` is False at the places
    of items that have since been deleted.
    """

    def __init__(self, db: Connection, work: Work) -> None:
        db.check_rows()
        self.work, self.edition, self._turn = work, db.setting("edition"), _last_turn(db)
        self.numbers = db.numbers("SELECT number AS n FROM items")
        if (np.diff(self.numbers, prepend=0) <= 0).any():
            raise DamageError("an item has no number")
        self.present = np.ones(len(self.numbers), bool)
        self._columns: Columns | None = None
        #: By the number of a space, its index, the turn that the index has reached, and its ids.
        self._indexes: dict[int | None, tuple[Index, int, np.ndarray]] = {}
        #: Building an index costs more than one search, so the first search goes without.
        self.wants_index = False

    def follows(self, db: Connection) -> bool:
        """Whether `catch_up` can reach this state: the file may have been replaced."""
        return db.setting("edition") == self.edition and _last_turn(db) >= self._turn

    def catch_up(self, db: Connection) -> None:
        if (turn := _last_turn(db)) == self._turn:
            return
        changed = _changed_since(db, self._turn)
        there = db.numbers(f"SELECT number AS n FROM items WHERE {_LISTED}", _listed(changed))
        if len(new := there[there > self.numbers[-1:].max(initial=0)]):
            self.numbers = np.concatenate([self.numbers, new])
            self.present = np.concatenate([self.present, np.ones(len(new), bool)])
        self.present[self.places(changed)] = False
        self.present[self.places(there)] = True
        if (columns := self._columns) is not None:
            self._columns = None  # until they are whole again
            self._read_cells(db, columns, self.places(changed))
        self._turn = turn

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """The places of those of these items that have one."""
        places = np.searchsorted(self.numbers, numbers)
        within = places < len(self.numbers)
        return places[within][self.numbers[places[within]] == numbers[within]]

    def columns(self, db: Connection) -> Columns:
        if self._columns is None:
            self._read_cells(db, Columns(), np.flatnonzero(self.present))
        assert self._columns is not None
        return self._columns

    def _read_cells(self, db: Connection, columns: Columns, places: np.ndarray) -> None:
        there = places[self.present[places]]
        rows = db.execute(
            f"SELECT id, metadata FROM items WHERE {_LISTED} ORDER BY number",
            (_listed(self.numbers[there]),),
        ).fetchall()
        if len(rows) != len(there):
            raise DamageError("an item's record is missing")
        for place, (name, metadata) in zip(there.tolist(), rows, strict=True):
            columns.change(place, name, decoded(metadata))
        for place in places[~self.present[places]].tolist():
            columns.change(place, "", {})
        self._columns = columns

    def prepare(self, db: Connection, space: Space) -> None:
        """Build the index now, and load the code that searches it."""
        self.wants_index = True
        if self.present.any():
            index, places = self.index(db, space)
            index.search(read_rows(db, self.numbers[places[:1]], space), 1)

    def index(self, db: Connection, space: Space) -> tuple["Index", np.ndarray]:
        """An index that is up to date, and its ids, which are places."""
        held = self._indexes.pop(space.number, None)  # if this fails midway, it is built anew
        self._indexes = {
            n: kept for n, kept in self._indexes.items() if n is None or not space.number
        }
        places = held[2] if held and held[1] == self._turn else np.flatnonzero(self.present)
        index = self._follow(db, space, *held) if held else self._build(db, space, places)
        self._indexes[space.number] = index, self._turn, places
        return index, places

    def _follow(
        self, db: Connection, space: Space, index: "Index", turn: int, places: np.ndarray
    ) -> "Index":
        """Update an index that held these places at an earlier turn of the change log."""
        if turn == self._turn:
            return index
        changed = self.places(_changed_since(db, turn))
        was = places[np.minimum(np.searchsorted(places, changed), len(places) - 1)] == changed
        now = self.present[changed]
        for change, its in ((index.update, changed[was & now]), (index.add, changed[~was & now])):
            if len(its):
                change(StoredRows(db, self.numbers[its], space), its)
        return index.remove(gone) if len(gone := changed[was & ~now]) else index

    def _build(self, db: Connection, space: Space, places: np.ndarray) -> "Index":
        from xmodal._search.index import Index

        return Index(
            StoredRows(db, self.numbers[places], space),
            space.metric,
            places,
            queries=_typical_queries(db, space) if len(places) >= LARGE else None,
            n_threads=self.work.n_threads,
            verbose=False,
        )


def _typical_queries(db: Connection, space: Space) -> np.ndarray | None:
    """Captions stand in for queries. Keys are digests, so the first are a random sample."""
    query = "SELECT DISTINCT key FROM captions JOIN vectors USING (key) ORDER BY key LIMIT ?"
    keys = [key for (key,) in db.execute(query, (MOST_QUERIES,))]
    if len(keys) < FEWEST_QUERIES or not (db.shared_space() or space.number):
        return None
    return space.embed(db.vectors(keys), "text")


def _last_turn(db: Connection) -> int:
    return int(db.value("SELECT max(turn) FROM changes") or 0)


def _changed_since(db: Connection, turn: int) -> np.ndarray:
    return db.numbers("SELECT item AS n FROM changes WHERE turn > ?", turn)


def _listed(numbers: np.ndarray) -> str:
    return json.dumps(numbers.tolist())


def read_rows(db: Connection, numbers: np.ndarray, space: Space | None = None) -> np.ndarray:
    """The vectors of some items, in the order given: in a space, or as the encoder made them."""
    table = "vectors" if space is None or space.number is None else "embeddings"
    distinct, order = np.unique(numbers, return_inverse=True)
    found = db.execute(
        f"SELECT key, vector, {table}.crc FROM items LEFT JOIN {table} USING (key) "
        f"WHERE {_LISTED} ORDER BY number",
        (_listed(distinct),),
    ).fetchall()
    if len(found) != len(distinct):
        raise DamageError("an item's record is missing")
    # A writer may have yet to store the embeddings of a new model, or of new photos.
    late = [key for key, blob, _ in found if blob is None and table == "embeddings"]
    made = {}
    if space and late:
        rows = space.embed(db.vectors(late), "image").astype("<f4")
        made = {key: row.tobytes() for key, row in zip(late, rows, strict=True)}
    rows = matrix([made.get(key) or verified(blob, crc) for key, blob, crc in found])
    return rows if np.array_equal(distinct, numbers) else rows[order]


class StoredRows:
    """Items' vectors in one space, as a matrix that is read block by block."""

    dtype = np.dtype(np.float32)

    def __init__(self, db: Connection, numbers: np.ndarray, space: Space | None) -> None:
        self.db, self.numbers, self.space = db, numbers, space
        self.shape = len(numbers), self[:1].shape[1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return read_rows(self.db, self.numbers[rows], self.space)
