"""From points to inverted lists and codes.

A point in the list with the centroid c is coded as ``(1 + stretch) × c + scale × codewords``. The
stretch leaves no error along c, and the scale none along the rest of the point: the queries for
which it is among the best tend to lie along both. The length of the error that remains is kept too.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xmodal._core.matrices import squared_lengths
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import pq
from xmodal._search.contents import IndexContents
from xmodal._search.ivf import codebooks
from xmodal._search.ivf.kmeans import Centres, k_means, sums_by
from xmodal._search.ivf.space import Points, QuerySpace, learn_space

#: n items get this many times √n lists, of at least so many items on average, up to a limit.
LISTS_A_ROOT, SHORTEST_LISTS, MOST_LISTS = 7, 40, 16_384
#: k-means sees so many rows a list, on so many axes and the bias.
ROWS_A_LIST, CLUSTERED_AXES = 24, 127
#: The share of the residuals' variance that codes may lose: where queries shaped the space, and
#: where the axes that are left out may be just those that the queries use.
MOST_LOSS, MOST_LOSS_UNSHAPED = 0.27, 0.14
#: The rows from which codewords are learned.
CODEBOOK_ROWS = 6000
#: The kernels take the lists and the axes in multiples of this.
MULTIPLE = 16
#: The bytes of an item beside its code: its scale, stretch, bias and error.
TERM_BYTES = 8


@dataclass(frozen=True, eq=False)
class Quantizer:
    """The centroids and codewords, and the map of queries, as ``_ext/ivf_search.h`` reads them."""

    #: axes × width, in int16: from a query's rest to the axes.
    projection: np.ndarray
    #: For each axis: the scale of its row of `projection`, and its share of the squares of
    #: residuals and of the errors of their codes.
    weights: np.ndarray
    #: lists × axes, in int8.
    centroids: np.ndarray
    #: For each list: what makes its row of `centroids` 1 long; the centroid's length; its bias; and
    #: a penalty that turns the order of the lists' expected scores into that of their distances.
    list_terms: np.ndarray
    subspaces: np.ndarray
    codebooks: np.ndarray
    #: The shares of the axes that are not kept, times the square on one of those of a unit rest.
    dropped_residual: float
    dropped_error: float
    #: The weight of the bias in clustering.
    bias_weight: float


class Residuals(NamedTuple):
    """Points, taken from their centroids."""

    #: The centroids, at length 1, and how far along those the points lie beyond them.
    towards: np.ndarray
    along: np.ndarray
    #: What is left, in units of its length with the axes that are not kept.
    across: np.ndarray
    lengths: np.ndarray


class Coded(NamedTuple):
    """Some items, ready to be filed."""

    lists: np.ndarray
    #: As `pq.file_items` takes them.
    items: np.ndarray
    #: Each item's offset from its centroid: across it, along it, and in the bias.
    offsets: np.ndarray


def item_bytes(quantizer: Quantizer) -> int:
    """The bytes that a scan reads for each item."""
    return len(quantizer.codebooks) // 2 + TERM_BYTES


def train(
    contents: IndexContents, queries: np.ndarray, work: Work
) -> tuple[QuerySpace, Centres, Quantizer]:
    """All that is learned from a gallery with no dead rows, and from a sample of its queries."""
    random, n_rows = np.random.default_rng(0), len(contents.rows)
    most_axes = 2 * codebooks.SUB_WIDTH * codebooks.SIZES[-1]
    space, mapped = learn_space(contents, queries, most_axes, random)
    n_lists = max(min(LISTS_A_ROOT * math.isqrt(n_rows), n_rows // SHORTEST_LISTS, MOST_LISTS), 1)
    count = min(n_rows, max(ROWS_A_LIST * n_lists, CODEBOOK_ROWS))
    rows = np.sort(random.choice(n_rows, count, replace=False))
    centres, owners = _cluster(contents, rows, space, mapped.bias_weight, n_lists, work)
    means = _means(contents, rows, owners, len(centres.centres), space, work)
    centres = _moved_to(centres, means, np.unique(owners), mapped.bias_weight)

    some = np.sort(random.permutation(count)[:CODEBOOK_ROWS])
    sample, lists = space.whole_points(contents, rows[some]), owners[some]
    variances = np.square(sample.values - means[lists, :-1]).mean(axis=0, dtype=np.float64)
    most_loss = MOST_LOSS if space.gains.size else MOST_LOSS_UNSHAPED
    widths = codebooks.plan_widths(variances, float(sample.dropped.mean()), most_loss)
    n_axes = _rounded_up(max(widths.sum(), centres.centres.shape[1] - 1))
    space = replace(space, basis=_resized(space.basis, (contents.width, n_axes)))
    centroids, list_terms = _rounded_centroids(means, n_axes)
    list_terms = np.vstack([list_terms, _penalties(list_terms, space, contents.metric)])

    sample = space.whole_points(contents, rows[some])
    residuals = _residuals(sample, lists, centroids, list_terms)
    subspaces, books = codebooks.learn_codebooks(residuals.across, widths)
    errors = residuals.across - _quantize(residuals.across, subspaces, books)[1]
    dropped = float(np.mean(sample.dropped / np.square(residuals.lengths, dtype=np.float64)))
    residual_shares, error_shares = (_shares(one, dropped) for one in (residuals.across, errors))
    projection, steps = _rounded_projection(mapped.basis, n_axes)
    quantizer = Quantizer(
        projection=projection,
        weights=np.array([steps, residual_shares[:-1], error_shares[:-1]], np.float32),
        centroids=centroids,
        list_terms=list_terms,
        subspaces=subspaces,
        codebooks=books,
        dropped_residual=float(residual_shares[-1] * mapped.gain),
        dropped_error=float(error_shares[-1] * mapped.gain),
        bias_weight=mapped.bias_weight,
    )
    return space, centres, quantizer


def encode(points: Points, centres: Centres, quantizer: Quantizer) -> Coded:
    """The lists and codes of some points."""
    clustered = points.values[:, : centres.centres.shape[1] - 1]
    lists = centres.nearest(_for_clustering(clustered, points.biases, quantizer.bias_weight))
    parts = [
        _encode(Points(*(field[part] for field in points)), lists[part], quantizer)
        for part in split(len(lists), 512)  # which stay in the cache
    ]
    return Coded(lists, *map(np.concatenate, zip(*parts, strict=True)))


def _encode(points: Points, lists: np.ndarray, quantizer: Quantizer) -> tuple[np.ndarray, ...]:
    terms = quantizer.list_terms
    towards, along, across, lengths = _residuals(points, lists, quantizer.centroids, terms)
    codes, rebuilt, factors = _quantize(across, quantizer.subspaces, quantizer.codebooks)
    stretches = along - lengths * np.einsum("ij,ij->i", rebuilt, towards)
    stretches /= np.where(terms[1, lists] > 0, terms[1, lists], 1)
    errors = np.sqrt(squared_lengths(across - rebuilt) + points.dropped / lengths**2) / factors
    low, high = np.hsplit(codes, 2)
    words = _bfloat16(lengths * factors) << 16 | _bfloat16(stretches)
    words = np.column_stack([words, _with_errors(points.biases, errors)])
    offsets = np.column_stack([lengths, along, points.biases - terms[2, lists]])
    return np.hstack([low | high << 4, words.view(np.uint8)]), offsets


def _quantize(
    points: np.ndarray, subspaces: np.ndarray, books: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Codes; their codewords times a factor that leaves no error along the point; that factor."""
    codes, rebuilt = pq.quantize(points, subspaces, books)
    products = np.einsum("ij,ij->i", points, rebuilt).clip(1e-20)
    factors = (squared_lengths(points) / products).clip(1 / 64, 4)
    rebuilt *= factors[:, None]
    return codes, rebuilt, factors


def _residuals(
    points: Points, lists: np.ndarray, centroids: np.ndarray, terms: np.ndarray
) -> Residuals:
    towards = centroids[lists].astype(np.float32)
    towards *= terms[0, lists, None]
    across = points.values - towards * terms[1, lists, None]
    along = np.einsum("ij,ij->i", across, towards)
    across -= towards * along[:, None]
    lengths = np.sqrt(squared_lengths(across) + points.dropped + np.float32(1e-36))
    across /= lengths[:, None]
    return Residuals(towards, along, across, lengths)


def _shares(values: np.ndarray, dropped: float) -> np.ndarray:
    """Each axis's share of the mean square, and last that of the axes that are not kept."""
    squares = np.append(np.square(values).mean(axis=0, dtype=np.float64), dropped)
    return squares / (squares.sum() or 1)


def _for_clustering(points: np.ndarray, biases: np.ndarray, weight: float) -> np.ndarray:
    return np.column_stack([points, biases * np.float32(weight)])


def _cluster(
    contents: IndexContents,
    rows: np.ndarray,
    space: QuerySpace,
    weight: float,
    count: int,
    work: Work,
) -> tuple[Centres, np.ndarray]:
    """The centres of some rows, on the first axes, and each row's centre."""
    n_axes = min(space.basis.shape[1], CLUSTERED_AXES)
    narrow = replace(space, basis=space.basis[:, :n_axes].copy())
    points = np.empty((len(rows), n_axes + 1), np.float32)

    def fill(block: slice) -> None:
        points[block] = _for_clustering(*narrow.points(contents, rows[block]), weight)

    work.map(fill, split(len(rows), block_rows(contents.width)))
    centres = k_means(points, count, work, "Clustering")
    return centres, centres.assign(points, work)


def _means(
    contents: IndexContents,
    rows: np.ndarray,
    owners: np.ndarray,
    count: int,
    space: QuerySpace,
    work: Work,
) -> np.ndarray:
    """Each cluster's mean on all the axes, and last its mean bias."""
    total = np.zeros((count, space.basis.shape[1] + 1), np.float32)

    def add_up(block: slice) -> tuple[np.ndarray, np.ndarray]:
        present, local = np.unique(owners[block], return_inverse=True)
        points = np.column_stack(space.points(contents, rows[block]))
        return present, sums_by(points, local, len(present))

    def add(part: tuple[np.ndarray, np.ndarray]) -> None:
        total[part[0]] += part[1]

    work.each(add_up, split(len(rows), block_rows(contents.width)), add)
    total /= np.bincount(owners, minlength=count).clip(1)[:, None]
    return total


def _moved_to(centres: Centres, means: np.ndarray, filled: np.ndarray, weight: float) -> Centres:
    """Move the centres, so that an item is filed under the centroid that a search finds."""
    moved = centres.centres.copy()
    moved[filled] = _for_clustering(means[filled, : moved.shape[1] - 1], means[filled, -1], weight)
    return replace(centres, centres=moved)


def _rounded_centroids(means: np.ndarray, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """The centroids and their first terms. Residuals start from these, so nothing is lost."""
    exact = _resized(means[:, :-1], (_rounded_up(len(means)), n_axes))
    steps = np.abs(exact).max(axis=1) / 127
    steps[steps < 1e-18] = np.inf
    centroids = np.rint(exact / steps[:, None]).astype(np.int8)
    lengths = np.sqrt(squared_lengths(centroids, np.float64))
    biases = _resized(means[:, -1:], (len(exact), 1))[:, 0]
    terms = [1 / lengths.clip(1), lengths * np.nan_to_num(steps, posinf=0), biases]
    return centroids, np.array(terms, np.float32)


def _penalties(terms: np.ndarray, space: QuerySpace, metric: str) -> np.ndarray:
    """Distances mean nothing for dot, or in a space that queries shaped."""
    _, lengths, biases = terms
    if metric == "dot" or space.gains.size:
        return np.zeros_like(biases)
    if metric == "cosine":
        return (lengths**2 + (biases + np.float32(space.origin @ space.direction)) ** 2) / 2
    return lengths**2 / 2 + biases


def _rounded_projection(basis: np.ndarray, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows about 2¹⁵ long, whose products with a query as long fit 32 bits; and their scales."""
    exact = _resized(basis.T, (n_axes, _rounded_up(len(basis))))
    steps = np.sqrt(squared_lengths(exact)).clip(1e-20) / 32_766
    return np.rint(exact / steps[:, None]).astype(np.int16), steps


def _rounded_up(count: int) -> int:
    return -(-int(count) // MULTIPLE) * MULTIPLE


def _resized(matrix: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A float32 copy that is cut, or filled with zeros, to a shape."""
    resized, part = np.zeros(shape, np.float32), matrix[: shape[0], : shape[1]]
    resized[: part.shape[0], : part.shape[1]] = part
    return resized


def _with_errors(biases: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The bits of floats near the biases, whose lowest bytes are the errors, from 2⁻⁸ to 2⁸."""
    least, bits = np.float32(2**-8), biases.view(np.uint32)
    lowest = (errors.clip(least, 240).view(np.uint32) - least.view(np.uint32) + (1 << 18)) >> 19
    sizes = np.maximum(bits & 0x7FFFFFFF, 256) + 128 - lowest
    return bits & 0x80000000 | sizes & 0x7FFFFF00 | lowest


def _bfloat16(values: np.ndarray) -> np.ndarray:
    return (values.view(np.uint32) + np.uint32(0x8000)) >> 16
