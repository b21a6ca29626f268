"""MPDL in plain NumPy, formula by formula. Rows are samples, and atoms are rows."""

from itertools import combinations

import numpy as np
from scipy import sparse


def whitened(X, ridge=None):
    """Standardised features on their principal axes, whitened and brought to one length.

    Also returns the matrix that takes centred rows there, and the encoder's ridge on each axis.
    """
    X = X.toarray() if sparse.issparse(X) else X
    deviations = X.std(axis=0)
    Z = (X - X.mean(axis=0)) / deviations
    values, axes = (part[..., ::-1] for part in np.linalg.eigh(Z.T @ Z / len(Z)))
    if ridge is None:
        return Z @ axes, axes / deviations[:, None], np.full(len(values), 0.5)
    gains = np.sqrt((1 + ridge / values[0]) / (values + ridge))
    Z = Z @ (axes * gains)
    Z *= np.sqrt(values @ gains**2) / np.linalg.norm(Z, axis=1, keepdims=True)
    return Z, axes * gains / deviations[:, None], 0.5 * ridge * gains**2


def gaussian_graph(points, k):
    n, squares = len(points), (points**2).sum(axis=1)
    nearest, distances = np.empty((n, k), int), np.empty((n, k), points.dtype)
    for start in range(0, n, 500):
        rows = np.arange(start, min(start + 500, n))
        block = squares[rows, None] + squares - 2 * points[rows] @ points.T
        block[rows - start, rows] = np.inf
        nearest[rows] = np.argpartition(block, k - 1, axis=1)[:, :k]
        distances[rows] = np.take_along_axis(block, nearest[rows], axis=1)
    weights = np.exp(-distances / distances.mean())
    graph = sparse.csr_array((weights.ravel(), nearest.ravel(), np.arange(n + 1) * k), (n, n))
    return graph.maximum(graph.T)


def laplacian(graph):
    return sparse.csr_array(sparse.diags_array(graph.sum(axis=1)) - graph)


def losses(X, D, S, gamma):
    """e + γf of eq. 13."""
    e = sum(((x - s @ d) ** 2).sum(axis=1) for x, d, s in zip(X, D, S, strict=True))
    return e + gamma * sum(((a - b) ** 2).sum(axis=1) for a, b in combinations(S, 2))


def agreements(S):
    unit = S / np.maximum(np.linalg.norm(S, axis=2, keepdims=True), 1e-30)
    return np.mean([(a * b).sum(axis=1) for a, b in combinations(unit, 2)], axis=0)


def objective(X, D, S, v, L, alpha, beta, gamma):
    """Eq. 9, which is eq. 7 without its pacing term."""
    graph = sum(np.vdot(s, matrix @ s) for s, matrix in zip(S, L, strict=True))
    return v @ losses(X, D, S, gamma) + alpha * np.abs(S).sum() + beta * graph


def gradient(X, D, S, v, L, beta, gamma):
    """Eq. 11."""
    out, total = np.empty_like(S), S.sum(axis=0)
    for i, s in enumerate(S):
        out[i] = 2 * v[:, None] * ((s @ D[i] - X[i]) @ D[i].T + gamma * (len(S) * s - total))
        if beta:
            out[i] += 2 * beta * (L[i] @ s)
    return out


def step_sizes(D, v, L, beta, gamma):
    """For each view and row, 1 / a bound on the curvature."""
    bounds = [
        v * (np.linalg.eigvalsh(d @ d.T)[-1] + gamma * len(D)) + 2 * beta * matrix.diagonal()
        for d, matrix in zip(D, L, strict=True)
    ]
    return 0.5 / np.maximum(bounds, 1e-12)[:, :, None]


def soft_threshold(values, threshold):
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0)


def fista(X, D, S, v, L, alpha, beta, gamma, n_iter):
    """Eq. 10 with momentum, which restarts when it points uphill."""
    t, point, speed = step_sizes(D, v, L, beta, gamma), S, 1.0
    for _ in range(n_iter):
        new = soft_threshold(point - t * gradient(X, D, point, v, L, beta, gamma), alpha * t)
        if np.vdot((point - new) / t, new - S) > 0:
            point, speed = new, 1.0
        else:
            faster = (1 + (1 + 4 * speed**2) ** 0.5) / 2
            point, speed = new + (speed - 1) / faster * (new - S), faster
        S = new
    return S


def update_atoms(x, d, s, v, pull, n_sweeps=10):
    """Eq. 8, atom by atom, with each atom pulled towards where it was."""
    chosen = s * v[:, None]
    gram, products = chosen.T @ s, chosen.T @ x
    weights = pull * np.diag(gram)
    gram, products, d = gram + np.diag(weights), products + weights[:, None] * d, d.copy()
    for _ in range(n_sweeps):
        for k in np.flatnonzero(np.diag(gram)):
            atom = d[k] + (products[k] - gram[k] @ d) / gram[k, k]
            d[k] = atom / max(np.linalg.norm(atom), 1)
    return d


def spectral_atoms(X, n_atoms):
    joined = np.hstack(X)
    joint, ends = joined.T @ joined, np.cumsum([x.shape[1] for x in X])
    for x, end in zip(X, ends, strict=True):
        joint[end - x.shape[1] : end, end - x.shape[1] : end] *= 0.01
    parts = np.split(np.linalg.eigh(joint)[1][:, : -n_atoms - 1 : -1].T, ends[:-1], axis=1)
    longest = np.max([np.linalg.norm(part, axis=1, keepdims=True) for part in parts], axis=0)
    return [part / longest for part in parts]


def fit(views, groups, model, n_leading=None):
    """Algorithm 1 with `model`'s parameters, pacing by loss and running every iteration.

    Returns the objective of each round, the selection, and the regression encoder's embeddings.
    """
    alpha, beta, gamma, n_iter = model.alpha, model.beta, model.gamma, model.code_iter
    X, maps, ridges = zip(*(whitened(view, model.ridge) for view in views), strict=True)
    centred = [view - view.mean(axis=0) for view in views]
    unscaled = [x @ m for x, m in zip(centred, maps, strict=True)]
    L = [laplacian(gaussian_graph(x[:, :n_leading], model.n_neighbors)) for x in X]
    D, n = spectral_atoms(unscaled, model.n_components), len(groups)
    S = trial = np.zeros((len(X), n, model.n_components), X[0].dtype)
    v, sizes, history = np.zeros(n, S.dtype), np.bincount(groups)[groups], []
    for round_ in range(model.max_iter):
        if round_ < model.pace_rounds:
            trial = fista(X, D, trial, np.ones_like(v), L, alpha, 0, gamma, n_iter)
            scores = losses(X, D, trial, gamma) * sizes
            share = min(0.1 + 0.9 * round_ / (model.pace_rounds - 1), model.keep)
            mu = np.nextafter(np.sort(scores)[round(share * n) - 1], np.inf)
            S = np.where(((scores < mu) & (v == 0))[:, None], trial, S)
            v = (scores < mu).astype(S.dtype)
        S = fista(X, D, S, v, L, alpha, beta, gamma, n_iter)
        pull = model.inertia * (n / v.sum() - 1) * (round_ < model.pace_rounds - 1)
        D = [update_atoms(x, d, s, v, pull) for x, d, s in zip(X, D, S, strict=True)]
        history.append(objective(X, D, S, v, L, alpha, beta, gamma) - mu * (v / sizes).sum())
    embeddings = []
    for i, x in enumerate(X):
        chosen, targets = x[v > 0], np.delete(S, i, axis=0).mean(axis=0)[v > 0]
        scatter = chosen.T @ chosen + np.diag(len(chosen) * ridges[i])
        embeddings.append(unscaled[i] @ np.linalg.solve(scatter, chosen.T @ targets))
    return history, v > 0, embeddings
