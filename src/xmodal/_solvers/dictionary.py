"""The dictionary step: the best atoms for given codes."""

import numpy as np

from xmodal._kernels import dictionary as kernel


def update_dictionary(
    dictionary: np.ndarray,
    code_gram: np.ndarray,
    code_data: np.ndarray,
    *,
    max_sweeps: int = 10,
    tol: float = 1e-6,
) -> tuple[np.ndarray, np.ndarray]:
    """Lower ‖X − S D‖² over D, with atoms of length at most 1, from SᵀS and SᵀX alone.

    Each sweep gives every atom in turn its exact minimiser, so the objective never rises. Sweeps
    stop once one gains less than `tol` times ‖S‖².

    Returns
    -------
    dictionary : array of shape (n_atoms, n_features)
        A new array, of the old one's type.
    unused : boolean array of shape (n_atoms,)
        The atoms that no code uses. They are left as they were, for the caller to replace.
    """
    updated = np.array(dictionary, order="C")
    # The problem is the same at any common scale; this one keeps float32 in range.
    scale = np.trace(code_gram, dtype=np.float64) or 1.0
    gram, data = (np.ascontiguousarray(a / scale, updated.dtype) for a in (code_gram, code_data))
    unused = gram.diagonal() < 1e-30
    gram[unused, unused] = 0
    for _ in range(max_sweeps):
        if kernel.sweep(updated, gram, data) <= tol:
            break
    return updated, unused
