"""Nyström features, which make a linear model a kernel model."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from xmodal._core.blocks import map_rows
from xmodal._core.copies import first_rows, with_items
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Matrix, Rows, dense
from xmodal._core.threads import resolve_threads, single_threaded_blas, split
from xmodal._core.work import Work
from xmodal._solvers.distances import Distances, chi_squared, squared_euclidean
from xmodal._solvers.linalg import principal_axes
from xmodal._solvers.scaling import SCALINGS, ColumnStatistics, rescale, signed_root

KERNELS = ("auto", "chi2", "hellinger", "rbf", "linear")
#: The fewest rows from which the bandwidth is taken, where there are that many.
BANDWIDTH_ROWS = 256
#: Eigenvalues of the landmarks' kernel below this share of the largest would amplify rounding.
TOLERANCE = 1e-6
#: Rows are slow to map, so threads share them in small blocks.
BLOCK_ROWS = 1024
#: For a model that reads them, features of up to this many bytes are computed once and held.
HELD_BYTES = 128 << 20


class KernelMap(TransformerMixin, BaseEstimator):
    """Features whose dot products approximate the kernel exp(−gamma × distance / median distance).

    A scikit-learn transformer for one view. It takes dense, sparse, on-disk and Dask arrays. Each
    row is compared with a fixed number of landmark rows (the Nyström method), so the cost is linear
    in the rows. The bandwidth comes from the data, so the features' units don't matter. Put it in
    front of a model with `ViewPipeline`.

    Parameters
    ----------
    kernel : {"auto", "chi2", "hellinger", "rbf", "linear"}, default "auto"
        The distance: Σ (x − y)² / (x + y) for "chi2" and Σ (√x − √y)² for "hellinger", which
        refuse negative values, and Σ (x − y)² for "rbf". "auto" is "chi2" if the training rows
        could be histograms (later negative values then count as zero), and otherwise "rbf".
        "hellinger" is quicker than "chi2" on wide rows. "linear" only applies `scaling`, and keeps
        sparse rows sparse.
    n_components : int, default 1024
        The number of landmarks, and of output features. With fewer items than this, every item is a
        landmark.
    gamma : float, default 2
        The kernel is exp(−gamma) at the median distance between rows. Higher is more local.
    scaling : {None, "standard", "soft", "unit", "pearson", "tfidf"}, default None
        Applied first. "standard" gives the columns unit variance, "soft" does so but holds back
        those of low variance, and "unit" gives the rows unit length. For "rbf" and "linear" these
        centre the columns beforehand, unless nine values in ten are zero. "pearson" is "unit"
        with each row then centred too, which suits pixels. "tfidf" weighs the values' square
        roots by inverse document frequency, then gives the rows unit length.
    random_state : int, RandomState or None, default 0
        Draws the landmarks.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    kernel_ : str
        The kernel that was used.
    gamma_ : float
        The kernel is exp(−gamma_ × distance).
    landmark_indices_ : array of shape (n_components_,)
        The training rows that are landmarks.
    n_components_, n_features_in_ : int
        The widths of the output and of the input.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> histograms = np.random.default_rng(0).poisson(2, (500, 20))
    >>> features = xm.KernelMap(n_components=100).fit(histograms)
    >>> features.kernel_, features.transform(histograms[:3]).shape
    ('chi2', (3, 100))
    """

    def __init__(
        self,
        kernel: str = "auto",
        n_components: int = 1024,
        *,
        gamma: float = 2.0,
        scaling: str | None = None,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.gamma = gamma
        self.scaling = scaling
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the landmarks and the bandwidth from the rows of X. `y` is ignored."""
        return self._fit_labelled(with_items([_as_rows(X)], self._work)[0], None)

    def transform(self, X: Any) -> Any:
        """The features of the rows of X: float32 for float32 input, and otherwise float64."""
        check_is_fitted(self)
        rows = _as_rows(X)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but KernelMap is expecting "
                f"{self.n_features_in_} features as input. Rows must be samples."
            )
        if rows.columns and rows.columns != list(getattr(self, "feature_names_in_", rows.columns)):
            raise ValueError("X must have the same columns as in training, in the same order.")
        if self._keeps_sparse(rows):
            return self._prepare(rows.load())
        size = None if self.kernel_ == "linear" else BLOCK_ROWS
        mapping, width = self._mapping(rows), self.n_components_
        return map_rows(mapping, rows, width, self._work, "Mapping", size=size)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names kernelmap0, kernelmap1 and so on."""
        check_is_fitted(self)
        return np.array([f"kernelmap{i}" for i in range(self.n_components_)], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.kernel in ("chi2", "hellinger")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _fields(self) -> list[str]:
        """The fitted attributes that a saved file must hold."""
        names = "kernel_ n_features_in_ n_components_ _strict_ _centre_ _scaling_ _scales_"
        if vars(self).get("kernel_") != "linear":
            names += " gamma_ landmark_indices_ _landmarks_ _mixing_"
        return names.split()

    @property
    def _work(self) -> Work:
        return Work(self.n_threads, self.verbose)

    def _check_params(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_int("n_components", self.n_components)
        check_float("gamma", self.gamma, positive=True)
        check_choice("scaling", self.scaling, SCALINGS)
        resolve_threads(self.n_threads)

    def _fit_labelled(self, rows: Rows, labels: Labels | None) -> Self:
        """Fit on the rows that have a label, or on all the rows without `labels`."""
        self._check_params()
        if (present := rows.present) is not None:
            rows, labels = rows.stored, None if labels is None else labels[present]
        if not len(rows):
            raise ValueError(f"{rows.what} has no rows.")
        pool = None if labels is None else np.flatnonzero(labels.index >= 0)
        # Fitting a copy leaves this map as it was if the fit fails.
        fitted = type(self)(**self.get_params())
        with single_threaded_blas():
            fitted._fit(rows, ColumnStatistics.of(rows, self._work, labels), pool)
        self.__dict__ = vars(fitted) | {k: v for k, v in vars(self).items() if not k.endswith("_")}
        return self

    def _narrow(self, basis: np.ndarray) -> None:
        """Give the features' coordinates in an orthonormal basis, from now on."""
        self._mixing_: np.ndarray = self._mixing_ @ basis
        self.n_components_ = basis.shape[1]

    def _fit(self, rows: Rows, columns: ColumnStatistics, pool: np.ndarray | None = None) -> Self:
        automatic = "chi2" if columns.counts else "rbf"
        self.kernel_ = automatic if self.kernel == "auto" else self.kernel
        self._strict_ = self.kernel in ("chi2", "hellinger")
        if self._strict_ and columns.signed:
            raise self._negative(rows.what)
        self.n_features_in_ = self.n_components_ = rows.shape[1]
        if rows.columns:
            self.feature_names_in_ = np.array(rows.columns)
        centred = self.scaling not in (None, "tfidf") and not columns.sparse
        self._centre_ = columns.mean if centred and self.kernel_ in ("rbf", "linear") else None
        self._scaling_, self._scales_ = self.scaling, columns.scales(self.scaling)
        if self.kernel_ != "linear":
            pool = np.arange(len(rows)) if pool is None else pool
            if rows.index is not None:  # a second landmark at one item would add nothing
                pool = pool[first_rows(rows.index[pool])]
            drawn = check_random_state(self.random_state).permutation(pool)
            self._fit_landmarks(rows, drawn, as_sparse=columns.sparse)
        return self

    def _fit_landmarks(self, rows: Rows, drawn: np.ndarray, *, as_sparse: bool) -> None:
        count = min(self.n_components, len(drawn))
        sample = np.sort(drawn[: max(count, BANDWIDTH_ROWS)])
        width = 0 if as_sparse and rows.sparse else rows.shape[1]
        require_memory(
            40 * len(sample) * (len(sample) + width),
            f"A kernel map with {count:,} landmarks",
            "Lower n_components.",
        )
        points = self._prepare(rows[sample].astype(np.float64))
        if as_sparse:
            points = sparse.csr_array(points, copy=True)
            points.eliminate_zeros()
        else:
            points = dense(points)
        to_points, blocks = self._distances(points), split(len(sample), BANDWIDTH_ROWS)
        distances = np.vstack(self._work.map(lambda block: to_points(points[block]), blocks))
        apart = distances[distances > 1e-10 * distances.max()]  # not a row and its copies
        self.gamma_ = self.gamma / float(np.median(apart)) if len(apart) else 1.0

        self.landmark_indices_, self.n_components_ = np.sort(drawn[:count]), count
        kept = np.searchsorted(sample, self.landmark_indices_)
        kernel = np.exp(-self.gamma_ * distances[np.ix_(kept, kept)])
        values, vectors = principal_axes(kernel, TOLERANCE)
        # The symmetric root treats all the features alike, so a model may standardise them.
        half = vectors * values**-0.25
        self._landmarks_, self._mixing_ = points[kept], half @ half.T

    def _distances(self, landmarks: Matrix) -> Distances:
        return (chi_squared if self.kernel_ == "chi2" else squared_euclidean)(landmarks)

    def _prepare(self, block: Matrix) -> Matrix:
        if self.kernel_ == "chi2" and _negative_in(block):
            block = block.maximum(0) if sparse.issparse(block) else np.maximum(block, 0)
        block = rescale(block, self._scaling_, self._centre_, self._scales_)
        return signed_root(block) if self.kernel_ == "hellinger" else block

    def _keeps_sparse(self, rows: Rows) -> bool:
        return rows.sparse and rows.resident and self.kernel_ == "linear" and self._centre_ is None

    def _features(self, rows: Rows) -> Rows:
        """``transform(rows)``, computed as it is read if it would be large."""
        size = len(rows.stored.distinct()[0]) * self.n_components_ * rows.dtype.itemsize
        if size <= HELD_BYTES or self._keeps_sparse(rows):
            return rows.by_item(self.transform)
        return rows.map(self._mapping(rows), self.n_components_)

    def _mapping(self, rows: Rows) -> Callable[[Matrix], np.ndarray]:
        """The function from a block of these rows to its features."""
        if self.kernel_ == "linear":
            return lambda block: dense(self._prepare(block))
        what = rows.what
        distances = self._distances(self._landmarks_.astype(rows.dtype, copy=False))
        mixing = self._mixing_.astype(rows.dtype, copy=False)

        def features(block: Matrix) -> np.ndarray:
            if self._strict_ and _negative_in(block):
                raise self._negative(what)
            kernel = distances(self._prepare(block))
            kernel *= -self.gamma_
            # The floor keeps out subnormal numbers, which are slow to multiply.
            return np.exp(np.maximum(kernel, -40, out=kernel), out=kernel) @ mixing

        return features

    def _negative(self, what: str) -> ValueError:
        return ValueError(
            f"Negative values in data: {what} has some, and the {self.kernel_} kernel is for "
            'counts and histograms. Use kernel="rbf".'
        )


def _as_rows(X: Any) -> Rows:
    return X if isinstance(X, Rows) else Rows(X, "X")


def _negative_in(block: Matrix) -> bool:
    return bool((block.data if sparse.issparse(block) else block).min(initial=0) < 0)
