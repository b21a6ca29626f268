"""Sparse codes of new rows against a given dictionary."""

import warnings
from typing import Any

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.memory import require_memory
from xmodal._core.params import check_float
from xmodal._core.rows import Matrix, Rows, dense
from xmodal._core.threads import resolve_threads, single_threaded_blas
from xmodal._core.work import Work
from xmodal._solvers.lasso import SparseCoder, tile_rows


def lasso_codes(
    X: Any,
    dictionary: Any,
    alpha: float,
    *,
    n_threads: int | None = None,
    verbose: bool | None = None,
) -> Any:
    """For each row x of X, the code s that minimises ``‖x − s @ dictionary‖² + alpha ‖s‖₁``.

    The codes are exact: a row is done when its optimality conditions hold to rounding error.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        Dense or sparse, in memory, on disk or a Dask array. A 1-D array is one row.
    dictionary : matrix of shape (n_atoms, n_features)
        Atoms may have any length, and may outnumber the features.
    alpha : float
        The penalty: twice that of SPAMS and of scikit-learn's ``sparse_encode``. With 0, the
        codes are the shortest least-squares solutions.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Whether to show a progress bar. By default, only on a terminal and for long work.

    Returns
    -------
    array of shape (n_samples, n_atoms)
        float32 for float32 X, and otherwise float64. It is a lazy Dask array if X is one.

    Warns
    -----
    ConvergenceWarning
        If some rows cannot be solved within the precision of float64.

    Notes
    -----
    A row's code depends neither on the other rows nor on `n_threads`. If several codes are equally
    good, one of them is returned. A zero atom is never used. Of parallel atoms only the longest is
    used, and of equal ones the first.

    A row with m non-zeros among k atoms costs a few times m k + m³ operations, so sparse codes are
    quickest. Memory holds the k × k Gram matrix, and about 70 m² values for each thread.

    Examples
    --------
    >>> import xmodal as xm
    >>> xm.lasso_codes([[3.0, 0.2]], [[1.0, 0.0], [0.0, 1.0]], alpha=1.0)
    array([[2.5, 0. ]])
    """
    alpha = check_float("alpha", alpha)
    resolve_threads(n_threads)
    rows, atoms = Rows(X, "X"), Rows(dictionary, "The dictionary")
    n_atoms, width = atoms.shape
    if not n_atoms:
        raise ValueError("The dictionary has no atoms.")
    if width != rows.shape[1]:
        cause = " It looks transposed." if n_atoms == rows.shape[1] else ""
        raise ValueError(
            f"X has {rows.shape[1]} features, but the dictionary has shape {atoms.shape} and must "
            f"be atoms × features.{cause}"
        )
    require_memory(
        32 * n_atoms * (n_atoms + width),
        f"Coding against {n_atoms:,} atoms of {width:,} features",
        "Use fewer atoms.",
    )
    with single_threaded_blas():
        encoder = SparseCoder(dense(atoms.load()), alpha, rows.dtype)
    failures: list[int] = []
    # A lazy result is computed after this call has returned, so its blocks warn for themselves.
    report = _warn_unsolved if rows.distributed else failures.append

    def encode(block: Matrix) -> np.ndarray:
        codes, n_failed = encoder(block)
        report(n_failed)
        return codes

    work = Work(n_threads, verbose)
    codes = map_rows(encode, rows, n_atoms, work, "Coding", size=tile_rows(n_atoms))
    _warn_unsolved(sum(failures))
    return codes


def _warn_unsolved(n_rows: int) -> None:
    if n_rows:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"The codes of {n_rows:,} rows did not converge: the atoms are too nearly dependent "
            "for so small an alpha. Raise alpha, or use alpha=0 for least squares.",
            ConvergenceWarning,
            stacklevel=3,
        )
