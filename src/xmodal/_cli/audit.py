"""xmodal audit."""

import sys
from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import data, models, options
from xmodal._cli.console import examples, note, show, show_json, show_table
from xmodal._cli.outputs import check_outputs, write_texts
from xmodal._models import settings

#: The pairs of the table that is printed beside a CSV file.
SHOWN = 10


@click.command(
    epilog=examples(
        "xmodal audit photos.npz --views gist,tags --wrong -o suspects.csv",
        "xmodal audit photos.npz --model contrastive --limit 100",
        "xmodal audit wiki.xmodal wikipedia --part test --limit 20",
    )
)
@click.argument(
    "paths", metavar="[MODEL] DATA", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("-o", "--output", type=options.OUTPUT, help="The CSV file. Default: stdout.")
@click.option("--part", type=options.PART, default="train", help="Default: train, or all rows.")
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the N most suspect pairs.")
@click.option("--wrong", "only_wrong", is_flag=True, help="Only the pairs that are likely wrong.")
@click.option(
    "--model",
    "kind",
    type=click.Choice(["mpdl", "contrastive"], case_sensitive=False),
    help="What to fit without MODEL. Default: mpdl. For encoder features, take contrastive.",
)
@options.parameters
@options.reading
@options.common
def audit(
    paths: tuple[Path, ...],
    output: Path | None,
    part: str,
    limit: int | None,
    only_wrong: bool,
    kind: str | None,
    params: tuple[str, ...],
    as_json: bool,
    threads: int | None,
    **reading: Any,
) -> None:
    """Find pairs that may be mismatched, such as wrong captions.

    It lists the pairs as CSV, starting with those whose embeddings agree least. Without MODEL, one
    is trained on the pairs, with pace=agreement and keep=auto.

    \b
    Some columns:
      place      which of a photo's captions the pair has, from 0
      kept       whether the model trained here chose to learn from the pair
      beaten_by  the share of the first view's items that fit better than its own
      wrong      whether the pair is more likely wrong than right
    """
    import numpy as np

    from xmodal._core.groups import complete
    from xmodal._core.rows import Rows
    from xmodal._core.text import label_lists
    from xmodal._evaluation.distinct import places_in_item
    from xmodal._models.agreement import agreement, wrong_pairs

    if len(paths) > 2:
        raise click.UsageError("Give DATA, or MODEL and DATA.")
    saved = len(paths) == 2
    if saved and (params or kind):
        flag = "--param" if params else "--model"
        raise ValueError(f"{flag} is for the model that audit fits, so it cannot go with MODEL.")
    check_outputs([output], paths)
    if saved:
        model = models.open_model(paths[0], threads)
    else:
        model = (xm.Contrastive if kind == "contrastive" else xm.MPDL)(
            pace="agreement", keep="auto"
        )
        models.for_this_run(model, threads, reading["seed"])
        settings.set_checked(model, models.parse_params(params))
    dataset = data.read(paths[-1], reading, model if saved else None)
    part, pairs = data.part_of(dataset, part)
    assert pairs.views is not None
    rows = np.flatnonzero(complete([Rows(view, "A view") for view in pairs.views.arrays]))
    pairs = data.complete_pairs(pairs)
    assert pairs.views is not None
    note(f"Auditing {len(pairs):,} pairs ({part})")

    columns: dict[str, Any] = {"row": rows.tolist(), "id": data.ids_of(pairs)}
    if (places := places_in_item(pairs.views.arrays)) is not None:
        columns["place"] = places.tolist()
    if not saved:
        model.fit(pairs.views)
    columns["agreement"] = agreement(model, pairs.views).tolist()
    if not saved:
        columns["kept"] = model.selected_.tolist()
    if (labels := label_lists(pairs.labels, dataset.label_names)) is not None:
        columns["labels"] = labels
    beaten, wrong = wrong_pairs(model, pairs.views)
    columns |= {"beaten_by": beaten.tolist(), "wrong": wrong.tolist()}
    note(f"Likely wrong: {wrong.sum():,} of {len(wrong):,} pairs.")
    by_agreement = np.argsort(columns["agreement"], kind="stable")
    order = (by_agreement[wrong[by_agreement]] if only_wrong else by_agreement)[:limit].tolist()
    header = ["rank", *columns]
    ranked = [[rank, *(c[row] for c in columns.values())] for rank, row in enumerate(order, 1)]
    _report(header, ranked, part, output, as_json)


def _report(
    header: list[str], ranked: list[list[Any]], part: str, output: Path | None, as_json: bool
) -> None:
    from xmodal._core.text import csv_text

    lines = [[_cell(value) for value in line] for line in ranked]
    text = csv_text([header, *lines])
    if output:
        write_texts({output: text})
    if as_json:
        show_json({"part": part, "pairs": [dict(zip(header, v, strict=True)) for v in ranked]})
    elif output:
        if lines:
            show_table(header, lines[:SHOWN])
    elif sys.stdout.isatty():
        show(text)
    else:
        click.echo(text.encode(), nl=False)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else value
