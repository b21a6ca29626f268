"""xmodal learn, judge and suggest."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from xmodal._cli import options, photo_options
from xmodal._cli.collection import cut, filters, folder, open_collection
from xmodal._cli.console import examples, show, show_json, show_table
from xmodal._cli.outputs import check_outputs, write_texts

#: The suspect captions that are printed.
SHOWN = 5


@click.command(
    epilog=examples(
        "xmodal learn aerial",
        "xmodal learn aerial --labels label --model mdll",
        "xmodal learn aerial --where split=train --test split=val --suspects check.csv",
        "xmodal learn aerial --undo",
    )
)
@folder
@click.option("--labels", metavar="COLUMN", help="Also learn from this column of classes or tags.")
@click.option("--separator", metavar="TEXT", help="What stands between the tags of one value.")
@click.option("--model", metavar="NAME", help="Such as mdll or semantic. Default: by validation.")
@filters("--where", "Learn only from these photos.")
@filters("--test", "Hold out these photos. Default: split=test if there are any, or else a fifth.")
@click.option("--suspects", type=options.OUTPUT, help="Write all captions that look wrong, as CSV.")
@click.option("--undo", is_flag=True, help="Return to the previous model, and learn nothing.")
@photo_options.running
@options.common
def learn(path: Path, undo: bool, as_json: bool, threads: int | None, **given: Any) -> None:
    """Improve a collection's search from its captions or labels.

    It trains a model, and tests it on photos and subjects that were left out of training. The model
    is kept only if some score is clearly better and none is clearly worse. No photo is encoded
    again. To train a model on feature files, use 'fit'.
    """
    from xmodal._cli.models import for_this_run, new_model
    from xmodal._collection import read_where
    from xmodal._core.text import write_csv

    collection = open_collection(path, **photo_options.running_keywords(given, threads))
    if undo:
        if any(given[n] for n in ("labels", "separator", "model", "where", "test", "suspects")):
            raise click.UsageError("--undo goes without the options for learning.")
        collection.undo()
        now = "the previous model" if collection.learned else "no learned model"
        if as_json:
            return show_json({"learned": bool(collection.learned)})
        return show(f"Search now uses {now}.")
    check_outputs([suspects := given["suspects"]], [path])
    report = collection.learn(
        for_this_run(new_model(given["model"])[1], threads) if given["model"] else None,
        labels=given["labels"],
        separator=given["separator"],
        where=read_where(given["where"]) or None,
        test=read_where(given["test"]) or None,
    )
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


@click.command(
    epilog=examples(
        'xmodal judge aerial "a marina" --right 1012.jpg --right 1040.jpg --wrong 305.jpg',
        'xmodal judge aerial "a marina"',
    )
)
@folder
@click.argument("words", nargs=-1, required=True)
@click.option("--right", multiple=True, metavar="ID", help="This photo answers the query.")
@click.option("--wrong", multiple=True, metavar="ID", help="This photo does not answer it.")
@click.option("--forget", multiple=True, metavar="ID", help="Withdraw the verdict on this one.")
@options.common
def judge(
    path: Path, words: tuple[str, ...], as_json: bool, threads: int | None, **ids: tuple[str, ...]
) -> None:
    """Mark the results of a query as right or wrong.

    The query's results improve at once, and 'learn' tests its models against these verdicts. With
    no option, it lists the query's verdicts.
    """
    collection, query = open_collection(path, n_threads=threads), " ".join(words)
    if any(ids.values()):
        collection.judge(query, ids["right"], ids["wrong"], forget=ids["forget"])
    verdicts = collection.verdicts(query)
    sides = {
        side: [name for name, is_right in verdicts.items() if is_right == (side == "right")]
        for side in ("right", "wrong")
    }
    if as_json:
        return show_json(sides)
    if not verdicts:
        return show("This query has no verdicts.")
    show_table(["verdict", "id"], [[side, name] for side in sides for name in sides[side]])


@click.command(
    epilog=examples(
        "xmodal suggest aerial 1012.jpg", "xmodal suggest aerial new.jpg --column label -k 3"
    )
)
@folder
@click.argument("photo")
@click.option("--column", metavar="NAME", help="Suggest this column's values, and not captions.")
@click.option("-k", type=options.COUNT, default=5, metavar="N", help="How many suggestions (5).")
@photo_options.running
@options.common
def suggest(
    path: Path,
    photo: str,
    column: str | None,
    k: int,
    as_json: bool,
    threads: int | None,
    **given: Any,
) -> None:
    """Suggest captions or tags for a photo.

    PHOTO is the id of a photo in the collection, or a file. The suggestions come from the captions
    and columns that the collection already has.
    """
    collection = open_collection(path, **photo_options.running_keywords(given, threads))
    found = collection.suggest(photo, column, k)
    if as_json:
        return show_json({"suggestions": [each._asdict() for each in found]})
    if not found:
        raise ValueError(f"{path} has no captions to suggest. For tags, name their --column.")
    show_table(["score", column or "caption"], [[each.score, each.text] for each in found])
