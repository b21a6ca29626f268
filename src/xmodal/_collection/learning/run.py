"""The whole of `learn`: choose a model, check it, and store it only if it passes."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from xmodal._collection import models
from xmodal._collection.connection import Connection
from xmodal._collection.filters import Where
from xmodal._collection.learned import Check, Learned
from xmodal._collection.learning import checks, tuning
from xmodal._collection.learning.checks import Scores
from xmodal._collection.learning.examples import (
    Described,
    Division,
    Examples,
    Kind,
    divide,
    read_examples,
)
from xmodal._collection.models import VIEWS, Space
from xmodal._collection.phrases import GetEncoder, holds_captions, read_tags
from xmodal._core.contract import Estimator, capabilities_of, check_estimator
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._evaluation.evaluate import evaluate
from xmodal._models.adapter import Adapter
from xmodal._models.contrastive import Contrastive
from xmodal._models.mdll import MDLL
from xmodal._models.semantic_matching import SemanticMatching
from xmodal._models.settings import set_throughout
from xmodal._solvers.alignment import are_aligned
from xmodal._storage.classes import stored_name
from xmodal._validation.gains import beats
from xmodal._validation.thresholds import BEST_OF_MANY

#: The most photos that the default methods are given. `Adapter` keeps a part of them.
MOST_PHOTOS = 20_000
LEFT_OUT = (checks.NEW_WORDS, checks.NEW_SUBJECTS, checks.NEW_CAPTIONS)


@dataclass(frozen=True)
class Arguments:
    """The arguments of `Collection.learn`."""

    model: Estimator | None
    labels: str | None
    separator: str | None
    where: Where | None
    test: Where | None


def learn(db: Connection, request: Arguments, encoder: GetEncoder, work: Work) -> Learned:
    """Fit a model, and put it in use if something gets clearly better and nothing clearly worse."""
    _check_request(db, request)
    tags = {} if request.labels is None else read_tags(db, request.labels, request.separator)
    notes = _tag_notes(request.labels, tags)
    unchecked = _unchecked_model(db)
    division, examples = _read(db, request, tags, unchecked or models.in_use(db), encoder, work)
    judge = _Judge(examples, checks.read_verdicts(db, encoder, work), db.shared_space())
    adapts = db.shared_space() and (bool(db.setting("encoder")) or _are_aligned(examples))
    folds = tuning.subject_folds(examples) if adapts else []
    if unchecked:
        notes.append(_check_unchecked(db, unchecked, judge, folds, division.leaked, work))

    methods = _methods(request, adapts, work)
    trial, setting = tuning.choose(methods, examples, folds[: 1 if request.model else None], work)
    model = setting.applied_to(tuning.fit_on_all(trial.model, examples))
    if model.metric not in ("cosine", "dot"):
        raise ValueError(f"A collection needs cosine or dot scores, not {model.metric} distance.")

    new, old = Space.of(model, setting.feedback), models.space(db, work)
    if division.leaked and old.number:
        old = _refitted(db, old.number, examples, work)
        notes.append(
            "The model in use learned from the held-out photos, so it was fitted again without "
            "them for the comparison."
        )
    found = judge.compare(new, old, _left_out(trial, setting))
    kept = _passes(found) and (adapts or not db.shared_space() or judge.beats_chance(new))
    before, candidate, untrained = map(judge.headline, (old, new, judge.untrained))
    report = Learned(
        before=before,
        after=candidate if kept else before,
        candidate=candidate,
        untrained=untrained,
        kept=kept,
        n_train=len(division.train),
        n_held_out=len(division.held),
        held_out=division.how,
        measure="mR" if judge.has_captions else "MAP",
        labels=request.labels,
        method=_name(model),
        checks=found,
        notes=notes,
    )
    if kept:
        served = {"feedback": setting.feedback, "separator": request.separator}
        models.push(db, model, division.train, report.record() | served)
    return report


def _unchecked_model(db: Connection) -> int | None:
    """The number of a model that release 0.2 stored, if it still waits for its checks."""
    if (number := models.latest(db)) is None or models.in_use(db):
        return None
    return None if "checks" in models.record_of(db, number) else number


def _read(
    db: Connection,
    request: Arguments,
    tags: dict[int, list[str]],
    to_beat: int | None,
    encoder: GetEncoder,
    work: Work,
) -> tuple[Division, Examples]:
    with_captions = request.labels is None or not holds_captions(db, request.labels)
    described = Described(db, tags, with_captions)
    division = divide(described, models.seen_by(db, to_beat), request.where, request.test)
    if request.model is None and db.setting("shared_space"):
        division = replace(division, train=division.train[:MOST_PHOTOS])
    return division, read_examples(described, division, encoder, work)


def _check_request(db: Connection, request: Arguments) -> None:
    if late := db.value("SELECT count(*) FROM captions WHERE key NOT IN (SELECT key FROM vectors)"):
        raise ValueError(
            f"Indexing was cut short, and {late:,} captions are not encoded: add the folder again."
        )
    if request.separator is not None and request.labels is None:
        raise ValueError("A separator is for the column of labels, and none was named.")
    if (model := request.model) is None:
        return
    if isinstance(model, str):
        raise TypeError(f"model is a model such as MDLL(). For a column, say labels={model!r}.")
    check_estimator(model)
    if stored_name(type(model)) is None:
        raise TypeError(
            f"A collection cannot store a {type(model).__name__}: its files hold arrays, never "
            "code. Use one of xmodal's models, or fit Adapter(model) and index its embeddings."
        )
    if capabilities_of(model).labels == "required" and request.labels is None:
        raise ValueError(f"{type(model).__name__} needs labels: name their column with labels=.")


def _tag_notes(column: str | None, tags: dict[int, list[str]]) -> list[str]:
    if column is None:
        return []
    counts = Counter(tag for its in tags.values() for tag in its)
    if len(counts) < 2 or max(counts.values()) < 2:
        cause = "has only one value" if len(counts) < 2 else "has no value that two photos share"
        raise ValueError(f"The column {column!r} {cause}, so there is nothing to learn from it.")
    commonest = ", ".join(repr(tag) for tag, _ in counts.most_common(3))
    return [f"The column {column!r} has {len(counts):,} labels, such as {commonest}."]


def _are_aligned(examples: Examples) -> bool:
    """Whether a user's own features share a space, and not only a width."""
    if not (captions := examples.kinds == Kind.CAPTION).any():
        return True  # tags are then means of photos
    views, _ = examples.pairs(examples.train, captions)
    return are_aligned([Rows(views[name], name) for name in VIEWS])


def _methods(request: Arguments, adapts: bool, work: Work) -> list[Estimator]:
    """The models to choose from. A space that works is only adapted, and never replaced."""
    methods: list[Estimator]
    if request.model is not None:
        model = clone(request.model)
        if adapts and isinstance(model, Contrastive) and model.init == "auto":
            model.set_params(init="identity")  # however wrong the captions are
        fades = isinstance(model, Adapter) or getattr(model, "init", None) == "identity"
        return [Adapter(model, n_threads=work.n_threads) if adapts and not fades else model]
    if not adapts:
        methods = [Contrastive()]
    elif request.labels is None:
        methods = [Adapter()]
    else:
        methods = [Adapter(), Adapter(SemanticMatching()), Adapter(MDLL())]
    return [set_throughout(m, n_threads=work.n_threads, verbose=work.verbose) for m in methods]


def _name(model: Estimator) -> str:
    if isinstance(model, Adapter):
        return models.KERNEL_RIDGE if model.model is None else type(model.model).__name__
    return type(model).__name__


def _left_out(trial: tuning.Trial, setting: tuning.Setting) -> list[Check]:
    """What a method does to words and subjects that it never saw, against no learning."""
    scores = trial.scores(setting)
    return checks.compared({n: scores[n] for n in LEFT_OUT if n in scores}, trial.untrained)


def _passes(found: list[Check]) -> bool:
    """The left-out checks compare with no learning, so they show no gain on a stored model."""
    better = any(check.outcome == "better" and check.name not in LEFT_OUT for check in found)
    return better and all(check.outcome != "worse" for check in found)


def _refitted(db: Connection, number: int, examples: Examples, work: Work) -> Space:
    """A stored model's method and settings, on the photos that the new model learns from."""
    try:
        model = tuning.fit_on_all(models.read_model(db, number, work), examples)
    except ValueError as error:
        raise ValueError(
            "The stored model learned from the photos to hold out, and cannot be fitted again "
            f"without them ({error}) Undo it first, or hold out other photos."
        ) from error
    return Space.of(model, models.record_of(db, number).get("feedback", 0.0))


def _check_unchecked(
    db: Connection,
    number: int,
    judge: "_Judge",
    folds: list[tuning.SubjectFold],
    leaked: bool,
    work: Work,
) -> str:
    """Check a model that release 0.2 stored, and record whether search may use it."""
    model = models.read_model(db, number, work)
    trial = tuning.Trial(model, judge.examples)
    for fold in folds[:1]:
        trial.add(fold)
    space = _refitted(db, number, judge.examples, work) if leaked else Space.of(model)
    found = judge.compare(space, judge.untrained, _left_out(trial, tuning.Setting()))
    kept = _passes(found)
    models.amend(db, number, {"kept": kept, "checks": list(map(asdict, found))})
    if kept:
        return "The model stored by xmodal 0.2 passed the checks, so it is the one to beat."
    worse = [f"is worse on {c.name.lower()}" for c in found if c.outcome == "worse"]
    cause = worse[0] if worse else "is no better"
    return f"The model stored by xmodal 0.2 is not used: against no learning, it {cause}."


class _Judge:
    """The held-out photos and the user's verdicts, on which no setting was chosen."""

    def __init__(self, examples: Examples, judged: list[checks.Judged], shared: bool) -> None:
        self.examples, self.judged, self.untrained = examples, judged, Space(shared=shared)
        self.searches = checks.held_out_searches(examples)
        self.has_captions = checks.CAPTIONS in self.searches.names

    def scores(self, space: Space) -> Scores:
        by_verdict = checks.verdict_scores(space, self.judged, self.searches.photos)
        return self.searches.scores(space) | by_verdict

    def compare(self, new: Space, old: Space, left_out: list[Check]) -> list[Check]:
        found = checks.compared(self.scores(new), self.scores(old)) + left_out
        return sorted(found, key=lambda check: check.name == checks.VERDICTS)

    def beats_chance(self, new: Space) -> bool:
        """Whether the model clearly beats chance. With useless captions, a gain is mere luck."""
        scores, chance = self.searches.scores(new), self.searches.scores(Space(shared=False))
        return any(beats(scores[name], chance[name], BEST_OF_MANY) for name in scores)

    def headline(self, space: Space) -> float:
        """The mean recall between captions and photos or, with no captions, the labels' MAP."""
        if not self.has_captions:
            return float(np.mean(self.searches.scores(space).get(checks.LABELS, 0.0)))
        views, _ = self.examples.pairs(self.examples.held, self.examples.kinds == Kind.CAPTION)
        return float(evaluate(_AsModel(space), views, verbose=False).mean_recall)


class _AsModel:
    """A space as `evaluate` takes it. With no shared space it ties every pair: chance."""

    view_names_ = VIEWS

    def __init__(self, space: Space) -> None:
        self.space, self.metric = space, space.metric

    def transform(self, X: Any, view: int | str | None = None) -> Any:
        if view is None:
            return [self.transform(X[name], name) for name in VIEWS]
        if self.space.transform is None and not self.space.shared:
            return np.zeros((X.shape[0], 1))
        return self.space.embed(np.asarray(X), view if isinstance(view, str) else VIEWS[view])
