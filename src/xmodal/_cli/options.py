"""The arguments and options that commands share."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click

from xmodal._cli.console import notes

INPUT = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
OUTPUT_OR_FOLDER = click.Path(readable=False, path_type=Path)
PART = click.Choice(["train", "validation", "test", "gallery", "all"])
COUNT = click.IntRange(min=1)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return partial(reduce, lambda command, decorator: decorator(command), decorators[::-1])


def _set_verbose(ctx: click.Context, param: click.Parameter, value: bool | None) -> None:
    notes().verbose = value


model_file = click.argument(
    "model_file", metavar="MODEL", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
#: A missing path is left to the reader, which says where a known data set comes from.
data_path = click.argument("path", metavar="DATA", type=click.Path(path_type=Path))

parameters = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a parameter of the model, such as n_components=20. Repeat it for more.",
)

parts = stacked(
    click.option("--part", type=PART, help="The queries. Default: test, or all rows if no split."),
    click.option(
        "--gallery",
        type=PART,
        help="The items searched. Default: the data's own gallery, or else the queries' part.",
    ),
)

#: These reach a command as its **reading, for `xmodal._cli.data.read`.
reading = stacked(
    click.option(
        "--views",
        multiple=True,
        metavar="[NAME=]SOURCE",
        help="The variable, file or columns of a view. Repeat it, or write gist,tags.",
    ),
    click.option("--labels", metavar="SOURCE", help="Where the labels are, or 'none'."),
    click.option("--ids", metavar="SOURCE", help="Where the ids are, or 'none'."),
    click.option(
        "--owner",
        metavar="SOURCE",
        help="The variable or column with each caption's photo; or 'order', or 'none'.",
    ),
    click.option(
        "--encoding", metavar="NAME", help="Of text files, such as cp1252. Default: UTF-8."
    ),
    click.option(
        "--split",
        metavar="HOW",
        help="A share or number of random test rows, a variable or column, 'official' or 'none'.",
    ),
    click.option(
        "--layout", metavar="FILE", help="How to read DATA, as `xmodal layout` prints it."
    ),
    click.option("--partial", is_flag=True, help="Keep items whose id only one view has."),
    click.option("--allow-leak", is_flag=True, help="Accept test rows that were trained on."),
    click.option("--top-labels", type=COUNT, metavar="N", help="Keep the N commonest labels."),
    click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Seed of all random choices."
    ),
)

common = stacked(
    click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts."),
    click.option("--threads", type=COUNT, metavar="N", help="Default: all cores."),
    click.option(
        "-v/-q",
        "--verbose/--quiet",
        default=None,
        expose_value=False,
        callback=_set_verbose,
        help="Show all progress, or only warnings and errors. Default: the progress of long work.",
    ),
)

labelled_gallery = click.option(
    "--labelled-gallery",
    is_flag=True,
    help="With --bits: code a separate gallery from its labels, as supervised hashing papers do.",
)
