"""MDLL as the paper's algorithm box has it, on dense matrices, with nothing saved."""

import numpy as np


def label_similarity(points, sigma):
    squares = (points**2).sum(axis=1)
    return np.exp(-np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0) / sigma)


def z_score(X):
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


def mdll(X, Z, L, p, sigma=100.0, mu=1.0, rounds=20):
    """R, S and P for z-scored X and Z.

    ψ is formed from the n × n similarity once a round. Deflating X by v vᵀ X is the same as
    multiplying it by a rank-one change of the identity, which is applied to ψ as well.
    """
    n, c = L.shape
    P = np.eye(c, p)
    for _ in range(rounds):
        psi = X.T @ label_similarity(L @ P, sigma) @ Z / n**2
        E, F, R, S = X.copy(), Z.copy(), [], []
        for _ in range(p):
            left, _, right = np.linalg.svd(psi, full_matrices=False)
            r, s = left[:, 0], right[0]
            v, u = E @ r, F @ s
            x_loading, z_loading = E.T @ v / (v @ v), F.T @ u / (u @ u)
            E -= np.outer(v, x_loading)
            F -= np.outer(u, z_loading)
            psi -= np.outer(x_loading, r @ psi)
            psi -= np.outer(psi @ s, z_loading)
            R.append(r)
            S.append(s)
        R, S = np.array(R).T, np.array(S).T
        P = np.linalg.solve(2 * L.T @ L + mu * np.eye(c), L.T @ (X @ R + Z @ S))
    return R, S, P


def mdll_word_for_word(X, Z, L, p, sigma=100.0, mu=1.0, rounds=20):
    """The same with no algebra at all: ψ is formed anew from the deflated rows each time."""
    n, c = L.shape
    P = np.eye(c, p)
    for _ in range(rounds):
        K = label_similarity(L @ P, sigma)
        E, F, R, S = X, Z, np.empty((X.shape[1], p)), np.empty((Z.shape[1], p))
        for i in range(p):
            left, _, right = np.linalg.svd(E.T @ K @ F / n**2, full_matrices=False)
            R[:, i], S[:, i] = left[:, 0], right[0]
            v, u = (t / np.linalg.norm(t) for t in (E @ R[:, i], F @ S[:, i]))
            E, F = E - np.outer(v, v @ E), F - np.outer(u, u @ F)
        P = np.linalg.solve(2 * L.T @ L + mu * np.eye(c), L.T @ (X @ R + Z @ S))
    return R, S, P
