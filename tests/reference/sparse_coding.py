"""The lasso, the dictionary step and the coupled dictionary methods, in plain NumPy."""

import numpy as np


def objective(X, dictionary, codes, alpha):
    """Of each row."""
    codes = codes.astype(float)
    return ((X - codes @ dictionary) ** 2).sum(axis=1) + alpha * np.abs(codes).sum(axis=1)


def violation(X, dictionary, codes, alpha):
    """The largest failure of an optimality condition, as a share of alpha."""
    pull = 2 * (X - codes.astype(float) @ dictionary) @ dictionary.T
    used = np.abs(pull - alpha * np.sign(codes))
    return np.where(codes != 0, used, np.abs(pull) - alpha).max() / alpha


def lasso(X, dictionary, alpha, sweeps=300):
    """Cyclic coordinate descent."""
    codes = np.zeros((len(X), len(dictionary)))
    for _ in range(sweeps):
        for k, atom in enumerate(dictionary):
            codes[:, k] = 0
            pull = (X - codes @ dictionary) @ atom
            codes[:, k] = np.sign(pull) * np.maximum(np.abs(pull) - alpha / 2, 0) / (atom @ atom)
    return codes


def dictionary_sweep(X, dictionary, codes):
    """Each used atom in turn becomes the best one of length at most 1."""
    dictionary = dictionary.astype(float)
    for k, usage in enumerate(codes.T):
        if usage.any():
            atom = dictionary[k] + usage @ (X - codes @ dictionary) / (usage @ usage)
            dictionary[k] = atom / max(1, np.linalg.norm(atom))
    return dictionary


def coupled(method, views, atoms, joint, rounds, *, alpha, gamma, l2, map_ridge, map_rate):
    """SCDL or CDL from a joint start: the dictionaries, and the maps to the shared space."""
    eye, inv = np.eye(joint.shape[1]), np.linalg.inv
    atoms = [d / np.maximum(np.linalg.norm(d, axis=1, keepdims=True), 1) for d in atoms]
    codes, matrices = [joint, joint], [eye, eye]
    for _ in range(rounds):
        for i in (0, 1):
            across = matrices[i] if method == "SCDL" else inv(matrices[i]) @ matrices[1 - i]
            targets = np.hstack([views[i], gamma**0.5 * codes[1 - i], 0 * joint])
            stacked = np.hstack([atoms[i], gamma**0.5 * across, l2**0.5 * eye])
            codes[i] = lasso(targets, stacked, alpha, sweeps=40)
            atoms[i] = dictionary_sweep(views[i], atoms[i], codes[i])
        if method == "SCDL":
            problems = [(codes[i], codes[1 - i]) for i in (0, 1)]
        else:
            problems = [(codes[1 - i] @ inv(matrices[1 - i]), codes[i]) for i in (0, 1)]
        for i, (a, b) in enumerate(problems):
            best = inv(a.T @ a + map_ridge * (a**2).sum() / len(eye) * eye) @ a.T @ b
            matrices[i] = (1 - map_rate) * matrices[i] + map_rate * best
    return atoms, [matrices[0], eye] if method == "SCDL" else [inv(m) for m in matrices]
