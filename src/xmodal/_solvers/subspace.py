"""The decompositions that the subspace methods share."""

from collections.abc import Mapping, Sequence

import numpy as np

from xmodal._solvers.linalg import RANK_TOLERANCE, fix_signs, principal_axes, singular_pairs
from xmodal._solvers.summary import Summary


def within_rank(n_components: int, summary: Summary) -> int:
    """No more components than the least rank of a view."""
    return min(n_components, *(len(view.axes[0]) for view in summary.views))


def coupled_directions(
    cross: Mapping[tuple[int, int], np.ndarray],
    bases: Sequence[np.ndarray],
    n_components: int,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each view's directions, and their strengths, that maximise the products between views.

    A direction of view i is ``bases[i] @ u``. With two views u has unit length, and with more the
    mean of the views' squared lengths is 1. So whiteners as bases give CCA, and the strengths are
    then mean correlations.
    """
    blocks = {(i, j): bases[i].T @ product @ bases[j] for (i, j), product in cross.items()}
    if len(bases) == 2:
        strengths, parts = singular_pairs(blocks[0, 1])
    else:
        ends = np.cumsum([basis.shape[1] for basis in bases])
        joint = np.zeros((ends[-1], ends[-1]))
        for (i, j), block in blocks.items():
            joint[ends[i] - len(block) : ends[i], ends[j] - block.shape[1] : ends[j]] = block
        strengths, vectors = principal_axes((joint + joint.T) / (len(bases) - 1), RANK_TOLERANCE)
        parts = np.split(vectors * np.sqrt(len(bases)), ends[:-1])
    kept = slice(min(n_components, *(basis.shape[1] for basis in bases)))
    directions = [basis @ part[:, kept] for basis, part in zip(bases, parts, strict=True)]
    return fix_signs(*directions), strengths[kept]


def canonical_directions(
    summary: Summary, ridges: np.ndarray, n_components: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Ridge CCA: each view's directions, and their correlations."""
    whiteners = [view.whitener(ridge) for view, ridge in zip(summary.views, ridges, strict=True)]
    return coupled_directions(summary.cross, whiteners, n_components)
