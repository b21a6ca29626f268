"""The contract of every model, and the one place where its input is validated."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.copies import with_items
from xmodal._core.frames import require_same_order
from xmodal._core.groups import complete, complete_pairs, selected, without_copies
from xmodal._core.labels import Labels
from xmodal._core.outliers import without_outliers
from xmodal._core.params import check_int
from xmodal._core.partial import Partial
from xmodal._core.partitioned_labels import lazy_labels
from xmodal._core.rows import Rows
from xmodal._core.threads import resolve_threads, single_threaded_blas
from xmodal._core.views import Views, matched, view_position
from xmodal._core.work import Work
from xmodal._models import compatibility
from xmodal._models.aligned import warn_if_worse


class Model(BaseEstimator):
    """A model that embeds each view in one shared space, and the base class for your own.

    A subclass takes its parameters in its constructor, as in scikit-learn, and writes two methods.

    - ``_fit(views, labels)`` learns, and keeps what it learns in attributes whose names end in an
      underscore. `views` has one entry per view, and ``view.load()`` is its matrix. `labels` is
      None or has ``labels.matrix()``, a sparse 0/1 matrix with a column for each of
      ``labels.names``.
    - ``_embed(rows, position)`` returns the embeddings of ``rows.load()``, for the view at that
      position.

    The input has been checked by then. Never change it in place.

    Attributes
    ----------
    metric : str
        How embeddings are compared: "cosine", "dot", "euclidean" or "hamming".
    view_names_ : tuple of str
        The names of the views.
    n_features_ : tuple of int
        The width of each view.
    n_incomplete_ : int
        The number of training rows that lacked a view.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> class Centred(xm.Model):
    ...     def _fit(self, views, labels):
    ...         self.means_ = [view.load().mean(axis=0) for view in views]
    ...
    ...     def _embed(self, rows, position):
    ...         return rows.load() - self.means_[position]
    >>> views = xm.Views(photo=np.eye(4), sketch=np.eye(4) + 5)
    >>> Centred().fit(views).score(views)
    1.0
    """

    #: The fitted fields that a class adds to those of its bases: arrays, numbers, strings, other
    #: estimators, or lists, tuples and dicts of those. A file that lacks one is refused,
    #: so a field that is newer than the class needs a default, as a class attribute.
    _saved: ClassVar[str] = "view_names_ n_features_ n_incomplete_ _columns_"

    view_names_: tuple[str, ...]
    n_features_: tuple[int, ...]
    _columns_: list[list[str] | None]
    n_incomplete_ = 0
    #: After `update`: the matrix from the model's own space to that of the first fit.
    _rotation_: np.ndarray | None = None

    if TYPE_CHECKING:

        @property
        def metric(self) -> str: ...

    else:  # a plain attribute, which a subclass's constructor may set
        metric = "cosine"

    @property
    def capabilities(self) -> Capabilities:
        """What this model needs and supports, such as whether it needs labels."""
        return Capabilities()

    def fit(self, views: Any, y: Any = None) -> Self:
        """Learn the shared space.

        Parameters
        ----------
        views : Views, list or dict
            One array, sparse matrix, data frame, `Repeated` or `Partial` a view.
        y : array, sparse matrix or list of sets, optional
            Class ids or names, a 0/1 matrix, or a set of labels per row. An unsupervised model
            ignores it.
        """
        with self._fitting(views, y) as (rows, labels):
            self._fit(*without_copies(rows, labels))
        return self

    def update(self, views: Any, y: Any = None) -> Self:
        """Fit again, in a space where the vectors that the model has given so far stay valid.

        New queries can search the old vectors, and new vectors can join them in one gallery. The
        embeddings keep their width. If the new model is wider, as after new labels, it keeps only
        the directions that the old space has room for.

        Parameters
        ----------
        views, y
            As for `fit`: all the data to learn from, old and new.

        Raises
        ------
        ValueError
            If the model gives binary codes, if the features are unlike the old ones, or if new
            queries would keep under 90% of the MAP above chance on the old vectors. The model is
            left as it was. Call `fit`, and embed the gallery again.
        """
        self._check_fitted()
        if self.metric == "hamming":
            raise compatibility.must_embed_again("binary codes cannot be rotated")
        rows = self._known_views(views)
        new = self._refitted(matched(Views(views), self.view_names_), y)
        with warnings.catch_warnings(action="ignore"):  # the fit has named any outliers
            rows = without_outliers(rows, self._work)
        with single_threaded_blas():
            new._rotate(compatibility.checked_rotation(new, self, rows, y))
        new.__dict__.update(self.get_params(deep=False))
        self.__dict__ = new.__dict__
        return self

    def transform(self, X: Any, view: int | str | None = None) -> Any:
        """Embed the rows of one view, or of all the views.

        Parameters
        ----------
        X : matrix, or Views, list or dict
            The features of one view (a 1-D array is one row) or, without `view`, all the views.
        view : str or int, optional
            The name or position of the view that X belongs to.

        Returns
        -------
        array of shape (n_samples, n_components), or a list with one for each view
            float32 for float32 input, and otherwise float64. For a `Partial` view, a `Partial`.
        """
        self._check_fitted()
        with single_threaded_blas():
            if view is None:
                return [
                    self._transform_view(rows, i) for i, rows in enumerate(self._known_views(X))
                ]
            position = view_position(view, self.view_names_)
            return self._transform_view(self._known_view(X, position), position)

    def fit_transform(self, views: Any, y: Any = None, **fit_params: Any) -> list[Any]:
        """Fit, and embed all the views."""
        return self.fit(views, y, **fit_params).transform(views)

    def score(self, views: Any, y: Any = None) -> float:
        """Mean MAP over the cross-modal directions.

        Without labels, an item's only relevant matches are its own pairs. Each item of a `Repeated`
        view counts once.
        """
        from xmodal._evaluation.evaluate import cross_modal_map

        return cross_modal_map(self, views, y, self._work)

    def _check_params(self) -> None:
        """Raise ValueError for a bad parameter."""
        resolve_threads(getattr(self, "n_threads", None))
        if (n_components := getattr(self, "n_components", None)) is not None:
            check_int("n_components", n_components)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _fit(views, labels).")

    def _embed(self, rows: Rows, position: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _embed(rows, position).")

    def _refitted(self, views: Any, y: Any) -> Self:
        """The new model of `update`, in a space of its own."""
        return clone(self).fit(views, y)

    def _rotate(self, matrix: np.ndarray) -> None:
        self._rotation_ = matrix

    def _transform_view(self, rows: Rows, position: int) -> Any:
        if rows.present is not None:
            return Partial(self._transform_view(rows.stored, position), rows.present)
        embeddings = self._embed(rows, position)
        if self._rotation_ is None:
            return embeddings
        matrix = self._rotation_.astype(rows.dtype)
        embedded = Rows(embeddings, rows.what)
        return map_rows(lambda block: block @ matrix, embedded, matrix.shape[1], self._work)

    @property
    def _fields(self) -> list[str]:
        return " ".join(vars(cls).get("_saved", "") for cls in type(self).__mro__).split()

    @property
    def _work(self) -> Work:
        return Work(getattr(self, "n_threads", None), getattr(self, "verbose", None))

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = self.capabilities.labels == "required"
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    @contextmanager
    def _fitting(self, views: Any, y: Any) -> Iterator[tuple[list[Rows], Labels | None]]:
        """Validate the input and start afresh. A fit that fails leaves the model as it was."""
        with self._undone_on_failure():
            rows = self._start(views)
            given = Views(views)
            require_same_order({f"view {n!r}": given[n] for n in given.names} | {"y": y})
            if len(rows[0]) < 2:
                raise ValueError(f"Fitting needs at least 2 pairs, not {len(rows[0])}.")
            labels = self._read_labels(y, len(rows[0]))
            rows = self._screened(rows)
            paired = complete(rows)
            self.n_incomplete_ = len(paired) - int(np.count_nonzero(paired))
            used = rows, labels
            if not self.capabilities.missing_views:
                used = complete_pairs(rows, labels, type(self).__name__)
            if used[1] is not None:
                self._check_label_sets(used[1].sets.shape[0])
            yield used
            self._count_all_rows(paired)
            nested = isinstance(given.arrays[0], Rows)
            if paired.any() and not (nested or self.capabilities.keeps_alignment):
                warn_if_worse(self, selected(rows, None, paired)[0])

    def _screened(self, views: Sequence[Rows]) -> list[Rows]:
        """The views, in which a row that would decide the whole fit counts as missing."""
        return without_outliers(views, self._work)

    def _count_all_rows(self, paired: np.ndarray) -> None:
        """A paced model saw the complete pairs, but its `selected_` has an entry for every row."""
        if (chosen := vars(self).get("selected_")) is not None and len(chosen) < len(paired):
            self.__dict__["selected_"] = np.isin(
                np.arange(len(paired)), np.flatnonzero(paired)[chosen]
            )

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            with single_threaded_blas():
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _forget(self, keep: Sequence[str] = ()) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name not in keep]:
            delattr(self, name)

    def _start(self, views: Any) -> list[Rows]:
        self._check_params()
        self._forget()
        views = Views(views)
        count, two_views = len(views.names), self.capabilities.two_views
        if count < 2 or (two_views and count > 2):
            amount = "exactly two" if two_views else "two or more"
            raise ValueError(
                f"{type(self).__name__} needs {amount} views, but got {count}: {list(views.names)}."
            )
        rows = [Rows(views[name], f"View {name!r}") for name in views.names]
        self.view_names_ = views.names
        self.n_features_ = tuple(view.shape[1] for view in rows)
        self._columns_ = [view.columns for view in rows]
        # Rows come from an outer model, which has looked for copies already.
        return rows if isinstance(views.arrays[0], Rows) else with_items(rows, self._work)

    def _read_labels(self, y: Any, n_rows: int) -> Labels | None:
        if y is None and self.capabilities.labels == "required":
            raise ValueError(
                f"{type(self).__name__} is supervised and needs labels: call fit(views, y). "
                "Without labels, use MPDL or AutoModel."
            )
        if y is None or self.capabilities.labels == "ignored":
            return None
        return lazy_labels(y, n_rows, self._work)

    def _check_label_sets(self, n_sets: int) -> None:
        if n_sets < 2:
            cause = "Every labelled row has the same labels" if n_sets else "No row has a label"
            raise ValueError(f"{cause}, so {type(self).__name__} has nothing to tell apart.")

    def _known_views(self, views: Any) -> list[Rows]:
        """All the views, in the order of training: by name where both sides have names."""
        names = self.view_names_
        if hasattr(views, "shape") and not isinstance(views, Views):
            raise ValueError(
                f"Got one matrix of shape {views.shape}. Say which view it is, as in "
                f"transform(X, view={names[0]!r}), or pass all the views."
            )
        views = Views(views)
        if (known := matched(views, names)) is None:
            raise ValueError(
                f"The model was fitted on the views {list(names)}, but got {list(views.names)}. "
                "To embed one view, use transform(X, view=...)."
            )
        return [self._known_view(array, position) for position, array in enumerate(known.arrays)]

    def _known_view(self, X: Any, position: int) -> Rows:
        name, width = self.view_names_[position], self.n_features_[position]
        if isinstance(X, Views | dict):
            raise ValueError(f"With view=, pass that view's matrix alone, as in views[{name!r}].")
        rows = Rows(X, f"View {name!r}")
        if rows.shape[1] != width:
            raise ValueError(
                f"View {name!r} has {width} features, but got shape {rows.shape}. "
                f"{self._width_cause(rows.shape, width)}"
            )
        self._check_columns(rows.columns, position)
        return rows

    def _check_columns(self, columns: list[str] | None, position: int) -> None:
        pairs = zip(columns or (), self._columns_[position] or (), strict=False)
        for at, (now, before) in enumerate(pairs):
            if now != before:
                raise ValueError(
                    f"Column {at} of view {self.view_names_[position]!r} is {now!r}, but was "
                    f"{before!r} in training. Give the same columns in the same order."
                )

    def _width_cause(self, shape: tuple[int, int], width: int) -> str:
        if shape[1] in self.n_features_:
            other = self.view_names_[self.n_features_.index(shape[1])]
            return f"That is the width of view {other!r}: is it the wrong view?"
        if shape[0] == width:
            return "It looks transposed: rows must be samples."
        return "Compute the features as for training."
