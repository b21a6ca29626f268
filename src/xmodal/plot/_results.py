"""A grid of queries and what they find."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xmodal._core.params import check_int
from xmodal._core.pictures import thumbnail
from xmodal._core.views import Views, matched, view_position
from xmodal._evaluation.distinct import ItemListing
from xmodal._search.index import Index
from xmodal.plot._style import COLOURS, GREY, axes, literal

#: Edge and fill of a query, a relevant result and another result.
_QUERY, _HIT, _MISS = (GREY, "#f2f2f2"), (COLOURS[2], "#e3f5ee"), (COLOURS[1], "#fceee4")
#: The side of a cell, and the extra space after the queries, where cells are 1 apart.
_SIDE, _GAP = 0.76, 0.25
_THUMBNAIL = 160


def top_results(
    model: Any,
    views: Any,
    labels: Any = None,
    *,
    direction: tuple[int | str, int | str] = (0, 1),
    rows: Sequence[int] | None = None,
    k: int = 6,
    ids: Any = None,
    images: Mapping[str, Any] | None = None,
    label_names: Mapping[Any, str] | None = None,
    ax: Any = None,
) -> Any:
    """A row for each query, followed by its best results and their scores.

    A relevant result, which shares a label or without labels is a pair of the query, has a green
    frame and a tick. An item is shown by its image, or else by its labels and id.

    Parameters
    ----------
    model : fitted model, or a fitted search over one
    views : Views, list or dict
        The items. The queries are among them, and all of them are searched.
    labels : array, sparse matrix or list of sets, optional
        They decide which results are relevant.
    direction : (query view, gallery view)
        Which view searches which, by names or positions.
    rows : list of int, optional
        The queries. By default five, evenly spaced. Of a `Repeated` view, they count its items.
    k : int
        The results of each.
    ids : array, optional
        A name for each item.
    images : dict, optional
        From a view's name to each item's image: a path, or an array of height × width (× 3). A data
        set that was read from image folders has this as `images`.
    label_names : dict, optional
        Names for class ids or label columns.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    model = getattr(model, "best_estimator_", model)
    names, views, images = model.view_names_, Views(views), images or {}
    if set(images) - set(names):
        raise ValueError(f"images must be a dict with keys among {list(names)}.")
    for what, given in {"ids": ids, **{f"images[{n!r}]": v for n, v in images.items()}}.items():
        if given is not None and len(given) != len(views):
            raise ValueError(f"{what} has {len(given)} entries for {len(views)} items.")
    model._known_views(views)
    known = (matched(views, names) or views).arrays
    positions = [view_position(view, names) for view in direction]
    sides = [
        ItemListing.of(known[i], labels, label_names, ids, images.get(names[i])) for i in positions
    ]
    return draw(model, (names[positions[0]], names[positions[1]]), sides, rows, k, ax)


def draw(
    model: Any, direction: tuple[str, str], sides: Sequence[ItemListing], rows: Any, k: int, ax: Any
) -> Any:
    """`top_results`, where the queries and the gallery may be different items."""
    queries, gallery = sides
    n_items = len(queries)
    rows = np.unique(np.linspace(0, n_items - 1, 5, dtype=int)) if rows is None else np.ravel(rows)
    if not len(rows) or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_items:
        raise ValueError(f"rows must be row numbers from 0 to {n_items - 1}.")
    index = Index(model.transform(gallery.features, view=direction[1]), model.metric)
    asked = Views([queries.features])[rows].arrays[0]
    scores, found = index.search(model.transform(asked, view=direction[0]), check_int("k", k))

    width = found.shape[1] + 1 + _GAP
    ax = axes(ax, 1.1 * width, 1.1 * len(rows) + 0.4)
    for y, row in enumerate(rows):
        _cell(ax, 0, y, queries, row, _QUERY, "")
        for rank, (score, item) in enumerate(zip(scores[y], found[y], strict=True), 1):
            if queries.labels is None or gallery.labels is None:
                relevant = item in queries.paired(row, gallery)
            else:
                relevant = not set(queries.labels[row]).isdisjoint(gallery.labels[item])
            figure = f"{score:.3f}" if 0.01 <= abs(score) < 10 else f"{score:.3g}"
            caption = f"{'✓' if relevant else '✗'} {figure}"
            _cell(ax, rank + _GAP, y, gallery, item, _HIT if relevant else _MISS, caption)
    headings = (f"{literal(direction[0], 12)} query", f"best results in {literal(direction[1])}")
    ax.text(_SIDE / 2, -0.08, headings[0], ha="center", va="bottom", fontsize="small")
    ax.text(1 + _GAP, -0.08, headings[1], va="bottom", fontsize="small")
    ax.set(xlim=(-0.1, width - 0.15), ylim=(len(rows), -0.3), aspect="equal")
    ax.set_axis_off()
    return ax


def _cell(
    ax: Any,
    x: float,
    y: float,
    items: ItemListing,
    row: int,
    colours: tuple[str, str],
    caption: str,
) -> None:
    edge, fill = colours
    corners = [x, x + _SIDE, x + _SIDE, x], [y, y, y + _SIDE, y + _SIDE]
    ax.fill(*corners, color=fill, lw=0, zorder=0)
    ax.fill(*corners, fill=False, edgecolor=edge, lw=1.8, zorder=2)
    labels = ", ".join(items.labels[row]) if items.labels else ""
    middle = x + _SIDE / 2, y + _SIDE / 2
    if items.images is None:
        name = f"#{row}" if items.ids is None else np.asarray(items.ids)[row]
        lines = textwrap.wrap(labels, 11, max_lines=3, placeholder="…")
        body = "\n".join(literal(line) for line in lines)
        ax.text(middle[0], middle[1] - 0.08, body, ha="center", va="center", fontsize=7.5)
        bottom = y + _SIDE - 0.1 if body else middle[1]
        ax.text(middle[0], bottom, literal(name, 10), ha="center", va="center", fontsize=6.5)
    else:
        pixels = _pixels(items.images[row])
        tall, wide = _SIDE / 2 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        extent = middle[0] - wide, middle[0] + wide, middle[1] + tall, middle[1] - tall
        ax.imshow(pixels, cmap="gray", extent=extent, zorder=1)
        caption = caption or literal(labels, 13)
    ax.text(middle[0], y + _SIDE + 0.04, caption, ha="center", va="top", fontsize=7.5, color=edge)


def _pixels(image: Any) -> np.ndarray:
    if not isinstance(image, str | os.PathLike):
        return np.asarray(image)
    return np.asarray(thumbnail(image, _THUMBNAIL))
