"""A view that some items lack."""

from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from xmodal._core.repeated import IndirectView, as_matrix, take_rows
from xmodal._core.tensors import from_tensor


class Partial(IndirectView):
    """A view that some items lack, such as the text of photos that have no caption.

    It has a row for every item, like the other views, but stores only those that exist. Supervised
    models learn from an item that has a label and one view. Other models use only the complete
    pairs. An item with one view and no label teaches nothing. `transform` returns a `Partial` of
    the embeddings.

    Parameters
    ----------
    X : array, sparse matrix, data frame, `Repeated`, or HDF5, Zarr or Dask array
        One row for each True in `present`, in order. It is not copied.
    present : array of bool
        For each item, whether it has this view.

    Attributes
    ----------
    data : matrix
        X.
    present : array of bool, of shape (n_items,)
        Which items have this view.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> captions = xm.Partial(np.ones((2, 3)), [True, False, False, True])
    >>> views = xm.Views(image=np.eye(4), text=captions)
    >>> views[1:]["text"]
    Partial(3 × 3, 1 present)
    """

    present: np.ndarray

    def __init__(self, X: Any, present: Any) -> None:
        X = as_matrix(from_tensor(X), "the X of Partial")
        present = _checked_mask(present, X.shape[0])
        if isinstance(X, Partial):
            present[np.flatnonzero(present)] = X.present
            X = X.data
        self.data, self.present = X.tocsr() if sparse.issparse(X) else X, present

    def __len__(self) -> int:
        return len(self.present)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ValueError(
            f"{self!r} is not one array. Its rows are in .data, and .present says whose they are."
        )

    def __repr__(self) -> str:
        return f"Partial({len(self)} × {self.shape[1]}, {self.data.shape[0]} present)"

    def _take(self, rows: Any) -> "Partial":
        present = self.present[rows]
        if present.ndim != 1:
            raise TypeError("Select rows with a slice, a 1-D mask or a list of row numbers.")
        stored = (np.cumsum(self.present) - 1)[rows][present]
        if len(stored) and (np.diff(stored) == 1).all():  # a slice copies nothing
            return Partial(take_rows(self.data, slice(stored[0], stored[-1] + 1)), present)
        return Partial(take_rows(self.data, stored if len(stored) else slice(0)), present)


def _checked_mask(present: Any, n_rows: int) -> np.ndarray:
    if np.ma.is_masked(present):
        raise ValueError("present has masked entries. Give True or False for every item.")
    mask = np.array(from_tensor(present))
    if mask.ndim == 2 and 1 in mask.shape:
        mask = mask.ravel()
    if mask.dtype == object and all(isinstance(value, bool | np.bool_) for value in mask.flat):
        mask = mask.astype(bool)
    if mask.ndim != 1 or mask.dtype.kind not in "biuf" or not ((mask == 0) | (mask == 1)).all():
        raise ValueError(
            "present must hold True or False for each item. From the numbers of the items that "
            "have the view, make it with np.isin(np.arange(n_items), numbers)."
        )
    if (count := np.count_nonzero(mask)) != n_rows:
        advice = " Leave out the other rows, as in Partial(X[present], present)."
        raise ValueError(
            f"X has {n_rows:,} rows, but present is True for {count:,} items."
            + advice * (n_rows == len(mask))
        )
    return mask.astype(bool)
