"""Turning held-out regression scores into calibrated label posteriors."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

#: The precisions of the priors on the calibration's shared slope, and on each label's intercept,
#: own slope, and weights on the other labels' scores.
SHARED, INTERCEPT, OWN, MIXING = 0.01, 0.1, 10.0, 300.0
#: With more labels than this, each is calibrated on its own score alone.
MAX_MIXED_LABELS = 256
#: The logit of a label that no training row has.
NEVER = -40.0


def probabilities(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Each label's own sigmoid, or a softmax over the labels."""
    return 1 / (1 + np.exp(np.minimum(-logits, 80))) if multilabel else softmax(logits, axis=1)


def calibrate(
    scores: np.ndarray, targets: np.ndarray, shares: np.ndarray, *, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix A and intercepts b for which ``scores @ A + b`` are the labels' logits.

    This is logistic regression whose prior draws A towards a multiple of the identity, so that a
    rare label borrows the slope of the others. `shares` are the labels' frequencies.
    """
    seen = shares > 0
    scores, targets = scores[:, seen], targets[:, seen]
    centre = scores.mean(axis=0)
    spread = float(np.sqrt(scores.var(axis=0).mean())) or 1.0
    prior = np.minimum(shares[seen], 1 - 0.5 / len(scores))
    matrix, intercepts = _logistic((scores - centre) / spread, targets, prior, multilabel)

    full_matrix, full_intercepts = np.zeros((len(seen),) * 2), np.full(len(seen), NEVER)
    full_matrix[np.ix_(seen, seen)] = matrix / spread
    full_intercepts[seen] = intercepts - centre @ matrix / spread
    return full_matrix, full_intercepts


def _logistic(
    scores: np.ndarray, targets: np.ndarray, prior: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    n, c = scores.shape
    mixed = c <= MAX_MIXED_LABELS
    base = np.log(prior / (1 - prior) if multilabel else prior)
    sizes = [1, c, c, c * c * mixed]
    precisions = np.repeat([SHARED, INTERCEPT, OWN, MIXING], sizes)
    # Scaling by the curvature at the start puts rare and common labels on one footing.
    by_label, by_score = n * prior * (1 - prior), scores.var(axis=0)
    curvatures = [[by_label @ by_score], by_label, by_label * by_score]
    curvatures += [np.outer(by_score, by_label).ravel()] * mixed
    steps = 1 / np.sqrt(np.concatenate(curvatures) + precisions)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, shifts, own, mixing = np.split(point * steps, np.cumsum(sizes[:-1]))
        slopes = np.diag(shared + own) + mixing.reshape(c, c) if mixed else shared + own
        return slopes, base + shifts

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, intercepts = unpack(point)
        logits = (scores @ slopes if mixed else scores * slopes) + intercepts
        loss, errors = (_sigmoid_loss if multilabel else _softmax_loss)(logits, targets)
        own = np.einsum("ij,ij->j", scores, errors)
        mixing = (scores.T @ errors).ravel() if mixed else []
        gradient = np.concatenate([[own.sum()], errors.sum(axis=0), own, mixing])
        pull = precisions * point * steps
        return loss + pull @ (point * steps) / 2, (gradient + pull) * steps

    slopes, intercepts = unpack(_minimum(objective, len(steps)))
    return slopes if mixed else np.diag(slopes), intercepts


def _minimum(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    options = {"maxiter": 100, "gtol": 0.01, "ftol": 0}
    return minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", options=options).x


def _sigmoid_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    logits = np.minimum(logits, 700)
    odds = np.exp(logits)
    total = 1 + odds
    return np.log(total).sum() - np.vdot(logits, targets), odds / total - targets


def _softmax_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    logits = logits - logits.max(axis=1, keepdims=True)
    odds = np.exp(logits)
    total = odds.sum(axis=1, keepdims=True)
    return np.log(total).sum() - np.vdot(logits, targets), odds / total - targets
