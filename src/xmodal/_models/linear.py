"""Models that learn one projection a view from summary statistics."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.copies import with_items
from xmodal._core.groups import without_copies
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice
from xmodal._core.rows import Matrix, Rows
from xmodal._models.base import Model
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.moments import Moments, accumulate
from xmodal._solvers.summary import Summary, from_moments, summarize
from xmodal._solvers.wide import MAX_FEATURES

_SOLVING = threading.RLock()
_INPUT = Model._saved.split()


def warn_fewer_components(requested: int | None, found: int) -> None:
    """Say so if the data's rank is below the number of components asked for."""
    if requested is not None and found < requested:
        warnings.warn(
            f"n_components={requested} is more than the rank of the data allows: "
            f"using {found} components.",
            stacklevel=2,
        )


class LinearModel(Model):
    """A model that embeds a row x of view i as ``(x − means_[i]) @ weights_[i]``.

    A subclass writes `_solve`. It then fits from memory, disk or Dask, on views of any width, and
    batch by batch.

    Attributes
    ----------
    means_, weights_ : list of arrays, one a view
    n_components_ : int
    n_unlabelled_ : int
        The training rows that a supervised fit left out for having no label.
    """

    _saved = "means_ weights_ n_components_ n_unlabelled_"
    capabilities = Capabilities(labels="ignored")
    #: `_solve` reads the covariances between views.
    _needs_cross: ClassVar[bool] = True

    means_: list[np.ndarray]
    weights_: list[np.ndarray]
    n_components_: int
    n_unlabelled_: int
    _batches_: dict[str, Any]

    def partial_fit(self, views: Any, y: Any = None) -> Self:
        """Add a batch of rows. The result is that of `fit` on all the batches so far.

        Any batch may bring new labels. The model is solved when it is next used, so a batch costs
        only its own reading. Keep the rows of an item in one batch, or it is taken for several.
        """
        with self._undone_on_failure():
            if not self.__sklearn_is_fitted__():
                rows, earlier = self._start(views), None
            elif "_batches_" in vars(self):
                self._check_params()
                rows = with_items(self._known_views(views), self._work)
                earlier = self._batch_moments()
            else:
                raise ValueError(
                    "fit keeps no statistics for partial_fit to add to. "
                    "Call partial_fit on every batch, starting from a new model."
                )
            if max(self.n_features_) > MAX_FEATURES:
                raise ValueError(
                    f"partial_fit takes views of at most {MAX_FEATURES:,} features, not "
                    f"{max(self.n_features_):,}. Use fit, which also reads from disk."
                )
            if not len(rows[0]):
                raise ValueError("The batch has no rows.")
            labels = self._read_labels(y, len(rows[0]))
            if earlier and (earlier.labels is None) != (labels is None):
                raise ValueError("Give labels with every batch or with none.")
            moments = accumulate(*without_copies(rows, labels), self._work, cross=self._needs_cross)
            moments = earlier + moments if earlier else moments
            self._forget(keep=_INPUT)
            self._batches_ = vars(moments) | {
                "products": [[i, j, product] for (i, j), product in moments.products.items()],
                "within": [[i, j, product] for (i, j), product in moments.within.items()],
                "labels": None if moments.labels is None else dict(vars(moments.labels)),
            }
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. After `partial_fit`, the batches are solved again with them."""
        if "_batches_" in vars(self):
            self._forget(keep=[*_INPUT, *(set(vars(self)) - set(self._fields))])
        return super().set_params(**params)

    def _rotate(self, matrix: np.ndarray) -> None:
        self.weights_ = [weights @ matrix for weights in self.weights_]
        self.n_components_ = matrix.shape[1]

    def _narrow(self, position: int) -> np.ndarray:
        """Read one view in an orthonormal basis of its weights, which is returned."""
        basis, self.weights_[position] = np.linalg.qr(self.weights_[position])
        self.means_[position] = self.means_[position] @ basis
        self.n_features_ = tuple(len(weights) for weights in self.weights_)
        return basis

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        """Each view's directions, as columns in its summary's coordinates."""
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("standardize", self._standardizes, (True, False, "soft"))

    @property
    def _standardizes(self) -> Scaling:
        return getattr(self, "standardize", True)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        self._fit_summary(
            summarize(
                views, labels, self._work, cross=self._needs_cross, standardize=self._standardizes
            )
        )

    def _fit_summary(self, summary: Summary) -> None:
        directions = self._solve(summary)
        if not directions[0].shape[1]:
            raise ValueError("The views have nothing in common: no component was found.")
        self.n_components_ = directions[0].shape[1]
        warn_fewer_components(getattr(self, "n_components", None), self.n_components_)
        self.n_unlabelled_ = summary.skipped
        self.means_ = [view.mean for view in summary.views]
        self.weights_ = [
            np.ascontiguousarray(view.lift(columns))
            for view, columns in zip(summary.views, directions, strict=True)
        ]

    def _embed(self, rows: Rows, position: int) -> Any:
        mean, weights = self.means_[position], self.weights_[position]

        def embed(block: Matrix) -> np.ndarray:
            return project(block, mean, weights)

        return map_rows(embed, rows, weights.shape[1], self._work, "Embedding")

    def _batch_moments(self) -> Moments:
        state = self._batches_
        products = {(i, j): product for i, j, product in state["products"]}
        within = {(i, j): product for i, j, product in state.get("within", ())}
        labels = state["labels"] and Labels(**state["labels"])
        return replace(Moments(**state), products=products, within=within, labels=labels)

    def _solve_batches(self) -> None:
        """Solve on a copy, so that other threads never see half a model."""
        solved = object.__new__(type(self))
        solved.__dict__.update({k: v for k, v in vars(self).items() if k != "_batches_"})
        moments = self._batch_moments()
        if moments.labels is not None:
            self._check_label_sets(len(moments.labels))
        subjects = [f"View {name!r}" for name in self.view_names_]
        with solved._undone_on_failure():
            solved._fit_summary(from_moments(moments, subjects, standardize=self._standardizes))
        self.__dict__.update(vars(solved))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            state = vars(self)
            if "_batches_" in state and name in self._fields:
                with _SOLVING:
                    if "weights_" not in state:
                        self._solve_batches()
                if name in state:
                    return state[name]
            return object.__getattribute__(self, name)
