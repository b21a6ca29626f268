"""The space in which items are clustered and coded.

An item x is taken from an `origin`. A query q is split into ``t × direction + rest``, where the
direction is that of the mean query. Up to a constant and a positive factor, a score is then

    t × bias(x) + rest · x,    with    bias(x) = direction · x,

and for distances t = 1 and the bias also has − ‖x‖²/2. The bias is stored exactly. With M the
second moments of the sample's rests, items are mapped by M^½ and rests by M^−½: products stay as
they are, and an item's squared error there is the expected squared error of its scores. Last comes
a rotation to the items' principal axes, of which the first are kept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from xmodal._core.matrices import squared_lengths, unit_rows
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._search.contents import IndexContents

#: M gets a ridge of (the first + the second / the number of queries) × its mean eigenvalue.
RIDGE, RIDGE_QUERIES = 0.7, 150
#: Fewer queries than this do not shape the space.
FEWEST_QUERIES = 8
#: Nor do queries whose squared distance to the nearest item is within this factor of the items'
#: own. Only their offset from a centroid matters, which M does not tell.
AMONG_ITEMS = 1.2
#: The most rows that give the axes, and the largest eigenproblem.
AXES_ROWS, LARGEST_GRAM = 12_000, 2048
#: A row with a value above so many units needs a new space: its moments would overflow float32.
FARTHEST = 1e5


@dataclass(frozen=True, eq=False)
class QuerySpace:
    """How items are mapped."""

    origin: np.ndarray
    #: The power of two that values are measured in.
    unit: float
    direction: np.ndarray
    #: From the rows' width to the kept axes.
    basis: np.ndarray
    #: M is the identity plus ``gains @ gains.T``. It has no columns if no queries shaped the space.
    gains: np.ndarray

    def centred(self, contents: IndexContents, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows in float32, from the origin and in units."""
        vectors = as_vectors(contents.read(rows), contents.metric, contents.width)
        centred = vectors - self.origin.astype(vectors.dtype)
        if self.unit != 1:
            centred = np.ldexp(centred, -int(np.log2(self.unit)), out=centred)
        return centred.astype(np.float32, copy=False)

    def points(
        self, contents: IndexContents, rows: slice | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some rows on the kept axes, and their biases."""
        values, biases, _ = self._mapped(self.centred(contents, rows), contents.metric)
        return values, biases

    def whole_points(self, contents: IndexContents, rows: slice | np.ndarray) -> "Points":
        """`points`, with what the kept axes leave out."""
        centred = self.centred(contents, rows)
        values, biases, squares = self._mapped(centred, contents.metric)
        squares += squared_lengths(centred @ self.gains)
        # So small a difference is rounding.
        dropped = (squares * (1 - 1e-5) - squared_lengths(values)).clip(0)
        return Points(values, biases, dropped)

    def _mapped(self, centred: np.ndarray, metric: str) -> tuple[np.ndarray, ...]:
        biases, squares = centred @ self.direction.astype(np.float32), squared_lengths(centred)
        if metric in ("cosine", "dot"):
            return centred @ self.basis, biases, squares - biases**2
        return centred @ self.basis, biases - squares / 2, squares

    def holds(self, contents: IndexContents, rows: slice) -> bool:
        """Whether the values of some rows are in the range of this space."""
        return _reach(contents, rows, self.origin) <= FARTHEST * self.unit


class Points(NamedTuple):
    """Some items in a space."""

    values: np.ndarray
    biases: np.ndarray
    #: Each one's squared length on the axes that are not kept.
    dropped: np.ndarray


class QueryMap(NamedTuple):
    """The rest of what is learned with a space."""

    #: From a query's rest to the axes.
    basis: np.ndarray
    #: The mean square that a rest of length 1 has on one of the minor axes.
    gain: float
    #: What a bias counts in clustering, beside the axes.
    bias_weight: float


def as_vectors(rows: np.ndarray, metric: str, width: int) -> np.ndarray:
    """Rows of length 1 for cosine, and packed bits as 0 and 1. Other rows stay."""
    if metric == "hamming":
        return np.unpackbits(rows.view(np.uint8), 1, width).astype(np.float32)
    if metric != "cosine":
        return rows
    lengths = np.sqrt(squared_lengths(rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def learn_space(
    contents: IndexContents, queries: np.ndarray, most_axes: int, random: np.random.Generator
) -> tuple[QuerySpace, QueryMap]:
    """The space for a gallery with no dead rows, and for queries as a `Searcher` takes them."""
    n_rows, width = len(contents.rows), contents.width
    count = min(n_rows, AXES_ROWS if width <= LARGEST_GRAM else LARGEST_GRAM)
    rows = np.sort(random.choice(n_rows, count, replace=False))
    vectors = as_vectors(contents.read(rows), contents.metric, width)
    origin = vectors.mean(axis=0, dtype=np.float64).astype(vectors.dtype).astype(np.float64)
    unit = float(np.ldexp(1.0, np.frexp(_reach(contents, slice(0, n_rows), origin) or 1)[1] - 1))
    no_axes = np.zeros((width, 0), np.float32)
    space = QuerySpace(origin, unit, np.zeros(width), no_axes, no_axes)
    items = space.centred(contents, rows)

    direction, rests, along = _split_queries(space, contents.metric, vectors, queries)
    if contents.metric in ("cosine", "dot"):
        items -= np.outer(items @ direction.astype(np.float32), direction.astype(np.float32))
    gains, axes, bias_weight = np.ones(0), np.zeros((width, 0)), along
    if len(rests):
        moments, axes = _principal_axes(rests, len(rests))
        ridge = (RIDGE + RIDGE_QUERIES / len(rests)) * moments.sum() / width
        gains, bias_weight = np.sqrt(1 + moments / ridge), along / ridge**0.5
        items = _scaled(items, axes.astype(np.float32), gains.astype(np.float32))
    _, rotation = _principal_axes(items, most_axes)
    basis = _scaled(rotation.T, axes, gains)
    if contents.metric in ("cosine", "dot"):
        basis -= np.outer(basis @ direction, direction)
    gain = float((width - len(gains) + (gains**-2).sum()) / width**2)
    matrices = basis.T, axes * np.sqrt(gains**2 - 1)
    space = QuerySpace(
        origin, unit, direction, *(np.ascontiguousarray(m, np.float32) for m in matrices)
    )
    query_basis = _scaled(rotation.T, axes, 1 / gains).T
    return space, QueryMap(query_basis, gain, float(bias_weight))


def _reach(contents: IndexContents, rows: slice, origin: np.ndarray) -> float:
    """The largest value of some rows, from the origin. Unit rows and bits need no look."""
    if contents.metric in ("cosine", "hamming"):
        return 1.0
    reach = 0.0
    for part in split(rows.stop - rows.start, block_rows(contents.width)):
        values = contents.read(slice(rows.start + part.start, rows.start + part.stop))
        reach = max(reach, (values.max(axis=0) - origin).max(), (origin - values.min(axis=0)).max())
    return reach


def _split_queries(
    space: QuerySpace, metric: str, items: np.ndarray, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The direction, the queries' rests if they are to shape the space, and their typical t."""
    product = metric in ("cosine", "dot")
    plain = unit_rows(space.origin[None])[0] * product, queries[:0], float(product)
    if product:
        queries, items = unit_rows(queries[queries.any(axis=1)]), unit_rows(items)
    else:
        queries, items = (queries - space.origin) / space.unit, (items - space.origin) / space.unit
    if len(queries) < FEWEST_QUERIES or np.abs(queries).max() > FARTHEST:
        return plain
    if _lie_among(queries, items):
        return plain
    direction, along = queries.mean(axis=0), np.ones(len(queries))
    if product:
        direction = unit_rows(direction[None])[0]
        along = queries @ direction
    rests = queries - np.outer(along, direction)
    if squared_lengths(rests).mean() < 1e-10 * squared_lengths(queries).mean() + 1e-20:
        return plain
    return direction, rests, float(np.sqrt(np.mean(along**2)))


def _lie_among(queries: np.ndarray, items: np.ndarray) -> bool:
    squares = squared_lengths(items)
    asked, own = (
        squares - 2 * some @ items.T + squared_lengths(some)[:, None]
        for some in (queries[:100], items[:: -(-len(items) // 100)])
    )
    own.sort(axis=1)  # the first is the item itself
    return bool(asked.min(axis=1).mean() <= AMONG_ITEMS * own[:, :2].max(axis=1).mean())


def _principal_axes(rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' largest second moments, and their axes as columns. A moment of 0 may have none."""
    tall = len(rows) >= rows.shape[1]
    gram = (rows.T @ rows if tall else rows @ rows.T).astype(np.float64)
    moments, axes = eigh(gram, driver="evd")
    moments, axes = moments[::-1][:most].clip(0), axes[:, ::-1][:, :most]
    if not tall:
        axes = unit_rows(axes.T @ rows).T * (moments > 1e-6 * moments[0])
    return moments / len(rows), axes


def _scaled(rows: np.ndarray, axes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The rows, with what lies along each axis multiplied by its gain."""
    return rows + (rows @ axes * (gains - 1)) @ axes.T
