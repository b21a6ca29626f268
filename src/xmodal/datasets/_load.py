"""From a path to a data set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xmodal.datasets._dataset import Dataset
from xmodal.datasets._formats.on_disk import as_matrix
from xmodal.datasets._formats.request import Request, check_request
from xmodal.datasets._formats.variables import Variable, listing
from xmodal.datasets._formats.zarr import is_zarr
from xmodal.datasets._guess.files import read_content, read_file, read_folder
from xmodal.datasets._guess.groups import find, gather, require_numbers
from xmodal.datasets._guess.images import read_image_folders
from xmodal.datasets._guess.names import part_of
from xmodal.datasets._guess.roles import with_role
from xmodal.datasets._guess.selection import select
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
        true for the training rows. False puts all the rows in ``train``.
    top_labels : int, optional
        Keep this many of the commonest labels, and the rows that have one of them.
    random_state : int or None, default 0
        The seed of a random split.

    Returns
    -------
    Dataset

    Raises
    ------
    ValueError or OSError
        With one line that names the file, if it is missing, damaged or ambiguous.

    Examples
    --------
    >>> data = load("wikipedia/")  # doctest: +SKIP
    >>> data = load("features.npz", views=["gist", "tags"], split=0.25)  # doctest: +SKIP
    """
    request = check_request(views, labels, ids, split, top_labels)
    path = _existing(path)
    notes: list[str] = []
    with _naming(path):
        variables = _variables(path, request, notes)
        selection = select(variables, request)
        notes[:0] = selection.account()
        layout = assemble(selection, path if path.is_dir() else path.parent, notes)
        layout = choose_rows(layout, request, random_state, notes)
    parts = layout.parts
    train = parts.get("train", parts.get("gallery", next(iter(parts.values()))))
    test, gallery = (parts.get(key) if len(parts) > 1 else None for key in ("test", "gallery"))
    if gallery is train:
        notes.append("the database is both the training set and the gallery")
    columns = {view.name: next(iter(view.members.values())).columns for view in selection.views}
    account = tuple(dict.fromkeys(notes))
    return Dataset(path, train, test, gallery, layout.label_names, account, columns)


def read_matrix(path: str | PathLike[str], variable: str | None = None) -> tuple[Any, Any, Any]:
    """One matrix, left on disk where its format allows, and its ids and headings if it has any."""
    path = _existing(path)
    with _naming(path):
        request = check_request(variable, None, None, None, None)
        variables = read_file(path, request, [])
        groups = gather(variables)
        found = with_role(groups, "view") or [g for g in groups if g.role != "ids"] or groups
        found = found if variable is None else find(variable, variables, "views")
        matrices = [member for group in found for member in group.members.values()]
        if len(matrices) != 1:
            raise ValueError(f"Name the variable to read, among {listing(matrices or variables)}.")
        (matrix,) = matrices
        require_numbers(matrix)
        value = as_matrix(matrix.value if len(matrix.shape) > 1 else matrix.array()[None])
        named = [g.members.get(part_of(matrix) or "all") for g in with_role(groups, "ids")]
        fitting = [v.array() for v in named if v and v.is_vector and v.size == value.shape[0]]
        ids = matrix.ids if matrix.ids is not None else next(iter(fitting), None)
        return value, ids, matrix.columns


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


def _variables(path: Path, request: Request, notes: list[str]) -> list[Variable]:
    if (nuswide := find_nuswide(path)) is not None:
        return read_nuswide(path, nuswide, request, notes)
    if path.is_dir() and is_wikipedia(path):
        return read_wikipedia(path, read_content)
    is_folder = path.is_dir() and not is_zarr(path)
    found: list[str] = []
    variables = (read_folder if is_folder else read_file)(path, request, found)
    if is_voc(variables):
        return read_voc(path, read_content, notes)
    if is_folder and not any(group.role in ("view", "either") for group in gather(variables)):
        if images := read_image_folders(path, request, PAIRING_KEYS, notes):
            return images + official_split(images) + variables
        if not variables:
            raise FileNotFoundError(f"{path} holds no data files.{where_to_get(path)}")
    notes += found
    return variables
