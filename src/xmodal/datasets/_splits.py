"""Choosing rows: the commonest labels, and the training and test sets."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.groups import find_groups
from xmodal._core.labels import encode_labels, share_names
from xmodal._core.repeated import Repeated
from xmodal._core.rows import Rows, dense
from xmodal._core.views import Views
from xmodal._core.work import Work
from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.on_disk import join, take_rows
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing, warn
from xmodal.datasets._guess.links import first_rows
from xmodal.datasets._guess.markers import marked_rows, marks_photos, rows_by_id
from xmodal.datasets._parts import Parts


def choose_rows(found: Parts, request: Request, random_state: Any, notes: list[str]) -> Parts:
    """The parts that were asked for. A validation part that has its own variables stays apart."""
    parts, names, split, markers = (
        dict(found.parts),
        found.label_names,
        request.split,
        found.markers,
    )
    apart = (
        {"validation": parts.pop("validation")}
        if "train" in parts and "validation" in parts
        else {}
    )
    if isinstance(split, np.ndarray):
        markers = {"all": Variable("split", split)}
    if markers or not request.keeps_split:
        parts = {"all": _pool(parts, notes)}
    if markers:
        parts = _marked(parts["all"], markers, found.photos, split is not None, notes)
    elif split is not None and request.keeps_split and len(parts) == 1:
        raise ValueError("It has no official split. Give a share of test rows, as in split=0.25.")
    elif {"train", "test"} <= parts.keys():
        _doubt_overlap(parts["train"], parts["test"])
    parts = parts | apart
    if request.top_labels is not None:
        parts, names = _top_labels(parts, names, request.top_labels, notes)
    if isinstance(split, int | float) and split is not False:
        parts = _at_random(parts.pop("all"), split, random_state, notes) | parts
    return replace(found, parts=parts, label_names=names)


def _marked(
    part: Part, markers: dict[str, Variable], photos: Any, trusted: bool, notes: list[str]
) -> dict[str, Part]:
    """The parts that words, masks or lists give. With several captions, they may be of photos."""
    rows = rows_by_id(markers, part.ids)
    if rows is None and photos and marks_photos(markers, photos[1], len(part)):
        chosen = marked_rows(markers, photos[1], trusted)
        rows = {key: np.flatnonzero(np.isin(photos[0], items)) for key, items in chosen.items()}
    rows = marked_rows(markers, len(part), trusted) if rows is None else rows
    if left := len(part) - len(np.unique(np.concatenate(list(rows.values())))):
        notes.append(f"{left:,} rows are in neither the training nor the test set")
    items = _declared(part)
    held_out = np.concatenate([rows.get(key, []) for key in ("test", "validation")]).astype(int)
    if (
        items is not None
        and (both := np.intersect1d(items[rows.get("train", [])], items[held_out])).size
    ):
        fault = f"{listing(markers.values())} puts {len(both):,} items both in and out of training"
        if photos:
            raise ValueError(f"{fault}. Give all the rows of an item the same part.")
        warn(f"{fault}, so scores on those are too high. A random split keeps items whole.")
    return {key: _subset(part, numbers) for key, numbers in rows.items() if len(numbers)}


def _doubt_overlap(train: Part, test: Part) -> None:
    """Warn if separate files hold one photo's captions. Their ids alone may meet by chance."""
    if train.ids is None or test.ids is None or train.views is None or test.views is None:
        return
    for name in (name for name in train.views.names if isinstance(train.views[name], Repeated)):
        ids = train.ids.astype(str), test.ids.astype(str)
        both, ours, theirs = np.intersect1d(*ids, return_indices=True)
        if len(both) and np.array_equal(
            train.views[name][ours[:1]], dense(test.views[name][theirs[:1]])
        ):
            warn(
                f"The training and test parts share {len(both):,} of their items, such as "
                f"{str(both[0])!r}, so scores on those are too high. A random split keeps "
                "items whole."
            )


def _declared(part: Part) -> np.ndarray | None:
    """Each row's item, in the first view that is repeated."""
    arrays = () if part.views is None else part.views.arrays
    return next((array.index for array in arrays if isinstance(array, Repeated)), None)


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
    """Rows that share an item go where the first of them goes."""
    declared, groups = _declared(part), _groups(part)
    first = np.arange(len(part)) if groups is None else first_rows(groups)
    counted = np.arange(len(part)) if declared is None else np.unique(first_rows(declared))
    unit = "rows" if declared is None else "items"
    n_test = size if isinstance(size, int) else round(size * len(counted))
    order = np.random.default_rng(random_state).permutation(len(part))
    weights = np.bincount(first[counted], minlength=len(part))[order]
    is_test = np.isin(first, order[np.cumsum(weights) - weights / 2 <= n_test])
    if is_test.all() or not is_test.any():
        whole = (
            "" if groups is None else f", in {len(np.unique(first)):,} groups that share an item"
        )
        raise ValueError(
            f"split={size} leaves no training or no test rows among {len(part):,}{whole}."
        )
    whole = "" if groups is None else "; rows that share an item stay together"
    drawn = f"{is_test[counted].sum():,} test {unit} at random"
    notes.append(f"split: {drawn}, with random_state={random_state}{whole}")
    rows = {"train": ~is_test, "test": is_test}
    return {key: _subset(part, np.flatnonzero(mask)) for key, mask in rows.items()}


def _groups(part: Part) -> np.ndarray | None:
    """The rows that show one item: as declared, as copies in a view, or else by a repeated id."""
    if part.views is None:
        return None
    try:
        # A saved model remembers its split by the seed, so a few stray copies must not move it.
        views = [Rows(array, "A view") for array in part.views.arrays]
        groups = find_groups(views, Work(), thorough=False)
    except ValueError:  # a NaN, which the model will point out
        groups = _declared(part)
    if groups is None and part.ids is not None:
        first = first_rows(part.ids)
        return first if len(part) ** 0.5 < len(np.unique(first)) < len(part) else None
    return groups


def _top_labels(
    parts: dict[str, Part], names: dict[int, str] | None, count: int, notes: list[str]
) -> tuple[dict[str, Part], dict[int, str] | None]:
    """Keep the commonest labels, in their old order, and the rows that have one of them."""
    parts = {k: p for k, p in parts.items() if k != "validation" or p.labels is not None}
    if any(part.labels is None for part in parts.values()):
        raise ValueError("top_labels needs labels, and there are none.")
    encoded = share_names([encode_labels(part.labels) for part in parts.values()])
    voting = [y for key, y in zip(parts, encoded, strict=True) if key != "validation"] or encoded
    totals = sum(labels.counts @ labels.sets.astype(np.int64) for labels in voting)
    if count > len(encoded[0].names):
        raise ValueError(f"top_labels is {count}, but there are {len(encoded[0].names)} labels.")
    top = np.sort(np.argsort(-totals, kind="stable")[:count])
    kept, chosen = encoded[0].names[top].tolist(), {}
    for (key, part), labels in zip(parts.items(), encoded, strict=True):
        matrix = sparse.csr_array(labels.matrix()[:, top])
        rows = np.flatnonzero(np.diff(matrix.indptr))
        if len(rows):
            chosen[key] = _subset(_with_labels(part, matrix, labels.positional, kept), rows)
        elif key != "validation":
            raise ValueError(f"No {key} row has one of the {count} commonest labels.")
    shown = kept if names is None else [names[label] for label in kept]
    dropped = sum(map(len, parts.values())) - sum(map(len, chosen.values()))
    notes += [f"kept the labels {listing(shown, 21)}; dropped {dropped:,} rows with none of them"]
    if names is not None:
        names = dict(zip(range(count) if encoded[0].positional else kept, shown, strict=True))
    return chosen, names


def _with_labels(part: Part, matrix: Any, positional: bool, kept: list) -> Part:
    if positional:
        return replace(part, labels=matrix.toarray().view(np.uint8))
    if part.labels is not None and any(isinstance(row, set) for row in part.labels[:1]):
        return replace(part, labels=np.array([row.intersection(kept) for row in part.labels]))
    return part
