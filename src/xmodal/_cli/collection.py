"""xmodal index, find, info, duplicates and export: the commands of a collection."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import options, photo_options
from xmodal._cli.console import examples, note, notes, printable, show, show_json, show_table, warn
from xmodal._cli.outputs import check_outputs

#: The most characters of a caption that a table shows.
CAPTION_WIDTH = 70
#: The changes that `index` prints. With --verbose or --json it gives them all.
SHOWN = 10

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
        "xmodal index photos -o aerial --exclude drafts --prune",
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
@click.option("--prune", is_flag=True, help="Drop the items of subfolders that are gone or empty.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Skip these files from now on.")
@click.option(
    "--include", multiple=True, metavar="PATTERN", help="Bring back excluded or removed photos."
)
@click.option(
    "--location/--no-location", default=None, help="Store where photos were taken, from now on."
)
@click.option(
    "--forget", multiple=True, metavar="SOURCE", help="First drop what this caption file supplied."
)
@photo_options.captions
@photo_options.encoder
@click.option("--reencode", is_flag=True, help="Switch to --encoder. Captions and columns stay.")
@options.common
def index(photos: Path, output: Path, as_json: bool, threads: int | None, **given: Any) -> None:
    """Make a folder of photos searchable, or bring it up to date.

    The result is a collection: a folder with each photo's vector, captions and metadata. Run the
    command again after a change or an interruption. It encodes only new and edited photos, and
    recognises renamed ones. A caption file changes only the captions and columns that it supplied.
    """
    named = given["encoder"] or given["text_encoder"]
    encoder = photo_options.new_encoder(given, threads) if named else None
    reading, reports = photo_options.caption_keywords(given), {}
    if given["reencode"] and not named:
        raise click.UsageError("--reencode needs the new encoder's name, as --encoder.")
    running = photo_options.running_keywords(given, threads)
    collection = xm.Collection(output, None if given["reencode"] else encoder, **running)
    for source in given["forget"]:
        reports[f"forget {source}"] = collection.forget(source)
    if encoder and given["reencode"]:
        reports["reencode"] = collection.reencode(encoder)
    asked = {name: given[name] for name in ("prune", "exclude", "include", "location")}
    report = collection.add(photos, given["captions"], **asked, **reading)
    if (used := collection.encoder) and not (used.shared_space or collection.learned):
        note(f"These encoders share no space: run 'xmodal learn {output}' to search by looks.")
    if as_json:
        before = (
            {"before": {step: asdict(each) for step, each in reports.items()}} if reports else {}
        )
        return show_json(asdict(report) | {"n_items": len(collection)} | before)
    for step, each in reports.items():
        show(f"--{step}: {each}")
    show(f"{report} {output} now has {len(collection):,}.")
    _show_changes(report.details)


def _show_changes(details: dict[str, list[str]]) -> None:
    """Print the changes to existing items, with removals first."""
    changes = [(name, change) for name, its in details.items() for change in its]
    changes.sort(key=lambda each: "removed" not in each[1].partition(":")[0])
    for name, change in changes if notes().verbose else changes[:SHOWN]:
        show(f"  {printable(name)}: {printable(cut(change))}")
    if len(changes) > SHOWN and not notes().verbose:
        show(f"  and {len(changes) - SHOWN:,} more changes. --verbose prints them all.")


@click.command(
    epilog=examples(
        'xmodal find aerial "boats in a harbour" --where label=harbor',
        'xmodal find aerial "a road" --minus cars --term 2 "a bridge"',
        "xmodal find aerial --image new.jpg -k 5",
        'xmodal find aerial --where "year>=2020" --sort -year',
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
@filters("--where", "Search only these items. Also !=, <, <=, > and >=, as in 'year>=2020'.")
@click.option("--sort", metavar="COLUMN", help="Order the results by it; -COLUMN from high to low.")
@click.option(
    "--mode",
    type=click.Choice(["both", "visual", "keywords"]),
    default="both",
    help="Compare words with the pictures; with captions, metadata and names; or both (both).",
)
@click.option("-k", type=options.COUNT, metavar="N", help="How many results (10; all if no query).")
@click.option("--untrained", is_flag=True, help="Search without the learned model.")
@click.option("--paths", is_flag=True, help="Print only the files' paths, one a line.")
@photo_options.running
@options.common
def find(path: Path, k: int | None, as_json: bool, threads: int | None, **given: Any) -> None:
    """Search a collection with words, photos, or both.

    Words are compared with the pictures, and also looked up in captions, metadata and file names.
    --where without a query lists the photos that match. To search feature files, use 'search'.
    """
    from xmodal._collection import MINUS, read_where

    text: list[Any] = [" ".join(given["words"])] if given["words"] else []
    text += [*given["plus"], *((words, MINUS) for words in given["minus"])]
    text += [(words, weight) for weight, words in given["term"]]
    collection = open_collection(path, **photo_options.running_keywords(given, threads))
    hits = collection.search(
        text,
        list(given["image"]),
        k,
        (where := read_where(given["where"])) or None,
        item=list(given["like"]),
        learned=not given["untrained"],
        mode=given["mode"],
        sort=given["sort"],
    )
    if as_json:
        show_json({"hits": [asdict(hit) | {"path": hit.path and str(hit.path)} for hit in hits]})
    elif not hits:
        warn(
            "No item has those words."
            if given["mode"] == "keywords" and collection.count(where or None)
            else "No item passes the filter."
        )
    elif given["paths"]:
        click.echo("\n".join(printable(str(hit.path or hit.id)) for hit in hits))
    else:
        _show_hits(hits, [*where, *filter(None, [(given["sort"] or "").removeprefix("-")])])


def _show_hits(hits: list[Any], columns: list[str]) -> None:
    """A table with the columns that the search named, and what matched if any words did."""
    table: dict[str, list[Any]] = {"score": [hit.score for hit in hits]}
    table["id"] = [hit.id for hit in hits]
    for name in columns:
        if any(name in hit.metadata for hit in hits):
            table[f"{name} "] = [cut(str(hit.metadata.get(name, ""))) for hit in hits]
    if any(hit.matched for hit in hits):
        table["matched"] = [cut(_matched(hit)) for hit in hits]
    table["caption"] = [cut(h.matched.get("caption") or next(iter(h.captions), "")) for h in hits]
    if hits[0].score is None:
        del table["score"]
    show_table([printable(name.strip()) for name in table], list(zip(*table.values(), strict=True)))


def _matched(hit: Any) -> str:
    shown = ("caption", "file name")  # their text is in the row already
    parts = [name if name in shown else f"{name}: {text}" for name, text in hit.matched.items()]
    return ", ".join(parts) or "picture"


@click.command(epilog=examples("xmodal info aerial"))
@folder
@options.common
def info(path: Path, as_json: bool, threads: int | None) -> None:
    """Say what a collection holds, and check it for damage."""
    found = xm.Collection(path, n_threads=threads, verbose=notes().verbose).info()
    if as_json:
        return show_json(asdict(found))
    none = "none, as it holds your own features" if found.n_items else "none yet"
    show(
        f"{path} has {found.n_items:,} items, {found.n_captioned:,} of them with captions. "
        f"Captions: {found.n_captions:,}. Verdicts: {found.n_verdicts:,}.\n"
        f"Encoder: {found.encoder or none}. "
        f"Search uses {'a' if found.learned else 'no'} learned model."
    )
    for title, counts in (("folder", found.folders), ("source", found.sources)):
        if counts:
            click.echo()
            show_table([title, "items"], list(counts.items()))
    if found.columns:
        rows = [
            [name, each.type, each.n_items, each.n_values, cut(_values(each))]
            for name, each in found.columns.items()
        ]
        click.echo()
        show_table(["column", "type", "items", "values", "range or commonest"], rows)
    click.echo()
    lists = {
        "Excluded patterns": found.excluded,
        "Removed photos, which indexing leaves out": found.removed,
        "Items whose file is not there": found.missing,
    }
    for title, names in lists.items():
        if names:
            show(f"{title}: {len(names):,} ({printable(cut(', '.join(names)))})")
    if found.n_former:
        show(f"Photos that have gone, whose captions are kept for their return: {found.n_former:,}")
    if found.n_waiting:
        show(f"Captions that wait to be encoded: {found.n_waiting:,}. Run 'xmodal index' again.")
    show("No damage was found.")


def _values(column: Any) -> str:
    return ", ".join(column.values) if column.type == "text" else f"{column.low} to {column.high}"


@click.command(epilog=examples("xmodal duplicates aerial"))
@folder
@options.common
def duplicates(path: Path, as_json: bool, threads: int | None) -> None:
    """List photos that are copies of each other.

    It finds exact, resized and recompressed copies. Nothing is deleted.
    """
    groups = open_collection(path, n_threads=threads).duplicates()
    if as_json:
        return show_json({"groups": [{"ids": group, "exact": group.exact} for group in groups]})
    show(
        f"Groups of copies: {len(groups):,}." + " The largest file of each is first." * bool(groups)
    )
    for group in groups:
        show("\nEqual files:" if group.exact else "\nOne picture, resized or recompressed:")
        show("\n".join(f"  {printable(name)}" for name in group))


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
