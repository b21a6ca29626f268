"""The linear rivals in plain NumPy, with the rows and the n × n matrices that xmodal avoids."""

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.spatial.distance import cdist


def standardized(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def generalized_cca(within, between, ridge, k):
    """The directions, each of unit regularised variance, and their correlations."""
    metric = block_diag(*(C + ridge * np.eye(len(C)) for C in within))
    zeros = [np.zeros_like(C) for C in within]
    values, vectors = eigh(np.block([[zeros[0], between], [between.T, zeros[1]]]), metric)
    return np.split(np.sqrt(2) * vectors[:, ::-1][:, :k], [len(within[0])]), values[::-1][:k]


def similarity(Y, sigma, balance):
    F = np.exp(-cdist(Y, Y, "sqeuclidean") / sigma)
    for _ in range(200 * balance):
        roots = np.sqrt(F.sum(axis=1))
        F /= np.outer(roots, roots)
    return F * len(F) / F.sum()


def mlcca(X, Z, Y, sigma, ridge, k, balance):
    F, n = similarity(Y, sigma, balance), len(X)
    within = [V.T @ np.diag(F.sum(axis=1)) @ V / n for V in (X, Z)]
    (A, B), correlations = generalized_cca(within, X.T @ F @ Z / n, ridge, k)
    return [X @ A, Z @ B], correlations


def cvh(X, Z, W, ridge, k):
    """The relaxed codes."""
    D, n = np.diag(W.sum(axis=1)), len(X)
    within = [V.T @ (2 * (D - W) + D) @ V / n for V in (X, Z)]
    (A, B), _ = generalized_cca(within, X.T @ W @ Z / n, ridge, k)
    return [X @ A, Z @ B]


def ridge_regression(V, Y, ridge):
    return np.linalg.solve(V.T @ V / len(V) + ridge * np.eye(V.shape[1]), V.T @ Y / len(V))


def lcfs(views, Y, ridges, alpha, beta, rounds):
    n = len(Y)
    weights = [ridge_regression(V, Y, ridge) for V, ridge in zip(views, ridges, strict=True)]
    for _ in range(rounds):
        M = np.hstack([V @ U for V, U in zip(views, weights, strict=True)])
        values, vectors = np.linalg.eigh(M @ M.T / n + 1e-4 * np.eye(n))
        T = vectors / np.sqrt(values) @ vectors.T
        weights = [
            np.linalg.solve(
                V.T @ V / n + np.diag(alpha / np.linalg.norm(U, axis=1)) + beta * V.T @ T @ V / n,
                V.T @ Y / n,
            )
            for V, U in zip(views, weights, strict=True)
        ]
    return [V @ U for V, U in zip(views, weights, strict=True)]


def lgcfl(views, Y, ridges, alpha, group_size, shared_slack, rounds):
    n, signs, bias = len(Y), np.where(Y > 0, 1, -1), Y.mean(axis=0)
    alike = (cdist(Y, Y) == 0) if shared_slack else np.eye(n)
    weights = [ridge_regression(V, Y, ridge) for V, ridge in zip(views, ridges, strict=True)]
    for _ in range(rounds):
        P = np.mean([V @ W for V, W in zip(views, weights, strict=True)], axis=0) + bias
        P = alike @ P / alike.sum(axis=1, keepdims=True)
        T = Y + signs * np.maximum(0, signs * (P - Y))
        bias = T.mean(axis=0)
        for i, V in enumerate(views):
            norms = np.linalg.norm(weights[i].reshape(-1, group_size * Y.shape[1]), axis=1)
            penalty = np.diag(alpha / np.repeat(norms, group_size))
            weights[i] = np.linalg.solve(V.T @ V / n + penalty, V.T @ T / n)
    return [V @ W for V, W in zip(views, weights, strict=True)]


def eigentransform(photos, sketches, new_photos, new_sketches, k):
    """Mix the training sketches as the training photos mix to give a new one."""
    X, Z = photos - photos.mean(axis=0), sketches - sketches.mean(axis=0)
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    mixes = (new_photos - photos.mean(axis=0)) @ Vt[:k].T / s[:k] @ U[:, :k].T
    axes = np.linalg.svd(Z, full_matrices=False)[2][:k].T
    return [mixes @ Z @ axes, (new_sketches - sketches.mean(axis=0)) @ axes]


def assert_same_up_to_sign(ours, theirs, tolerance=1e-7):
    """A component may be flipped, but only in all the views at once."""
    ours, theirs = np.vstack(ours), np.vstack(theirs)
    signs = np.sign((ours * theirs).sum(axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=tolerance * np.abs(theirs).max())
