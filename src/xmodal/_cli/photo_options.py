"""The options of the commands that read photos and captions."""

from pathlib import Path
from typing import Any

import click

from xmodal._cli import options
from xmodal._cli.console import notes

photos = click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))

#: How an encoder runs, whichever it is.
running = options.stacked(
    click.option(
        "--device",
        default="cpu",
        metavar="NAME",
        help="Such as cuda or mps, which need the torch extra (cpu).",
    ),
    click.option(
        "--precision",
        type=click.Choice(["auto", "int8", "float32", "bfloat16"]),
        default="auto",
        help="auto encodes photos in int8 where that is faster and as accurate.",
    ),
    click.option(
        "--batch-size", type=options.COUNT, metavar="N", help="Photos or texts at once (16)."
    ),
)

encoder = options.stacked(
    click.option(
        "--encoder",
        metavar="NAME",
        help="A model's name on the Hugging Face hub, or its folder.",
    ),
    click.option("--text-encoder", metavar="NAME", help="A separate model for the text."),
    running,
)

captions = options.stacked(
    click.option(
        "--captions",
        type=options.INPUT,
        help="A table (text, .xlsx or Parquet), JSON or text file of captions or tags. "
        "Default: metadata.csv, metadata.jsonl or .txt files among the photos.",
    ),
    click.option("--image-column", metavar="NAME", help="The column of the photos' names."),
    click.option(
        "--caption-column",
        multiple=True,
        metavar="NAME",
        help="The column of the captions, or 'none'. Repeat it for several.",
    ),
    click.option("--encoding", metavar="NAME", help="The captions' text encoding (utf-8)."),
    click.option(
        "--split-list",
        "split_lists",
        multiple=True,
        metavar="PART=FILE",
        help="A file that lists a part's photos, as in test=test.txt. Repeat it for each.",
    ),
)


def running_keywords(given: dict[str, Any], threads: int | None) -> dict[str, Any]:
    """The `running` options, as `Encoder` takes them."""
    typed = {key: given[key] for key in ("device", "precision", "batch_size") if given[key]}
    return typed | {"n_threads": threads, "verbose": notes().verbose}


def new_encoder(given: dict[str, Any], threads: int | None) -> Any:
    """The encoder that the `encoder` options describe."""
    from xmodal import encoders

    named = [given["encoder"]] if given["encoder"] else []
    options = {"text": given["text_encoder"], **running_keywords(given, threads)}
    return encoders.Encoder(*named, **options)


def caption_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """The `captions` options other than the file, as `read_captions` takes them."""
    if wrong := [item for item in given["split_lists"] if not all(item.partition("="))]:
        raise ValueError(f"--split-list takes PART=FILE, as in test=test.txt, not {wrong[0]!r}.")
    splits = dict(item.split("=", 1) for item in given["split_lists"])
    if len(splits) < len(given["split_lists"]):
        raise ValueError("--split-list names a part twice.")
    columns = list(given["caption_column"])
    return {
        "image_column": given["image_column"],
        "caption_column": False if columns == ["none"] else columns or None,
        "encoding": given["encoding"],
        "splits": splits,
    }
