"""Multi-paced dictionary learning."""

import os
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.groups import complete, complete_pairs
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import SERIAL
from xmodal._models.agreement import mean_cosines
from xmodal._models.base import Model
from xmodal._models.linear import warn_fewer_components
from xmodal._solvers.lasso import solve_lasso
from xmodal._solvers.linalg import project
from xmodal._solvers.mpdl.checkpoint import Checkpoint
from xmodal._solvers.mpdl.fit import Solution, check_memory, fit
from xmodal._solvers.mpdl.settings import read_groups, read_settings
from xmodal._solvers.mpdl.whitening import normalize

_PUBLISHED: dict[str, Any] = {
    "alpha": 1.0,
    "beta": 0.1,
    "gamma": 1.0,
    "inertia": 0.0,
    "init": "separate",
    "encoder": "lasso",
    "ridge": None,
    "standardize": True,
    "normalize": False,
    "tol": 1e-4,
}


class MPDL(Model):
    """Multi-paced dictionary learning: coupled sparse codes for two or more views, without labels.

    Each view gets a dictionary. Codes are sparse, alike for neighbouring rows, and alike for the
    views of one pair. Training starts from the easiest tenth of the pairs and adds the others.

    Parameters
    ----------
    n_components : int, optional
        The atoms of each dictionary. By default 32 (64 with a `tie`), or as many as two views have
        dimensions.
    alpha, beta, gamma : float
        The weights of sparsity, of the neighbour graph and of the coupling between views.
    pace : {"loss", "agreement", None}
        What makes a pair easy: the paper's loss, or the cosine between the codes that its views
        get alone, which finds mismatched pairs. None trains on all the pairs from the start.
    keep : float or "auto"
        The share of the pairs at which the pace stops. "auto" estimates the share of true pairs,
        and keeps at least a tenth. When pacing by agreement leaves pairs out, the last rounds start
        afresh without them.
    pace_rounds : int
        The rounds over which the selection grows.
    mu_step : float, optional
        Raise the threshold μ by this much a round, as in the paper, instead of by quantiles.
    inertia : float
        How strongly atoms resist moving while most pairs are still waiting. Without it they would
        fit the first tenth of the pairs, and lose their start.
    n_groups : int, optional
        The pacing groups that k-means finds. By default 10 for "loss" and 1 for "agreement".
    n_neighbors : int
        The neighbours of each row in a view's graph.
    neighbors : {"auto", "exact", "approximate"}
        How they are found. "auto" searches within each run of about 100,000 items (fewer if the
        views are very wide), and is approximate above 20,000. The model is then the same in memory
        and on Dask. The others search all the rows or, on Dask, each chunk.
    init : {"spectral", "joint", "separate"}
        Start from the directions in which the views covary, from one dictionary learned on the
        joined views, or from one learned on each.
    encoder : {"regression", "lasso"}
        A new row's code is predicted from the other views' training codes, or is its lasso code.
    ridge : "auto", float, list of floats or None
        The whitening ridge, for all views or for each, in mean eigenvalues. None doesn't whiten.
    standardize : "auto" or bool
        Scale each feature to variance 1. Like `ridge`, "auto" is decided on held-out pairs.
    normalize : "auto" or bool
        First scale each row to length 1. "auto" does so for views of over 1,000 features that are
        not standardised.
    max_iter : int
        The maximum number of rounds, those of pacing included.
    tol : float
        With the final selection, stop once a round gains less than this share of the objective.
    code_iter : int
        The maximum number of FISTA iterations in a round. They stop at steps of `tol` / 10 of the
        codes' size.
    tie : "auto" or float from 0 to 0.5
        The share of each view's regression encoder that is taken from those of the others. It
        helps with few pairs of views that have the same features, such as the pixels of a sketch
        and a photo. "auto" finds such views, and gives them up to 0.2.
    checkpoint : path, optional
        A folder in which the fit saves its state, and from which the same call resumes after a
        kill, to the same result. Saving takes about a tenth of the time. Other data or parameters
        are refused, and the files are deleted when the fit ends. On a cluster, the client and every
        worker must see the folder.
    random_state : int, RandomState or None, default 0
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default only long work does, on a terminal.

    Attributes
    ----------
    dictionaries_ : list of arrays of shape (n_components, n_features)
        Atoms of length at most 1, for the centred, scaled and whitened features.
    selected_ : boolean array of shape (n_samples,)
        The pairs that training ended with.
    history_ : list of dict
        For each `round`: the `objective`, its terms `reconstruction`, `sparsity`, `graph`,
        `coupling` and `pacing`, the threshold `mu` and `n_selected`.
    n_components_ : int
    ridges_, standardize_, tie_
        The values used.

    Notes
    -----
    If most codes come out zero, the fit is refused, and the error says what to change. On clean
    pairs, ``pace=None`` is as accurate and quicker.

    Copies of a whole pair count once. A row's neighbours belong to other items than its own. Pacing
    goes by pair, so a wrong caption is left out while its photo stays.

    Beyond the input, memory holds two arrays of rows × views × atoms and the graph: 1.2 kB a pair
    for two views and 64 atoms. The partition that is being worked on needs about three times as
    much. With Dask the workers hold these and the rows, and a lost worker changes nothing. Chunks
    of 100,000 rows suit it best. Other chunks are cut and joined to that size.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> random = np.random.default_rng(0)
    >>> image = random.normal(size=(100, 8))
    >>> model = xm.MPDL(4).fit([image, image @ random.normal(size=(8, 6))])
    >>> model.transform(image, view=0).shape
    (100, 4)
    """

    _saved = "dictionaries_ selected_ history_ n_components_ ridges_ standardize_ "
    _saved += "_means_ _weights_ _normalized_ _lasso_alpha_ tie_"

    #: For models saved before there was a `tie`.
    tie: float | str = "auto"
    tie_ = 0.0

    def __init__(
        self,
        n_components: int | None = None,
        alpha: float = 0.05,
        beta: float = 0.05,
        gamma: float = 0.2,
        pace: str | None = "loss",
        keep: float | str = 1.0,
        *,
        pace_rounds: int = 10,
        mu_step: float | None = None,
        inertia: float = 10.0,
        n_groups: int | None = None,
        n_neighbors: int = 5,
        neighbors: str = "auto",
        init: str = "spectral",
        encoder: str = "regression",
        ridge: Any = "auto",
        standardize: bool | str = "auto",
        normalize: bool | str = "auto",
        max_iter: int = 50,
        tol: float = 1e-2,
        code_iter: int = 20,
        tie: float | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.pace = pace
        self.keep = keep
        self.pace_rounds = pace_rounds
        self.mu_step = mu_step
        self.inertia = inertia
        self.n_groups = n_groups
        self.n_neighbors = n_neighbors
        self.neighbors = neighbors
        self.init = init
        self.encoder = encoder
        self.ridge = ridge
        self.standardize = standardize
        self.normalize = normalize
        self.max_iter = max_iter
        self.tol = tol
        self.code_iter = code_iter
        self.tie = tie
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def capabilities(self) -> Capabilities:
        """Encoders that validation has tied together start from the views' own alignment."""
        return Capabilities(labels="ignored", missing_views=True, keeps_alignment=bool(self.tie_))

    @classmethod
    def as_published(cls, n_components: int | None = None, **params: Any) -> Self:
        """The paper's objective, loss, weights and lasso encoder, on standardised features."""
        return cls(n_components, **_PUBLISHED | params)

    def fit(self, views: Any, y: Any = None, *, pace_groups: Any = None) -> Self:
        """Learn the dictionaries.

        Parameters
        ----------
        views : Views, list or dict
            One array, sparse matrix, data frame, Dask array or `Repeated` a view. Rows are samples.
        y : ignored
        pace_groups : array of shape (n_samples,), optional
            Each pair's group, as a number or a name, in place of those that k-means finds.
        """
        with self._fitting(views, y) as (rows, _):
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            groups = read_groups(pace_groups, complete(rows))
            rows = complete_pairs(rows, None, type(self).__name__)[0]
            settings = read_settings(self.get_params(), seed).for_views(rows)
            checkpoint = Checkpoint(
                self.checkpoint, any_seed=not isinstance(self.random_state, Integral)
            )
            result = fit(rows, groups, settings, checkpoint, self._work)
            self.dictionaries_, self.selected_ = result.dictionaries, result.selected
            self.history_, self.n_components_ = result.history, len(result.dictionaries[0])
            self.ridges_, self.standardize_ = result.choice.ridges, result.choice.standardize
            self.tie_ = result.choice.tie
            self._means_, self._weights_ = result.means, result.weights
            self._normalized_ = [
                settings.normalizes(n, self.standardize_) for n in self.n_features_
            ]
            self._lasso_alpha_ = settings.alpha if settings.encoder == "lasso" else None
            self._check_solution(result)
        return self

    def agreement(self, views: Any) -> Any:
        """How well the views of each pair match: the mean cosine between their embeddings.

        Parameters
        ----------
        views : Views, list or dict
            Any pairs, those of training or others.

        Returns
        -------
        array of shape (n_samples,)
            From −1 to 1, and near 0 for unrelated views. It is a Dask array if the views are.
        """
        return mean_cosines(self.transform(views))

    def _check_params(self) -> None:
        super()._check_params()
        read_settings(self.get_params())
        if self.pace is None and self.keep not in (1, "auto"):
            raise ValueError(f'keep={self.keep} needs a pace, such as "agreement", not pace=None.')
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise ValueError(f"checkpoint must be the path of a folder, not {self.checkpoint!r}.")

    def _screened(self, views: Sequence[Rows]) -> list[Rows]:
        """Looking for outliers reads every row, so a fit that is surely too large stops first."""
        if all(view.present is None for view in views):
            check_memory(views, self.n_components or 1)
        return super()._screened(views)

    def _embed(self, rows: Rows, position: int) -> Any:
        mean, weights = self._means_[position], self._weights_[position]
        normalized, alpha = self._normalized_[position], self._lasso_alpha_
        gram = None if alpha is None else (atoms := self.dictionaries_[position]) @ atoms.T

        def embed(block: Matrix) -> np.ndarray:
            scores = project(normalize(block) if normalized else block, mean, weights)
            if gram is None or alpha is None:
                return scores
            return solve_lasso(gram, scores, alpha, SERIAL, tol=0)

        return map_rows(embed, rows, weights.shape[1], self._work, "Embedding")

    def _check_solution(self, result: Solution) -> None:
        for name, share in zip(self.view_names_, result.zero_shares, strict=True):
            if share > 0.5:
                unscaled = self.ridge is None and not self.standardize_
                raise ValueError(
                    f"{share:.0%} of the codes of view {name!r} are all zero, so its rows cannot "
                    f"be told apart. Lower alpha (now {self.alpha:g})"
                    f"{', or set standardize=True' if unscaled else ''}."
                )
        warn_fewer_components(self.n_components, self.n_components_)
        if not result.paced_to_end:
            warnings.warn(
                f"After max_iter={self.max_iter} rounds only {result.selected.mean():.0%} of the "
                "pairs were selected. Raise mu_step or max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
