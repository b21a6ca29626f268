"""Contrastive training and hub offsets in plain NumPy."""

from itertools import combinations

import numpy as np
from scipy.special import log_softmax, logsumexp


def embed(features, hidden, weights):
    inputs = np.c_[features, np.ones(len(features))]
    outputs = np.c_[inputs, np.maximum(inputs @ hidden, 0)] @ weights
    return outputs / np.linalg.norm(outputs, axis=1, keepdims=True)


def label_similarity(labels, sigma):
    """Between the rows of a 0/1 matrix, scaled to sum to about 1 a row."""
    points = labels / np.maximum(np.linalg.norm(labels, axis=1, keepdims=True), 1e-300)
    gaussian = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / sigma) - np.exp(-2 / sigma)
    gaussian *= np.outer(labels.any(axis=1), labels.any(axis=1))
    sums = np.maximum(gaussian.sum(axis=1), 1e-100)
    return gaussian / np.sqrt(np.outer(sums, sums))


def loss(embeddings, places, targets, temperature):
    """`targets` are between pairs, and `places` are each pair's items in each view."""
    losses = []
    for (a, rows), (b, columns) in combinations(zip(embeddings, places, strict=True), 2):
        scores = a @ b.T / temperature
        both = log_softmax(scores, axis=0) + log_softmax(scores, axis=1)
        losses.append(-(targets * both[np.ix_(rows, columns)]).sum() / (2 * len(rows)))
    return np.mean(losses)


def adam(weights, gradients, rate, averaging):
    """The weights, and their running average, after a step on each gradient."""
    first, second, average = 0, 0, weights
    for step, gradient in enumerate(gradients, 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        weights = weights - rate * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step))
        average = average + averaging * (weights - average)
    return weights, average


def soft_maxima(scores, temperature):
    return temperature * (logsumexp(scores / temperature, axis=1) - np.log(scores.shape[1]))
