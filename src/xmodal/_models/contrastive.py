"""A paced contrastive model, which learns to find an item's own pair."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.copies import numbered
from xmodal._core.groups import distinct_pairs, without_copies
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Matrix, Rows, block_rows
from xmodal._models.agreement import mean_cosines
from xmodal._models.base import Model
from xmodal._models.linear import warn_fewer_components
from xmodal._solvers.alignment import are_aligned
from xmodal._solvers.contrastive.algorithm import fit
from xmodal._solvers.contrastive.settings import ContrastiveSettings
from xmodal._solvers.contrastive.towers import Tower, blended, faded, familiarity
from xmodal._solvers.fading import Fade
from xmodal._solvers.hubs import BANK_SIZE, Hubs
from xmodal._solvers.pairs import Pairs
from xmodal._solvers.wide import MAX_FEATURES

#: Below this temperature, the exponentials of cosines leave float32's range.
COLDEST = 0.015


class Contrastive(Model):
    """Learns to find each item's own pair, in two or more views. Labels are optional.

    It starts from CCA and lowers the symmetric cross-entropy of each batch's cosines (InfoNCE),
    with all the captions of a photo as its positives. Held-out items decide when to stop, how many
    pairs are wrong, and how far to correct hubs. Views that are aligned already, as CLIP's are,
    stay as they are unless held-out items clearly gain. What is learned on them fades with the
    distance from the training items, so an unfamiliar item is scored by its plain cosine.

    Parameters
    ----------
    n_components : int, optional
        The number of learned components. By default 192, or as many as the data allows. On aligned
        views an embedding also holds the row itself, and hub correction adds one column per view.
    pace : {"agreement", "loss", None}
        What makes a pair easy: the cosine of its embeddings, or its cross-entropy against a bank of
        other items. Each epoch learns from the easiest pairs. None learns from them all.
    keep : float or "auto"
        The share of the pairs to learn from. "auto" estimates the share of true pairs.
    init : {"auto", "identity", "cca", "random"}
        "identity" starts from the rows as they are, and blends in what it learns as far as that
        helps. "auto" does so if the views are aligned, and otherwise starts from CCA.
    hidden : int
        The number of ReLU units in a hidden layer beside the linear one, or 0 for no such layer.
    hubs : float or "auto"
        The strength of the hub correction (see `HubCorrected`), or 0 for none.
    bank_size : int
        The maximum number of items of each view that the hub correction keeps.
    temperature : float
        The loss divides cosines by this. It must be at least 0.015.
    label_weight : float
        With labels, the share of a pair's target that goes to the items that share its labels.
        0 learns only pairs, and 1 only topics.
    sigma : float
        The width of the labels' similarity exp(−distance² / sigma), between unit label vectors.
    learning_rate : float
        Adam's step, relative to the size of a layer's weights.
    dropout : float
        The share of the features that each step leaves out.
    batch_size : int
        The maximum number of pairs in a step.
    max_iter : int
        The maximum number of epochs. With 0, the model stays as it was initialised.
    patience : int
        Stop after this many epochs with no gain on held-out items.
    random_state : int, RandomState or None, default 0
        The seed. One seed gives one result.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default only long work does, on a terminal.

    Attributes
    ----------
    aligned_ : bool
        Whether the views were taken to be aligned.
    blend_ : float
        The weight of the learned cosine in a score. At 0 it is the cosine of the rows as given.
    hubs_ : float
        The strength of the hub correction.
    selected_ : boolean array of shape (n_samples,)
        The pairs that training ended with.
    n_iter_ : int
        The number of epochs that scored best, or 0 if training did not help.
    history_ : list of dict
        For the start and each epoch of the validation: the `round`, the training `loss`, the
        `validation` score, which is higher for better ranks, and `n_selected`.
    n_components_ : int
        The width of the embeddings.

    Notes
    -----
    A fifth of the items is held out, and 1,000 at most. With fewer than 20 items nothing is held
    out, and nothing is trained. Views count as aligned if they are equally wide and the cosines of
    their pairs stand well above chance. The model then keeps 2,048 rows of each view, to tell how
    familiar a new item is.

    Files and Dask arrays are streamed. A file that is sorted by topic still gives mixed batches.
    With Dask, training runs on the client and mixes longer runs of rows, so shuffle sorted rows
    first. Sparse and very wide views are trained on their canonical directions.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> random = np.random.default_rng(0)
    >>> image = random.normal(size=(300, 16))
    >>> text = image @ random.normal(size=(16, 12))
    >>> text[:60] = random.permutation(text[:60])
    >>> model = xm.Contrastive().fit([image, text])
    >>> bool(model.selected_[60:].mean() > 0.9 > 0.2 > model.selected_[:60].mean())
    True
    """

    _saved = "aligned_ blend_ hubs_ selected_ n_iter_ history_ n_components_ _towers_ _hubs_"
    _saved += " _fades_"

    selected_: np.ndarray
    history_: list[dict[str, Any]]
    #: Release 0.2 did not fade, and its files lack this.
    _fades_: Sequence[dict[str, Any]] = ()

    def __init__(
        self,
        n_components: int | None = None,
        pace: str | None = "agreement",
        keep: float | str = "auto",
        *,
        init: str = "auto",
        hidden: int = 0,
        hubs: float | str = "auto",
        bank_size: int = BANK_SIZE,
        temperature: float = 0.06,
        label_weight: float = 0.5,
        sigma: float = 1.0,
        learning_rate: float = 0.04,
        dropout: float = 0.15,
        batch_size: int = 512,
        max_iter: int = 30,
        patience: int = 3,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.pace = pace
        self.keep = keep
        self.init = init
        self.hidden = hidden
        self.hubs = hubs
        self.bank_size = bank_size
        self.temperature = temperature
        self.label_weight = label_weight
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.patience = patience
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared: the dot product holds the hub correction."""
        return "dot"

    def fit(self, views: Any, y: Any = None) -> Self:
        """Learn the shared space.

        Parameters
        ----------
        views : Views, list or dict
            One array, sparse matrix, data frame, file or `Repeated` per view. Rows are samples.
        y : array, sparse matrix or list of sets, optional
            Items that share labels then count as soft positives, by `label_weight`.
        """
        with self._fitting(views, y) as (rows, labels):
            self._fit(*without_copies(rows, labels))
            if (kept := distinct_pairs(rows, labels)) is not None:
                pairs = numbered(*(np.asarray(view.index) for view in rows))
                self.selected_ = np.isin(pairs, pairs[kept][self.selected_])
                for entry in self.history_:
                    entry["n_selected"] = round(entry["n_selected"] * len(pairs) / len(kept))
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
            From −1 to 1, without the hub correction. It is a Dask array if the views are.
        """
        self._check_fitted()
        rows = self._known_views(views)
        return mean_cosines([self._mapped(r, i) for i, r in enumerate(rows)])

    @property
    def capabilities(self) -> Capabilities:
        if "_hubs_" not in vars(self):
            return Capabilities()
        hub_columns = len(self.view_names_) if self._hubs_ else 0
        return Capabilities(hub_columns=hub_columns, keeps_alignment=self.aligned_)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("pace", self.pace, ("agreement", "loss", None))
        check_choice("init", self.init, ("auto", "identity", "cca", "random"))
        for name, positive in (("keep", True), ("hubs", False)):
            if not isinstance(value := getattr(self, name), str):
                check_float(name, value, positive=positive, most=1)
            elif value != "auto":
                raise ValueError(f"{name} must be 'auto' or a number up to 1, not {value!r}.")
        least = {"hidden": 0, "bank_size": 1, "batch_size": 2, "max_iter": 0, "patience": 1}
        for name, value in least.items():
            check_int(name, getattr(self, name), value)
        for name in ("temperature", "sigma", "learning_rate"):
            check_float(name, getattr(self, name), positive=True)
        check_float("label_weight", self.label_weight, most=1)
        check_float("dropout", self.dropout, most=0.9)
        if self.temperature < COLDEST:
            raise ValueError(f"temperature must be at least {COLDEST}, not {self.temperature!r}.")
        if self.pace is None and self.keep not in (1, "auto"):
            raise ValueError(f"keep={self.keep} needs a pace by which to choose the pairs.")

    def _read_labels(self, y: Any, n_rows: int) -> Labels | None:
        labels = super()._read_labels(y if self.label_weight else None, n_rows)
        return labels if labels is not None and labels.sets.shape[0] > 1 else None

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        self.aligned_ = self._starts_from_identity(views)
        fitted = fit(Pairs.of(views, labels), self._settings(), self.aligned_, self._work)
        choice = fitted.choice
        self.blend_, self.hubs_, self.n_iter_ = choice.blend, choice.hubs, choice.epochs
        self.selected_, self.history_ = fitted.selected, fitted.history
        self._towers_ = [dict(vars(tower)) for tower in fitted.towers]
        self._hubs_ = fitted.hubs and dict(vars(fitted.hubs))
        self._fades_ = [dict(vars(fade)) for fade in fitted.fades]
        self.n_components_ = fitted.towers[0].weights.shape[1] if fitted.towers else 0
        if fitted.towers:
            warn_fewer_components(self.n_components, self.n_components_)

    def _refitted(self, views: Any, y: Any) -> Self:
        """Fit with the same start and hub correction, so that the columns keep their meaning."""
        init = "identity" if self.aligned_ else "cca" if self.init == "auto" else self.init
        return clone(self).set_params(hubs=self.hubs_, init=init).fit(views, y)

    def _starts_from_identity(self, views: Sequence[Rows]) -> bool:
        if self.init == "identity" and len(set(self.n_features_)) > 1:
            raise ValueError(f"init='identity' needs views of one width, not {self.n_features_}.")
        # Embeddings are dense, which a large vocabulary must not become unasked.
        too_wide = any(view.sparse and view.shape[1] > MAX_FEATURES for view in views)
        return self.init == "identity" or (
            self.init == "auto" and not too_wide and are_aligned(views)
        )

    def _settings(self) -> ContrastiveSettings:
        given: dict[str, Any] = {
            f.name: getattr(self, f.name, None) for f in fields(ContrastiveSettings)
        }
        worked_out: dict[str, Any] = {
            "n_components": self.n_components or 192,
            "keep": 1.0 if self.pace is None else None if self.keep == "auto" else float(self.keep),
            "hubs": None if self.hubs == "auto" else float(self.hubs),
            "seed": int(check_random_state(self.random_state).randint(2**31 - 1)),
        }
        return ContrastiveSettings(**given | worked_out)

    def _embed(self, rows: Rows, position: int) -> Any:
        hubs = Hubs(**self._hubs_) if self._hubs_ else None
        fade = Fade(**self._fades_[position]) if self._fades_ else None
        return self._mapped(rows, position, hubs, fade)

    def _mapped(
        self, rows: Rows, position: int, hubs: Hubs | None = None, fade: Fade | None = None
    ) -> Any:
        tower = Tower(**self._towers_[position]) if self._towers_ else None
        blend, strength = self.blend_, self.hubs_

        def embed(block: Matrix) -> np.ndarray:
            embeddings = blended(block, tower, blend)
            if hubs:
                embeddings = hubs.corrected(embeddings, position, strength)
            if fade:
                return faded(embeddings, familiarity(fade, block), block.shape[1])
            return embeddings

        hub_columns = len(self.view_names_) if hubs else 0
        width = (blend < 1) * rows.shape[1] + self.n_components_ + hub_columns
        size = min(512, block_rows(len(tower.weights) if tower else 1))
        return map_rows(embed, rows, width, self._work, "Embedding", size=size)
