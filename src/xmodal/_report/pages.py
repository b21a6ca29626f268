"""The contents of the evaluation page and of the comparison page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from xmodal import plot
from xmodal._evaluation.distinct import ItemListing
from xmodal._report import tables
from xmodal._report.page import PageTable, Picture, Section, picture, render
from xmodal.datasets import Dataset, Part
from xmodal.plot import _results
from xmodal.plot._history import history_of
from xmodal.plot._scores import MAX_DIRECTIONS, pair_recall
from xmodal.plot._style import holder

MAX_LABELS = 30


def evaluation_page(
    model: Any,
    data: Dataset,
    parts: tuple[Part, Part],
    report: Any,
    results: dict[str, Any],
    remarks: Sequence[str],
) -> str:
    """The page of a report on (queries, gallery). `results` is the report's detailed dict."""
    between = [result for result in report.values() if result.query != result.gallery]
    headlines = [(f"{report.mean_map:.3f}", "mean MAP between views")]
    if len(between) == 2:
        headlines += [(f"{r.map:.3f}", f"{r.query} → {r.gallery}") for r in between]
    headlines.append((f"{fmean(result.chance for result in between):.3f}", "chance"))
    if repeated := any(result._links for result in between):
        headlines.insert(0, (f"{100 * report.mean_recall:.1f}%", "mR: mean R@1, R@5 and R@10"))

    labelled = parts[0].labels is not None
    match = "shares a label with the query" if labelled else "is the query's own pair"
    rule = f"An item is relevant if it {match}. Embeddings are compared by {report.metric}."
    rule += " Each item is in the gallery once. Any of a query's own pairs is a hit." * repeated
    folded = [PageTable(*tables.cut_table(results), 2, "Scores of the top k")]
    if not labelled:
        curves = [picture(partial(pair_recall, report), "How far down the true pairs rank.")]
    else:
        curves = [
            picture(partial(plot.precision_recall, report), "Mean precision as recall grows.")
        ]
        by_label = PageTable(
            *tables.label_table(results, data.label_names), 1, "MAP of every label"
        )
        draw = partial(
            plot.map_by_label, report, label_names=data.label_names, max_labels=MAX_LABELS
        )
        height = max(4, 1 + 0.19 * min(len(by_label.rows), MAX_LABELS))
        curves.append(picture(draw, "The MAP of the queries that carry each label.", height))
        folded.append(by_label)

    scores = PageTable(*tables.score_table(results, repeated), 2)
    sections = [
        Section("Scores", [*remarks, rule], curves, [scores, *folded]),
        Section("Example searches", pictures=list(_searches(model, data, parts))),
        Section("The model", [], list(_model_pictures(model, data, parts[0])), _settings(model)),
        _data_section(data),
    ]
    return render(f"{type(model).__name__} on {data.path.resolve().name}", headlines, sections)


def comparison_page(comparison: Any, data: Dataset) -> str:
    """The page of a comparison in which some model succeeded."""
    best = comparison.results[0]
    headlines = [
        (best.name, f"the best of {len(comparison.results)}"),
        (f"{best.map:.3f}", "its mean MAP"),
        (f"{comparison.chance:.3f}", "chance"),
    ]
    curves = [
        picture(
            partial(plot.precision_recall, comparison, pair),
            "Querying {1} with {0}, averaged over the repeats.".format(*pair),
            wide=len(comparison.results) > 6,
        )
        for pair in comparison.directions[:MAX_DIRECTIONS]
    ]
    tuned = [
        [result.name, ", ".join(f"{k}={v!r}" for k, v in params.items()) or "nothing", repeat]
        for result in comparison.results
        for repeat, params in enumerate(result.params, 1)
    ]
    changes = PageTable(["model", "changed", "repeat"], tuned, 2, "What tuning changed")
    tables = [PageTable(*table) for table in comparison._tables]
    sections = [
        Section("Results", comparison.notes, tables=[*tables, changes]),
        Section("Precision and recall", pictures=curves),
        _data_section(data),
    ]
    return render(f"Models compared on {data.path.resolve().name}", headlines, sections)


def _data_section(data: Dataset) -> Section:
    """Describe the data. Reports get shared, so the folders above it are left out."""
    lines = str(replace(data, path=Path(data.path.resolve().name))).splitlines()
    return Section("How the data was read", [line.strip() for line in lines])


def _settings(model: Any) -> list[PageTable]:
    params = [[name, repr(value)] for name, value in model.get_params(deep=False).items()]
    found = [PageTable(["parameter", "value"], params, 2, "Parameters")]
    if hasattr(model, "leaderboard_"):
        header = ["", "model", " | ".join(model.view_names_), f"validation {model.criterion_}"]
        rows = [
            ["chosen" * row["chosen"], row["model"], row["features"], row["score"]]
            for row in model.leaderboard_
        ]
        found.append(PageTable(header, rows, 3, "The candidates that AutoModel tried"))
    return found


def _searches(model: Any, data: Dataset, parts: tuple[Any, Any]) -> Iterator[Picture]:
    first, second = model.view_names_[:2]
    for direction in ((first, second), (second, first)):
        sides = [
            ItemListing.of(p.views[view], p.labels, data.label_names, p.ids, p.images.get(view))
            for p, view in zip(parts, direction, strict=True)
        ]
        caption = (
            "Evenly spaced {} queries and their best results in {}. A tick marks a relevant one."
        )
        draw = partial(_results.draw, model, direction, sides, None, 4)
        yield picture(draw, caption.format(*direction), 5.4)


def _model_pictures(model: Any, data: Dataset, queries: Part) -> Iterator[Picture]:
    names = data.label_names
    if len(queries) > 1:
        draw = partial(plot.shared_space, model, queries.views, queries.labels, label_names=names)
        yield picture(draw, "Embeddings of the queries' items. Views should mix.", 4.6)
    if holder(model, "label_projection_") is not None:
        draw = partial(plot.label_similarity, model, label_names=names, max_labels=MAX_LABELS)
        yield picture(draw, "Red labels are alike in the shared space; blue ones are opposed.", 4.6)
    if len(history_of(model)) > 1:
        yield picture(partial(plot.convergence, model), "The fit, round by round.")
    if holder(model, "selected_") is not None:
        yield picture(partial(plot.pacing, model), "The training pairs learned from in each round.")
