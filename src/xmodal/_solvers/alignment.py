"""Whether views already share their coordinates, as the image and text vectors of CLIP do."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Matrix, Rows, dense

#: The most rows, and values of one view, that the test reads.
SAMPLE_ROWS, SAMPLE_VALUES = 256, 1 << 21
#: The standard deviations by which aligned views stand out. Chance does so once in 700 times.
THRESHOLD = 3.0


def _sample(views: Sequence[Rows]) -> list[Matrix]:
    """A bounded sample of the pairs. Of a file, only one run at the start is read."""
    n_rows, width = views[0].shape
    size = SAMPLE_ROWS if all(view.sparse for view in views) else SAMPLE_VALUES // width
    size = min(n_rows, SAMPLE_ROWS, max(size, 16))
    if all(view.resident for view in views):
        rows = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
        return [view.take(rows).load() for view in views]
    step = min(n_rows // size, 4)
    return [view.take(np.arange(step * size)).load()[::step] for view in views]


def are_aligned(views: Sequence[Rows]) -> bool:
    """Whether the cosine between the rows of any two views finds pairs, with no training."""
    if len({view.shape[1] for view in views}) > 1:
        return False
    blocks = map(unit_rows, _sample(views))
    return all(alignment(a, b) > THRESHOLD for a, b in combinations(blocks, 2))


def share_found(views: Sequence[Rows]) -> float:
    """The share of a sample's pairs that the cosine ranks first, in the better direction."""
    shares = []
    for a, b in combinations(map(unit_rows, _sample(views)), 2):
        cosines = dense(a @ b.T)
        own = cosines.diagonal() + 1e-6  # the copies of a row tie with it
        shares.append(max(np.mean(own >= cosines.max(axis=axis)) for axis in (0, 1)))
    return float(min(shares))


def alignment(a: Matrix, b: Matrix) -> float:
    """How far the pairs' products exceed what rotating one view at random would give.

    With M the views' cross-covariance and R a random rotation in d dimensions, tr(M R) has mean 0
    and variance ‖M‖² / d. The result is tr(M) in those standard deviations. Shuffling the pairs
    would test something else: any two related views have a trace that is not quite 0. It would
    also need many pairs, where this gains its power from the width.
    """
    products = []
    for left, right in ((a, b), (a, a), (b, b)):
        product = dense(left @ right.T)
        product -= product.mean(axis=0)
        products.append(product - product.mean(axis=1, keepdims=True))
    squares = np.vdot(products[1], products[2])
    width = np.count_nonzero(abs(a).sum(axis=0) + abs(b).sum(axis=0))
    return float(np.trace(products[0]) * np.sqrt(width / squares)) if squares > 1e-40 else 0.0
