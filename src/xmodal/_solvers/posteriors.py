"""Turning held-out regression scores into calibrated label posteriors."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

#: The precisions of the priors on the calibration's shared slope, and on each label's intercept,
#: own slope, and weights on the other labels' scores.
SHARED, INTERCEPT, OWN, MIXING = 0.01, 0.1, 4.0, 100.0
#: With more labels than this, each is calibrated on its own score alone.
MAX_MIXED_LABELS = 256
#: The most L-BFGS iterations before, and after, its variables are rescaled.
STAGES = (6, 24)
#: The logit of a label that no training row has.
NEVER = -40.0


def probabilities(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Each label's own sigmoid, or a softmax over the labels."""
    return 1 / (1 + np.exp(np.minimum(-logits, 80))) if multilabel else softmax(logits, axis=1)


def calibrate(
    scores: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    *,
    multilabel: bool,
    worth: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix A and intercepts b for which ``scores @ A + b`` are the labels' logits.

    This is logistic regression whose prior draws A towards a multiple of the identity, so that a
    rare label borrows the slope of the others. `shares` are the labels' frequencies, and a row
    is `worth` this many independent samples.
    """
    seen = shares > 0
    scores, targets = scores[:, seen], targets[:, seen]
    centre = scores.mean(axis=0)
    # Scores that vary less than this are rounding error, which must not be magnified.
    spread = max(float(np.sqrt(scores.var(axis=0).mean())), 1e-5)
    prior = np.minimum(shares[seen], 1 - 0.5 / (worth * len(scores)))
    matrix, intercepts = _logistic((scores - centre) / spread, targets, prior, multilabel, worth)

    full_matrix, full_intercepts = np.zeros((len(seen),) * 2), np.full(len(seen), NEVER)
    full_matrix[np.ix_(seen, seen)] = matrix / spread
    full_intercepts[seen] = intercepts - centre @ matrix / spread
    return full_matrix, full_intercepts


def _logistic(
    scores: np.ndarray, targets: np.ndarray, prior: np.ndarray, multilabel: bool, worth: float
) -> tuple[np.ndarray, np.ndarray]:
    n, c = scores.shape
    mixed = c <= MAX_MIXED_LABELS
    base = np.log(prior / (1 - prior) if multilabel else prior)
    sizes = [1, c, c, c * c * mixed]
    precisions = np.repeat([SHARED, INTERCEPT, OWN, MIXING], sizes) / worth
    work, spare = np.empty((2, n, c))

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, shifts, own, mixing = np.split(point, np.cumsum(sizes[:-1]))
        slopes = np.diag(shared + own) + mixing.reshape(c, c) if mixed else shared + own
        return slopes, base + shifts

    def predict(point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the posteriors."""
        slopes, intercepts = unpack(point)
        logits = (np.matmul if mixed else np.multiply)(scores, slopes, out=work)
        logits += intercepts
        if multilabel:
            np.minimum(logits, 700, out=logits)
        else:
            logits -= logits.max(axis=1, keepdims=True)
        hits, odds = np.vdot(logits, targets), np.exp(logits, out=logits)
        total = np.add(odds, 1, out=spare) if multilabel else odds.sum(axis=1, keepdims=True)
        odds /= total
        return np.log(total, out=total).sum() - hits, odds

    def by_parameter(inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        mixing = inputs.T @ values if mixed else np.zeros(0)
        own = np.diag(mixing) if mixed else np.einsum("ij,ij->j", inputs, values)
        return np.concatenate([[own.sum()], values.sum(axis=0), own, mixing.ravel()])

    def objective(scaled: np.ndarray, steps: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled * steps
        loss, errors = predict(point)
        errors -= targets
        pull = precisions * point
        return loss + pull @ point / 2, (by_parameter(scores, errors) + pull) * steps

    point = np.zeros(len(precisions))
    for iterations in STAGES:
        # Scaling by the present curvature puts rare and common labels on one footing.
        posteriors = predict(point)[1]
        steps = (by_parameter(scores**2, posteriors * (1 - posteriors)) + precisions) ** -0.5
        options = {"maxiter": iterations, "gtol": 0.02, "ftol": 0}
        found = minimize(objective, point / steps, (steps,), "L-BFGS-B", True, options=options)
        point = found.x * steps
    slopes, intercepts = unpack(point)
    return slopes if mixed else np.diag(slopes), intercepts
