"""An encoder's shared space, adapted near the training data and left alone elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities, Estimator, capabilities_of, check_estimator
from xmodal._core.groups import complete_pairs, item_groups
from xmodal._core.labels import Labels
from xmodal._core.matrices import squared_lengths
from xmodal._core.params import check_float, check_int
from xmodal._core.rows import Matrix, Rows, dense
from xmodal._models.base import Model
from xmodal._models.estimators import embed_rows, fit_rows, labels_for
from xmodal._solvers.adaptation import (
    GALLERY,
    N_SAMPLED,
    QUERIES,
    Adaptation,
    KernelExpansion,
    gallery_weights,
)
from xmodal._solvers.fading import N_PROBES, Fade, directions
from xmodal._solvers.kernel_ridge import fit_kernel_ridge

#: The shares of held-out gallery items, and of held-out queries, that count as near.
NEAR_SHARES = 0.8, 0.5
#: The maximum number of gallery items with no query that the regression learns from.
MOST_BACKGROUND = 1000


class Adapter(Model):
    """Adapts an encoder's space near the training data, and leaves it alone elsewhere.

    The first view is the gallery, and the second holds queries in the same space: the captions or
    tags of its items. A score is their cosine plus a learned score, which fades to nothing as
    either gets farther from the training data. `Collection.learn` fits this model, and chooses
    `strength` and `reach` by validation.

    Parameters
    ----------
    model : model, optional
        The model whose score is added. It gets the labels. The default is kernel ridge regression
        between the views, which also learns from gallery items with no query: give the queries as a
        `Partial`.
    strength : float
        How much the learned scores vary, as a multiple of how much the cosines do.
    reach : float
        How far from a training query the learned score ends, as a share of the way from the
        distance between neighbours to that between any two.
    n_components : int
        The maximum number of dimensions that the kernel ridge regression adds to a row.
    bank_size : int
        The maximum number of items of each view that are kept. The regression learns from these
        alone.
    random_state : int, RandomState or None, default 0
        The seed. One seed gives one result.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default only long work does, on a terminal.

    Attributes
    ----------
    model_ : model or None
        The fitted copy of `model`.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> random = np.random.default_rng(0)
    >>> photos = 3 + random.normal(size=(100, 16))
    >>> model = xm.Adapter().fit([photos, photos + random.normal(size=(100, 16))])
    >>> stranger = -np.ones(16)
    >>> score = model.transform(stranger, view=0) @ model.transform(np.ones(16), view=1).T
    >>> round(score.item(), 6)  # the plain cosine
    -1.0
    """

    _saved = "model_ _adaptation_"

    model_: Estimator | None

    def __init__(
        self,
        model: Estimator | None = None,
        strength: float = 1.0,
        reach: float = 0.5,
        *,
        n_components: int = 256,
        bank_size: int = 5000,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.model = model
        self.strength = strength
        self.reach = reach
        self.n_components = n_components
        self.bank_size = bank_size
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "dot"

    @property
    def capabilities(self) -> Capabilities:
        labels = "ignored" if self.model is None else capabilities_of(self.model).labels
        return Capabilities(
            labels, missing_views=self.model is None, two_views=True, keeps_alignment=True
        )

    def tuned(self, strength: float, reach: float) -> Self:
        """A fitted copy with another `strength` and `reach`, which change only the queries."""
        self._check_fitted()
        copy = clone(self).set_params(strength=strength, reach=reach)
        copy._check_params()
        vars(copy).update({name: value for name, value in vars(self).items() if name[-1] == "_"})
        copy._adaptation_ = self._adaptation_ | {"strength": float(strength), "reach": float(reach)}
        return copy

    def _check_params(self) -> None:
        super()._check_params()
        if self.model is not None:
            check_estimator(self.model)
            if self.model.metric == "hamming":
                raise ValueError("Binary codes cannot be added to a cosine: choose another model.")
        check_float("strength", self.strength)
        check_float("reach", self.reach, positive=True)
        check_int("n_components", self.n_components)
        check_int("bank_size", self.bank_size, 2)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        if len(set(self.n_features_)) > 1:
            raise ValueError(
                f"Adapter needs two views in one space, but their widths are {self.n_features_}. "
                "To learn a space, use Contrastive."
            )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        random, (paired, _) = np.random.default_rng(seed), complete_pairs(views, None, "Adapter")
        banks, links = _banks(paired, self.bank_size, random)
        counts = links.sum(axis=1)
        fades = [
            Fade.fit(banks[GALLERY], np.arange(links.shape[1]), NEAR_SHARES[GALLERY]),
            Fade.fit(banks[QUERIES], _groups(links), NEAR_SHARES[QUERIES], recurs=counts > 1),
        ]
        expansions: list[KernelExpansion] = []
        if self.model is None:
            self.model_ = None
            fades[GALLERY] = _with_background(fades[GALLERY], views, random)
            expansions, items = fit_kernel_ridge(fades[0], fades[1], links, self.n_components, seed)
            queries = expansions[QUERIES](fades[QUERIES].cosines(banks[QUERIES][:N_PROBES]))
        else:
            named = dict(zip(self.view_names_, _for_model(views, labels), strict=True))
            self.model_ = fit_rows(clone(self.model), named, labels_for(self.model, labels))
            items = self._learned(banks[GALLERY][:N_SAMPLED], GALLERY)
            queries = self._learned(banks[QUERIES][:N_PROBES], QUERIES)
        centre = items.mean(axis=0).astype(np.float32)
        sample = (items[:N_SAMPLED] - centre).astype(np.float32)
        plain = fades[QUERIES].bank[:N_PROBES] @ fades[GALLERY].bank[: len(sample)].T
        spreads = [
            float(np.average(scores.std(axis=1), weights=counts[:N_PROBES]))
            for scores in (plain, queries @ sample.T)
        ]
        scale = spreads[0] / spreads[1] if spreads[1] else 0.0
        settings = float(self.strength), float(self.reach)
        adaptation = Adaptation(fades, expansions, centre, sample, scale, *settings, links.shape[1])
        self._adaptation_ = adaptation.state()

    def _learned(self, block: np.ndarray, position: int) -> np.ndarray:
        """The embeddings of `model_`, in a form whose dot products rank as its metric does."""
        assert self.model_ is not None
        rows = np.asarray(embed_rows(self.model_, Rows(block, "A view"), position), block.dtype)
        if self.model_.metric == "euclidean":
            last = squared_lengths(rows) / -2 if position == GALLERY else np.ones_like(rows[:, 0])
            return np.column_stack([rows, last])
        return directions(rows) if self.model_.metric == "cosine" else rows

    def _embed(self, rows: Rows, position: int) -> Any:
        adaptation = Adaptation.from_state(self._adaptation_)

        def embed(block: Matrix) -> np.ndarray:
            block = dense(block)
            learned = None if self.model_ is None else self._learned(block, position)
            return adaptation.embed(block, position, learned)

        # The model has threads of its own, and a user's may not be safe to call from two.
        work = self._work if self.model_ is None else replace(self._work, n_threads=1)
        return map_rows(embed, rows, adaptation.width, work, "Embedding", size=256)


def _for_model(views: Sequence[Rows], labels: Labels | None) -> list[Rows]:
    """The views, without the queries' index if there is just one query for each class.

    Such a query names its class. A model would take a small class for one item with several pairs,
    and could then hold none of its gallery items out to validate on.
    """
    gallery, queries = views
    if labels is not None and item_groups([queries], labels) is None:
        queries = queries.with_index(None)
    return [gallery, queries]


def _banks(
    views: Sequence[Rows], size: int, random: np.random.Generator
) -> tuple[list[np.ndarray], sparse.csr_array]:
    """At most `size` items of each view in random order, and the queries × gallery table of pairs.

    Where there are more, every query that recurs gets a gallery item before any gets a second, so
    that rare tags keep theirs. The queries with the most items are kept.
    """
    (gallery, columns), (queries, rows) = (view.distinct() for view in views)
    pairs = tuple(np.arange(len(views[0])) if at is None else at for at in (rows, columns))
    table = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(queries), len(gallery)))
    shuffled = random.permutation(len(gallery))
    table = table[:, shuffled].sorted_indices().astype(np.int64)

    counts, turns = np.diff(table.indptr), np.full(len(gallery), table.nnz)
    recurring = np.repeat(counts > 1, counts)
    within = np.arange(table.nnz) - np.repeat(table.indptr[:-1], counts)
    np.minimum.at(turns, table.indices[recurring], within[recurring])
    items = np.sort(np.argsort(turns, kind="stable")[:size])
    table = table[:, items]

    counts, order = np.diff(table.indptr), random.permutation(len(queries))
    most = np.argsort(-counts[order], kind="stable")[: min(size, np.count_nonzero(counts))]
    texts = order[np.sort(most)]
    banks = gallery.take(shuffled[items]), queries.take(texts)
    return [dense(bank.load()) for bank in banks], table[texts]


def _with_background(fade: Fade, views: Sequence[Rows], random: np.random.Generator) -> Fade:
    """The bank, and then some gallery items with no query. Unfamiliar ones teach nothing."""
    alone = np.flatnonzero(views[GALLERY].mask & ~views[QUERIES].mask)
    if not len(alone):
        return fade
    items = dense(views[GALLERY].take(np.sort(random.permutation(alone)[:MOST_BACKGROUND])).load())
    familiar = items[gallery_weights(fade, fade.cosines(items))[:, 0] > 0]
    return replace(fade, bank=np.vstack([fade.bank, directions(familiar)], dtype=np.float32))


def _groups(links: sparse.csr_array) -> np.ndarray:
    """For each query its gallery item, or a number of its own if it has several."""
    alone = np.diff(links.indptr) == 1
    return np.where(alone, links.indices[links.indptr[:-1]], -1 - np.arange(len(alone)))
