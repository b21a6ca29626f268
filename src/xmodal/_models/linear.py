"""Models that learn one projection per view from summary statistics."""

import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.copies import with_items
from xmodal._core.frames import require_same_order
from xmodal._core.groups import complete, complete_pairs, selected, without_copies
from xmodal._core.labels import Labels
from xmodal._core.outliers import without_outliers
from xmodal._core.params import check_choice
from xmodal._core.rows import Matrix, Rows
from xmodal._core.views import Views
from xmodal._models.base import Model
from xmodal._models.batches import Batches
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.summary import Summary, from_totals, summarize
from xmodal._solvers.totals import Totals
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

    A view of more than 5,000 features is first given fewer coordinates. With at most 4,000 rows
    they are the span of the rows, which is exact; on Dask those rows are fetched. With more rows
    they are 192 directions of a randomised SVD, and up to 256 that covary with the labels or the
    other views, which is approximate and reads the rows six times.

    Attributes
    ----------
    means_, weights_ : list of arrays, one per view
        What is subtracted from a view's rows, and what they are then multiplied by.
    n_components_ : int
        The width of the embeddings.
    n_unlabelled_ : int
        The number of training rows that had no label, in a supervised fit.
    """

    _saved = "means_ weights_ n_components_ n_unlabelled_"
    capabilities = Capabilities(labels="ignored", missing_views=True)
    #: Whether `_solve` reads the covariances between views.
    _needs_cross: ClassVar[bool] = True
    #: Whether each component is the prediction of one label.
    _predicts_labels: ClassVar[bool] = False

    means_: list[np.ndarray]
    weights_: list[np.ndarray]
    n_components_: int
    n_unlabelled_: int
    _batches_: dict[str, Any]

    def partial_fit(self, views: Any, y: Any = None) -> Self:
        """Add a batch of rows. The result is that of `fit` on all the batches so far.

        Any batch may bring new labels. The model is solved when it is next used, so a batch costs
        only its own reading. Keep the rows of an item in one batch, or it is taken for several.
        Copies of a pair are recognised across batches for the first 100,000 distinct pairs, and
        after that within a batch. Views may have up to 5,000 features. `fit` keeps no statistics,
        so `partial_fit` cannot follow it.

        Until MDLL has seen 10,000 labelled pairs, it keeps up to 1,000 of them to validate on, and
        they are saved with the model. With ``pair_weight=0`` it keeps none.

        Once the model has been used, later solutions are rotated onto its space, so the vectors
        that it gave stay valid. If a batch adds components, pad those vectors with zeros.
        """
        with self._undone_on_failure():
            if not self.__sklearn_is_fitted__():
                rows, batches = self._start(views), Batches()
            elif "_batches_" in vars(self):
                self._check_params()
                rows = with_items(self._known_views(views), self._work)
                batches = Batches.from_state(self._batches_)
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
            given = Views(views)
            require_same_order({f"view {name!r}": given[name] for name in given.names} | {"y": y})
            labels = self._read_labels(y, len(rows[0]))
            if batches.totals and (batches.totals.pairs.labels is None) != (labels is None):
                raise ValueError("Give labels with every batch or with none.")
            rows = batches.screen(rows, self._work)
            self._add_batch(batches, rows, labels)
            batches.space = vars(self).get("weights_", batches.space)
            self._forget(keep=_INPUT)
            self.n_incomplete_ += int(np.count_nonzero(~complete(rows)))
            self._batches_ = batches.state()
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. After `partial_fit`, the batches are solved again with them."""
        if "_batches_" in vars(self):
            batches = Batches.from_state(self._batches_)
            space = vars(self).get("weights_", batches.space)
            batches.space = [] if "n_components" in params else space
            self._batches_ = batches.state()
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

    def _screened(self, views: Sequence[Rows]) -> list[Rows]:
        """`_fit` screens the rows, unless copies will be dropped first, which renumbers them."""
        if any(view.index is None for view in views):
            return list(views)
        return super()._screened(views)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        # The variances show whether there may be outliers, so clean data is read only once.
        summary = self._summarize(views, labels)
        screened = without_outliers(views, self._work, [view.variances for view in summary.views])
        if any(len(new.stored) < len(old.stored) for new, old in zip(screened, views, strict=True)):
            self.n_incomplete_ += int(np.count_nonzero(complete(views) & ~complete(screened)))
            summary = self._summarize(screened, labels)
        self._fit_summary(summary)

    def _summarize(self, views: Sequence[Rows], labels: Labels | None) -> Summary:
        if labels is None:
            views = complete_pairs(views, None, type(self).__name__)[0]
        cross, standardize = self._needs_cross, self._standardizes
        return summarize(views, labels, self._work, cross=cross, standardize=standardize)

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

    def _add_batch(self, batches: Batches, views: Sequence[Rows], labels: Labels | None) -> None:
        copied = batches.note_copies(views, labels, self._work)
        if copied.any():
            rows = selected([view.with_index(None) for view in views], labels, copied)
            copies = Totals.of(*rows, self._work, cross=True)
            batches.copies = batches.copies + copies if batches.copies else copies
        totals = self._batch_totals(batches, *without_copies(*selected(views, labels, ~copied)))
        batches.totals = batches.totals + totals if batches.totals else totals

    def _batch_totals(
        self, batches: Batches, views: Sequence[Rows], labels: Labels | None
    ) -> Totals:
        return Totals.of(views, labels, self._work, cross=self._needs_cross)

    def _batch_summary(self, batches: Batches, subjects: Sequence[str]) -> Summary:
        return from_totals(batches.counted, subjects, standardize=self._standardizes)

    def _check_batches(self) -> None:
        """Check loaded statistics by their shapes: they may be too few to solve yet."""
        if not Batches.from_state(self._batches_).fits(self.n_features_):
            raise ValueError("the statistics of its batches do not fit its views.")
        self._check_params()

    def _solve_batches(self) -> None:
        """Solve on a copy, so that other threads never see half a model."""
        solved = object.__new__(type(self))
        solved.__dict__.update({k: v for k, v in vars(self).items() if k != "_batches_"})
        batches = Batches.from_state(self._batches_)
        if (labels := batches.counted.completed()[0].labels) is not None:
            self._check_label_sets(len(labels))
        with solved._undone_on_failure():
            summary = self._batch_summary(batches, [f"View {name!r}" for name in self.view_names_])
            solved._fit_summary(summary)
            same_width = batches.space and batches.space[0].shape[1] == solved.n_components_
            if batches.space and not (self._predicts_labels and same_width):
                solved._rotate(batches.rotation(solved.weights_, summary))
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
