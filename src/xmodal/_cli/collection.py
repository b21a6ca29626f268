"""xmodal index, find and export: the commands of a collection."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import options, photo_options
from xmodal._cli.console import examples, note, notes, printable, show, show_json, show_table, warn
from xmodal._cli.outputs import check_outputs

#: The letters of a caption in a table.
CAPTION_WIDTH = 70

folder = click.argument(
    "path", metavar="COLLECTION", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


def filters(name: str, purpose: str) -> Any:
    return click.option(name, multiple=True, metavar="COLUMN=VALUE", help=purpose)


def open_collection(path: Path, **running: Any) -> Any:
    collection = xm.Collection(path, **{"verbose": notes().verbose, **running})
    if not len(collection):
        raise ValueError(f"{path} is not a collection, or has no items. 'xmodal index' makes one.")
    return collection


def cut(caption: str | None) -> str:
    text = caption or ""
    return text if len(text) <= CAPTION_WIDTH else text[: CAPTION_WIDTH - 1] + "…"


@click.command(
    epilog=examples(
        "xmodal index photos --captions captions.csv -o aerial",
        "xmodal index photos -o aerial",
    )
)
@photo_options.photos
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="COLLECTION",
    type=click.Path(file_okay=False, path_type=Path),
    help="The collection's folder, new or to be brought up to date.",
)
@photo_options.captions
@photo_options.encoder
@options.common
def index(photos: Path, output: Path, as_json: bool, threads: int | None, **given: Any) -> None:
    """Make a folder of photos searchable.

    Run it again after any change, or an interruption: it encodes only what is new or edited, and
    follows renames. A collection keeps the encoder that it was made with.
    """
    named = given["encoder"] or given["text_encoder"]
    encoder = photo_options.new_encoder(given, threads) if named else None
    collection = xm.Collection(output, encoder, **photo_options.running_keywords(given, threads))
    report = collection.add(photos, given["captions"], **photo_options.caption_keywords(given))
    if not (collection.encoder.shared_space or collection.learned):
        note(f"These encoders share no space: run 'xmodal learn {output}' to search by words.")
    if as_json:
        show_json(asdict(report) | {"n_items": len(collection)})
    else:
        show(f"{report} {output} now has {len(collection):,}.")


@click.command(
    epilog=examples(
        'xmodal find aerial "boats in a harbour" --where label=harbor',
        'xmodal find aerial "a road" --minus cars --term 2 "a bridge"',
        "xmodal find aerial --image new.jpg -k 5",
    )
)
@folder
@click.argument("words", nargs=-1)
@click.option("--image", multiple=True, type=options.INPUT, help="Search by this photo.")
@click.option("--like", multiple=True, metavar="ID", help="Search by this stored item.")
@click.option("--plus", multiple=True, metavar="TEXT", help="Another term, of weight 1.")
@click.option("--minus", multiple=True, metavar="TEXT", help="Less of this: a weight of -0.5.")
@click.option(
    "--term", multiple=True, type=(float, str), metavar="WEIGHT TEXT", help="A term of any weight."
)
@filters("--where", "Search only these items. Values of one column are alternatives.")
@click.option("-k", type=options.COUNT, default=10, metavar="N", help="How many results (10).")
@click.option("--untrained", is_flag=True, help="Search without the learned model.")
@click.option("--paths", is_flag=True, help="Print only the files' paths, one a line.")
@photo_options.running
@options.common
def find(path: Path, k: int, as_json: bool, threads: int | None, **given: Any) -> None:
    """Search a collection by words, photos, stored items, or a mix of them."""
    from xmodal._collection import MINUS, read_where

    text: list[Any] = [" ".join(given["words"])] if given["words"] else []
    text += [*given["plus"], *((words, MINUS) for words in given["minus"])]
    text += [(words, weight) for weight, words in given["term"]]
    hits = open_collection(path, **photo_options.running_keywords(given, threads)).search(
        text,
        list(given["image"]),
        k,
        read_where(given["where"]),
        item=list(given["like"]),
        learned=not given["untrained"],
    )
    if as_json:
        show_json({"hits": [asdict(hit) | {"path": hit.path and str(hit.path)} for hit in hits]})
    elif not hits:
        warn("No item passes the filter.")
    elif given["paths"]:
        click.echo("\n".join(printable(str(hit.path or hit.id)) for hit in hits))
    else:
        rows = [[hit.score, hit.id, cut(next(iter(hit.captions), ""))] for hit in hits]
        show_table(["score", "id", "caption"], rows)


@click.command(epilog=examples("xmodal export aerial -o aerial.parquet"))
@folder
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The Parquet file.")
@options.common
def export(path: Path, output: Path, as_json: bool, threads: int | None) -> None:
    """Write a collection's items and vectors to Parquet."""
    check_outputs([output], [path])
    (collection := open_collection(path, n_threads=threads)).export(output)
    if as_json:
        return show_json({"n_items": len(collection), "output": str(output)})
    show(f"Wrote {len(collection):,} items to {output}.")
