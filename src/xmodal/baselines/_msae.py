"""Multi-modal stacked autoencoders."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit

from xmodal._core.params import check_float, check_int
from xmodal._solvers.linalg import Scaling
from xmodal.baselines._sampled import SampledModel

#: A layer is its weights, with its biases as a last row. A stack is some layers, in order.
Stack: TypeAlias = list[np.ndarray]

BATCH_ROWS, RATE, DECAY = 64, 0.01, 1e-4
#: How many times the views take turns to move.
TURNS = 2


class MSAE(SampledModel):
    """Multi-modal stacked autoencoders, after Wang, Ooi, Yang, Zhang and Zhuang (2014).

    For two views, without labels. Each view has an autoencoder of sigmoid layers, with untied
    weights and a linear output. Each layer is trained alone, and then each stack. Last, the views
    take turns to draw their codes to the other's while they still reconstruct their own rows.
    Codes are compared by Euclidean distance.

    Parameters
    ----------
    n_components : int
        The width of the codes.
    n_hidden : int
        The width of the layer before them.
    alpha : float
        The weight of the mean squared error of reconstruction, beside half the squared distance
        between a pair's codes.
    max_iter : int
        The steps of Adam, on 64 rows each, in every stage.
    standardize : bool or "soft"
        As in `CCA`. The features are then whitened.
    max_samples : int
        The maximum number of pairs to train on, as in `LCMH`.
    random_state, n_threads, verbose
        As in `SCM`.

    Attributes
    ----------
    encoders_ : list of lists of arrays
        Each view's layers: their weights, with the biases as a last row.
    """

    _saved = "encoders_"
    _whitening = 1.0

    def __init__(
        self,
        n_components: int = 16,
        *,
        n_hidden: int = 128,
        alpha: float = 0.1,
        max_iter: int = 200,
        standardize: Scaling = "soft",
        max_samples: int = 20_000,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_hidden = n_hidden
        self.alpha = alpha
        self.max_iter = max_iter
        self.standardize = standardize
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "euclidean"

    def _check_params(self) -> None:
        super()._check_params()
        for name in ("n_components", "n_hidden", "max_iter"):
            check_int(name, getattr(self, name))
        check_float("alpha", self.alpha, positive=True)

    def _learn(self, views: list[np.ndarray], random: np.random.Generator) -> None:
        batches = random.integers(len(views[0]), size=(self.max_iter, BATCH_ROWS))
        stacks = []
        for view in views:
            widths = view.shape[1], self.n_hidden, self.n_components, self.n_hidden, view.shape[1]
            stack = [
                random.standard_normal((a + 1, b)) / np.sqrt(a + 1) for a, b in pairwise(widths)
            ]
            _train([stack[0], stack[3]], view, batches)
            _train(stack[1:3], forward(stack[:1], view)[-1], batches, linear=False)
            _train(stack, view, batches)
            stacks.append(stack)
        # The view that is harder to reconstruct moves first, towards the better codes.
        errors = [
            np.mean((forward(s, v, True)[-1] - v) ** 2) for s, v in zip(stacks, views, strict=True)
        ]
        for i in np.argsort(errors)[::-1].tolist() * TURNS:
            targets = forward(stacks[1 - i][:2], views[1 - i])[-1]
            _train(stacks[i], views[i], batches, targets=targets, weight=self.alpha)
        self.encoders_, self.n_components_ = [stack[:2] for stack in stacks], self.n_components

    def _encode(self, points: np.ndarray, position: int) -> np.ndarray:
        return forward(self.encoders_[position], points)[-1]


def forward(stack: Stack, rows: np.ndarray, linear: bool = False) -> list[np.ndarray]:
    """The rows and each layer's output. The last layer may be `linear`."""
    outputs = [rows]
    for layer in stack:
        sums = outputs[-1] @ layer[:-1] + layer[-1]
        outputs.append(sums if linear and layer is stack[-1] else expit(sums))
    return outputs


def gradients(
    stack: Stack, rows: np.ndarray, linear: bool, targets: np.ndarray | None, weight: float
) -> Stack:
    """Those of the mean of weight × mean((output − row)²) + ½‖code − target‖², and of the decay."""
    outputs, result = forward(stack, rows, linear), []
    slope = (outputs[-1] - rows) * (2 * weight / rows.size)
    for depth in range(len(stack), 0, -1):
        if targets is not None and 2 * depth == len(stack):
            slope += (outputs[depth] - targets) / len(rows)
        if depth < len(stack) or not linear:
            slope *= outputs[depth] * (1 - outputs[depth])
        weights = stack[depth - 1][:-1]
        result.append(
            np.vstack([outputs[depth - 1].T @ slope + DECAY * weights, slope.sum(axis=0)])
        )
        slope = slope @ weights.T if depth > 1 else slope
    return result[::-1]


def _train(
    stack: Stack,
    rows: np.ndarray,
    batches: np.ndarray,
    *,
    linear: bool = True,
    targets: np.ndarray | None = None,
    weight: float | None = None,
) -> None:
    """Adam, in place, at a rate that falls to 0. Alone, the error is summed over the columns."""
    moments = [np.zeros((2, *layer.shape)) for layer in stack]
    weight = rows.shape[1] / 2 if weight is None else weight
    for step, batch in enumerate(batches, 1):
        wanted = None if targets is None else targets[batch]
        slopes = gradients(stack, rows[batch], linear, wanted, weight)
        rate = RATE * (1 - (step - 1) / len(batches)) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for layer, slope, (mean, square) in zip(stack, slopes, moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-6)
