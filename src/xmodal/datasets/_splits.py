"""Choosing rows: the commonest labels, and the training and test sets."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.groups import find_groups
from xmodal._core.labels import encode_labels, share_names
from xmodal._core.leaks import declare_copies, require_held_out
from xmodal._core.on_disk import join, take_rows
from xmodal._core.repeated import IndirectView, Repeated
from xmodal._core.rows import Rows
from xmodal._core.views import Views
from xmodal._core.work import Work
from xmodal._tables.matching import first_rows
from xmodal.datasets._assemble import Assembled, marked
from xmodal.datasets._dataset import Part
from xmodal.datasets._distributed import on_workers
from xmodal.datasets._formats.arrays import Array, listing, may_repeat
from xmodal.datasets._names import side_of
from xmodal.datasets._request import ReadRequest

_HOW_TO_SPLIT = "Keep each item whole, as split=0.25 does, or pass allow_leak=True."
#: This many training rows are looked for among the test rows.
_SAMPLE = 1 << 14
_HEAD = 1 << 20


def choose_rows(
    found: Assembled, request: ReadRequest, random_state: Any, allow_leak: bool, notes: list[str]
) -> tuple[dict[str, Part], dict[int, str] | None]:
    """Apply the requested split and labels. A separately stored validation part is kept."""
    parts, names, split = dict(found.parts), found.label_names, request.split
    apart = {"validation": parts.pop("validation")} if {"train", "validation"} <= {*parts} else {}
    masks = found.masks if request.keeps_split or isinstance(split, str) else {}
    if masks or not request.keeps_split:
        parts = {"all": _pool(parts, notes)}
    if isinstance(split, np.ndarray):
        masks = _given_masks(split, len(parts["all"]), found.items)
    train = parts.get("train")
    if masks:
        whole, rows = parts["all"], _marked_rows(masks, notes)
        parts = {key: subset(whole, numbers) for key, numbers in rows.items()}
        if "train" in rows and not allow_leak:
            _require_whole_items(whole, rows)
            train = subset(with_copies(whole, request.distributed), rows["train"])
    elif split is not None and request.keeps_split and len(parts) == 1:
        raise ValueError("It has no official split. Give a share of test rows, as in split=0.25.")
    if train is not None and not allow_leak:
        _require_new_rows(train, parts, request.distributed)
    parts = parts | apart
    if request.top_labels is not None:
        parts, names = _top_labels(parts, names, request.top_labels, notes)
    if isinstance(split, int | float) and split is not False:
        groups = _groups(whole := parts.pop("all"), request.distributed)
        parts = _at_random(whole, groups, split, random_state, notes) | parts
    return parts, names


def _given_masks(split: np.ndarray, n_rows: int, items: Any) -> dict[str, np.ndarray]:
    """Turn the user's mask into masks of rows. It may have an entry for each photo instead."""
    masks = marked(Array("split", split, "split"), "all")
    if len(split) != n_rows and (items is None or not items.max() < len(split) < n_rows):
        raise ValueError(f"split has {len(split):,} values, and is no mask of the {n_rows:,} rows.")
    return masks if len(split) == n_rows else {key: mask[items] for key, mask in masks.items()}


def _marked_rows(masks: dict[str, np.ndarray], notes: list[str]) -> dict[str, np.ndarray]:
    """The rows of each part. One mask implies its opposite, and the key "" means no part."""
    if len(masks) == 1:
        masks = masks | {"train" if "test" in masks else "test": ~next(iter(masks.values()))}
    rows = {key: np.flatnonzero(mask) for key, mask in masks.items() if key and mask.any()}
    if len(rows) < 2 and "" not in masks:
        raise ValueError("The split leaves no training or no test rows. Pass split=False.")
    if {"train", "test"} <= rows.keys() and (masks["train"] & masks["test"]).any():
        raise ValueError("The split puts some rows in both the training and the test set.")
    if left := np.count_nonzero(~np.any([masks[key] for key in rows], axis=0)):
        notes.append(f"{left:,} rows are in neither the training nor the test set")
    return rows


def _require_whole_items(part: Part, rows: dict[str, np.ndarray]) -> None:
    """Refuse a split that divides an item, as known from `Repeated` or from repeated ids."""
    train, items = rows["train"], _declared(part)
    held_out = np.concatenate([rows.get(key, []) for key in ("test", "validation")]).astype(int)
    if items is None and (by_id := _by_id(part)) is not None:
        items = by_id if len(np.unique(by_id[train])) < len(train) else None
    if items is not None and (both := np.intersect1d(items[train], items[held_out])).size:
        raise ValueError(
            f"The split puts {len(both):,} items both in and out of training, so their scores "
            f"would be too high. {_HOW_TO_SPLIT}"
        )


def _require_new_rows(train: Part, parts: dict[str, Part], distributed: bool) -> None:
    """Compare the features themselves, which shows copies that nothing declares."""
    held_out = {key: parts[key] for key in ("test", "validation") if key in parts}
    if train.views is None or not held_out:
        return
    trained: Any = with_copies(train, distributed).views
    for key, part in held_out.items():
        views: Any = (on_workers(part) if distributed else part).views
        require_held_out(trained, views, Work(), f"the {key} rows", _HOW_TO_SPLIT, _SAMPLE)


def with_copies(part: Part, distributed: bool) -> Part:
    """The part, with a view declared as repeated if its items have two rows or more on average.

    Many photos may share a stock caption, so copies count only in the view that can be the photos'.
    """
    if (views := part.views) is None or any(isinstance(v, IndirectView) for v in views.arrays):
        return part
    if _groups(part, distributed) is None:
        return part
    read: Any = on_workers(part) if distributed else part
    found = declare_copies(read.views, Work(), read.labels, sure=True)
    photos = [name for name in views.names if side_of(name) == "image"]
    photos = photos or [name for name in views.names if side_of(name) != "text"]
    declared = {name: views[name] for name in views.names}
    for name in (name for name in photos if isinstance(found[name], Repeated)):
        declared[name] = Repeated._of(views[name], found[name].index)
    return replace(part, views=Views(declared))


def repeated_views(part: Part, distributed: bool) -> list[bool]:
    """For each view, whether its items stand in several rows. The first million rows decide."""
    head = subset(part, np.arange(_HEAD)) if len(part) > _HEAD else part
    views: Any = with_copies(head, distributed).views
    return [Rows(view, "A view").index is not None for view in views.arrays]


def _declared(part: Part) -> np.ndarray | None:
    """Each row's item, in the first view that is repeated."""
    arrays = () if part.views is None else part.views.arrays
    indexes = (Rows(array, "A view").index for array in arrays if isinstance(array, IndirectView))
    return next((index for index in indexes if index is not None), None)


def subset(part: Part, rows: np.ndarray) -> Part:
    views = part.views
    if views is not None:
        views = Views({name: take_rows(views[name], rows) for name in views.names})
    labels, ids = (None if v is None else take_rows(v, rows) for v in (part.labels, part.ids))
    return Part(views, labels, ids, {name: paths[rows] for name, paths in part.images.items()})


def _pool(parts: dict[str, Part], notes: list[str]) -> Part:
    """Join all the parts. A training set is left out if there is a gallery that contains it."""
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


def _at_random(
    part: Part, groups: np.ndarray | None, size: float, random_state: Any, notes: list[str]
) -> dict[str, Part]:
    """Draw the test rows. The rows of a group go where the first of them goes."""
    declared = _declared(part)
    counted: Any = slice(None) if declared is None else np.unique(first_rows(declared))
    n_counted = len(part) if declared is None else len(counted)
    n_test = size if isinstance(size, int) else round(size * n_counted)
    order = np.random.default_rng(random_state).permutation(len(part))
    is_test = np.zeros(len(part), bool)
    if groups is None:
        is_test[order[:n_test]] = True
    else:
        first = first_rows(groups)
        weights = np.bincount(first[counted], minlength=len(part))[order]
        is_test[order[np.cumsum(weights) - weights / 2 <= n_test]] = True
        is_test = is_test[first]
    del order
    if is_test.all() or not is_test.any():
        units = f"{len(part):,} rows"
        units = units if groups is None else f"{len(np.unique(groups)):,} groups of rows"
        raise ValueError(f"split={size} leaves no training or no test rows among {units}.")
    whole = "" if groups is None else "; rows that share an item stay together"
    drawn = f"{is_test[counted].sum():,} test {'rows' if declared is None else 'items'} at random"
    notes.append(f"split: {drawn}, with random_state={random_state}{whole}")
    rows = {"train": ~is_test, "test": is_test}
    return {key: subset(part, np.flatnonzero(mask)) for key, mask in rows.items()}


def _groups(part: Part, distributed: bool) -> np.ndarray | None:
    """The rows that show one item: as declared, as copies in a view, or else by a repeated id."""
    if part.views is None:
        return None
    try:
        views = [Rows(array, "A view") for array in part.views.arrays]
        if distributed:
            remote: Any = on_workers(part).views
            local, views = views, [Rows(array, "A view") for array in remote.arrays]
            for view, own in zip(views, local, strict=True):
                view.resident = own.resident  # it decides which rows are sampled for copies
        # A saved model remembers its split by the seed, so a few stray copies must not move it.
        groups = find_groups(views, Work(), thorough=False)
    except ValueError:  # a NaN, which the model will point out
        groups = _declared(part)
    return _by_id(part) if groups is None else groups


def _by_id(part: Part) -> np.ndarray | None:
    """Ids that were left on disk are those of `xmodal encode`, which all differ."""
    if not isinstance(part.ids, np.ndarray) or not may_repeat(part.ids):
        return None
    first = first_rows(part.ids)
    return first if len(part) ** 0.5 < len(np.unique(first)) < len(part) else None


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
            chosen[key] = subset(_with_labels(part, matrix, labels.positional, kept), rows)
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
