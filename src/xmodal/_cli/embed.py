"""xmodal embed."""

from pathlib import Path
from typing import Any

import click

from xmodal._cli import data, models, options, scheduler
from xmodal._cli.console import examples, note, notes, show, show_json
from xmodal._cli.outputs import check_outputs
from xmodal._core.contract import capabilities_of
from xmodal._models import settings, source

#: The suffixes of outputs that are one file, and of those that are folders.
_FILES, _FOLDERS = (".npy", ".csv"), (".zarr", "")


@click.command(
    epilog=examples(
        "xmodal embed wiki.xmodal images.npy --view image -o embedded.npy",
        "xmodal embed wiki.xmodal wikipedia --view text --part train -o texts.csv",
        "xmodal embed large.xmodal features --view image --scheduler tcp://host:8786 -o out.zarr",
    )
)
@options.model_file
@options.data_path
@click.option(
    "--view", metavar="VIEW", help="The view to embed, if its name or width doesn't tell."
)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_OR_FOLDER,
    required=True,
    help="A .npy file, a .csv file with ids, a .zarr array, or a new folder for .npy shards and "
    "their ids. With --scheduler, the workers write the last two themselves.",
)
@click.option("--variable", metavar="NAME", help="The matrix to embed, in a file of several.")
@click.option("--part", type=options.PART, help="The rows to embed. Default: test, or all rows.")
@click.option("--packed", is_flag=True, help="Write binary codes as bytes, 8 bits to each.")
@click.option(
    "--from-labels", is_flag=True, help="Code a gallery from its labels, after --labelled-gallery."
)
@options.reading
@options.common
@scheduler.option
def embed(
    model_file: Path,
    path: Path,
    view: str | None,
    output: Path,
    variable: str | None,
    part: str | None,
    packed: bool,
    from_labels: bool,
    as_json: bool,
    threads: int | None,
    client: Any,
    **reading: Any,
) -> None:
    """Turn features into embeddings with a saved model.

    An embedding is a row's vector in the model's shared space. DATA is one matrix, or a data set as
    for 'fit'. Rows are read and written in batches, so they need not fit in memory. A photo with
    several captions is written once. To turn photos or text into features, use 'encode'.
    """
    from xmodal._cli.embeddings import Embedder, Embeddings
    from xmodal._core.work import Work

    if variable and (part or data.given(reading)):
        raise ValueError("--variable names one matrix, so it takes no options for a data set.")
    _check_output(output, [model_file, path])
    scheduler.require_visible(client, path)
    model = models.open_model(model_file, threads)
    view = view or next((name for name in (variable, path.stem) if name in model.view_names_), None)
    position = None if view is None else models.position_of(view, model)
    if packed and model.metric != "hamming":
        raise ValueError("--packed needs binary codes: fit the model with --bits.")
    if from_labels and not capabilities_of(model).labelled_gallery:
        raise ValueError("--from-labels needs a model fitted with --labelled-gallery.")
    matrix, ids, columns, labels = _input(
        path, variable, part, reading, model, position, from_labels, client is not None
    )
    if from_labels and labels is None:
        raise ValueError(f"--from-labels needs a data set with labels, and {path} gave none.")
    if position is None:
        position = _by_width(matrix.shape[1], model)
    rows = source.checked_view(model, matrix, position, columns)
    if not len(rows):
        raise ValueError(f"{path} has no rows.")

    settings.set_throughout(model, verbose=False)
    if client is not None:  # each of a worker's threads takes a task of its own
        settings.set_throughout(model, n_threads=threads or 1)
    embedder, work = Embedder(model, position, packed), Work(verbose=notes().verbose)
    embeddings = Embeddings(embedder, rows, ids, labels, work, client is not None)
    _write(embeddings, output, model.view_names_[position], client)
    _report(model, position, embeddings.shape, output, packed, from_labels, as_json)


def _check_output(output: Path, inputs: list[Path]) -> None:
    if (suffix := output.suffix.lower()) not in (*_FILES, *_FOLDERS):
        raise ValueError(
            f"Cannot tell the format of {output}: end its name in .npy or .csv, in .zarr, or in no "
            "suffix for a folder of shards."
        )
    if suffix in _FILES and output.is_dir():
        raise ValueError(f"Cannot write the file {output}: it is a folder.")
    if suffix in _FOLDERS and output.exists() and (output.is_file() or any(output.iterdir())):
        raise ValueError(f"{output} exists. Delete it, or name a new folder.")
    check_outputs([output], inputs)


def _write(embeddings: Any, output: Path, view: str, client: Any) -> None:
    from xmodal._cli.embeddings import draft_folder

    if (suffix := output.suffix.lower()) in _FILES:
        return (embeddings.to_npy if suffix == ".npy" else embeddings.to_csv)(output)
    with draft_folder(output) as draft:
        scheduler.require_shared(client, draft)
        if suffix == ".zarr":
            embeddings.to_zarr(draft)
        else:
            embeddings.to_shards(draft, view)


def _report(
    model: Any,
    position: int,
    shape: tuple,
    output: Path,
    packed: bool,
    from_labels: bool,
    as_json: bool,
) -> None:
    name = model.view_names_[position]
    if as_json:
        summary = {"view": name, "shape": list(shape), "metric": model.metric}
        codes = {"packed": packed, "labels_used": from_labels} if model.metric == "hamming" else {}
        show_json(summary | codes | {"output": str(output)})
    else:
        what = "bytes of packed codes" if packed else "embeddings"
        origin = ", coded from their labels," * from_labels
        show(f"Wrote {shape[0]:,} × {shape[1]} {what} of {name}{origin} to {output}.")


def _input(
    path: Path,
    variable: str | None,
    part: str | None,
    reading: dict[str, Any],
    model: Any,
    position: int | None,
    labelled: bool,
    distributed: bool,
) -> tuple[Any, ...]:
    """The matrix, its ids, its headings and, if asked for, its labels.

    DATA is a data set only if it is not one matrix.
    """
    from xmodal.datasets._load import read_matrix

    is_shaped = data.given(reading).keys() - {"encoding"}
    if variable or not (part or is_shaped or source.remembered(model, path) is not None):
        try:
            return *read_matrix(path, variable, reading["encoding"]), None
        except ValueError as error:
            if variable:
                raise
            try:
                dataset = data.read(path, reading, model, lazy=True, distributed=distributed)
            except ValueError as other:
                raise (other if path.is_dir() else error) from None
    else:
        dataset = data.read(path, reading, model, lazy=True, distributed=distributed)
    if position is None:
        raise ValueError(f"Say which view to embed: --view {' or '.join(model.view_names_)}.")
    part, chosen = data.part_of(dataset, part)
    features, ids = data.items_of(chosen.views[model.view_names_[position]], chosen.ids)
    note(f"Embedding {features.shape[0]:,} rows ({part})")
    labels = data.labels_of(chosen, model.view_names_[position]) if labelled else None
    return features, ids, None, labels


def _by_width(width: int, model: Any) -> int:
    if model.n_features_.count(width) != 1:
        views = zip(model.view_names_, model.n_features_, strict=True)
        raise ValueError(
            f"The rows have {width} features, and the model's views are "
            f"{', '.join(f'{name} ({n})' for name, n in views)}. Say which to embed with --view."
        )
    return int(model.n_features_.index(width))
