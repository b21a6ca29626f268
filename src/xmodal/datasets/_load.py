"""From a path to a data set: read its arrays, infer a layout, and assemble them by it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xmodal._core.on_disk import as_matrix
from xmodal.datasets._account import account
from xmodal.datasets._assemble import assemble
from xmodal.datasets._dataset import Dataset
from xmodal.datasets._formats.arrays import listing, visible
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import image_files, read_pixels
from xmodal.datasets._formats.pieces import refuse_logged
from xmodal.datasets._infer.dialect import infer_dialect
from xmodal.datasets._infer.families import Family, find, gather, with_role
from xmodal.datasets._infer.files import read_variables
from xmodal.datasets._infer.layout import infer_layout
from xmodal.datasets._infer.pairing import with_ids
from xmodal.datasets._infer.variables import Variable, variables_of
from xmodal.datasets._known.encoded import encoded_matrix, read_encoded
from xmodal.datasets._known.image_folders import read_image_folders
from xmodal.datasets._known.nuswide import read_nuswide
from xmodal.datasets._known.sources import where_to_get
from xmodal.datasets._known.voc import read_voc
from xmodal.datasets._known.wikipedia import read_wikipedia
from xmodal.datasets._layout import Layout
from xmodal.datasets._request import ReadRequest, check_request
from xmodal.datasets._splits import choose_rows


def load(
    path: str | PathLike[str],
    *,
    views: Sequence[str] | Mapping[str, str] | None = None,
    labels: str | Literal[False] | None = None,
    ids: str | Literal[False] | None = None,
    split: str | float | np.ndarray | Literal[False] | None = None,
    top_labels: int | None = None,
    random_state: int | None = 0,
    owner: str | Literal[False] | None = None,
    encoding: str | None = None,
    layout: Mapping[str, Any] | str | PathLike[str] | None = None,
    partial: bool = False,
    allow_leak: bool = False,
) -> Dataset:
    """Read paired features from a file or a folder. Print the result to see what was understood.

    The usual layouts need no argument but the path. Where the files can be read in more than one
    way, or their rows may be out of step, the error says which argument decides.

    Parameters
    ----------
    path : str or path
        A MATLAB, NumPy, HDF5, Zarr, safetensors, Parquet or text file; a folder of such files, of
        their numbered pieces, or of folders of paired images; a folder that ``xmodal encode``
        has finished; or the Wikipedia, NUS-WIDE or VOC 2007 distribution.
    views : list of str, or dict from a view's name to str, optional
        The source of each view: a variable, a file or a folder of images. ``"I"`` covers
        ``I_tr`` and ``I_te``; ``"A,B"`` or ``"A,B,C"`` names the train, test and gallery parts;
        ``"img_*"`` and ``"first:last"`` are columns; ``"A+B"`` joins two sources side by side;
        ``"A.T"`` transposes one.
    labels, ids : str or False, optional
        Their source, named likewise, or False for none.
    split : str, float, int, array or False, optional
        By default, the files' own split if they have one; ``"official"`` insists on it. A share
        or a number of rows is drawn at random as the test set. A mask, or the name of one, is
        true for the training rows. False puts all the rows in ``train``. A random split keeps
        the rows of one item together, and counts photos where they have several captions.
        Copies of a row count as one item if they are over 2% of the rows. Over a database and
        queries, it draws from those two.
    top_labels : int, optional
        Keep this many of the commonest labels, in their old order, and the rows that have one of
        them. This comes before a random split.
    random_state : int or None, default 0
        The seed of a random split.
    owner : str or False, optional
        Which photo each caption belongs to, where the files leave it open. It is the source that
        holds each caption's photo, as an id or a row number (``"A@0"`` and ``"A@1"`` count from
        0 and from 1); the name of an n × k × d view; ``"order"`` for equally many captions a
        photo, one after another; or False for no such link.
    encoding : str, optional
        That of text files, such as ``"cp1252"`` or ``"utf-16"``. By default, UTF-8.
    layout : Layout, dict or path, optional
        How to read the files, in place of `views`, `labels`, `ids` and `owner`. If it has no
        "parts", those are inferred with its other settings.
    partial : bool
        Ids may be missing from one side. A view that some items lack is then a `Partial`, and
        an item that the labels lack has none. Photos with no caption, captions with no photo, and
        nulls in a Parquet column of lists are kept in the same way.
    allow_leak : bool
        Accept a split that puts an item both in and out of training.

    Returns
    -------
    Dataset

    Raises
    ------
    ValueError or OSError
        With one line that names the file, if it is missing, damaged or ambiguous.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> np.savez("features.npz", image=np.eye(4, 6), text=np.eye(20, 3))
    >>> xm.datasets.load("features.npz", split=0.25).test.views["image"]
    Repeated(5 × 6, of 1 item)
    """
    request = check_request(views, labels, ids, split, top_labels, owner, encoding, layout, partial)
    return read_dataset(path, request, random_state, allow_leak)


def read_dataset(
    path: str | PathLike[str], request: ReadRequest, random_state: int | None, allow_leak: bool
) -> Dataset:
    """`load`, for a request that has been checked."""
    notes: list[str] = []
    with _opened(path, request) as contents:
        layout = _layout(contents, request, notes)
        found = assemble(contents, layout, notes, request.lazy)
        notes[:0] = account(contents, layout)
        parts, names = choose_rows(found, request, random_state, allow_leak, notes)
    first = next(key for key in ("train", "gallery", "all", "validation", "test") if key in parts)
    test, gallery, validation = (
        parts.get(key) if len(parts) > 1 else None for key in ("test", "gallery", "validation")
    )
    if gallery is parts[first]:
        notes.append("the database is both the training set and the gallery")
    elif validation is parts[first]:
        notes.append("there is no training part, so the validation rows are the training set")
    said = tuple(dict.fromkeys(notes))
    return Dataset(
        contents.path, parts[first], test, gallery, names, said, found.columns, validation, layout
    )


def _layout(contents: Contents, request: ReadRequest, notes: list[str]) -> Layout:
    """The layout that was given, completed by a public data set's own or by inference."""
    readers = (read_encoded, read_nuswide, read_wikipedia, read_voc)
    layout = next(filter(None, (read(contents, request, notes) for read in readers)), None)
    if "parts" in request.layout:
        if not layout and contents.is_folder:
            read_image_folders(contents, request, notes)
        return request.layout
    if layout and request.atoms():  # the arguments name other arrays than the usual ones
        usual = next(iter(layout["parts"].values())).get("views", ())
        request = replace(request, views=request.views or tuple((None, name) for name in usual))
        layout = infer_layout(contents, variables_of(contents, ""), request)
    elif not layout:
        variables = read_variables(contents, request)
        has_views = with_role(gather(variables), "view", "either")
        if contents.is_folder and not has_views and read_image_folders(contents, request, notes):
            variables[:0] = variables_of(contents, "")
        if contents.is_folder and not variables:
            raise _no_data(contents.path)
        layout = infer_layout(contents, variables, request)
    tables = {file: dialect._asdict() for file, dialect in contents.dialects.items()}
    return Layout(layout | request.layout | ({"tables": tables} if tables else {}))


def _no_data(folder: Path) -> FileNotFoundError:
    held = listing(path.name for path in visible(folder))
    advice = f"If they are in a subfolder, give that.{where_to_get(folder)}"
    return FileNotFoundError(f"{folder} holds no data files: it has {held}. {advice}")


def read_matrix(
    path: str | PathLike[str], variable: str | None = None, encoding: str | None = None
) -> tuple[Any, Any, Any]:
    """One matrix, left on disk where its format allows, and its ids and headings if it has any."""
    request = check_request(variable, encoding=encoding)
    with _opened(path, request) as contents:
        if encoded := encoded_matrix(contents.path, variable):
            return *encoded, None
        if pictures := [] if variable else image_files(contents.path):
            ids = np.array([picture.stem for picture in pictures])
            return as_matrix(read_pixels(pictures)), ids, None
        if contents.is_folder and not variable:
            raise ValueError("It is a folder, and not one matrix.")
        variables = read_variables(contents, request)
        families = gather(variables)
        matrix = _one(find(contents, variable, variables, "views") if variable else [], families)
        matrix.require_numbers()
        value = as_matrix(matrix.value if len(matrix.shape) > 1 else np.asarray(matrix.value)[None])
        named = [v for family in with_role(families, "ids") for v in family.at([matrix.part])]
        fitting = [vector for vector in named if vector.is_vector and vector.size == value.shape[0]]
        key = with_ids([matrix], fitting, request)[0].key or next(iter(fitting), None)
        return value, key and key.names, matrix.columns


def _one(asked: list[Family], families: list[Family]) -> Variable:
    others = [family for family in families if family.role != "ids"]
    found = asked or with_role(families, "view") or others or families
    matrices = [member for family in found for member in family.members.values()]
    if len(matrices) != 1:
        raise ValueError(f"Name the variable to read, among {listing(matrices)}.")
    return matrices[0]


def require_pairs(data: Dataset) -> None:
    """Refuse a data set that lacks a second view, and say where the rest can be had."""
    names = () if data.train.views is None else data.train.views.names
    if len(names) < 2:
        held = f"only the view {names[0]!r}" if names else "labels but no features"
        missing = [f" It is {note}" for note in data.notes if note.startswith("missing: ")]
        advice = "".join(missing).replace("missing:", "missing") or where_to_get(data.path)
        advice = advice or " Give a folder with one file a view, or name the views with views=."
        raise ValueError(f"{data.path} holds {held}, and two views are needed.{advice}")


@contextmanager
def _opened(path: str | PathLike[str], request: ReadRequest) -> Iterator[Contents]:
    """What a path holds. Every complaint about it is made one line that names the path."""
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.{where_to_get(path)}")
    try:
        refuse_logged(path)
        dialect_of = functools.partial(infer_dialect, request)
        with closing(Contents(path, request.encoding, dialect_of, request.layout)) as contents:
            yield contents
    except ValueError as error:
        message = " ".join(str(error).splitlines())
        raise ValueError(message if str(path) in message else f"{path}: {message}") from error
