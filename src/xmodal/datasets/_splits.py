"""Choosing rows: the commonest labels, and the training and test sets."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.labels import encode_labels, share_names
from xmodal._core.views import Views
from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.on_disk import join, take_rows
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing
from xmodal.datasets._guess.names import PARTS, part_named
from xmodal.datasets._parts import Parts


def choose_rows(layout: Parts, request: Request, random_state: Any, notes: list[str]) -> Parts:
    """The layout with the parts that were asked for."""
    parts, names, split = layout.parts, layout.label_names, request.split
    markers = layout.markers
    if isinstance(split, np.ndarray):
        markers = {"all": Variable("split", split)}
    if markers or not request.keeps_split:
        parts = {"all": _pool(parts, notes)}
    if markers:
        rows = _marked_rows(markers, len(parts["all"]), trusted=split is not None)
        if left := len(parts["all"]) - len(np.unique(np.concatenate(list(rows.values())))):
            notes.append(f"{left:,} rows are in neither the training nor the test set")
        parts = {key: _subset(parts["all"], numbers) for key, numbers in rows.items()}
    elif split is not None and request.keeps_split and len(parts) == 1:
        raise ValueError("It has no official split. Give a share of test rows, as in split=0.25.")
    if request.top_labels is not None:
        parts, names = _top_labels(parts, names, request.top_labels, notes)
    if isinstance(split, int | float) and split is not False:
        parts = _at_random(parts["all"], split, random_state, notes)
    return Parts(parts, names, {})


def _subset(part: Part, rows: np.ndarray) -> Part:
    views = part.views
    if views is not None:
        views = Views({name: take_rows(views[name], rows) for name in views.names})
    labels, ids = (None if values is None else values[rows] for values in (part.labels, part.ids))
    return Part(views, labels, ids, {name: paths[rows] for name, paths in part.images.items()})


def _pool(parts: dict[str, Part], notes: list[str]) -> Part:
    """All the items. A training set beside a database is taken to be drawn from it."""
    keys = [key for key in parts if key != "train" or "gallery" not in parts]
    first, *others = pieces = [parts[key] for key in sorted(keys, key="test".__eq__)]
    if not others:
        return first
    notes.append(f"the {' and '.join(keys)} rows are put together")

    def joined(values: list[Any]) -> Any:
        return None if any(value is None for value in values) else join(values, axis=0)

    if first.labels is not None and any(part.labels is None for part in others):
        raise ValueError("Only the training set has labels: keep its split, or pass labels=False.")
    names = () if first.views is None else first.views.names
    views = {name: joined([p.views and p.views[name] for p in pieces]) for name in names}
    images = {name: joined([p.images.get(name) for p in pieces]) for name in first.images}
    return Part(
        Views(views) if views else None,
        joined([part.labels for part in pieces]),
        joined([part.ids for part in pieces]),
        {name: paths for name, paths in images.items() if paths is not None},
    )


def _at_random(part: Part, size: float, random_state: Any, notes: list[str]) -> dict[str, Part]:
    n_test = size if isinstance(size, int) else round(size * len(part))
    if not 0 < n_test < len(part):
        raise ValueError(f"split={size} leaves no training or no test rows among {len(part):,}.")
    order = np.random.default_rng(random_state).permutation(len(part))
    notes.append(f"split: {n_test:,} test rows at random, with random_state={random_state}")
    rows = {"train": order[n_test:], "test": order[:n_test]}
    return {key: _subset(part, np.sort(numbers)) for key, numbers in rows.items()}


def _marked_rows(markers: dict[str, Variable], n_rows: int, trusted: bool) -> dict[str, np.ndarray]:
    """The row numbers of each part, from words, masks or lists of rows."""
    what = listing(markers.values())
    vectors = {key: variable.value for key, variable in markers.items()}
    if any(values.ndim != 1 for values in vectors.values()):
        raise ValueError(f"The split {what} must be a vector.")
    whole = vectors.get("all")
    if whole is not None and whole.dtype.kind in "UO" and len(whole) == n_rows:
        return _by_words(whole, what)
    if whole is not None and not trusted:
        advice = "Name it with split= if 1 marks them, or pass split=False."
        raise ValueError(f"{what} does not say which rows are for training. {advice}")
    return _by_numbers(vectors if whole is None else {"train": whole}, n_rows, what)


def _by_words(values: np.ndarray, what: str) -> dict[str, np.ndarray]:
    words, index = np.unique(values.astype(str), return_inverse=True)
    if unknown := [word for word in words.tolist() if not part_named(word)]:
        raise ValueError(f"{what} holds {unknown[0]!r}, where train or test is expected.")
    named = np.array([part_named(word) for word in words])[index]
    rows = {key: np.flatnonzero(named == key) for key in PARTS if key in named}
    return rows or {"all": np.arange(len(values))}


def _by_numbers(vectors: dict[str, np.ndarray], n_rows: int, what: str) -> dict[str, np.ndarray]:
    if all(len(v) == n_rows and np.isin(v, (0, 1)).all() for v in vectors.values()):
        rows = {key: np.flatnonzero(values) for key, values in vectors.items()}
    else:
        rows = _row_numbers(vectors, n_rows, what)
    if len(rows) == 1:
        rest = np.setdiff1d(np.arange(n_rows), next(iter(rows.values())))
        rows["train" if "test" in rows else "test"] = rest
    rows = {key: rows[key] for key in PARTS if key in rows and len(rows[key])}
    if len(rows) < 2:
        raise ValueError(f"{what} leaves no training or no test rows. Pass split=False.")
    if len(np.intersect1d(rows.get("train", []), rows.get("test", []))):
        raise ValueError(f"{what} puts some rows in both the training and the test set.")
    return rows


def _row_numbers(vectors: dict[str, np.ndarray], n_rows: int, what: str) -> dict[str, np.ndarray]:
    starts = []
    if all(v.dtype.kind in "iu" and len(np.unique(v)) == len(v) > 0 for v in vectors.values()):
        numbers = np.concatenate(list(vectors.values()))
        starts = [s for s in (0, 1) if s <= numbers.min() and numbers.max() < n_rows + s]
    if len(starts) != 1:
        raise ValueError(
            f"{what} is neither a mask of the {n_rows:,} rows nor row numbers that clearly count "
            "from 0 or from 1. Give a mask as split=, or pass split=False."
        )
    return {key: values.astype(np.intp) - starts[0] for key, values in vectors.items()}


def _top_labels(
    parts: dict[str, Part], names: dict[int, str] | None, count: int, notes: list[str]
) -> tuple[dict[str, Part], dict[int, str] | None]:
    """Keep the commonest labels, in their old order, and the rows that have one of them."""
    if any(part.labels is None for part in parts.values()):
        raise ValueError("top_labels needs labels, and there are none.")
    encoded = share_names([encode_labels(part.labels) for part in parts.values()])
    totals = sum(labels.counts @ labels.sets.astype(np.int64) for labels in encoded)
    if count > len(encoded[0].names):
        raise ValueError(f"top_labels is {count}, but there are {len(encoded[0].names)} labels.")
    top = np.sort(np.argsort(-totals, kind="stable")[:count])
    kept, chosen = encoded[0].names[top].tolist(), {}
    for (key, part), labels in zip(parts.items(), encoded, strict=True):
        matrix = sparse.csr_array(labels.matrix()[:, top])
        rows = np.flatnonzero(np.diff(matrix.indptr))
        if not len(rows):
            raise ValueError(f"No {key} row has one of the {count} commonest labels.")
        if labels.positional:
            part = replace(part, labels=matrix.toarray().view(np.uint8))
        elif part.labels is not None and any(isinstance(row, set) for row in part.labels[:1]):
            part = replace(part, labels=np.array([row.intersection(kept) for row in part.labels]))
        chosen[key] = _subset(part, rows)
    shown = kept if names is None else [names[label] for label in kept]
    dropped = sum(map(len, parts.values())) - sum(map(len, chosen.values()))
    notes += [f"kept the labels {listing(shown, 21)}; dropped {dropped:,} rows with none of them"]
    if names is not None:
        names = dict(zip(range(count) if encoded[0].positional else kept, shown, strict=True))
    return chosen, names
