"""A view in which one item stands in several rows."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core import partitions
from xmodal._core.frames import from_columns
from xmodal._core.tensors import from_tensor
from xmodal._core.work import computed


class IndirectView:
    """A view whose rows stand for those of a matrix, `data`."""

    ndim = 2

    data: Any

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and of features."""
        return len(self), int(self.data.shape[1])

    @property
    def dtype(self) -> np.dtype:
        """The type of the values in X."""
        known = hasattr(self.data, "dtype")
        return np.dtype((self.data if known else np.asarray(take_rows(self.data, slice(1)))).dtype)

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, rows: Any) -> Any:
        """Some rows, as a view of this kind."""
        if isinstance(rows, tuple):
            if len(rows) != 2 or not (rows[1] is Ellipsis or repr(rows[1]) == repr(slice(None))):
                name = type(self).__name__
                raise TypeError(f"Index {name} by rows. To choose columns, do so in X.")
            rows = rows[0]
        return self._take(rows)

    def _take(self, rows: Any) -> Any:
        raise NotImplementedError


class Repeated(IndirectView):
    """A view whose row i is ``X[index[i]]``, such as a photo beside each of its captions.

    X is not copied. Rows with the same index are one item. Models validate on whole items, no split
    separates an item's rows, and `evaluate` puts each item in the gallery once. Either view may
    repeat, unevenly and in any order.

    Parameters
    ----------
    X : array, sparse matrix, data frame, or HDF5, Zarr or Dask array
        One row per item.
    index : array of int
        For each row of the view, the row of X that it shows, counting from 0.

    Attributes
    ----------
    data : matrix
        X. A subset of the rows keeps all of it.
    index : array of shape (n_rows,)
        The row of X that each row shows.

    Warns
    -----
    UserWarning
        If some items are in no row, such as photos with no caption. They are left out.

    Notes
    -----
    Every pair weighs the same in a fit, and `transform` gives one embedding per row. If both views
    repeat, rows that are linked through either one stay together.

    Equal rows in a plain array are also recognised as one item, if they are common enough. But of a
    file or a Dask array, only the first 8,192 rows are searched for them. So declare a large one
    that lists all its photos before it repeats any.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> photos, captions, owner = np.eye(2), np.ones((5, 3)), [0, 0, 1, 1, 1]
    >>> views = xm.Views(image=xm.Repeated(photos, owner), text=captions)
    >>> views[1:4]["image"]
    Repeated(3 × 2, of 2 items)
    """

    index: np.ndarray

    def __init__(self, X: Any, index: Any) -> None:
        X = as_matrix(from_tensor(X), "the X of Repeated")
        index = _checked_index(index, X.shape[0])
        used = np.bincount(index, minlength=X.shape[0]) > 0
        if not used.all():
            warnings.warn(
                f"{np.count_nonzero(~used):,} of the {len(used):,} items are in no row of the view "
                f"(the first is item {used.argmin()}): with nothing paired to them, they are left "
                "out of training and scoring.",
                stacklevel=2,
            )
        if isinstance(X, Repeated):
            X, index = X.data, X.index[index]
        self.data, self.index = X.tocsr() if sparse.issparse(X) else X, index

    @classmethod
    def _of(cls, data: Any, index: np.ndarray) -> "Repeated":
        """Build one without checks, from a valid index that may leave items out."""
        view = object.__new__(cls)
        view.data, view.index = data, index
        return view

    def __len__(self) -> int:
        return len(self.index)

    def _take(self, rows: Any) -> Any:
        """Some rows as a `Repeated`, or one row as an array."""
        index = self.index[rows]
        if index.ndim > 1:
            raise TypeError("Select rows with a slice, a 1-D mask or a list of row numbers.")
        chosen = self._of(self.data, np.atleast_1d(index))
        return chosen if index.ndim else np.asarray(chosen)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("The rows of Repeated make an array only by being copied.")
        rows = computed(take_rows(self.data, self.index))
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype)

    def __repr__(self) -> str:
        items = len(np.unique(self.index))
        return f"Repeated({len(self)} × {self.shape[1]}, of {items} item{'s' * (items != 1)})"


def as_matrix(array: Any, what: str) -> Any:
    """Anything with a known 2-D shape, as it is. Nested lists become an array."""
    subject = what[0].upper() + what[1:]
    array = from_columns(array, subject)
    if not hasattr(array, "shape"):
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise ValueError(f"The rows of {what} differ in length.") from error
    if len(array.shape) != 2:
        raise ValueError(
            f"{subject} has shape {tuple(array.shape)}, but must be 2-D, samples × features. "
            "Reshape it with X.reshape(len(X), -1)."
        )
    require_known_shape(array, subject)
    return array


def require_known_shape(array: Any, what: str) -> None:
    """Dask does not know the length of an array that was filtered, or came from a data frame."""
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{what} has unknown chunk sizes: call compute_chunk_sizes().")


def take_rows(array: Any, rows: slice | np.ndarray) -> Any:
    """Some rows of a user's matrix, in the form that it has."""
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    if sparse.issparse(array):
        return array.tocsr()[rows]
    if isinstance(rows, slice) or isinstance(array, np.ndarray | IndirectView):
        return array[rows]
    rows = np.arange(array.shape[0])[rows]
    if hasattr(array, "dask"):
        return partitions.take(array, rows)
    # HDF5 reads only increasing, distinct rows.
    distinct, places = np.unique(rows, return_inverse=True)
    return array[distinct][places]


def _checked_index(index: Any, n_items: int) -> np.ndarray:
    if np.ma.is_masked(index):
        raise ValueError("index has masked entries. Drop the rows that show no item.")
    index = np.asarray(index)
    if index.ndim == 2 and 1 in index.shape:
        index = index.ravel()
    if index.dtype == object and all(type(value) is int for value in index.flat):
        index = index.astype(float)
    if index.ndim != 1:
        raise ValueError(f"index has shape {index.shape}, but must be one item number a row.")
    if index.dtype.kind not in "iuf":
        raise ValueError(
            f"index must hold row numbers of X, not values of type {index.dtype}. "
            "To turn ids into row numbers, use pandas.Index(ids_of_X).get_indexer(ids)."
        )
    from_one = len(index) and index.min() >= 1 and index.max() == n_items
    outside = f"out of range: X has {n_items:,} rows, numbered from 0"
    for wrong, cause in (
        (index != np.round(index), "not a whole number"),
        (index < 0, "negative. Drop the rows that show no item"),
        (index >= n_items, outside + (". If the index counts from 1, subtract 1" * bool(from_one))),
    ):
        if wrong.any():
            at = int(wrong.argmax())
            raise ValueError(f"index[{at}] is {index[at]}, which is {cause}.")
    return index.astype(np.intp)
