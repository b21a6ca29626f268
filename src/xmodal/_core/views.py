"""Paired features, held together so that they are split by row."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NoReturn, overload

import numpy as np

from xmodal._core.frames import require_same_order
from xmodal._core.groups import find_groups
from xmodal._core.repeated import as_matrix, take_rows
from xmodal._core.rows import Rows
from xmodal._core.work import Work


def default_names(n_views: int) -> tuple[str, ...]:
    """What views are called when they come in a list."""
    return tuple(f"view{position}" for position in range(n_views))


def view_position(view: object, names: Sequence[str]) -> int:
    """The position of a view given by name or by position."""
    if isinstance(view, str) and view in names:
        return names.index(view)
    if isinstance(view, Integral) and not isinstance(view, bool) and 0 <= int(view) < len(names):
        return int(view)
    raise ValueError(
        f"There is no view {view!r}. Give one of the names {list(names)}, "
        f"or a position from 0 to {len(names) - 1}."
    )


class Views:
    """Feature matrices whose rows are paired: row i of each view describes pair i.

    Index it by name for one view, and by a slice, a mask or row numbers for a subset of the rows.
    ``views[0]`` could mean either, and is refused: use ``views.arrays[0]``. scikit-learn's
    ``train_test_split``, ``cross_val_score`` and ``GridSearchCV`` split it by row. Where items
    repeat, give them a splitter such as ``GroupKFold``, and `groups`.

    Parameters
    ----------
    views : list, dict or Views, optional
        The views, if they are not given as keywords. Those of a list are named view0, view1 and so
        on.
    **named : array, sparse matrix, data frame, Repeated or Partial
        The views by name. They are not copied.

    Attributes
    ----------
    names : tuple of str
        The names of the views.
    arrays : tuple
        The views, in the order of `names`.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> views = xm.Views(image=np.ones((5, 3)), text=np.ones((5, 2)))
    >>> views[:2]
    Views(image: 2 × 3, text: 2 × 2)
    """

    names: tuple[str, ...]
    arrays: tuple[Any, ...]

    def __init__(self, views: Any = None, /, **named: Any) -> None:
        if views is not None and named:
            raise TypeError("Give the views either as one list or dict, or as keywords.")
        pairs = _by_name(named if views is None else views)
        if not pairs:
            raise ValueError("No views were given.")
        require_same_order({f"view {name!r}": array for name, array in pairs.items()})
        self.names = tuple(pairs)
        self.arrays = tuple(as_matrix(array, f"view {name!r}") for name, array in pairs.items())
        if len({array.shape[0] for array in self.arrays}) > 1:
            raise ValueError(
                f"The views have different numbers of rows ({self._shapes()}). "
                f"{self._mismatch_cause()}"
            )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of views."""
        return len(self), len(self.arrays)

    @property
    def groups(self) -> np.ndarray:
        """Each row's group, for scikit-learn's splitters. Rows that share an item share a group.

        Items are those of `Repeated` views, and rows that plain views hold several times.
        """
        groups = find_groups([Rows(self[name], f"View {name!r}") for name in self.names], Work())
        return np.arange(len(self)) if groups is None else groups

    def __len__(self) -> int:
        return int(self.arrays[0].shape[0])

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> NoReturn:
        raise TypeError("Looping over Views is ambiguous: use .arrays or .names.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ValueError(
            f"{self!r} is not one array. A scikit-learn transformer takes one view, as in "
            f"xmodal.ViewPipeline({{{self.names[0]!r}: StandardScaler()}}, model)."
        )

    @overload
    def __getitem__(self, key: str) -> Any: ...
    @overload
    def __getitem__(self, key: slice | np.ndarray | list | tuple | range) -> "Views": ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise KeyError(f"There is no view {key!r}; the views are {list(self.names)}.")
            return self.arrays[self.names.index(key)]
        if isinstance(key, tuple):
            if len(key) != 2 or not (key[1] is Ellipsis or key[1] == slice(None)):
                raise TypeError("Index Views by a view's name or by rows, not by columns.")
            key = key[0]
        if not isinstance(key, slice):
            key = self._row_numbers(key)
        return Views({n: take_rows(a, key) for n, a in zip(self.names, self.arrays, strict=True)})

    def __repr__(self) -> str:
        return f"Views({self._shapes()})"

    def _row_numbers(self, key: Any) -> np.ndarray:
        rows = np.asarray(key)
        if rows.ndim == 0:
            raise TypeError(
                f"views[{key!r}] is ambiguous: use views.arrays[{key!r}] for a view, "
                f"or views[[{key!r}]] for a row."
            )
        if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError("Select rows with a slice, a 1-D mask or a list of row numbers.")
        if rows.dtype == bool:
            if len(rows) != len(self):
                raise IndexError(f"The mask has {len(rows)} entries for {len(self)} rows.")
            return np.flatnonzero(rows)
        return rows.astype(np.intp, copy=False)

    def _shapes(self) -> str:
        return ", ".join(
            f"{name}: {' × '.join(map(str, array.shape))}"
            for name, array in zip(self.names, self.arrays, strict=True)
        )

    def _mismatch_cause(self) -> str:
        for name, array in zip(self.names, self.arrays, strict=True):
            if all(other is array or other.shape[0] == array.shape[1] for other in self.arrays):
                return f"View {name!r} looks transposed: rows must be samples."
        lengths = [array.shape[0] for array in self.arrays]
        fewest, times = int(np.argmin(lengths)), max(lengths) / max(min(lengths), 1)
        if times > 1 and times.is_integer():
            return (
                f"If each row of {self.names[fewest]!r} goes with {times:.0f} rows in turn, give "
                f"it as xmodal.Repeated(X, np.arange({max(lengths)}) // {times:.0f})."
            )
        advice = "Where an item has several rows in another view, use xmodal.Repeated."
        advice += " Where some items lack a view, use xmodal.Partial."
        if len({array.shape[1] for array in self.arrays}) == 1:
            return f"They may all be transposed: rows must be samples. {advice}"
        return f"Row i of every view must describe the same item. {advice}"


def matched(views: Views, names: tuple[str, ...]) -> Views | None:
    """The views under `names`: by name, or by position if one side has none. Otherwise None."""
    if set(views.names) == set(names):
        return Views({name: views[name] for name in names})
    if len(views.names) == len(names) and default_names(len(names)) in (names, views.names):
        return Views(dict(zip(names, views.arrays, strict=True)))
    return None


def _by_name(views: Any) -> dict[str, Any]:
    if isinstance(views, Views):
        return dict(zip(views.names, views.arrays, strict=True))
    if isinstance(views, Mapping):
        if not all(isinstance(name, str) for name in views):
            raise TypeError(f"The names of views must be strings, not {list(views)}.")
        return dict(views)
    if isinstance(views, list | tuple):
        return dict(zip(default_names(len(views)), views, strict=True))
    raise TypeError(
        f"Expected a list, a dict or xmodal.Views with one matrix a view, "
        f"not one {type(views).__name__}."
    )
