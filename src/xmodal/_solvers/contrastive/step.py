"""One batch: its loss, the gradient, and Adam's step.

Each stage is cut into tasks by rows, the same on any number of threads. For two views with unit
embeddings a and b, scores s = a bᵀ / temperature and targets T, the loss is
−Σ T (log softmax of s along its rows + log softmax along its columns) / 2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from xmodal._core.threads import split
from xmodal._kernels import contrastive as kernel
from xmodal._solvers.contrastive.settings import ContrastiveSettings
from xmodal._solvers.contrastive.towers import Tower

Task = Callable[[], Any]
#: Runs tasks side by side, and returns their results in order.
Run = Callable[[Sequence[Task]], list[Any]]

TASK_ROWS = 256
#: The share of the hidden units that is dropped.
HIDDEN_DROPOUT = 0.4


@dataclass(frozen=True)
class PairBatch:
    """For each view: some features, the rows of them in the batch, and each pair's place in those.

    With labels, `sets` has each pair's label set, and `similarity` the weight that a pair of one
    set gives to a pair of another.
    """

    features: Sequence[np.ndarray]
    rows: Sequence[np.ndarray]
    places: Sequence[np.ndarray]
    sets: np.ndarray | None = None
    similarity: np.ndarray | None = None


def _tasks(n_rows: int) -> list[slice]:
    return split(n_rows, min(TASK_ROWS, max(-(-n_rows // 2), 64)))


class _Side:
    """One view's weights, with Adam's state, and room for a batch's values."""

    def __init__(self, tower: Tower, capacity: int) -> None:
        self.tower, self.n = tower, 0
        (width, k), units = tower.weights.shape, tower.hidden.shape[1]
        self.hidden, self.weights = (
            np.stack([w, 0 * w, 0 * w, w]) for w in (tower.hidden, tower.weights)
        )
        self.activations, self.embeddings, self.gradient, self.hidden_gradient = (
            np.empty((capacity, columns), tower.weights.dtype) for columns in (width, k, k, units)
        )
        self.inverse_lengths = np.empty(capacity, tower.weights.dtype)
        #: The gradients in its scores against each other view, with that view.
        self.links: list[tuple[np.ndarray, _Side]] = []

    def forward(
        self, features: np.ndarray, rows: np.ndarray, dropout: Any, key: int, at: slice
    ) -> None:
        key = (key + at.start * self.activations.shape[1]) % 2**32
        outputs = self.activations[at], self.embeddings[at], self.inverse_lengths[at]
        kernel.forward(features, rows[at], self.hidden[0], self.weights[0], dropout, key, *outputs)

    def backward(self, scale: float, dropout: float, at: slice) -> None:
        (slopes, other), *more = self.links
        np.matmul(slopes[at], other.embeddings[: other.n], out=self.gradient[at])
        for slopes, other in more:
            self.gradient[at] += slopes[at] @ other.embeddings[: other.n]
        known = self.embeddings[at], self.inverse_lengths[at], self.activations[at], self.weights[0]
        kernel.backward(*known, scale, dropout, self.gradient[at], self.hidden_gradient[at])

    def updates(self, rate: float, averaging: float, step: int) -> list[Task]:
        """Adam's updates. A layer with more inputs has smaller weights, so takes smaller steps."""
        inputs, units = self.hidden.shape[1:]
        layers = [(self.weights, self.gradient, 0, inputs)]
        if units:
            layers.append((self.weights, self.gradient, inputs, units))
            layers.append((self.hidden, self.hidden_gradient, 0, inputs))

        def update(state: np.ndarray, gradient: np.ndarray, a: int, b: int, size: float) -> None:
            scratch = np.empty((b - a, gradient.shape[1]), gradient.dtype)
            arguments = self.activations, gradient[: self.n], state, a, b
            kernel.update(*arguments, size, averaging, step, scratch)

        return [
            partial(update, state, gradient, first + at.start, first + at.stop, rate / count**0.5)
            for state, gradient, first, count in layers
            for at in split(count, TASK_ROWS + 1)
        ]


class Optimizer:
    """Trains the towers. It keeps a running average of their weights, which ranks better."""

    def __init__(
        self, towers: Sequence[Tower], settings: ContrastiveSettings, capacity: int
    ) -> None:
        self.settings, self.steps = settings, 0
        self.sides = [_Side(tower, capacity) for tower in towers]
        self.links = list(combinations(range(len(towers)), 2))
        self.room = np.empty((len(self.links) + 1, capacity**2), towers[0].weights.dtype)

    @property
    def towers(self) -> list[Tower]:
        """A copy, with the averaged weights."""
        return [
            replace(side.tower, hidden=side.hidden[3].copy(), weights=side.weights[3].copy())
            for side in self.sides
        ]

    def step(
        self, batch: PairBatch, averaging: float, random: np.random.Generator, run: Run
    ) -> float:
        """Learn from a batch, and return the loss that it had."""
        settings, tasks = self.settings, []
        dropout = settings.dropout, HIDDEN_DROPOUT if settings.dropout else 0.0
        for side, features, rows in zip(self.sides, batch.features, batch.rows, strict=True):
            side.n, side.links, key = len(rows), [], int(random.integers(2**32))
            tasks += [
                partial(side.forward, features, rows, dropout, key, s) for s in _tasks(side.n)
            ]
        run(tasks)
        share = 1 / (2 * len(batch.places[0]) * len(self.links))
        loss = sum(self._contrast(batch, link, run) for link in range(len(self.links)))
        scale = share / settings.temperature
        run([partial(s.backward, scale, dropout[1], at) for s in self.sides for at in _tasks(s.n)])
        self.steps += 1
        rate = settings.learning_rate
        run([task for side in self.sides for task in side.updates(rate, averaging, self.steps)])
        return share * loss

    def _contrast(self, batch: PairBatch, link: int, run: Run) -> float:
        """The summed cross-entropies between two views. Both are given the gradient in s."""
        i, j = sorted(self.links[link], key=lambda position: -self.sides[position].n)
        a, b = self.sides[i], self.sides[j]
        values, targets = (self.room[r, : a.n * b.n].reshape(a.n, b.n) for r in (link, -1))
        row_mass, column_mass = _fill_targets(targets, batch, i, j, self.settings.label_weight)
        parts, temperature = _tasks(a.n), self.settings.temperature
        row_sums, sums = np.empty(a.n, values.dtype), np.empty((len(parts), b.n), values.dtype)

        def exponentials(at: slice, column_sums: np.ndarray) -> float:
            inputs = a.embeddings[at], b.embeddings[: b.n], temperature, targets[at]
            return kernel.exponentials(*inputs, values[at], row_sums[at], column_sums)

        matched = sum(run([partial(exponentials, *each) for each in zip(parts, sums, strict=True)]))
        column_sums = sums.sum(axis=0)
        rows, columns = row_mass / row_sums, column_mass / column_sums
        run(
            [partial(kernel.score_gradient, values[s], rows[s], columns, targets[s]) for s in parts]
        )
        a.links.append((values, b))
        b.links.append((values.T, a))
        return float(row_mass @ np.log(row_sums) + column_mass @ np.log(column_sums)) - 2 * matched


def _fill_targets(
    out: np.ndarray, batch: PairBatch, i: int, j: int, label_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """How much each item of view i should find each of view j. Returns the sums both ways."""
    places = batch.places[i], batch.places[j]
    counts = [np.bincount(each).astype(out.dtype) for each in places]
    if batch.sets is None or batch.similarity is None:
        out.fill(0)
        np.add.at(out, places, 1)
        return counts[0], counts[1]
    sets = [np.empty(len(count), np.intp) for count in counts]
    sets[0][places[0]] = sets[1][places[1]] = batch.sets
    by_set = (label_weight * batch.similarity[:, sets[1]] * counts[1]).astype(out.dtype)
    np.multiply(by_set[sets[0]], counts[0][:, None], out=out)
    np.add.at(out, places, 1 - label_weight)
    return out.sum(axis=1), out.sum(axis=0)
