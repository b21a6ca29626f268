"""The code step: FISTA on all the views at once, with restart (eqs. 9 to 11)."""

import math
from dataclasses import dataclass

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import fista
from xmodal._solvers.mpdl.features import add_up
from xmodal._solvers.mpdl.graph import Graph, no_graph

#: The code values in one block of rows.
BLOCK_VALUES = 1 << 18


def code_blocks(codes: np.ndarray, parts: int = 1) -> list[slice]:
    """Blocks of the rows of a views × rows × atoms array, made `parts` times smaller."""
    n_views, n_rows, n_atoms = codes.shape
    return split(n_rows, max(BLOCK_VALUES // (parts * n_views * n_atoms), 64))


@dataclass(frozen=True)
class Atoms:
    """What coding needs of the dictionaries: each D Dᵀ, and its largest eigenvalue."""

    grams: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, dictionaries: list[np.ndarray], dtype: np.dtype) -> "Atoms":
        grams = np.array([dictionary @ dictionary.T for dictionary in dictionaries])
        return cls(grams.astype(dtype), np.linalg.eigvalsh(grams)[:, -1])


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
    fixed = (correlations, atoms.grams, curvatures, selected, graph, penalties)
    point, following = codes.copy(), np.empty_like(codes)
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
    alpha: float,
    gamma: float,
    stopping: tuple[int, float],
    work: Work,
) -> np.ndarray:
    """The codes that each pair gets if it is selected and has no neighbours.

    Pairs don't interact, so a block goes through all its iterations while it is in the cache.
    """
    fitted = np.empty_like(start)

    def solve(rows: slice) -> None:
        codes, targets = start[:, rows].copy(), correlations[:, rows].copy()
        selected = np.ones(codes.shape[1], np.uint8)
        alone = no_graph(len(codes) * len(selected), codes.dtype)
        solve_codes(codes, targets, atoms, selected, alone, (alpha, 0.0, gamma), stopping, SERIAL)
        fitted[:, rows] = codes

    work.map(solve, code_blocks(start, parts=2))
    return fitted
