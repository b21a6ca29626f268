"""From a query to its hits and their count."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from flask import abort

from xmodal._collection import MINUS, Collection, Hit, read_where
from xmodal._web.query import Query
from xmodal._web.thumbnails import SIDES, Thumbnails

#: The latest dropped photos are remembered, as a vector and a thumbnail, in memory only.
MAX_DROPPED = 64
#: The one thread that runs the encoder. A runtime may start a thread pool for each calling
#: thread, and several pools slow one another even while idle.
ENCODING = ThreadPoolExecutor(1)


class Dropped(NamedTuple):
    vector: np.ndarray
    thumbnail: bytes


@dataclass
class Results:
    hits: list[Hit]
    #: How many items pass the filters.
    count: int


class PageSearcher:
    def __init__(self, collection: Collection, thumbnails: Thumbnails) -> None:
        self.collection, self.thumbnails = collection, thumbnails
        self.dropped: dict[str, Dropped] = {}
        self._lock = threading.Lock()

    def results(self, query: Query, *, whole: bool = False) -> Results:
        """With `whole`, all that a listing or a search by keywords matches, and not just k."""
        query.check()
        collection, where = self.collection, read_where(query.where)
        count, sort = collection.count(where), query.sort or None
        has_end = query.is_listing or query.mode == "keywords"
        start, k = (0, max(count, 1)) if whole and has_end else (query.start, query.k)
        if query.is_listing:
            hits = collection.search(k=start + k, where=where, sort=sort) if start < count else []
            return Results(hits[start:], count)
        found = ENCODING.submit(
            collection.search,
            [*((text, 1.0) for text in query.q), *((text, MINUS) for text in query.minus)],
            [self.recall(query.dropped).vector] if query.dropped else [],
            k,
            where,
            item=query.like,
            learned=query.model != "untrained",
            mode=query.mode,
            sort=sort,
        )
        return Results(found.result(), count)

    def remember(self, content: bytes) -> str:
        """Encode a visitor's photo once, and name it for the searches that follow."""
        if self.collection.encoder is None:
            abort(400, "This collection has no encoder, so it cannot read a photo.")
        name = hashlib.sha256(content).hexdigest()[:20]
        with self._lock:  # one at a time, which bounds the memory that decoding takes
            if not (known := self.dropped.pop(name, None)):
                small = self.thumbnails.of_bytes(content, SIDES["small"])
                known = Dropped(ENCODING.submit(self.collection.encode, content).result(), small)
            self.dropped[name] = known
            if len(self.dropped) > MAX_DROPPED:
                del self.dropped[next(iter(self.dropped))]
        return name

    def recall(self, name: str) -> Dropped:
        return self.dropped.get(name) or abort(404, "That photo was not kept. Drop it again.")
