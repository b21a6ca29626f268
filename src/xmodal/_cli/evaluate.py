"""xmodal evaluate."""

from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import data, models, options, scheduler
from xmodal._cli.console import examples, note, show, show_json, show_table
from xmodal._cli.outputs import check_outputs, write_texts
from xmodal._core.contract import capabilities_of
from xmodal._models import source

_UNCHECKED = "If the model was fitted on these rows, the scores are too high."


@click.command(
    epilog=examples(
        "xmodal evaluate wiki.xmodal wikipedia",
        "xmodal evaluate wiki.xmodal wikipedia --gallery train -k 50 --json",
        "xmodal evaluate wiki.xmodal wikipedia --report report.html",
    )
)
@options.model_file
@options.data_path
@options.parts
@click.option(
    "-k",
    "cuts",
    type=options.COUNT,
    multiple=True,
    metavar="K",
    help="Add MAP, precision, recall and NDCG over the top K, and the other details. Repeatable.",
)
@click.option("--cross-only", is_flag=True, help="Leave out the directions within a view.")
@click.option("--include-query", is_flag=True, help="Within a view, let a query find itself.")
@click.option("--report", "page", type=options.OUTPUT, help="Also write an HTML page with plots.")
@options.reading
@options.common
@scheduler.option
def evaluate(
    model_file: Path,
    path: Path,
    part: str | None,
    gallery: str | None,
    cuts: tuple[int, ...],
    cross_only: bool,
    include_query: bool,
    page: Path | None,
    as_json: bool,
    threads: int | None,
    client: Any,
    **reading: Any,
) -> None:
    """Measure how well a saved model retrieves test data.

    Each view searches each other view. The score is mean average precision (MAP), shown beside that
    of a random ranking. A result is relevant if it shares a label with the query or, without
    labels, if it is the query's own pair.

    A photo with several captions counts once, and the table then adds recall in the top 1, 5 and 10
    (R@k) and their mean (mR). Training rows are scored only with --part train or --part all.
    """
    from xmodal import _report
    from xmodal._evaluation.report import codes_note
    from xmodal._report.tables import cut_table

    check_outputs([page], [model_file, path])
    if page:
        _report.require_libraries()
    model = models.open_model(model_file, threads)
    scheduler.require_visible(client, path)
    dataset = data.read(path, reading, model, lazy=not page, distributed=client is not None)
    settings = data.options_for(path, reading, model)
    is_chosen = part in ("train", "all", "gallery") or settings.get("allow_leak")
    part, queries = data.part_of(dataset, part)
    pairs = data.placed(queries, client)
    if not is_chosen:
        _require_held_out(model, path, settings, part, pairs)
    gallery, items = data.gallery_of(dataset, gallery, (part, queries))
    if items is not queries and queries.labels is None:
        raise ValueError("Without labels a query's only match is its own pair: drop --gallery.")

    asking = data.counted(queries) or f"{len(queries):,} queries"
    searched = data.counted(items) or f"{len(items):,} items"
    protocol = f"{asking} ({part}) search {searched} ({gallery})."
    note(protocol)
    directions = "cross" if cross_only else "all"
    asked: dict[str, Any] = {"directions": directions, "include_query": include_query}
    if items is not queries:
        separate = data.placed(items, client)
        asked |= {"gallery": separate.views, "gallery_labels": separate.labels}
    elif capabilities_of(model).labelled_gallery:
        note("To code the gallery from its labels, search another part, with --gallery.")
    asked |= {"k": cuts[0]} if cuts else {}
    report = xm.evaluate(model, pairs.views, pairs.labels, **asked)
    chosen: dict[str, Any] = {"k": sorted(set(cuts))} if cuts else {}
    results = report.to_dict(details=bool(cuts or page), **chosen)
    if page:
        remarks = [protocol, *([_UNCHECKED] if is_chosen else [])]
        remarks += [codes_note(report.n_bits, report.gallery_labels_used)] if report.n_bits else []
        complete = data.complete_pairs(queries)
        shown = complete, complete if items is queries else data.complete_pairs(items)
        html = _report.evaluation_page(model, dataset, shown, report, results, remarks)
        write_texts({page: html})

    if as_json:
        show_json({"model": type(model).__name__, "part": part, "gallery": gallery} | results)
    else:
        show(report)
        if cuts:
            click.echo()
            show_table(*cut_table(results))


def _require_held_out(model: Any, path: Path, settings: dict, part: str, queries: Any) -> None:
    """Refuse rows that the model was fitted on, or of which that cannot be told."""
    from xmodal._core.work import Work
    from xmodal.datasets._names import split_name

    earlier, known = source.remembered(model, path), source.training_rows(model)
    advice = "Pass --allow-leak to score them anyway."
    if part == "all":
        advice = "To hold rows out, fit with --split 0.25. To score these, pass --part all."
        is_doubtful = earlier is not None or split_name(path.stem)[1] != "test"
        doubt = f"{path.name} has no test split, and the model may have been fitted on its rows."
    else:
        keys = ("split", "seed", "top_labels") if "split" in settings else ()
        is_doubtful = earlier is not None and any(settings.get(k) != earlier.get(k) for k in keys)
        doubt = "This is not the split that fit used, so test rows may have been trained on."
    if known is not None:
        known.require_held_out(queries.views, Work(), f"the rows to score in {path.name}", advice)
    # A sample of the rows cannot clear a few test rows of the very data that it was drawn from.
    if is_doubtful and (known is None or (earlier is not None and not known.is_whole)):
        raise ValueError(f"{doubt} {advice}")
