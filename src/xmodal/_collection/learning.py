"""Learning from the captions, judged on photos that the model never saw."""

import warnings
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xmodal._collection import models
from xmodal._collection.filters import Where, column_values, passing
from xmodal._collection.store import Connection
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work

#: The fewest captioned photos to learn from and judge on; the share held out, and the most.
LEAST_PHOTOS, HELD_SHARE, MOST_HELD = 10, 0.2, 1000
#: A caption is compared with about this many photos. It is suspect if this share beat its own.
RIVALS, SUSPECT_SHARE = 2000, 0.2


class Suspect(NamedTuple):
    """A caption that looks wrong: `beaten_by` is the share of photos that fit it better."""

    id: str
    caption: str | None
    beaten_by: float


@dataclass
class Learned:
    """What `Collection.learn` did. Scores are mR on the held-out photos, as fractions."""

    before: float
    #: The score of search from now on: the candidate's if it was kept, or else `before`.
    after: float
    candidate: float
    untrained: float
    kept: bool
    n_train: int
    n_held_out: int
    #: How the held-out photos were chosen.
    held_out: str
    suspects: list[Suspect] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        verdict = (
            "Search now uses the new model."
            if self.kept
            else "That is no better, or within chance: nothing changed."
        )
        return (
            f"Learned from {self.n_train:,} photos. Mean recall (mR) on {self.n_held_out:,} "
            f"held-out photos ({self.held_out}):\n"
            f"{100 * self.before:.1f} before, {100 * self.candidate:.1f} with the new model. "
            f"{verdict}"
        )


class Pairs:
    """The distinct photos that have encoded captions, and those captions."""

    def __init__(self, db: Connection) -> None:
        self.db = db
        self.captions: dict[bytes, list[tuple[int, str, str | None, bytes]]] = defaultdict(list)
        for key, *caption in db.execute(
            "SELECT items.key, number, id, text, captions.key FROM items "
            "JOIN captions ON item = number WHERE captions.key IN (SELECT key FROM vectors) "
            "ORDER BY number, position"
        ):
            self.captions[key].append(tuple(caption))

    def among(self, numbers: np.ndarray) -> list[bytes]:
        """The keys of those of these items that have captions, in an order that looks random."""
        wanted = set(numbers.tolist())
        return sorted(k for k, its in self.captions.items() if any(c[0] in wanted for c in its))

    def arrays(self, keys: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The photos' vectors, their captions' vectors, and each caption's row of the first."""
        owner = np.repeat(np.arange(len(keys)), [len(self.captions[key]) for key in keys])
        texts = self.db.vectors(caption[3] for key in keys for caption in self.captions[key])
        return self.db.vectors(keys), texts, owner

    def views(self, keys: list[bytes]) -> Any:
        from xmodal._core.repeated import Repeated
        from xmodal._core.views import Views

        photos, texts, owner = self.arrays(keys)
        return Views(image=Repeated(photos, owner), text=texts)


class _Untrained:
    """The encoder's own vectors as a model. With no shared space it ties every pair: chance."""

    metric, view_names_ = "cosine", ("image", "text")

    def __init__(self, shared: bool) -> None:
        self.shared = shared

    def transform(self, X: Any, view: Any = None) -> Any:
        if view is None:
            return [self.transform(array, name) for name, array in enumerate(X.arrays)]
        return np.asarray(X) if self.shared else np.zeros((X.shape[0], 1))


def learn(
    db: Connection, work: Work, model: Any, where: Where | None, test: Where | None
) -> Learned:
    """Fit `model`, and put it in use if it beats the one that is."""
    from sklearn.base import clone

    from xmodal._evaluation.evaluate import evaluate
    from xmodal._models.contrastive import Contrastive

    pairs, number = Pairs(db), models.latest(db)
    if late := db.value("SELECT count(*) FROM captions WHERE key NOT IN (SELECT key FROM vectors)"):
        warnings.warn(
            f"Indexing was cut short, so {late:,} captions are left out: add the folder again.",
            stacklevel=3,
        )
    train, held, how = _divide(pairs, models.seen_by(db, number), where, test)
    if model is None:  # an encoder's own space is the start, however wrong the captions are
        init = "identity" if db.setting("shared_space") else "auto"
        model = Contrastive(init=init, n_threads=work.n_threads, verbose=work.verbose)
    model = clone(model).fit(pairs.views(train))
    if model.metric not in ("cosine", "dot"):
        raise ValueError(f"A collection needs cosine or dot scores, not {model.metric} distance.")
    views = pairs.views(held)

    def score(each: Any) -> float:
        return float(evaluate(each, views, n_threads=work.n_threads, verbose=False).mean_recall)

    untrained, candidate = score(_Untrained(db.shared_space())), score(model)
    before = untrained if number is None else score(models.read_model(db, number, work))
    to_beat = before + 1e-9
    if db.shared_space() and not getattr(model, "aligned_", False):
        # With useless captions all scores are near chance, and luck must not replace a good space.
        chance = score(_Untrained(False))
        to_beat = max(to_beat, chance + 2 * (chance * (1 - chance) / len(held)) ** 0.5)
    kept = candidate > to_beat
    report = Learned(
        before,
        candidate if kept else before,
        candidate,
        untrained,
        kept,
        len(train),
        len(held),
        how,
    )
    if kept:
        models.push(db, model, train, {k: v for k, v in asdict(report).items() if k != "suspects"})
    return report


def _divide(
    pairs: Pairs, seen: set[bytes], where: Where | None, test: Where | None
) -> tuple[list[bytes], list[bytes], str]:
    """The photos to learn from, those to hold out, and how these were chosen."""

    def chosen(condition: Where | None) -> list[bytes]:
        return pairs.among(passing(pairs.db, condition))

    pool = chosen(where)
    splits = column_values(pairs.db, "split", required=False).values()
    parts = list({part for its in splits for part in its if part.lower() == "test"})
    if test is None and where is None and parts and 0 < len(chosen({"split": parts})) < len(pool):
        test = {"split": parts[0] if len(parts) == 1 else parts}
    if test:
        held, how = chosen(test), ", ".join(f"{name}={value}" for name, value in test.items())
    else:  # the photos that the model in use did not learn from go first
        n_held = min(round(HELD_SHARE * len(pool)), MOST_HELD)
        held, how = sorted(pool, key=lambda key: key in seen)[:n_held], "chosen at random"
    train = sorted(set(pool) - set(held))
    if min(len(train), len(held)) < 2 or len(train) + len(held) < LEAST_PHOTOS:
        raise ValueError(
            f"Learning needs at least {LEAST_PHOTOS} photos with captions, two or more on each "
            f"side, but there are {len(train)} to learn from and {len(held)} to hold out."
        )
    if leaked := len(seen.intersection(held)):
        warnings.warn(
            f"The model in use learned from {leaked:,} of the held-out photos, which flatters its "
            "score. Undo it first for a fair comparison.",
            stacklevel=4,
        )
    return train, held, how


def find_suspects(db: Connection, model: Any, work: Work) -> list[Suspect]:
    """The captions that fit many photos better than their own, worst first."""
    from xmodal._core.matrices import unit_rows

    def embedded(vectors: np.ndarray, view: str) -> np.ndarray:
        rows = models.embed(model, vectors, view)
        return rows if model and model.metric == "dot" else unit_rows(rows).astype(np.float32)

    pairs, found = Pairs(db), []
    if not (keys := sorted(pairs.captions)):
        return []
    rivals = embedded(db.vectors(keys[:RIVALS]), "image")
    blocks = split(len(keys), block_rows(4 * RIVALS))
    with work.bar("Checking captions", len(blocks)) as step:
        for block in blocks:
            photos, texts, owner = pairs.arrays(keys[block])
            texts = embedded(texts, "text")
            own = np.einsum("ij,ij->i", texts, embedded(photos, "image")[owner])
            shares = (texts @ rivals.T > (own + 1e-5 * np.abs(own))[:, None]).mean(axis=1)
            captions = [caption for key in keys[block] for caption in pairs.captions[key]]
            found += [
                Suspect(name, text, share)
                for (_, name, text, _), share in zip(captions, shares.tolist(), strict=True)
                if share > SUSPECT_SHARE
            ]
            step()
    return sorted(found, key=lambda suspect: (-suspect.beaten_by, suspect.id))
