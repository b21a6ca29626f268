"""Turning held-out regression scores into calibrated label posteriors."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

from xmodal._core.labels import Labels
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work

#: The precisions of the priors on the calibration's shared slope, and on each label's intercept,
#: own slope, and weights on the other labels' scores.
SHARED, INTERCEPT, OWN, MIXING = 0.01, 0.1, 4.0, 100.0
#: With more labels than this, each is calibrated on its own score alone.
MAX_MIXED_LABELS = 256
#: The most L-BFGS iterations before, and after, its variables are rescaled.
STAGES = (6, 24)
#: The logit of a label that no training row has.
NEVER = -40.0
#: The slope on scores of unit variance, where none can be learned.
PLAIN_SLOPE = 0.1
#: The scores of one block of rows.
BLOCK_SCORES = 1 << 18


def is_multilabel(labels: Labels) -> bool:
    """Whether any row has more than one label."""
    return bool(labels.sets.nnz > labels.sets.shape[0])


def probabilities(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Each label's own sigmoid, or a softmax over the labels."""
    return 1 / (1 + np.exp(np.minimum(-logits, 80))) if multilabel else softmax(logits, axis=1)


def discounted(posteriors: np.ndarray, discount: float) -> np.ndarray:
    """Posteriors over their sum to a power, since one shared label is as good as several."""
    return (
        posteriors / posteriors.sum(axis=1, keepdims=True) ** discount if discount else posteriors
    )


def row_blocks(n_rows: int, n_labels: int, groups: np.ndarray | None = None) -> list[Any]:
    """Rows to score together. No group is split."""
    size = max(1, BLOCK_SCORES // n_labels)
    if groups is None or n_rows <= size:
        return split(n_rows, size)
    order = np.argsort(groups, kind="stable")
    block = np.searchsorted(groups[order], groups[order]) // size
    return np.split(order, np.flatnonzero(np.diff(block)) + 1)


@dataclass(frozen=True)
class Calibration:
    """Logistic regression from held-out scores to labels.

    Its prior draws the matrix towards a multiple of the identity, so that a rare label borrows the
    slope of the others.

    Attributes
    ----------
    targets : 0/1 array of shape (n_rows, n_labels)
    shares : array of shape (n_labels,)
        The labels' frequencies.
    multilabel : bool
    groups : array of shape (n_rows,), optional
        Rows of one group are worth one sample together.
    learn : bool
        False where held-out scores say nothing of the labels: the slope is then `PLAIN_SLOPE`.
    """

    targets: np.ndarray
    shares: np.ndarray
    multilabel: bool
    groups: np.ndarray | None = None
    learn: bool = True

    @property
    def dtype(self) -> type:
        """The type in which scores are held. Sums are in float64."""
        return np.float64 if len(self.shares) <= MAX_MIXED_LABELS else np.float32

    def of_rows(self, rows: np.ndarray) -> "Calibration":
        """The same rule, for the scores of only some rows."""
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, targets=self.targets[rows], groups=groups)

    def fit(self, scores: np.ndarray, work: Work = SERIAL) -> tuple[Any, np.ndarray]:
        """The matrix A (sparse if diagonal) and intercepts b of the logits ``scores @ A + b``."""
        seen, n = self.shares > 0, len(scores)
        scores, targets = scores.compress(seen, axis=1), self.targets.compress(seen, axis=1)
        centre = scores.mean(axis=0, dtype=float)
        scores -= centre
        # Scores that vary less than this are rounding error, which must not be magnified.
        spread = max(float(np.linalg.norm(scores) / np.sqrt(scores.size)), 1e-5)
        scores /= spread
        worth = 1.0 if self.groups is None else len(np.unique(self.groups)) / n
        prior = np.minimum(self.shares[seen], 1 - 0.5 / (worth * n))
        logistic = _Logistic(scores, targets, prior, self.multilabel, work)
        slopes, found = logistic.solve(worth) if self.learn else logistic.plain()

        matrix, intercepts = np.zeros((len(seen),) * slopes.ndim), np.full(len(seen), NEVER)
        matrix[np.ix_(*[seen] * slopes.ndim)] = slopes / spread
        intercepts[seen] = (
            found - (centre @ slopes if slopes.ndim > 1 else centre * slopes) / spread
        )
        return matrix if slopes.ndim > 1 else sparse.diags_array(matrix), intercepts


class _Logistic:
    """A point holds the shared slope, each label's shift and own slope, and the mixing weights."""

    def __init__(
        self,
        scores: np.ndarray,
        targets: np.ndarray,
        prior: np.ndarray,
        multilabel: bool,
        work: Work,
    ) -> None:
        self.scores, self.targets, self.multilabel, self.work = scores, targets, multilabel, work
        c = len(prior)
        self.mixed = c <= MAX_MIXED_LABELS
        self.base = np.log(prior / (1 - prior) if multilabel else prior)
        self.sizes = [1, c, c, c * c * self.mixed]

    def plain(self) -> tuple[np.ndarray, np.ndarray]:
        """One intercept for all, or the labels' shares would outweigh so small a slope."""
        return np.full(len(self.base), PLAIN_SLOPE), np.full(len(self.base), self.base.mean())

    def solve(self, worth: float) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, as a matrix or its diagonal, and the intercepts."""
        precisions = np.repeat([SHARED, INTERCEPT, OWN, MIXING], self.sizes) / worth

        def objective(scaled: np.ndarray, steps: np.ndarray) -> tuple[float, np.ndarray]:
            point = scaled * steps
            sums, pull = self._summed(self._loss_and_gradient, point), precisions * point
            return sums[0] + pull @ point / 2, (sums[1:] + pull) * steps

        point = np.zeros(len(precisions))
        for iterations in STAGES:
            # Scaling by the present curvature puts rare and common labels on one footing.
            steps = (self._summed(self._curvature, point) + precisions) ** -0.5
            options = {"maxiter": iterations, "gtol": 0.02, "ftol": 0}
            found = minimize(objective, point / steps, (steps,), "L-BFGS-B", True, options=options)
            point = found.x * steps
        return self._unpack(point)

    def _unpack(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, shifts, own, mixing = np.split(point, np.cumsum(self.sizes[:-1]))
        slopes = shared + own
        slopes = np.diag(slopes) + mixing.reshape(len(own), -1) if self.mixed else slopes
        return slopes, self.base + shifts

    def _summed(self, function: Any, point: np.ndarray) -> np.ndarray:
        blocks = row_blocks(*self.scores.shape)
        return np.sum(self.work.map(partial(function, *self._unpack(point)), blocks), axis=0)

    def _predict(self, slopes: np.ndarray, intercepts: np.ndarray, rows: slice) -> tuple[Any, ...]:
        """The scores, the loss and the posteriors."""
        scores = self.scores[rows].astype(float, copy=False)
        logits = scores @ slopes if self.mixed else scores * slopes
        logits += intercepts
        if self.multilabel:
            np.minimum(logits, 700, out=logits)
        else:
            logits -= logits.max(axis=1, keepdims=True)
        hits, odds = np.vdot(logits, self.targets[rows]), np.exp(logits, out=logits)
        total = odds + 1 if self.multilabel else odds.sum(axis=1, keepdims=True)
        odds /= total
        return scores, np.log(total, out=total).sum() - hits, odds

    def _loss_and_gradient(self, slopes: Any, intercepts: Any, rows: slice) -> np.ndarray:
        scores, loss, errors = self._predict(slopes, intercepts, rows)
        errors -= self.targets[rows]
        return np.append(loss, self._by_parameter(scores, errors))

    def _curvature(self, slopes: Any, intercepts: Any, rows: slice) -> np.ndarray:
        scores, _, posteriors = self._predict(slopes, intercepts, rows)
        return self._by_parameter(scores**2, posteriors * (1 - posteriors))

    def _by_parameter(self, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        mixing = inputs.T @ values if self.mixed else np.zeros(0)
        own = np.diag(mixing) if self.mixed else np.einsum("ij,ij->j", inputs, values)
        return np.concatenate([[own.sum()], values.sum(axis=0), own, mixing.ravel()])
