"""xmodal learn."""

import io
from dataclasses import asdict
from pathlib import Path

import click

from xmodal._cli import options
from xmodal._cli.collection import cut, filters, folder, open_collection
from xmodal._cli.console import examples, show, show_json, show_table
from xmodal._cli.outputs import check_outputs, write_texts

#: The suspect captions that are printed.
SHOWN = 5


@click.command(
    epilog=examples(
        "xmodal learn aerial",
        "xmodal learn aerial --where split=train --test split=val --suspects check.csv",
        "xmodal learn aerial --undo",
    )
)
@folder
@filters("--where", "Learn only from these photos.")
@filters("--test", "Hold out these photos. Default: split=test if there are any, or else a fifth.")
@click.option("--suspects", type=options.OUTPUT, help="Write all captions that look wrong, as CSV.")
@click.option("--undo", is_flag=True, help="Go back to the model before, and learn nothing.")
@options.common
def learn(
    path: Path,
    where: tuple[str, ...],
    test: tuple[str, ...],
    suspects: Path | None,
    undo: bool,
    as_json: bool,
    threads: int | None,
) -> None:
    """Adapt a collection's search to its captions.

    It shows the mean recall on held-out photos before and after, and keeps the new model only if
    that rose. Nothing is encoded again.
    """
    from xmodal._collection import read_where
    from xmodal._core.text import write_csv

    collection = open_collection(path, n_threads=threads)
    if undo:
        if where or test or suspects:
            raise click.UsageError("--undo goes without --where, --test and --suspects.")
        collection.undo()
        now = "the previous model" if collection.learned else "no learned model"
        if as_json:
            return show_json({"learned": bool(collection.learned)})
        return show(f"Search now uses {now}.")
    check_outputs([suspects], [path])
    report = collection.learn(where=read_where(where) or None, test=read_where(test) or None)
    if suspects:
        write_csv(text := io.StringIO(), [("id", "caption", "beaten_by"), *report.suspects])
        write_texts({suspects: text.getvalue()})
    if as_json:
        return show_json(asdict(report) | {"suspects": [s._asdict() for s in report.suspects]})
    show(report)
    if found := report.suspects:
        show(f"\nCaptions that look wrong: {len(found):,}. --suspects FILE lists them all.")
        rows = [[s.id, f"{s.beaten_by:.0%} of photos", cut(s.caption)] for s in found[:SHOWN]]
        show_table(["id", "fits better", "caption"], rows)
