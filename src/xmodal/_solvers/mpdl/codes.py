"""The code step: FISTA on all the views at once, with restart (eqs. 9 to 11)."""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.blocks import Sums
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import fista, pacing
from xmodal._solvers.lasso import solve_lasso
from xmodal._solvers.mpdl.coordinates import add_up, among
from xmodal._solvers.mpdl.graph import Graph, no_graph
from xmodal._solvers.mpdl.pairs import Partition
from xmodal._solvers.mpdl.settings import MPDLSettings

#: The code values in one block of rows.
BLOCK_VALUES = 1 << 18


def code_blocks(codes: np.ndarray, parts: int = 1) -> list[slice]:
    """Blocks of the rows of a views × rows × atoms array, made `parts` times smaller."""
    n_views, n_rows, n_atoms = codes.shape
    return split(n_rows, max(BLOCK_VALUES // (parts * n_views * n_atoms), 64))


def aligned_copy(codes: np.ndarray) -> np.ndarray:
    """A copy that the kernels read at full speed."""
    copy = fista.aligned(codes.shape, codes.dtype)
    copy[:] = codes
    return copy


@dataclass(frozen=True)
class Atoms:
    """What coding needs of the dictionaries: each D Dᵀ, also in panels, and its norm."""

    grams: np.ndarray
    panels: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, dictionaries: list[np.ndarray], dtype: np.dtype) -> "Atoms":
        grams = np.array([dictionary @ dictionary.T for dictionary in dictionaries])
        rounded = grams.astype(dtype)
        return cls(rounded, fista.in_panels(rounded), np.linalg.eigvalsh(grams)[:, -1])


@dataclass(frozen=True)
class CodeSums:
    """What eqs. 7 and 8 need to know of the codes. Those of two partitions add up.

    Attributes
    ----------
    l1, graph, coupling : float
        Three terms of eq. 7, without their weights α, β and γ.
    squares, shares : float
        Over the selected pairs, the sums of ‖z‖² and of 1 / B.
    grams, products : list of arrays
        SᵀVS and SᵀVZ for each view.
    """

    l1: float
    graph: float
    coupling: float
    squares: float
    shares: float
    n_selected: int
    grams: Sums
    products: Sums

    def __add__(self, other: "CodeSums") -> "CodeSums":
        return CodeSums(*map(operator.add, vars(self).values(), vars(other).values()))


def update_codes(
    state: Partition, dictionaries: list[np.ndarray], mu: float, settings: MPDLSettings, work: Work
) -> tuple[Partition, CodeSums]:
    """Select by eq. 14 if the pairs were just scored, then update the codes by eq. 10."""
    codes, selected = aligned_copy(state.codes), state.selected.copy()
    correlations, trial = state.correlations, None if state.scores is None else state.trial
    if correlations is None:
        correlations = state.project(dictionaries, work)
    if trial is None or state.scores is None:
        selected |= settings.pace is None
    else:
        scored = (state.scores, mu, trial, codes, selected)
        work.map(lambda rows: pacing.admit(*scored, rows.start, rows.stop), code_blocks(codes))
    atoms, graph = Atoms.of(dictionaries, codes.dtype), state.graph
    if settings.beta or settings.gamma:
        given = (correlations, atoms, selected, graph, settings.penalties, settings.stopping)
        solve_codes(codes, *given, work)
    else:  # Nothing ties the rows together, and each is a plain lasso.
        for own, gram, targets in zip(codes, atoms.grams, correlations, strict=True):
            own[:] = solve_lasso(gram, targets, settings.alpha, work, start=own) * selected[:, None]
    state = replace(
        state, codes=codes, selected=selected, trial=trial, scores=None, correlations=None
    )
    return state, _code_sums(state, work)


def _code_sums(state: Partition, work: Work) -> CodeSums:
    codes, selected, blocks = state.codes, state.selected, code_blocks(state.codes)
    l1, graph, coupling = add_up(
        lambda r: fista.penalty_terms(codes, selected, state.graph, r.start, r.stop), blocks, work
    ).tolist()

    def gram(own: np.ndarray) -> np.ndarray:
        return add_up(lambda rows: (part := own[among(selected, rows)]).T @ part, blocks, work)

    grams = Sums(map(gram, codes))
    products = Sums(
        f.against(s, selected, work) for f, s in zip(state.features, codes, strict=True)
    )
    squares, shares = float(state.squares() @ selected), float((1 / state.sizes) @ selected)
    return CodeSums(l1, graph, coupling, squares, shares, int(selected.sum()), grams, products)


def solve_codes(
    codes: np.ndarray,
    correlations: np.ndarray,
    atoms: Atoms,
    selected: np.ndarray,
    graph: Graph,
    penalties: tuple[float, float, float],
    stopping: tuple[int, float],
    work: Work,
) -> int:
    """Lower eq. 9 from `codes`, in place, and return the number of iterations.

    `stopping` is the most iterations, and the share of the codes' size at which a step is small
    enough. No iterate has a higher objective than the start.
    """
    max_iter, tol = stopping
    curvatures = (atoms.norms + penalties[2] * len(codes)).astype(codes.dtype)
    fixed = (correlations, atoms.panels, curvatures, selected, graph, penalties)
    point, following = aligned_copy(codes), fista.aligned(codes.shape, codes.dtype)
    blocks, speed = code_blocks(codes), 1.0

    def step(rows: slice) -> tuple[float, float, float]:
        return fista.step(point, codes, following, *fixed, momentum, rows.start, rows.stop)

    for iteration in range(1, max_iter + 1):
        faster = (1 + math.sqrt(1 + 4 * speed**2)) / 2
        momentum, speed = (speed - 1) / faster, faster
        moved, uphill, size = add_up(step, blocks, work)
        if moved <= tol**2 * size:
            return iteration
        point, following = following, point
        if uphill > 0:
            point[:], speed = codes, 1.0
    return max_iter


def fit_each_pair(
    start: np.ndarray,
    correlations: np.ndarray,
    atoms: Atoms,
    gamma: float,
    settings: MPDLSettings,
    work: Work,
) -> np.ndarray:
    """The codes that each pair gets if it is selected and has no neighbours.

    Pairs don't interact, so a block goes through all its iterations while it is in the cache.
    """
    fitted, penalties = np.empty_like(start), (settings.alpha, 0.0, gamma)

    def solve(rows: slice) -> None:
        codes, targets = aligned_copy(start[:, rows]), aligned_copy(correlations[:, rows])
        selected = np.ones(codes.shape[1], np.uint8)
        alone = no_graph(len(codes) * len(selected), codes.dtype)
        solve_codes(codes, targets, atoms, selected, alone, penalties, settings.stopping, SERIAL)
        fitted[:, rows] = codes

    work.map(solve, code_blocks(start, parts=2))
    return fitted
