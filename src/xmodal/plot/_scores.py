"""Pictures of retrieval scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xmodal._core.params import check_int
from xmodal._core.text import label_name
from xmodal._core.views import view_position
from xmodal._evaluation.report import Direction, Report
from xmodal.plot._style import COLOURS, FAINT, GREY, MARKERS, arrow, axes, legend, literal

#: Of a report with more directions between views, the first are drawn.
MAX_DIRECTIONS = 6


def precision_recall(
    results: Any, direction: tuple[int | str, int | str] | None = None, *, ax: Any = None
) -> Any:
    """Precision against recall, with the level of chance.

    Parameters
    ----------
    results : report, one of its directions, dict of reports, or comparison
        A report from `xmodal.evaluate` gets a curve for each direction between views, up to six.
        A dict of reports by name, or the result of `xmodal.compare`, gets a curve per model.
    direction : (query view, gallery view), optional
        By names or positions. For several models it is by default the first.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    title, chance, curves = _curves(results, direction)
    ax = axes(ax)
    for number, (name, score, precision, recall) in enumerate(curves):
        turn, colour = divmod(number, len(COLOURS))
        label = f"{name} (MAP {score:.3f})"
        ax.plot(recall, precision, ("-", "--")[turn % 2], color=COLOURS[colour], lw=2, label=label)
    ax.axhline(chance, color=GREY, ls=":", label=f"chance (MAP {chance:.3f})")
    ax.set(xlabel="Recall", ylabel="Precision", title=title, xlim=(0, 1))
    ax.set_ylim(0, min(1.02, 1.15 * ax.get_ylim()[1]))
    ax.grid(color=FAINT)
    legend(ax, **({"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(curves) > 6 else {}))
    return ax


def map_by_label(
    report: Any,
    direction: tuple[int | str, int | str] | None = None,
    *,
    label_names: Mapping[Any, str] | None = None,
    max_labels: int = 30,
    ax: Any = None,
) -> Any:
    """The MAP of the queries that carry each label, best first.

    Parameters
    ----------
    report : report from `xmodal.evaluate`, or one of its directions
    direction : (query view, gallery view), optional
        By default, each direction between views, up to six.
    label_names : dict, optional
        Names for class ids or label columns, such as a data set's `label_names`.
    max_labels : int
        Of more labels, only the best and the worst are shown.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    directions = _directions(report, direction)
    scores = [result.map_by_label() for result in directions]
    labels = [label for label in scores[0] if all(label in other for other in scores)]
    if not labels:
        raise ValueError("MAP by label needs a report that was made with labels.")
    labels.sort(key=lambda label: -sum(other[label] for other in scores))
    title = "MAP by label"
    if len(labels) > check_int("max_labels", max_labels, 2):
        worst = max_labels // 2
        title += f": best {max_labels - worst} and worst {worst} of {len(labels):,}"
        labels = labels[: max_labels - worst] + labels[-worst:]
    table = np.array([[other[label] for label in labels] for other in scores])
    places = np.arange(len(labels))

    ax = axes(ax, height=1.4 + 0.24 * len(labels))
    ax.hlines(places, table.min(axis=0), table.max(axis=0), color="#b8b8b8", lw=2)
    for result, row, colour, marker in zip(directions, table, COLOURS, MARKERS, strict=False):
        ax.plot(row, places, marker, color=colour, label=arrow((result.query, result.gallery)))
    ax.set_yticks(places, [literal(label_name(label, label_names), 24) for label in labels])
    ax.set(xlabel="MAP", title=title, xlim=(0, 1.02), ylim=(len(labels) - 0.4, -0.6))
    ax.grid(color=FAINT)
    legend(ax)
    return ax


def pair_recall(report: Report, *, ax: Any = None) -> Any:
    """The share of queries with a pair in the top k. With one match, precision would be flat."""
    directions = _directions(report, None)
    n_items = min(result.n_gallery for result in directions)
    cuts = np.unique(np.geomspace(1, n_items, 30).round().astype(int))
    ax = axes(ax)
    for result, colour in zip(directions, COLOURS, strict=False):
        name = arrow((result.query, result.gallery))
        ax.plot(cuts, result.pair_recall(cuts.tolist()), color=colour, lw=2, label=name)
    ax.plot(cuts, cuts / n_items, ":", color=GREY, label="chance")
    ax.set(xlabel="k", ylabel="Recall", title="Pairs found in the top k", xscale="log")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(0, 1.02)
    ax.grid(color=FAINT)
    legend(ax)
    return ax


def _directions(report: Any, direction: Any) -> list[Direction]:
    if isinstance(report, Direction):
        return [report]
    if not isinstance(report, Report):
        raise TypeError(f"Expected a report from xmodal.evaluate, not a {type(report).__name__}.")
    if direction is not None:
        return [report[direction]]
    between = [result for result in report.values() if result.query != result.gallery]
    return (between or list(report.values()))[:MAX_DIRECTIONS]


def _curves(results: Any, direction: Any) -> tuple[str, float, list[tuple[Any, ...]]]:
    """The title, the level of chance, and each curve's name, MAP, precision and recall."""
    if hasattr(results, "recall"):
        return _compared_curves(results, direction)
    if isinstance(results, dict) and results:
        drawn = [(literal(name), _directions(one, direction)[0]) for name, one in results.items()]
        title = arrow((drawn[0][1].query, drawn[0][1].gallery))
    else:
        drawn = [(arrow((d.query, d.gallery)), d) for d in _directions(results, direction)]
        title = "Precision and recall"
    curves = [(name, result.map, *result.precision_recall_curve()) for name, result in drawn]
    return title, drawn[0][1].chance, curves


def _compared_curves(comparison: Any, direction: Any) -> tuple[str, float, list[tuple[Any, ...]]]:
    names = list(dict.fromkeys(view for pair in comparison.directions for view in pair))
    pair: Any = tuple(names[view_position(view, names)] for view in direction or (0, 1))
    if pair not in comparison.directions:
        raise ValueError(f"The comparison has the directions {comparison.directions}, not {pair}.")
    curves = [
        (literal(r.name), r.direction_maps[pair].mean(), r.curves[pair], comparison.recall)
        for r in comparison.results
        if not r.error
    ]
    if not curves:
        raise ValueError("Every model of the comparison failed, so there is no curve.")
    return arrow(pair), comparison.chance, curves
