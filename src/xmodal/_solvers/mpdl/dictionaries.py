"""The dictionaries: where they start, and their update (eq. 8)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from xmodal._core.rows import Matrix
from xmodal._core.work import Work
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.dictionary_learning import learn_atoms
from xmodal._solvers.linalg import fix_signs
from xmodal._solvers.mpdl.codes import Atoms, CodeSums
from xmodal._solvers.mpdl.pacing import losses
from xmodal._solvers.mpdl.pairs import SAMPLE_VALUES, Partition, TrainingPairs
from xmodal._solvers.mpdl.settings import MPDLSettings
from xmodal._solvers.mpdl.whitening import WhitenedSpace
from xmodal._solvers.summary import Summary

#: The most rows from which the first atoms are learned, and the rows in all the epochs over them.
SAMPLE_ROWS = 20_000
ROW_VISITS = 30_000
#: A sample of up to this many values is learned in float64, for one start from either type.
DOUBLE_VALUES = 1 << 20
#: The weight of a view's own covariance beside those between views, in the spectral start.
OWN_WEIGHT = 0.01


def update_dictionaries(
    pairs: TrainingPairs, old: list[np.ndarray], sums: CodeSums, pacing: bool
) -> list[np.ndarray]:
    """Lower eq. 8. An unused atom takes the direction of a large residual.

    While `pacing`, each atom is drawn to where it was, the more so the more pairs are waiting.
    That is a proximal step, so the error still cannot rise.
    """
    pull = pairs.settings.inertia * (pairs.n_rows / sums.n_selected - 1) if pacing else 0
    dictionaries, unused = [], []
    for atoms, gram, product in zip(old, sums.grams, sums.products, strict=True):
        weights = pull * np.diag(gram)
        atoms, idle = update_dictionary(
            atoms, gram + np.diag(weights), product + weights[:, None] * atoms
        )
        dictionaries.append(atoms)
        unused.append(idle)
    if len(places := np.flatnonzero(np.any(unused, axis=0))):
        proposal = pairs.ask(_propose, dictionaries, len(places))
        places = places[: len(proposal.losses)]
        for atoms, idle, new in zip(dictionaries, unused, proposal.atoms, strict=True):
            atoms[places[idle[places]]] = new[idle[places]]
    return dictionaries


@dataclass(frozen=True)
class Proposal:
    """New atoms for each view, with the losses they would ease. ``a + b`` keeps `count`."""

    count: int
    losses: np.ndarray
    atoms: list[np.ndarray]

    def __add__(self, other: "Proposal") -> "Proposal":
        errors = np.concatenate([self.losses, other.losses])
        kept = np.argsort(-errors, kind="stable")[: self.count]
        atoms = [np.vstack(both)[kept] for both in zip(self.atoms, other.atoms, strict=True)]
        return Proposal(self.count, errors[kept], atoms)


def _propose(state: Partition, dictionaries: list[np.ndarray], count: int, work: Work) -> Proposal:
    """The directions, in every view, of the largest residuals among the selected pairs."""
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    errors = losses(state, state.codes, state.project(dictionaries, work), atoms, 0.0, work)
    rows = np.flatnonzero(state.selected)
    rows = np.sort(rows[np.argsort(-errors[rows], kind="stable")[:count]])
    directions = []
    for features, codes, dictionary in zip(state.features, state.codes, dictionaries, strict=True):
        residuals = features[rows] - codes[rows] @ dictionary
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        directions.append(residuals / np.where(lengths > 0, lengths, 1))
    return Proposal(count, errors[rows], directions)


def first_dictionaries(
    pairs: TrainingPairs, summary: Summary, spaces: list[WhitenedSpace], n_atoms: int
) -> list[np.ndarray]:
    """The start that `init` asks for."""
    if pairs.settings.init == "spectral":
        return spectral_atoms(summary, spaces, n_atoms)
    most = min(SAMPLE_ROWS, SAMPLE_VALUES // max(len(space.gains) for space in spaces))
    return pairs.on_rows(pairs.sample(most), _learned_atoms, spaces, n_atoms, pairs.settings)


def spectral_atoms(summary: Summary, spaces: list[WhitenedSpace], n_atoms: int) -> list[np.ndarray]:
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
        if summary.single:  # the covariances have no more digits, and float32 takes half the time
            joint = (joint / np.abs(joint).max()).astype(np.float32)
        vectors = eigh(joint, subset_by_index=(size - n_atoms, size - 1))[1].astype(np.float64)
    (vectors,) = fix_signs(vectors[:, ::-1])
    return _longest_to_one([vectors[part].T for part in parts])


def _learned_atoms(
    sample: list[Matrix],
    spaces: list[WhitenedSpace],
    n_atoms: int,
    settings: MPDLSettings,
    work: Work,
) -> list[np.ndarray]:
    """A dictionary learned on each view alone, or one on the joined views and then cut up."""
    views = [space.whiten(block) for space, block in zip(spaces, sample, strict=True)]
    random = np.random.default_rng(settings.seed)

    def learn(rows: np.ndarray) -> np.ndarray:
        if rows.size <= DOUBLE_VALUES:
            rows = rows.astype(np.float64)
        epochs = min(max(ROW_VISITS // len(rows), 1), 50)
        atoms = learn_atoms(rows, n_atoms, settings.alpha, work, random, max_iter=epochs)
        return atoms.astype(np.float64)

    if settings.init == "separate":
        return [_longest_to_one([learn(view)])[0] for view in views]
    ends = np.cumsum([view.shape[1] for view in views])
    return _longest_to_one(np.split(learn(np.hstack(views)), ends[:-1], axis=1))


def _longest_to_one(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Scale each atom alike in all the views, as far as ‖d‖ ≤ 1 allows."""
    longest = np.max([np.linalg.norm(part, axis=1, keepdims=True) for part in parts], axis=0)
    return [np.ascontiguousarray(part / np.maximum(longest, 1e-12)) for part in parts]
