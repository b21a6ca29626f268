"""The state of some rows, and the steps that need the rows.

Each step is a pure function for a `Runner`: it takes dictionaries or a threshold, and reports
statistics that can be added.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import vq

from xmodal._core.blocks import Sums
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import fista, pacing
from xmodal._solvers.mpdl.codes import Atoms, code_blocks, fit_each_pair, solve_codes
from xmodal._solvers.mpdl.features import N_LEADING, Features, Space, add_up
from xmodal._solvers.mpdl.graph import Graph, neighbour_graph, no_graph, stack
from xmodal._solvers.mpdl.pace import Sketch
from xmodal._solvers.mpdl.runner import Source
from xmodal._solvers.mpdl.settings import Settings

#: FISTA stops at steps of this share of the codes' size.
CODE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Partition:
    """Some pairs, with all that is known of them. Codes are views × rows × atoms.

    Attributes
    ----------
    groups, sizes : arrays of shape (n,)
        Each pair's group, and that group's size over all the partitions (B in eq. 4).
    selected : uint8 array of shape (n,)
    trial : array or None
        The codes by which the pairs were last judged.
    scores, correlations : array or None
        Each pair's (e + γf) / g, and Z Dᵀ: kept from `judge` for the `learn` that follows.
    """

    offset: int
    features: list[Features]
    groups: np.ndarray
    sizes: np.ndarray
    graph: Graph
    selected: np.ndarray
    codes: np.ndarray
    trial: np.ndarray | None = None
    scores: np.ndarray | None = None
    correlations: np.ndarray | None = None

    def __sizeof__(self) -> int:
        """Dask moves a task rather than its input if the input is large."""
        return 3 * self.codes.nbytes + sum(f.leading.nbytes for f in self.features)

    def correlate(self, dictionaries: list[np.ndarray], work: Work) -> np.ndarray:
        """Z Dᵀ for each view."""
        out = np.empty_like(self.codes)
        for features, dictionary, part in zip(self.features, dictionaries, out, strict=True):
            features.times(dictionary.T, part, work)
        return out

    def squares(self) -> np.ndarray:
        """Each pair's squared length, over all the views."""
        return np.sum([features.squares for features in self.features], axis=0)

    def losses(
        self, codes: np.ndarray, correlations: np.ndarray, atoms: Atoms, gamma: float, work: Work
    ) -> np.ndarray:
        """Each pair's e + γf."""
        out, given = (
            np.empty(len(self.selected)),
            (codes, correlations, atoms.grams, self.squares()),
        )
        work.map(lambda r: pacing.losses(*given, gamma, r.start, r.stop, out), code_blocks(codes))
        return out


def prepare(
    source: Source,
    spaces: list[Space],
    held: list[bool],
    n_atoms: int,
    dtype: np.dtype,
    centres: np.ndarray | None,
    n_groups: int,
    work: Work,
) -> tuple[Partition, np.ndarray]:
    """Whiten the rows and put them in groups. Reports the groups' sizes."""
    features = [
        Features(view, space, hold, dtype, work)
        for view, space, hold in zip(source.views, spaces, held, strict=True)
    ]
    n = len(source.views[0])

    def nearest(rows: slice) -> np.ndarray:
        return vq(np.hstack([f.leading[rows, :N_LEADING] for f in features]), centres)[0]

    groups = np.zeros(n, np.int32) if source.groups is None else source.groups
    if centres is not None:
        groups = np.concatenate(work.map(nearest, split(n, 4096)))
    graph, codes = no_graph(len(spaces) * n, dtype), np.zeros((len(spaces), n, n_atoms), dtype)
    state = Partition(source.offset, features, groups, np.ones(n), graph, np.zeros(n, "u1"), codes)
    return state, np.bincount(groups, minlength=n_groups)


def connect(
    state: Partition, sizes: np.ndarray, settings: Settings, work: Work
) -> tuple[Partition, int]:
    """Link each row to its neighbours in this partition."""
    state = replace(state, sizes=sizes[state.groups].astype(np.float64))
    if not settings.beta:
        return state, 0
    k, method = settings.n_neighbors, settings.neighbors
    graphs = [neighbour_graph(f.leading, k, method, work) for f in state.features]
    return replace(state, graph=stack(graphs, state.codes.dtype)), 0


def judge(
    state: Partition, dictionaries: list[np.ndarray], settings: Settings, points: int, work: Work
) -> tuple[Partition, Sums]:
    """Score every pair, by codes fitted to it. Reports sketches of at most `points` values.

    They are of the scores and, when pacing by agreement, of the agreement of the pairs as given
    and of shuffled ones.
    """
    correlations = state.correlate(dictionaries, work)
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    trial = fit_each_pair(
        state.codes if state.trial is None else state.trial,
        correlations,
        atoms,
        settings.alpha,
        settings.gamma if settings.pace == "loss" else 0.0,
        work,
        max_iter=settings.code_iter,
        tol=CODE_TOLERANCE,
    )
    others = []
    if settings.pace == "loss":
        losses = state.losses(trial, correlations, atoms, settings.gamma, work)
    else:
        rows = np.arange(len(state.selected))
        shuffled = np.random.default_rng([settings.seed, state.offset]).permutation(rows)
        others = [agreements(trial, partners, work) for partners in (rows, shuffled)]
        losses = 1 - others[0]
    scores = losses * state.sizes
    state = replace(state, trial=trial, scores=scores, correlations=correlations)
    return state, Sums(Sketch.of(values, points) for values in (scores, *others))


def agreements(codes: np.ndarray, partners: np.ndarray, work: Work) -> np.ndarray:
    """The mean cosine between each row's code and its partner's codes in the later views."""
    out = np.empty(len(partners))
    work.map(lambda r: pacing.agreements(codes, partners, r.start, r.stop, out), code_blocks(codes))
    return out


def learn(
    state: Partition, dictionaries: list[np.ndarray], mu: float, settings: Settings, work: Work
) -> tuple[Partition, Sums]:
    """Select by eq. 14 if the pairs were just judged, and update the codes.

    Reports the totals that `fit` names, then SᵀVS and SᵀVZ for each view.
    """
    codes, blocks = state.codes.copy(), code_blocks(state.codes)
    selected, correlations, trial = state.selected.copy(), state.correlations, state.trial
    if correlations is None:
        correlations, trial = state.correlate(dictionaries, work), None
    if state.scores is not None and trial is not None:
        given = (state.scores, mu, trial, codes, selected)
        work.map(lambda rows: pacing.admit(*given, rows.start, rows.stop), blocks)
    elif settings.pace is None:
        selected[:] = 1
    steps = solve_codes(
        codes,
        correlations,
        Atoms.of(dictionaries, codes.dtype),
        selected,
        state.graph,
        settings.penalties,
        work,
        max_iter=settings.code_iter,
        tol=CODE_TOLERANCE,
    )
    terms = add_up(
        lambda r: fista.penalty_terms(codes, selected, state.graph, r.start, r.stop), blocks, work
    )
    counts = selected.sum(dtype=int), np.count_nonzero(selected != state.selected), steps
    totals = [*terms, state.squares() @ selected, selected @ (1 / state.sizes), *counts]
    state = replace(
        state, codes=codes, selected=selected, trial=trial, scores=None, correlations=None
    )
    products = [a for view in range(len(codes)) for a in _products(state, view, work)]
    return state, Sums([np.array(totals), *products])


def _products(state: Partition, view: int, work: Work) -> tuple[np.ndarray, np.ndarray]:
    def chosen(rows: slice) -> np.ndarray:
        codes, selected = state.codes[view, rows], state.selected[rows]
        return codes if selected.all() else codes * selected[:, None]

    gram = add_up(lambda rows: (part := chosen(rows)).T @ part, code_blocks(state.codes), work)
    return gram, state.features[view].against(chosen, work)


@dataclass(frozen=True)
class Worst:
    """Candidate atoms from the pairs that are reconstructed worst. ``a + b`` keeps `count`."""

    count: int
    losses: np.ndarray
    atoms: list[np.ndarray]

    def __add__(self, other: "Worst") -> "Worst":
        losses = np.concatenate([self.losses, other.losses])
        kept = np.argsort(-losses, kind="stable")[: self.count]
        atoms = [np.vstack(both)[kept] for both in zip(self.atoms, other.atoms, strict=True)]
        return Worst(self.count, losses[kept], atoms)


def propose_atoms(
    state: Partition, dictionaries: list[np.ndarray], count: int, work: Work
) -> Worst:
    """The directions, in every view, of the largest residuals among the selected pairs."""
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    losses = state.losses(state.codes, state.correlate(dictionaries, work), atoms, 0.0, work)
    rows = np.flatnonzero(state.selected)
    rows = np.sort(rows[np.argsort(-losses[rows], kind="stable")[:count]])
    residuals = [
        features[rows] - codes[rows] @ dictionary
        for features, codes, dictionary in zip(
            state.features, state.codes, dictionaries, strict=True
        )
    ]
    lengths = [np.maximum(np.linalg.norm(r, axis=1, keepdims=True), 1e-12) for r in residuals]
    return Worst(count, losses[rows], [r / n for r, n in zip(residuals, lengths, strict=True)])


def encoder_products(state: Partition, work: Work) -> Sums:
    """For each view, ZᵀVZ and then TᵀVZ, where T is the mean of the other views' codes."""

    def products(view: int) -> np.ndarray:
        def one(block: slice) -> np.ndarray:
            rows = block.start + np.flatnonzero(state.selected[block])
            coordinates = state.features[view][rows]
            targets = np.delete(state.codes[:, rows], view, axis=0).mean(axis=0)
            return np.vstack([coordinates.T @ coordinates, targets.T @ coordinates])

        features = state.features[view]
        return add_up(one, features.view.blocks(features.row_values), work)

    return Sums(products(view) for view in range(len(state.features)))


def outcome(state: Partition, work: Work) -> Sums:
    """The selection, in a list so that partitions join, and the number of its zero codes."""
    zero = ~state.codes.any(axis=2) & state.selected.view(bool)
    return Sums([[state.selected.view(bool)], zero.sum(axis=1)])
