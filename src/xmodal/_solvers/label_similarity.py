"""Products with the Gaussian similarity of label sets, which is never held whole.

The similarity of two points is k(a, b) = exp(−‖a − b‖²): divide the points by √σ first. Products
use k − 1, which keeps its precision when k is nearly constant, and is the same as k between sums
of centred features.
"""

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import label_similarity as kernel
from xmodal._solvers.linalg import principal_axes

#: Rows of a tile. Each block packs all the sums for BLAS again, so short blocks waste time.
TILE_ROWS = 1024
#: The rows on which the error of the approximation is measured.
N_PROBES = 512


def similarity_product(points: np.ndarray, sums: np.ndarray, work: Work) -> np.ndarray:
    """(K − 1) @ sums, exactly, in the float type of `sums`."""
    points = np.ascontiguousarray(points - points.mean(axis=0), sums.dtype)
    sums = np.ascontiguousarray(sums)
    out = np.zeros_like(sums)

    def fill(rows: slice) -> None:
        kernel.accumulate(points, sums, rows.start, rows.stop, out[rows])

    # Fewer rows a block where a full one would keep Ctrl-C waiting.
    size = int(np.clip(2e10 / (sums.size + points.size), 64, TILE_ROWS))
    work.map(fill, split(len(points), size), "Label similarity")
    return out


def approximate_product(
    points: np.ndarray, sums: np.ndarray, counts: np.ndarray, n_landmarks: int, work: Work
) -> tuple[np.ndarray, float]:
    """(K − 1) @ sums for Nyström's low-rank K, and its measured relative error.

    Landmarks are drawn in proportion to `counts`. The error is that of a sample of rows, against
    the same rows computed exactly.
    """
    random = np.random.default_rng(0)
    n_sets = len(points)
    points = points - points.mean(axis=0)
    chosen = random.choice(n_sets, n_landmarks, replace=False, p=counts / counts.sum())
    landmarks = points[chosen]
    blocks = split(n_sets, TILE_ROWS)
    total = sums.sum(axis=0, dtype=np.float64)

    def product_at(chosen: np.ndarray) -> np.ndarray:
        result = np.zeros((len(chosen), sums.shape[1]))
        work.each(lambda b: _similarity(chosen, points[b]) @ sums[b], blocks, result.__iadd__)
        return result

    # The exact product at the landmarks, interpolated to the other sets.
    values, vectors = principal_axes(_similarity(landmarks, landmarks), 1e-10)
    mix = vectors @ (vectors.T @ product_at(landmarks) / values[:, None])
    out = np.empty_like(sums)

    def fill(rows: slice) -> None:
        out[rows] = _similarity(points[rows], landmarks) @ mix - total

    work.map(fill, blocks, "Label similarity")

    probes = random.choice(n_sets, min(N_PROBES, n_sets), replace=False)
    exact = product_at(points[probes]) - total
    return out, float(np.linalg.norm(out[probes] - exact) / np.linalg.norm(exact))


def _similarity(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    exponent = 2 * a @ b.T
    exponent -= np.einsum("ij,ij->i", a, a)[:, None]
    exponent -= np.einsum("ij,ij->i", b, b)
    return np.exp(exponent, out=exponent)
