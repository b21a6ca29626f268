"""Plain dictionary learning: minimise ‖X − S D‖² + alpha ‖S‖₁ over atoms of length at most 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.matrices import squared_lengths
from xmodal._core.rows import Matrix, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.lasso import Lasso, solve_lasso

#: Early atoms are rough, and a sample moves them as well as all the rows would.
FIRST_SAMPLE = 512
SAMPLE_GROWTH = 1.2
#: The share of its last step by which an atom is carried on, in epochs over all the rows.
MOMENTUM = 0.7
#: While the atoms still move, rough codes from a warm start are enough.
CODE_TOLERANCE = 1e-3
CODE_ROUNDS = 2


def learn_dictionary(
    X: Matrix, n_atoms: int, alpha: float, work: Work, random: np.random.Generator, **effort: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The atoms of `learn_atoms`, and the rows' exact codes."""
    atoms = learn_atoms(X, n_atoms, alpha, work, random, **effort)
    gram = np.matmul(atoms, atoms.T, dtype=np.float64)
    return atoms, solve_lasso(gram, X @ atoms.T, alpha, work, tol=0)


def learn_atoms(
    X: Matrix,
    n_atoms: int,
    alpha: float,
    work: Work,
    random: np.random.Generator,
    *,
    max_iter: int = 50,
    tol: float = 1e-4,
) -> np.ndarray:
    """The dictionary, atoms × features, in X's type.

    Codes and atoms are updated in turn: on growing samples, and then on all the rows, for
    `max_iter` epochs or until one gains less than `tol` of the objective. Unused atoms are
    replaced. Atoms have length 1, as a shorter one would only raise its codes' penalty.
    """
    n_rows = X.shape[0]
    atoms = _unit(random.standard_normal((n_atoms, X.shape[1]), X.dtype))
    first = dense(X[random.choice(n_rows, min(n_atoms, n_rows), replace=False)])
    atoms[: len(first)] = _unit(first, atoms[: len(first)])
    codes = np.zeros((n_rows, n_atoms), X.dtype)

    def alternate(atoms: np.ndarray, rows: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        gram, products, objective = _code_pass(X, rows, codes, atoms, alpha, work)
        moved, unused = update_dictionary(atoms, gram, products, max_sweeps=2)
        if unused.any():
            among = np.sort(random.permutation(n_rows if rows is None else rows)[:4096])
            replace_atoms(moved, unused, X[among], codes[among])
        return _unit(moved, atoms), objective

    for rows in _samples(n_rows, max(FIRST_SAMPLE, 4 * n_atoms), random):
        atoms = alternate(atoms, rows)[0]
    ahead, last, total = atoms, np.inf, squared_lengths(X).sum(dtype=np.float64)
    with work.bar("Learning atoms", None) as step:
        for _ in range(max_iter):
            moved, objective = alternate(ahead)
            gain, last = last - objective, objective
            if gain < 0 and ahead is not atoms:
                ahead = atoms = moved
            else:
                ahead, atoms = _unit(moved + MOMENTUM * (moved - atoms), moved), moved
                if gain <= tol * (total + objective):
                    break
            step()
    return atoms


def replace_atoms(atoms: np.ndarray, unused: np.ndarray, X: Matrix, codes: np.ndarray) -> None:
    """Point the unused atoms along the residuals of the rows that are reconstructed worst."""
    errors = squared_lengths(X).astype(np.float64) + np.einsum(
        "ij,ij->i", codes @ (atoms @ atoms.T) - 2 * (X @ atoms.T), codes
    )
    worst = np.argsort(-errors, kind="stable")[: unused.sum()]
    places = np.flatnonzero(unused)[: len(worst)]
    atoms[places] = _unit(dense(X[worst]) - codes[worst] @ atoms, atoms[places])


def _unit(rows: np.ndarray, otherwise: np.ndarray | float = 0.0) -> np.ndarray:
    lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
    return np.where(lengths > 0, rows / np.where(lengths > 0, lengths, 1), otherwise)


def _samples(n_rows: int, size: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Growing sets of row numbers, which take the rows in turn, in a random order."""
    order, start = random.permutation(n_rows), 0
    while size < n_rows / 2:
        yield np.sort(order.take(np.arange(start, start + int(size)), mode="wrap"))
        start, size = (start + int(size)) % n_rows, size * SAMPLE_GROWTH


def _code_pass(
    X: Matrix,
    rows: np.ndarray | None,
    codes: np.ndarray,
    atoms: np.ndarray,
    alpha: float,
    work: Work,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Update the codes of some rows, or of all. Gives their SᵀS, SᵀX and objective less ‖X‖²."""
    atom_gram = np.matmul(atoms, atoms.T, dtype=np.float64)
    problem, columns = Lasso(atom_gram, alpha, X.dtype), np.ascontiguousarray(atoms.T)
    totals = [np.zeros(atom_gram.shape), np.zeros(atoms.shape), np.zeros(())]

    def code(part: slice) -> list[np.ndarray]:
        key = part if rows is None else rows[part]
        block = X[key]
        found = problem.solve(block @ columns, codes[key], CODE_TOLERANCE, CODE_ROUNDS)[0]
        codes[key] = found
        return [found.T @ found, found.T @ block, np.abs(found).sum()]

    def add(terms: list[np.ndarray]) -> None:
        for total, term in zip(totals, terms, strict=True):
            total += term

    # Each block yields terms as large as the dictionary, which a sparse block must outweigh.
    width = X.shape[1]
    size = max(512, min(width, 1 << 14)) if sparse.issparse(X) else min(512, block_rows(width))
    work.each(code, split(len(codes if rows is None else rows), size), add)
    gram, products, mass = totals
    return gram, products, np.vdot(gram, atom_gram) - 2 * np.vdot(products, atoms) + alpha * mass
