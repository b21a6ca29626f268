"""From a path to a data set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xmodal.datasets._account import account, account_for_files
from xmodal.datasets._dataset import Dataset
from xmodal.datasets._formats.images import image_files, read_pixels
from xmodal.datasets._formats.on_disk import as_matrix
from xmodal.datasets._formats.request import Request, check_request
from xmodal.datasets._formats.variables import Variable, listing, visible
from xmodal.datasets._guess.files import read_file, read_folder
from xmodal.datasets._guess.groups import Group, find, gather, require_numbers
from xmodal.datasets._guess.images import read_image_folders
from xmodal.datasets._guess.names import part_of
from xmodal.datasets._guess.pairing import attach_ids
from xmodal.datasets._guess.roles import with_role
from xmodal.datasets._guess.selection import select
from xmodal.datasets._guess.sources import data_below, data_files, is_one_source, read_content
from xmodal.datasets._known.cufs import PAIRING_KEYS, official_split
from xmodal.datasets._known.nuswide import find_nuswide, read_nuswide
from xmodal.datasets._known.sources import where_to_get
from xmodal.datasets._known.voc import is_voc, read_voc
from xmodal.datasets._known.wikipedia import is_wikipedia, read_wikipedia
from xmodal.datasets._parts import assemble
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
) -> Dataset:
    """Read paired features from a file or a folder. Print the result to see what was understood.

    The usual layouts need no argument but the path. Where the files can be read in more than one
    way, the error lists what they hold and says which argument decides.

    Parameters
    ----------
    path : str or path
        A MATLAB, NumPy, HDF5, Zarr, Parquet or text file; a folder of such files, or of folders
        of paired images; or the Wikipedia, NUS-WIDE or VOC 2007 distribution.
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
    top_labels : int, optional
        Keep this many of the commonest labels, and the rows that have one of them.
    random_state : int or None, default 0
        The seed of a random split.
    owner : str or False, optional
        Which photo each caption belongs to, where the files leave it open. It is the source that
        holds each caption's photo, as an id or a row number (``"A@0"`` and ``"A@1"`` count from
        0 and from 1); the name of an n × k × d view; ``"order"`` for equally many captions a
        photo, one after another; or False for no such link.
    encoding : str, optional
        That of text files, such as ``"cp1252"`` or ``"utf-16"``. By default, UTF-8.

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
    request = check_request(views, labels, ids, split, top_labels, owner, encoding)
    path = _existing(path)
    notes: list[str] = []
    with _naming(path):
        variables, unread = _variables(path, request, notes)
        selection = select(variables, request)
        pairing: list[str] = []
        found = assemble(selection, request, path if path.is_dir() else path.parent, pairing)
        notes[:0] = account(variables, selection, found.used, request)
        notes += account_for_files(path, unread, request) + pairing
        found = choose_rows(found, request, random_state, notes)
    parts = found.parts
    first = next(key for key in ("train", "gallery", "all", "validation", "test") if key in parts)
    others = (
        parts.get(key) if len(parts) > 1 else None for key in ("test", "gallery", "validation")
    )
    test, gallery, validation = others
    if gallery is parts[first]:
        notes.append("the database is both the training set and the gallery")
    elif validation is parts[first]:
        notes.append("there is no training part, so the validation rows are the training set")
    columns = {view.name: next(iter(view.members.values())).columns for view in selection.views}
    said = tuple(dict.fromkeys(notes))
    return Dataset(path, parts[first], test, gallery, found.label_names, said, columns, validation)


def read_matrix(
    path: str | PathLike[str], variable: str | None = None, encoding: str | None = None
) -> tuple[Any, Any, Any]:
    """One matrix, left on disk where its format allows, and its ids and headings if it has any."""
    path = _existing(path)
    with _naming(path):
        if pictures := [] if variable else image_files(path):
            return as_matrix(read_pixels(pictures)), np.array([p.stem for p in pictures]), None
        variables = read_file(path, check_request(variable, encoding=encoding), [])
        groups = gather(variables)
        found = with_role(groups, "view") or [g for g in groups if g.role != "ids"] or groups
        found = found if variable is None else find(variable, variables, "views")
        matrices = [member for group in found for member in group.members.values()]
        if len(matrices) != 1:
            raise ValueError(f"Name the variable to read, among {listing(matrices or variables)}.")
        (matrix,) = matrices
        require_numbers(matrix)
        value = as_matrix(matrix.value if len(matrix.shape) > 1 else matrix.array()[None])
        return value, _ids_beside(matrix, value.shape[0], groups), matrix.columns


def _ids_beside(matrix: Variable, n_rows: int, groups: list[Group]) -> np.ndarray | None:
    """Its own ids, or else any that fit."""
    named = [v for group in with_role(groups, "ids") for v in group.at((part_of(matrix) or "all",))]
    fitting = [vector for vector in named if vector.is_vector and vector.size == n_rows]
    attach_ids({matrix: n_rows}, fitting)
    keys = fitting if matrix.ids is None else matrix.keys
    return keys[0].array() if keys else None


def require_pairs(data: Dataset) -> None:
    """Refuse a data set that lacks a second view, and say where the rest can be had."""
    names = () if data.train.views is None else data.train.views.names
    if len(names) < 2:
        held = f"only the view {names[0]!r}" if names else "labels but no features"
        missing = [f" It is {note}" for note in data.notes if note.startswith("missing: ")]
        advice = "".join(missing).replace("missing:", "missing") or where_to_get(data.path)
        advice = advice or " Give a folder with one file a view, or name the views with views=."
        raise ValueError(f"{data.path} holds {held}, and two views are needed.{advice}")


def _existing(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.{where_to_get(path)}")
    return path


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make every complaint one line that names the path."""
    try:
        yield
    except ValueError as error:
        message = " ".join(str(error).splitlines())
        raise ValueError(message if str(path) in message else f"{path}: {message}") from error


def _variables(path: Path, request: Request, notes: list[str]) -> tuple[list[Variable], list[Path]]:
    """The variables, and the files and subfolders that were passed over."""
    read = partial(read_content, request=request)
    if (nuswide := find_nuswide(path)) is not None:
        return read_nuswide(path, nuswide, request, notes), []
    if path.is_dir() and is_wikipedia(path):
        return read_wikipedia(path, read, request.encoding), []
    is_folder, found = path.is_dir() and not is_one_source(path), list[str]()
    files, unread = data_files(path, request) if is_folder else ([], [])
    variables = (
        read_folder(path, files, request, found) if is_folder else read_file(path, request, found)
    )
    if is_voc(variables):
        return read_voc(path, read, notes), []
    notes += found
    if is_folder and not with_role(gather(variables), "view", "either"):
        if images := read_image_folders(path, request, PAIRING_KEYS, notes):
            return images + official_split(images) + variables, _beside_images(unread, images)
        if not variables:
            advice = data_below(path, unread) or where_to_get(path)
            raise FileNotFoundError(f"{path} holds no data files.{advice}")
    return variables, unread


def _beside_images(unread: list[Path], images: list[Variable]) -> list[Path]:
    """What is still unread, outside the folders of images and within them."""
    shown = {Path(file) for view in images if view.images is not None for file in view.images}
    folders = {folder for file in shown for folder in (file.parent, file.parent.parent)}
    left = []
    for path in unread:
        inner = _beside_images(visible(path), images) if path.absolute() in folders else [path]
        left += [] if path.absolute() in shown else inner
    return left
