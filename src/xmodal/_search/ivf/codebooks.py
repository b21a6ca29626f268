"""Product quantisation: how many bytes a code has, which axes share a subspace, and codewords."""

import numpy as np
from scipy.special import ndtri

from xmodal._kernels import pq

#: A subspace has up to 4 axes and 16 codewords.
SUB_WIDTH, CODEWORDS = 4, 16
#: The share of a normal axis's variance that is lost if it is left out, or is one of 1 to 4 in a
#: subspace; and the share of a subspace that it then takes.
LOSSES = np.array([1, 0.0095, 0.11, 0.22, 0.33])
SHARES = np.array([0, 1, 1 / 2, 1 / 3, 1 / 4])
#: The bytes that a code may have. One is shorter than usual only if it then loses at most this
#: share of the variance: a scan of a few bytes more takes less time than scoring more items.
SIZES, USUAL_SIZE, SMALL_LOSS = range(8, 153, 8), 56, 0.08
ROUNDS = 5
#: The levels on each axis of a first codebook, by the number of axes.
_GRIDS = {1: (16,), 2: (4, 4), 3: (4, 2, 2), 4: (2, 2, 2, 2)}


def plan_widths(variances: np.ndarray, unmapped: float, most_loss: float) -> np.ndarray:
    """The number of axes in each subspace, from those of the largest variance down.

    A code is longer than usual while it loses more than `most_loss` of all the variance. There
    are two subspaces for each of its bytes, and the last may be empty.
    """
    variances = np.sort(variances)[::-1]
    for n_bytes in SIZES:
        choices = _choices(variances, 2 * n_bytes)
        allowed = SMALL_LOSS if n_bytes < USUAL_SIZE else most_loss
        if variances @ LOSSES[choices] + unmapped <= allowed * (variances.sum() + unmapped):
            break
    widths, at = np.zeros(2 * n_bytes, np.int64), 0
    for sub in range(len(widths)):
        if at < len(variances):
            widths[sub] = min(choices[at] or SUB_WIDTH, len(variances) - at)
            at += widths[sub]
    return widths


def _choices(variances: np.ndarray, n_subspaces: int) -> np.ndarray:
    """For each axis, the width of its subspace or 0, by reverse water-filling."""
    losses = np.outer(variances / (variances[0] or 1) + 1e-20, LOSSES)
    low, high = -80.0, 0.0  # logarithms of the price of a subspace
    for _ in range(24):
        middle = (low + high) / 2
        taken = SHARES[(losses + np.exp(middle) * SHARES).argmin(axis=1)].sum()
        low, high = (middle, high) if taken > n_subspaces else (low, middle)
    return (losses + np.exp(high) * SHARES).argmin(axis=1)


def learn_codebooks(points: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The subspaces and codebooks of `pq.quantize`, by k-means from a grid.

    The scan adds four subspaces' entries in one byte, so each four get strong and weak ones.
    """
    deviations = np.sqrt(np.square(points).mean(axis=0))
    axes = np.split(np.argsort(-deviations, kind="stable"), np.cumsum(widths))
    n_bytes, n_fours = len(widths) // 2, len(widths) // 4
    subspaces = np.zeros((len(widths), SUB_WIDTH), np.int32)
    used = np.zeros((*subspaces.shape, 1), bool)
    codebooks = np.zeros((*subspaces.shape, CODEWORDS), np.float32)
    for rank, width in enumerate(widths[widths > 0]):
        member, four = divmod(rank, n_fours)
        four = n_fours - 1 - four if member else four
        sub = member // 2 * n_bytes + four // 4 * 8 + four % 4 + member % 2 * 4
        subspaces[sub, :width], used[sub, :width] = axes[rank], True
        levels = [1.25 * ndtri((np.arange(count) + 0.5) / count) for count in _GRIDS[width]]
        grid = np.reshape(np.meshgrid(*levels, indexing="ij"), (width, CODEWORDS))
        codebooks[sub, :width] = deviations[axes[rank], None] * grid
    values = [points[:, column].ravel() for column in subspaces.T]
    for _ in range(ROUNDS):
        codes, _ = pq.quantize(points, subspaces, codebooks)
        cells, shape = (codes + CODEWORDS * np.arange(len(widths))).ravel(), (-1, 1, CODEWORDS)
        sizes = np.bincount(cells, minlength=CODEWORDS * len(widths)).reshape(shape)
        sums = np.hstack([np.bincount(cells, part, sizes.size).reshape(shape) for part in values])
        np.divide(sums, sizes, out=codebooks, where=used & (sizes > 0))
    return subspaces, codebooks
