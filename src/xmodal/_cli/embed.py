"""xmodal embed."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from xmodal._cli import data, models, options
from xmodal._cli.console import examples, note, notes, show, show_json
from xmodal._cli.outputs import check_outputs
from xmodal._core.contract import capabilities_of
from xmodal._models import settings, source

if TYPE_CHECKING:
    import numpy as np

    from xmodal._core.rows import Rows

#: A batch has at most this many rows and, if dense, this many values.
BATCH_ROWS, BATCH_VALUES = 1 << 14, 1 << 22


@click.command(
    epilog=examples(
        "xmodal embed wiki.xmodal images.npy --view image -o embedded.npy",
        "xmodal embed wiki.xmodal wikipedia --view text --part train -o texts.csv",
    )
)
@options.model_file
@options.data_path
@click.option(
    "--view", metavar="VIEW", help="The view to embed, if its name or width doesn't tell."
)
@click.option(
    "-o", "--output", type=options.OUTPUT, required=True, help="A .npy file, or .csv with ids."
)
@click.option("--variable", metavar="NAME", help="The matrix to embed, in a file of several.")
@click.option("--part", type=options.PART, help="Of a data set. Default: test, or all rows.")
@click.option("--packed", is_flag=True, help="Write binary codes as bytes, 8 bits to each.")
@click.option(
    "--from-labels", is_flag=True, help="Code a gallery from its labels, after --labelled-gallery."
)
@options.reading
@options.common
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
    **reading: Any,
) -> None:
    """Turn features into embeddings with a saved model.

    An embedding is a row's vector in the model's shared space. DATA is one matrix, or a data set as
    for 'fit'. Rows are read and written in batches, so they need not fit in memory. A photo with
    several captions is written once. To turn photos or text into features, use 'encode'.
    """
    from xmodal._core.files import atomic_write

    if (suffix := output.suffix.lower()) not in (".npy", ".csv"):
        raise ValueError(f"Cannot tell the format of {output}: end its name in .npy or .csv.")
    if variable and (part or data.given(reading)):
        raise ValueError("--variable names one matrix, so it takes no options for a data set.")
    check_outputs([output], [model_file, path])
    model = models.open_model(model_file, threads)
    view = view or next((name for name in (variable, path.stem) if name in model.view_names_), None)
    position = None if view is None else models.position_of(view, model)
    if packed and model.metric != "hamming":
        raise ValueError("--packed needs binary codes: fit the model with --bits.")
    if from_labels and not capabilities_of(model).labelled_gallery:
        raise ValueError("--from-labels needs a model fitted with --labelled-gallery.")
    matrix, ids, columns, labels = _input(
        path, variable, part, reading, model, position, from_labels
    )
    if from_labels and labels is None:
        raise ValueError(f"--from-labels needs a data set with labels, and {path} gave none.")
    if position is None:
        position = _by_width(matrix.shape[1], model)
    rows = source.checked_view(model, matrix, position, columns)
    if not len(rows):
        raise ValueError(f"{path} has no rows.")

    batches = _batches(model, rows, position, labels, packed)
    with atomic_write(output, text=suffix == ".csv") as file:
        if suffix == ".csv":
            width = _write_csv(file, batches, range(len(rows)) if ids is None else ids.tolist())
        else:
            width = _write_npy(file, batches, len(rows))
    _report(model, position, (len(rows), width), output, packed, from_labels, as_json)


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
                dataset = data.read(path, reading, model)
            except ValueError as other:
                raise (other if path.is_dir() else error) from None
    else:
        dataset = data.read(path, reading, model)
    if position is None:
        raise ValueError(f"Say which view to embed: --view {' or '.join(model.view_names_)}.")
    part, chosen = data.part_of(dataset, part)
    items = data.listing(chosen, model.view_names_[position], dataset)
    note(f"Embedding {len(items):,} rows ({part})")
    labels = data.labels_of(chosen, model.view_names_[position]) if labelled else None
    return items.features, items.ids, None, labels


def _by_width(width: int, model: Any) -> int:
    if model.n_features_.count(width) != 1:
        views = zip(model.view_names_, model.n_features_, strict=True)
        raise ValueError(
            f"The rows have {width} features, and the model's views are "
            f"{', '.join(f'{name} ({n})' for name, n in views)}. Say which to embed with --view."
        )
    return int(model.n_features_.index(width))


def _batches(
    model: Any, rows: Rows, position: int, labels: Any, packed: bool
) -> Iterator[np.ndarray]:
    import numpy as np

    from xmodal._core.threads import split
    from xmodal._core.work import Work

    size = BATCH_ROWS if rows.sparse else min(BATCH_ROWS, max(1, BATCH_VALUES // rows.shape[1]))
    batches = split(len(rows), size)
    settings.set_throughout(model, verbose=False)
    with Work(verbose=notes().verbose).bar("Embedding", len(batches)) as step:
        for batch in batches:
            known = {} if labels is None else {"labels": labels[batch]}
            embedded = model.transform(rows[batch], view=position, **known)
            yield np.packbits(embedded > 0, axis=1) if packed else embedded
            _release(rows.data)
            step()


def _release(array: Any) -> None:
    """Pages read through a memory map count as the process's memory until they are given back."""
    while (array := getattr(array, "base", None)) is not None:
        if isinstance(array, mmap.mmap) and hasattr(array, "madvise"):
            array.madvise(mmap.MADV_DONTNEED)


def _write_npy(file: IO[bytes], batches: Iterator[np.ndarray], n_rows: int) -> int:
    from numpy.lib.format import write_array_header_1_0

    for number, batch in enumerate(batches):
        if not number:
            shape = n_rows, batch.shape[1]
            header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
            write_array_header_1_0(file, header)
        file.write(batch.tobytes())
    return int(batch.shape[1])


def _write_csv(file: IO[str], batches: Iterator[np.ndarray], ids: Any) -> int:
    from xmodal._core.text import write_csv

    names = iter(ids)
    for number, batch in enumerate(batches):
        if not number:
            write_csv(file, [["id", *(f"c{column}" for column in range(batch.shape[1]))]])
        write_csv(file, ([next(names), *row] for row in batch))
    return int(batch.shape[1])
