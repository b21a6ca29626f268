"""Where training starts: the first dictionaries, and the centres of the pacing groups."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from xmodal._core.blocks import Sums
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import Work
from xmodal._solvers.dictionary_learning import learn_atoms
from xmodal._solvers.linalg import fix_signs
from xmodal._solvers.mpdl.features import N_LEADING
from xmodal._solvers.mpdl.runner import Source
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.mpdl.space import Space
from xmodal._solvers.summary import Summary

#: The most rows from which atoms are learned, and the most values of a view in any sample.
SAMPLE_ROWS = 20_000
SAMPLE_VALUES = 1 << 24
#: The rows that k-means sees, and the rows in all the passes that learn the first atoms.
GROUP_ROWS = 2400
ROW_VISITS = 30_000
#: A sample of up to this many values is learned in float64, for one start from either type.
DOUBLE_VALUES = 1 << 20
#: The weight of a view's own covariance beside those between views, in the spectral start.
OWN_WEIGHT = 0.01

#: For each view, a list of the partitions' parts of some rows.
Sample: TypeAlias = list[Any]


def sample_rows(views: Sequence[Rows], most: int) -> np.ndarray:
    """The increasing numbers of some rows, the same wherever the rows are stored."""
    n = len(views[0])
    widest = max(1 if view.sparse else view.shape[1] for view in views)
    size = min(n, most, max(SAMPLE_VALUES // widest, 256))
    return np.sort(np.random.default_rng(0).choice(n, size, replace=False))


def take_sample(source: Source, rows: np.ndarray, work: Work) -> Sample:
    """For each view, a list of this partition's part of the sample."""
    own = source.own(rows)
    key = slice(None) if len(own) == len(source.views[0]) else own
    parts: Sample = [[view[key]] if len(own) else [] for view in source.views]
    return Sums(parts)


def joined(parts: list[Matrix]) -> Matrix:
    """One view's sample from its parts."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def spectral_atoms(summary: Summary, spaces: list[Space], n_atoms: int) -> list[np.ndarray]:
    """The directions in which the views covary most, then those in which one varies most."""
    bases = [view.axes[1] * space.gains for view, space in zip(summary.views, spaces, strict=True)]
    ends = np.cumsum([len(space.gains) for space in spaces])
    parts = [slice(end - len(space.gains), end) for end, space in zip(ends, spaces, strict=True)]
    own = [view.axes[0] * s.gains**2 for view, s in zip(summary.views, spaces, strict=True)]
    joint = np.diag(OWN_WEIGHT * np.concatenate(own))
    for (i, j), cross in summary.cross.items():
        joint[parts[i], parts[j]] = bases[i].T @ cross @ bases[j]
        joint[parts[j], parts[i]] = joint[parts[i], parts[j]].T
    size = len(joint)
    if size > max(2000, 8 * n_atoms):
        vectors = eigsh(
            joint, n_atoms, which="LA", v0=np.random.default_rng(0).standard_normal(size), tol=1e-6
        )[1]
    else:
        vectors = eigh(joint, subset_by_index=(size - n_atoms, size - 1))[1]
    (vectors,) = fix_signs(vectors[:, ::-1])
    return _longest_to_one([vectors[part].T for part in parts])


def find_centres(
    spaces: list[Space], count: int, seed: int, sample: Sample, work: Work
) -> np.ndarray:
    """The centres of at most `count` groups, in the views' leading coordinates side by side."""
    leading = [view[:, :N_LEADING] for view in _whitened(spaces, sample)]
    points = np.hstack(leading, dtype=np.float64)
    first = np.random.default_rng(seed).permutation(len(points))[:count]
    return kmeans(points, points[first], thresh=1e-4 * points.std())[0]


def learned_atoms(
    spaces: list[Space], n_atoms: int, settings: Settings, sample: Sample, work: Work
) -> list[np.ndarray]:
    """A dictionary learned on each view alone, or one on the joined views and then cut up."""
    views, random = _whitened(spaces, sample), np.random.default_rng(settings.seed)

    def learn(rows: np.ndarray) -> np.ndarray:
        if rows.size <= DOUBLE_VALUES:
            rows = rows.astype(np.float64)
        passes = min(max(ROW_VISITS // len(rows), 1), 50)
        atoms = learn_atoms(rows, n_atoms, settings.alpha, work, random, max_iter=passes)
        return atoms.astype(np.float64)

    if settings.init == "separate":
        return [_longest_to_one([learn(view)])[0] for view in views]
    ends = np.cumsum([view.shape[1] for view in views])
    return _longest_to_one(np.split(learn(np.hstack(views)), ends[:-1], axis=1))


def _whitened(spaces: list[Space], sample: Sample) -> list[np.ndarray]:
    return [space.whiten(joined(parts))[0] for space, parts in zip(spaces, sample, strict=True)]


def _longest_to_one(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Scale each atom alike in all the views, as far as ‖d‖ ≤ 1 allows."""
    longest = np.max([np.linalg.norm(part, axis=1, keepdims=True) for part in parts], axis=0)
    return [np.ascontiguousarray(part / np.maximum(longest, 1e-12)) for part in parts]
