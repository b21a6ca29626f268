"""Choosing a method and its settings inside the training photos, with whole subjects left out."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans

from xmodal._collection.learning import checks
from xmodal._collection.learning.checks import Scores, Searches
from xmodal._collection.learning.examples import Examples, Kind
from xmodal._collection.models import Space
from xmodal._core.contract import Estimator
from xmodal._core.work import Work
from xmodal._models.adapter import Adapter
from xmodal._models.contrastive import Contrastive
from xmodal._solvers.fading import directions
from xmodal._validation.folds import cluster_folds, group_order
from xmodal._validation.thresholds import FOLD_GROUPS, LIKELY, N_FOLDS, N_LABEL_FOLDS, TIE

#: A subject is a cluster of photos. These are its typical size, and bounds on their number.
SUBJECT_SIZE, N_SUBJECTS = 25, (6, 18)
#: The fewest tags and phrases of which some can be left out.
LEAST_WORDS = 2 * N_LABEL_FOLDS
#: The queries on which one fold tells methods apart.
ENOUGH_QUERIES = 50
#: The settings that are tried, each in this order.
STRENGTHS, REACHES = (0.5, 1.0, 1.5, 2.25, 4.0, 8.0, 16.0), (0.5, 0.3)
#: The weight of pseudo-relevance feedback. It helps a query for a subject, and a little harms one
#: such as "white". The checks have more of those than people type, so only a large gain drops it.
FEEDBACK, WORTH_NO_FEEDBACK = 0.35, 0.02
#: The gain, as a mean over the checks, that is worth a later setting or method.
WORTHWHILE = 0.003
#: To be chosen, a higher strength must gain `STEP_GAIN` times its square, up to the maximum.
STEP_GAIN, MOST_STEP_GAIN = 0.003, 0.03


@dataclass(frozen=True)
class Setting:
    """The `strength` and `reach` of an `Adapter`, and the weight of pseudo-relevance feedback."""

    strength: float = 1.0
    reach: float = REACHES[0]
    feedback: float = 0.0

    def applied_to(self, model: Estimator) -> Estimator:
        return model.tuned(self.strength, self.reach) if isinstance(model, Adapter) else model


def fit_on(
    model: Estimator, examples: Examples, photos: np.ndarray, texts: np.ndarray, others: np.ndarray
) -> Estimator:
    """A copy of a model, fitted on some photos and a mask of texts.

    Only the kernel ridge regression also learns from phrases, which would multiply another model's
    pairs, and from the `others`, which are photos with no text.
    """
    if isinstance(model, Adapter) and model.model is None:
        return clone(model).fit(examples.with_background(photos, texts, others))
    fitted: Estimator = clone(model)
    fitted.fit(*examples.pairs(photos, texts & (examples.kinds != Kind.PHRASE)))
    if (
        isinstance(fitted, Contrastive)
        and "_towers_" in vars(model)
        and "_fades_" not in vars(model)
    ):
        fitted._fades_ = ()  # it stands for a model of release 0.2, which does not fade
    return fitted


def fit_on_all(model: Estimator, examples: Examples) -> Estimator:
    everything = np.ones(len(examples.texts), bool)
    return fit_on(model, examples, examples.train, everything, examples.background)


@dataclass(frozen=True)
class SubjectFold:
    """The arguments of `fit_on`, and searches for what they leave out."""

    photos: np.ndarray
    texts: np.ndarray
    others: np.ndarray
    searches: Searches
    untrained: Scores


def subject_folds(examples: Examples) -> list[SubjectFold]:
    """Each leaves out a third of the subjects and of the words, and a fifth of the other photos."""
    train, is_short = examples.train, examples.kinds != Kind.CAPTION
    word_parts = np.full(len(is_short), -1)
    word_parts[is_short] = group_order(np.flatnonzero(is_short), 0) % N_LABEL_FOLDS
    n_answers, folds = examples.links[:, train].sum(axis=1), []
    for part, fold in enumerate(cluster_folds(train, _subjects(examples.photos[train]), 0)):
        single = (np.arange(len(fold.train)) % N_FOLDS == part) & (
            np.arange(len(fold.train)) < N_FOLDS * FOLD_GROUPS
        )
        # Where some photos have no text, so have some of the subjects that are left out.
        n_shown = min(len(examples.background), len(fold.held)) // 2
        shown, hidden = np.split(train[fold.held], [n_shown])
        others = np.r_[shown, examples.background[n_shown:]]
        photos, held = train[fold.train[~single]], np.r_[train[fold.train[single]], hidden]
        new_subject = examples.links[:, train[fold.train]].sum(axis=1) < n_answers / 2
        new_word = (word_parts == part) & (is_short.sum() >= LEAST_WORDS)
        queries = {
            checks.SHORT: is_short & ~new_subject & ~new_word,
            checks.CAPTIONS: ~is_short & ~new_subject,
            checks.NEW_WORDS: new_word & ~new_subject,
            checks.NEW_SUBJECTS: is_short & new_subject,
            checks.NEW_CAPTIONS: ~is_short & new_subject,
        }
        searches = Searches(examples, photos, held, queries)
        folds.append(SubjectFold(photos, ~new_word, others, searches, searches.scores(Space())))
    return folds


def _subjects(photos: np.ndarray) -> np.ndarray:
    count = min(int(np.clip(len(photos) // SUBJECT_SIZE, *N_SUBJECTS)), len(photos))
    with warnings.catch_warnings(action="ignore"):  # fewer distinct photos give fewer clusters
        return KMeans(count, n_init=1, max_iter=20, random_state=0).fit_predict(directions(photos))


class Trial:
    """One method, fitted on some folds, and scored at any setting."""

    def __init__(self, model: Estimator, examples: Examples) -> None:
        self.model, self.examples = model, examples
        self._fitted: list[tuple[SubjectFold, Estimator, np.ndarray]] = []

    def add(self, fold: SubjectFold) -> None:
        """Fit on one more fold. It is skipped if it has too little training data for this model."""
        with warnings.catch_warnings(action="ignore"):  # the final fit repeats any that matter
            try:
                model = fit_on(self.model, self.examples, fold.photos, fold.texts, fold.others)
            except ValueError:
                return
        gallery = Space.of(model).comparable(fold.searches.photos, "image")
        self._fitted.append((fold, model, gallery))

    @property
    def untrained(self) -> Scores:
        return checks.joined([fold.untrained for fold, _, _ in self._fitted])

    def scores(self, setting: Setting) -> Scores:
        return checks.joined(
            [
                fold.searches.scores(Space.of(setting.applied_to(model), setting.feedback), gallery)
                for fold, model, gallery in self._fitted
            ]
        )

    def gain(self, setting: Setting) -> float:
        """The mean gain of the checks. If any is likely worse, the greatest loss instead."""
        before, after = self.untrained, self.scores(setting)
        gains = {name: float(np.mean(after[name] - before[name])) for name in after}
        losses = [gains[n] for n in after if checks.is_worse(n, after[n], before[n], LIKELY)]
        return min(losses) if losses else float(np.mean([*gains.values()] or [0]))

    def best(self) -> tuple[Setting, float]:
        """The setting to use, and its gain."""
        if not (self._fitted and isinstance(self.model, Adapter)):
            return Setting(), self.gain(Setting())
        best, most = self._strongest(REACHES[0], FEEDBACK)
        for reach in REACHES[1:]:
            if (found := self._strongest(reach, FEEDBACK))[1] > most + WORTHWHILE:
                best, most = found
        if (found := self._strongest(best.reach, 0.0))[1] > most + WORTH_NO_FEEDBACK * (most > 0):
            return found
        return best, most

    def _strongest(self, reach: float, feedback: float) -> tuple[Setting, float]:
        """Raise the strength for as long as that gains enough.

        People's words are farther from the training texts than the checks' are, and a strong
        model is the more wrong about them. So the higher the step, the more it has to gain.
        """
        best, most = Setting(), -np.inf
        for setting in (Setting(strength, reach, feedback) for strength in STRENGTHS):
            needed = min(STEP_GAIN * setting.strength**2, MOST_STEP_GAIN)
            if setting.strength <= Setting.strength:  # the usual one only has to lose nothing
                needed = -TIE
            if (gain := self.gain(setting)) <= most + needed:
                break
            best, most = setting, gain
        return best, most


def choose(
    methods: Sequence[Estimator], examples: Examples, folds: Sequence[SubjectFold], work: Work
) -> tuple[Trial, Setting]:
    """The winning method, and its setting. One fold picks the method, if it has enough queries."""
    trials = [Trial(method, examples) for method in methods]
    if not folds:
        return trials[0], Setting()
    n_first = 1 if len(folds[0].searches.texts) >= ENOUGH_QUERIES else len(folds)
    with work.bar("Leaving out subjects", (len(trials) - 1) * n_first + len(folds)) as step:
        for trial, fold in product(trials, folds[:n_first]):
            trial.add(fold)
            step()
        trials = [trial for trial in trials if trial.untrained] or trials[:1]
        gains = [trial.best()[1] for trial in trials] if len(trials) > 1 else [0.0]
        winner = next(t for t, g in zip(trials, gains, strict=True) if g > max(gains) - WORTHWHILE)
        for fold in folds[n_first:]:
            winner.add(fold)
            step()
        return winner, winner.best()[0]
