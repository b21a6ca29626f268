"""Products with the Gaussian similarity of label sets, which is never held whole.

The similarity of two points is k(a, b) = exp(−‖a − b‖²): divide the points by √σ first. Products
use k − 1, which keeps its precision when k is nearly constant, and is the same as k between sums
of centred features.
"""

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import label_similarity as kernel

#: Rows of a tile. Each block packs all the sums for BLAS again, so short blocks waste time.
TILE_ROWS = 1024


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


def similarity_tile(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """k − 1 between two lists of points, which are C-ordered and of one float type."""
    out = np.empty((len(a), len(b)), a.dtype)
    kernel.fill(a, b, out)
    return out
