"""The towers in training on one set of pairs: their start, the pace, and epochs."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np

from xmodal._core.rows import Rows, dense
from xmodal._core.threads import team
from xmodal._core.work import Work
from xmodal._solvers.contrastive.batches import Window, read, windows
from xmodal._solvers.contrastive.settings import ContrastiveSettings, Hyperparameters
from xmodal._solvers.contrastive.step import Optimizer
from xmodal._solvers.contrastive.towers import Tower, blended, start, with_hidden_layer
from xmodal._solvers.fading import Fade
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.pairs import Pairs
from xmodal._solvers.ridges import pair_ridges
from xmodal._solvers.summary import summarize

#: How often the start is made again from the pairs that the last one agreed with.
RESTARTS = 2
#: Batches shrink, down to the second number, so that an epoch has the first number of steps.
LEAST_STEPS, LEAST_BATCH = 8, 64
#: The epochs over which the weights are averaged, and the most steps.
AVERAGED_EPOCHS, AVERAGED_STEPS = 0.5, 200
#: The bank while choices are made: the final one is larger.
TRIAL_BANK = 1024
#: The items of each view against which familiarity is measured, and the share of held-out ones that
#: are near.
FADE_BANK, NEAR_SHARE = 2048, 0.9


class Trainer:
    """`towers` are the present model, and `selected` the pairs that it learns from."""

    def __init__(self, pairs: Pairs, settings: ContrastiveSettings, work: Work) -> None:
        self.pairs, self.settings, self.work = pairs, settings, work
        self.random = np.random.default_rng(settings.seed)
        self.selected = np.ones(len(pairs), bool)
        self.towers: list[Tower] = []
        self._starts: Callable[[float], list[Tower]] | None = None
        self._optimizer: Optimizer | None = None
        self._window: Window | None = None

    def start(self, ridge: float) -> None:
        """Reset the towers to CCA on the selected pairs."""
        if self._starts is None:
            views = self.pairs[self.selected].paired()
            summary = summarize(views, None, self.work, cross=True, standardize="soft")
            ridges, made = pair_ridges("auto", summary), {}

            def starts(ridge: float) -> list[Tower]:
                if ridge not in made:
                    made[ridge] = start(summary, ridge * ridges, self.settings)
                return made[ridge]

            self._starts = starts
        self.towers, self._optimizer, self._window = self._starts(ridge), None, None

    def restart(self, choice: Hyperparameters) -> None:
        """Start again from the pairs that agree best."""
        self.select(choice)
        self._starts = None
        self.start(choice.ridge)

    def select(self, choice: Hyperparameters) -> None:
        """Keep the easiest pairs."""
        count = max(round(choice.keep * len(self.pairs)), 2)
        self.selected = np.full(len(self.pairs), count >= len(self.pairs))
        if count < len(self.pairs):
            self.selected[np.argsort(-self._ease(choice.blend), kind="stable")[:count]] = True

    def train(self, choice: Hyperparameters) -> list[float]:
        """Train for one epoch, and return the loss of each batch."""
        settings, count = self.settings, int(self.selected.sum())
        size = min(settings.batch_size, max(-(-count // LEAST_STEPS), LEAST_BATCH))
        if self._optimizer is None:
            towers = [with_hidden_layer(t, settings.hidden, self.random) for t in self.towers]
            self._optimizer = Optimizer(towers, settings, min(settings.batch_size, len(self.pairs)))
        else:
            self.select(choice)
        steps = -(-count // size)
        averaging = 1 / float(np.clip(AVERAGED_EPOCHS * steps, 1, AVERAGED_STEPS))
        losses = []
        with team(self.work.n_threads) as run, self.work.bar("Epoch", steps) as advance:
            for window, chosen in self._windows():
                for batch in window.batches(chosen, size, settings.sigma, self.random):
                    losses.append(self._optimizer.step(batch, averaging, self.random, run))
                    advance()
        self.towers = self._optimizer.towers
        return losses

    def rest(self) -> None:
        """Free all but the towers."""
        self._starts = self._optimizer = self._window = None

    def embed(self, rows: Rows, position: int, blend: float) -> np.ndarray:
        """The present embeddings of some rows of one view."""
        tower = self.towers[position] if blend else None
        width = (blend < 1) * rows.shape[1] + (tower.weights.shape[1] if tower else 0)
        return read(rows, partial(blended, tower=tower, blend=blend), width, self.work)

    def hubs(self, blend: float, size: int = TRIAL_BANK) -> Hubs:
        """The hub correction, from a bank of the items, whether their pairs are wrong or not."""
        banks, groups = self.pairs.bank(size, np.random.default_rng(self.settings.seed))
        return Hubs.fit([self.embed(bank, i, blend) for i, bank in enumerate(banks)], groups)

    def fades(self) -> list[Fade]:
        """For each view, the rows as given of a bank of its items."""
        banks, groups = self.pairs.bank(FADE_BANK, np.random.default_rng(self.settings.seed))
        both = zip(banks, groups, strict=True)
        return [Fade.fit(dense(bank.load()), group, NEAR_SHARE) for bank, group in both]

    def _windows(self) -> Iterator[tuple[Window, np.ndarray]]:
        """Each window, with which of its pairs are selected. A lone one is read only once."""
        parts = windows(self.pairs, sum(len(tower.hidden) for tower in self.towers), self.random)
        for places in parts:
            window = self._window or Window.of(self.pairs[places], self.towers, self.work)
            self._window = window if len(parts) == 1 else None
            yield window, self.selected[places]

    def _ease(self, blend: float) -> np.ndarray:
        """Each pair's summed cosines. Less its items' offsets, they are its loss, negated."""
        hubs = self.hubs(blend) if self.settings.pace == "loss" else None
        n_views, ease = len(self.pairs.views), np.zeros(len(self.pairs))
        width = sum(view.shape[1] for view in self.pairs.views if not view.sparse or blend < 1)
        for chosen in windows(
            self.pairs, width + n_views * self.settings.n_components, self.random
        ):
            embeddings = []
            for position, view in enumerate(self.pairs.views):
                rows, places = self.pairs[chosen].distinct(position)
                items = self.embed(view.take(rows), position, blend)
                embeddings.append(items[places])
                if hubs:
                    offsets = hubs.excess(items, position, self.work)
                    ease[chosen] -= offsets[places] * (n_views - 1) / 2
            for a, b in combinations(embeddings, 2):
                ease[chosen] += np.einsum("ij,ij->i", a, b)
        return ease
