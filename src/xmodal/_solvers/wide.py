"""Coordinates for views too wide for a features × features matrix.

With few rows, their own span gives exact coordinates. With many, a truncated SVD gives
approximate ones; it is joined by the directions that covary with the labels and the other views,
which are the ones that retrieval needs and which an SVD alone may miss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from xmodal._core.blocks import sum_blocks
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.block_reader import Projection
from xmodal._solvers.linalg import Scaling, column_scales, principal_axes, project

#: The largest features × features matrix, and the largest rows × rows one.
MAX_FEATURES = 5000
MAX_ROWS = 4000
#: The singular directions, and the most guided ones, in the approximate coordinates.
N_SINGULAR = 192
N_GUIDES = 128


@dataclass(frozen=True)
class Reduction:
    """A view in orthonormal coordinates of its centred, scaled features.

    `rows`, passed through `projection` if there is one, have those coordinates. `lift` turns
    directions in them into weights on the raw features.
    """

    mean: np.ndarray
    scales: np.ndarray
    variances: np.ndarray
    rows: Rows
    projection: Projection | None
    lift: Callable[[np.ndarray], np.ndarray]


def is_wide(view: Rows) -> bool:
    """Whether the view is better reduced than summed as it is."""
    n_rows, width = view.stored.distinct()[0].shape
    few_rows = n_rows <= MAX_ROWS and not view.distributed
    return width > MAX_FEATURES or (few_rows and width > max(1000, 2 * n_rows))


def reduce_wide(
    view: Rows, others: Sequence[Rows], labels: Labels | None, work: Work, standardize: Scaling
) -> Reduction:
    """Coordinates for the view's labelled rows. The labels and `others` guide approximate ones."""
    if view.present is not None:
        labels = None if labels is None else labels[view.present]
        reduction = reduce_wide(view.stored, [], labels, work, standardize)
        return replace(reduction, rows=reduction.rows.among(view.present))
    items, index = view.distinct()
    mean, variances = _column_moments(view, labels, work)
    scales = column_scales(mean, variances, standardize=standardize)
    if len(items) <= MAX_ROWS:
        kept = np.ones(len(view), bool) if labels is None else labels.index >= 0
        kept = kept if index is None else np.bincount(index, kept) > 0
        rows, lift = _row_span(items, kept, mean, scales, work)
        return Reduction(mean, scales, variances, rows.repeat(index), None, lift)
    weights = _guided_svd(view, others, labels, mean, scales, work)
    projection = (partial(project, mean=mean, weights=weights), weights.shape[1])
    return Reduction(mean, scales, variances, view, projection, partial(np.matmul, weights))


def _labelled(block: Matrix, labels: Labels | None) -> Matrix:
    return block if labels is None else block[labels.index >= 0]


def _pass_rows(views: Sequence[Rows]) -> int:
    """Long blocks, since each one returns terms as large as the view is wide."""
    return min(32768 if view.sparse else 2 * block_rows(view.shape[1]) for view in views)


def _column_moments(view: Rows, labels: Labels | None, work: Work) -> tuple[np.ndarray, np.ndarray]:
    def first(blocks: list[Matrix], labels: Labels | None) -> list[np.ndarray]:
        return [_labelled(blocks[0], labels).astype(np.float64).sum(axis=0)]

    def second(blocks: list[Matrix], labels: Labels | None) -> list[np.ndarray]:
        block = _labelled(blocks[0], labels)
        if not sparse.issparse(block):
            return [((block - mean) ** 2).sum(axis=0)]
        stored = np.bincount(block.indices, (block.data - mean[block.indices]) ** 2, len(mean))
        zeros = block.shape[0] - np.bincount(block.indices, minlength=len(mean))
        return [stored + zeros * mean**2]

    count = len(view) if labels is None else labels.counts.sum()
    size = _pass_rows([view])
    mean = sum_blocks(first, [view], labels, work, size=size)[0] / count
    return mean, sum_blocks(second, [view], labels, work, size=size)[0] / count


def _row_span(
    view: Rows, kept: np.ndarray, mean: np.ndarray, scales: np.ndarray, work: Work
) -> tuple[Rows, Callable[[np.ndarray], np.ndarray]]:
    data = view.load()
    chunks = split(view.shape[1], block_rows(len(view)))

    def standardized(columns: slice) -> np.ndarray:
        return (data[kept, columns] - mean[columns]) * scales[columns]

    if view.sparse:
        scaled = data[kept] @ sparse.diags_array(scales)
        gram = dense(scaled @ scaled.T)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
    else:
        gram = np.zeros((kept.sum(),) * 2)
        work.each(lambda c: (part := standardized(c)) @ part.T, chunks, gram.__iadd__)
    squares, left = principal_axes(gram)
    coordinates = np.zeros((len(view), max(len(squares), 1)))
    coordinates[kept, : len(squares)] = left * np.sqrt(squares)

    def lift(directions: np.ndarray) -> np.ndarray:
        mix = left / np.sqrt(squares) @ directions
        if view.sparse:
            return scales[:, None] * (scaled.T @ (mix - mix.mean(axis=0)))
        return scales[:, None] * np.vstack(work.map(lambda c: standardized(c).T @ mix, chunks))

    return Rows(coordinates, view.what), lift


def _guided_svd(
    view: Rows,
    others: Sequence[Rows],
    labels: Labels | None,
    mean: np.ndarray,
    scales: np.ndarray,
    work: Work,
) -> np.ndarray:
    """Raw-feature weights of the coordinates."""
    require_memory(
        7 * 8 * view.shape[1] * (N_SINGULAR + N_GUIDES),
        f"{view.what}, with {view.shape[1]:,} features,",
        "Drop its rarest features.",
    )
    random = np.random.default_rng(0)
    widths = [other.shape[1] for other in others] + ([] if labels is None else [len(labels.names)])
    share = max(N_GUIDES // max(len(widths), 1), 1)
    mixers = [np.eye(w) if w <= share else random.standard_normal((w, share)) for w in widths]
    scales = scales[:, None]

    def covariance(block: Matrix, columns: np.ndarray) -> np.ndarray:
        if not sparse.issparse(block):
            return (block - mean).T @ columns
        product = block.T @ columns
        product -= np.outer(mean, columns.sum(axis=0))
        return product

    def guide_terms(blocks: list[Matrix], labels: Labels | None) -> list[np.ndarray]:
        guides = blocks[1:] + ([] if labels is None else [labels.matrix()])
        columns = [guide @ mixer for guide, mixer in zip(guides, mixers, strict=True)]
        return [covariance(_labelled(blocks[0], labels), _labelled(np.hstack(columns), labels))]

    def times_scatter(directions: np.ndarray) -> np.ndarray:
        weights = directions * scales

        def terms(blocks: list[Matrix], labels: Labels | None) -> list[np.ndarray]:
            block = _labelled(blocks[0], labels)
            return [covariance(block, project(block, mean, weights))]

        size = _pass_rows([view])
        return sum_blocks(terms, [view], labels, work, size=size, title="Reducing")[0] * scales

    guided = np.zeros((view.shape[1], 0))
    if mixers:
        read = [view, *others]
        guided = sum_blocks(guide_terms, read, labels, work, size=_pass_rows(read))[0]
        guided = _orthonormal(guided * scales)
    singular = _orthonormal(times_scatter(random.standard_normal((view.shape[1], N_SINGULAR))))
    basis = _orthonormal(np.hstack([guided, times_scatter(np.hstack([guided, singular]))]))
    return basis * scales if basis.size else np.zeros((view.shape[1], 1))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    gram = columns.T @ columns
    lengths = np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    squares, axes = principal_axes(gram / lengths / lengths[:, None], 1e-9)
    return columns @ (axes / np.sqrt(squares) / lengths[:, None])
