"""The decompositions that the subspace methods share."""

from collections.abc import Mapping, Sequence

import numpy as np

from xmodal._solvers.linalg import RANK_TOLERANCE, fix_signs, principal_axes

#: The most components that ``n_components=None`` takes.
DEFAULT_COMPONENTS = 64


def strongest(strengths: np.ndarray, n_components: int | None) -> slice:
    """The first components, without those that are only rounding error."""
    rank = np.count_nonzero(strengths > RANK_TOLERANCE * strengths.max(initial=0))
    return slice(min(int(rank), n_components or DEFAULT_COMPONENTS))


def coupled_directions(
    cross: Mapping[tuple[int, int], np.ndarray],
    bases: Sequence[np.ndarray],
    n_components: int | None,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each view's directions, and their strengths, that maximise the products between views.

    A direction of view i is ``bases[i] @ u``. With two views u has unit length, and with more the
    mean of the views' squared lengths is 1. So whiteners as bases give CCA, and the strengths are
    then mean correlations.
    """
    blocks = {(i, j): bases[i].T @ product @ bases[j] for (i, j), product in cross.items()}
    if len(bases) == 2:
        left, strengths, right = np.linalg.svd(blocks[0, 1], full_matrices=False)
        parts = [left, right.T]
    else:
        ends = np.cumsum([basis.shape[1] for basis in bases])
        joint = np.zeros((ends[-1], ends[-1]))
        for (i, j), block in blocks.items():
            joint[ends[i] - len(block) : ends[i], ends[j] - block.shape[1] : ends[j]] = block
        strengths, vectors = principal_axes((joint + joint.T) / (len(bases) - 1))
        parts = np.split(vectors * np.sqrt(len(bases)), ends[:-1])
    kept = strongest(strengths, n_components)
    directions = [basis @ part[:, kept] for basis, part in zip(bases, parts, strict=True)]
    return fix_signs(*directions), strengths[kept]
