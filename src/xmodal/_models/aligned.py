"""The warning that a model has made aligned views worse than they were."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from xmodal._core.labels import Labels, encode_labels
from xmodal._core.rows import Rows
from xmodal._solvers.alignment import are_aligned
from xmodal._solvers.pairs import Pairs

#: With fewer items than this nothing can be held out, and nothing useful learned.
LEAST_ITEMS = 12
#: A fit on more pairs than this is judged on its own training items, which flatter it little.
MAX_REFIT = 10_000
#: The most items that are scored.
MAX_SCORED = 500
#: The fall in MAP that is worth a warning, and its standard errors.
FALL, ERRORS = 0.01, 1.5


def warn_if_worse(model: Any, views: Sequence[Rows], y: Any) -> None:
    """Compare a model that was just fitted with the plain cosine, by labels if it needs them.

    Views that are not aligned cost a test on a sample at most. A small fit on aligned ones is
    repeated on three quarters of its items, as it finds its own training pairs whatever it learned.
    """
    if not are_aligned(views):
        return
    labels = encode_labels(y) if model.__sklearn_tags__().target_tags.required else None
    pairs, name = Pairs.of(views, labels), type(model).__name__
    order = pairs.group_order(np.random.default_rng(0))
    n_items = int(order.max()) + 1
    if n_items < LEAST_ITEMS:
        harm = f"{n_items} items are too few for {name} to learn anything as good"
    else:
        held = order < min(max(n_items // 4, 6), MAX_SCORED)
        judged = model if len(pairs) > MAX_REFIT else _refitted(model, pairs[~held])
        rows = np.flatnonzero(held)[np.unique(order[held], return_index=True)[1]]
        if judged is None or not (maps := _fall(judged, pairs[np.sort(rows)])):
            return
        harm = f"{name} makes them worse: on {len(rows)} items, MAP falls from {maps}"
    warnings.warn(
        f"The views are aligned already, and {harm}. Compare their rows by cosine as they are, or "
        "use Contrastive or AutoModel, which change them only for the better.",
        stacklevel=5,
    )


def _labels(pairs: Pairs) -> Labels | None:
    return None if pairs.labels is None else pairs.labels[pairs.rows]


def _refitted(model: Any, pairs: Pairs) -> Any:
    copy = clone(model)
    saving = [name for name in copy.get_params() if name.rpartition("__")[2] == "checkpoint"]
    views = dict(zip(model.view_names_, pairs.paired(), strict=True))
    with warnings.catch_warnings(action="ignore"):
        try:
            return copy.set_params(**dict.fromkeys(saving)).fit(views, _labels(pairs))
        except ValueError:  # some parameter needs all the rows
            return None


def _fall(model: Any, pairs: Pairs) -> str:
    """The MAP before and after, in words, if it clearly falls."""
    from xmodal._solvers.held_out import margin, precisions

    given = [view.load() for view in pairs.paired()]
    embedded = [model.transform(block, view=position) for position, block in enumerate(given)]
    before = precisions(given, _labels(pairs), "cosine")
    after = precisions(embedded, _labels(pairs), model.metric)
    worse = before.mean() - after.mean() > FALL and margin(before, after, ERRORS) > 0
    return f"{before.mean():.2f} to {after.mean():.2f}" if worse else ""
