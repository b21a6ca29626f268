"""xmodal layout."""

from pathlib import Path
from typing import Any

import click

from xmodal._cli import data, options
from xmodal._cli.console import examples, note
from xmodal._cli.outputs import check_outputs, write_texts


@click.command(
    epilog=examples(
        "xmodal layout photos.npz",
        "xmodal layout photos.npz --views gist,tags -o layout.json",
    )
)
@options.data_path
@click.option("-o", "--output", type=options.OUTPUT, help="The JSON file to write.")
@options.reading
def layout(path: Path, output: Path | None, **reading: Any) -> None:
    """Show how feature files are read, as JSON that you can edit.

    The layout says which arrays or columns of DATA are the views, labels, ids and split. Give the
    edited file to another command with --layout.
    """
    check_outputs([output], [path])
    dataset = data.load(path, data.given(reading))
    note(str(dataset))
    if output:
        write_texts({output: f"{dataset.layout}\n"})
    else:
        click.echo(dataset.layout)
