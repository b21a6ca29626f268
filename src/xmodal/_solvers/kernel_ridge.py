"""Kernel ridge regression on both sides of a table that says which texts describe which items.

With Y that table, centred, and Gaussian kernels on the texts and on the items, the score of a new
query q and a new item x is

    k(q)ᵀ (K_texts + ridges)⁻¹ Y (K_items + ridge)⁻¹ k(x).

Y is cut to a low rank, so that the score is a dot product of two short embeddings. Both kernels
fall with distance, so far from the training data the score is 0.
"""

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_svd

from xmodal._solvers.adaptation import KernelExpansion, kernel
from xmodal._solvers.fading import Fade

#: Each kernel's exponent at the typical distance between two training items.
ITEM_SHARPNESS, TEXT_SHARPNESS = 0.75, 2.0
#: The ridges. A text's is divided by the number of items that it describes.
ITEM_RIDGE, TEXT_RIDGE = 0.4, 0.7
#: An item with no text counts as a wrong answer to every text, though it may be a right one. Where
#: such items are as many as the others, all have this ridge. Where they are few, they hardly count.
BACKGROUND_RIDGE = 4.0
#: A text's row of Y is divided by this power of that number, or rare tags would hardly count.
RARITY = 0.35


def fit_kernel_ridge(
    items: Fade, texts: Fade, links: sparse.csr_array, rank: int, seed: int
) -> tuple[list[KernelExpansion], np.ndarray]:
    """The embeddings of items and of texts, and those of the training items when each is left out.

    `links` has a row for each text of its bank, and a column for each of the first items: 1 or 0.
    The other items are the background: they show what else there is to tell those apart from.
    """
    counts = np.maximum(links.sum(axis=1), 1).astype(np.float32)
    n_described, n_items = links.shape[1], len(items.bank)
    weight = float(np.clip(n_items / n_described - 1, 0.01, 1)) ** 2
    ridges = np.full(n_items, BACKGROUND_RIDGE / weight, np.float32)
    ridges[:n_described] = max(ITEM_RIDGE, weight * BACKGROUND_RIDGE)
    targets = np.zeros((n_items, len(counts)), np.float32)
    targets[:n_described] = links.T.astype(np.float32).toarray()
    targets -= (1 / ridges) @ targets / np.sum(1 / ridges)
    targets *= counts**-RARITY

    item_sharpness = ITEM_SHARPNESS / items.typical
    inverse = _inverse(_gram(items, item_sharpness, ridges))
    coefficients = inverse @ targets
    left_out = (targets - coefficients / inverse.diagonal()[:, None])[:n_described]
    if rank < len(counts):
        basis = randomized_svd(left_out, rank, n_iter=2, random_state=seed)[2].T
    else:
        basis = np.eye(len(counts), dtype=np.float32)

    text_sharpness = TEXT_SHARPNESS / texts.typical
    factor = linalg.lu_factor(_gram(texts, text_sharpness, TEXT_RIDGE / counts), overwrite_a=True)
    expansions = [
        KernelExpansion(item_sharpness, coefficients @ basis),
        KernelExpansion(text_sharpness, linalg.lu_solve(factor, basis)),
    ]
    return expansions, left_out @ basis


def _gram(fade: Fade, sharpness: float, ridge: np.ndarray) -> np.ndarray:
    """The kernel matrix of the bank, with the ridge on its diagonal."""
    gram = kernel(np.minimum(fade.bank @ fade.bank.T, 1), sharpness)
    gram[np.diag_indices_from(gram)] = 1 + ridge
    return gram


def _inverse(gram: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite matrix, which is overwritten."""
    factor = linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
    upper = linalg.lapack.spotri(factor, overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T
