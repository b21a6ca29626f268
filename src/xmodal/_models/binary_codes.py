"""Any model's embeddings as binary codes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities, Estimator
from xmodal._core.groups import complete_pairs, without_copies
from xmodal._core.labels import Labels, encode_labels
from xmodal._core.matrices import unit_rows
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_int
from xmodal._core.partial import Partial
from xmodal._core.rows import Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.views import view_position
from xmodal._core.work import Work
from xmodal._evaluation.distinct import item_labels, item_numbers
from xmodal._models.auto import AutoModel
from xmodal._models.base import Model
from xmodal._models.estimators import embed_rows
from xmodal._models.semantic_matching import SemanticMatching
from xmodal._models.settings import set_throughout
from xmodal._models.wrapper import Wrapper
from xmodal._solvers.hashing.coders import BLOCK_ROWS, Coder, fit_coders
from xmodal._solvers.hashing.labelled import Codebook

#: Codes are learned from at most this many rows, and this many values of a view's embeddings.
SAMPLE_ROWS, SAMPLE_VALUES = 8192, 1 << 22
#: A model is surer of the rows whose labels it learned than of new ones, so scores are stretched.
SUPERVISED_GAIN = 1.25
MAX_BITS = 4096


class BinaryCodes(Wrapper):
    """A model's embeddings as ±1 codes, compared by Hamming distance.

    Each item's bits are chosen so that its distances to the other views' codes follow the model's
    similarities. The codes may be longer or shorter than the embeddings.

    Parameters
    ----------
    model : model
        The model whose embeddings are coded. It may be supervised or not.
    n_bits : int
        The length of a code, from 1 to 4,096. The time to code an item grows with its square.
    gallery : {"features", "labelled"}
        With "labelled", a gallery is coded from its known labels, by ``transform(..., labels=y)``.
        Other rows are queries: each gets the bits with the highest expected average precision
        against a gallery with the training rows' mix of labels. Fitting then needs labels.
    prefit : bool
        If True, the model is fitted already, and `fit` only learns the codes.
    random_state : int, RandomState or None, default 0
        The seed. One seed gives one result.
    n_threads, verbose : optional
        By default, the model's.

    Attributes
    ----------
    model_ : model
        The fitted copy of the model. For a labelled gallery, one that gives no label probabilities
        is put inside a `SemanticMatching`; with `prefit` it stays, and they are learned from its
        embeddings.
    n_components_ : int
        The number of bits.

    Notes
    -----
    With ``gallery="labelled"``, a label that no training row had is refused. A query's code lies
    between the classes' codewords, so that it ranks them all. It is seldom within distance 2 of
    any, so these codes suit ranking but not look-up in a hash table. Unless they are given a
    separate gallery, `evaluate` and `score` code both sides from their features.

    Examples
    --------
    >>> import xmodal as xm
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> views = xm.Views(top=X[:300, :32], bottom=X[:300, 32:])
    >>> model = xm.BinaryCodes(xm.MDLL(), 24).fit(views, y[:300])
    >>> model.transform(X[:5, :32], view="top").shape, model.packed(X[:5, :32], view="top").shape
    ((5, 24), (5, 3))
    """

    _saved = "n_components_ _centre_ _coders_ _codebook_ _head_"

    #: A stored field here, in place of the wrapper's property.
    n_components_: int = 0
    #: From a prefit model's embeddings to label probabilities, where it gives none.
    _head_: SemanticMatching | None = None
    _codebook_: dict[str, Any] | None
    _coders_: list[Any]

    def __init__(
        self,
        model: Estimator,
        n_bits: int = 64,
        *,
        gallery: str = "features",
        prefit: bool = False,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.model = model
        self.n_bits = n_bits
        self.gallery = gallery
        self.prefit = prefit
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "hamming"

    def fit(self, views: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit a copy of the model, which gets `y` and `fit_params`, and then the codes."""
        with self._fitting(views, y) as (rows, labels):
            self.model_ = self._fitted_model(rows, y, fit_params)
            self.n_components_ = int(self.n_bits)
            random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
            self._centre_, self._coders_, self._codebook_, self._head_ = None, [], None, None
            rows, labels = without_copies(rows, labels)
            if self.gallery == "labelled":
                self._fit_codebook(rows, labels, random)
            else:
                self._fit_coders(*complete_pairs(rows, labels, "BinaryCodes"), random)
        return self

    def transform(self, X: Any, view: int | str | None = None, *, labels: Any = None) -> Any:
        """The ±1 codes of one view's rows or, without `view`, a list with those of every view.

        With gallery="labelled", `labels` are those of a gallery's rows, which are coded from them.
        An item of a `Repeated` view has the labels of all its rows. One with no label is coded from
        its features.
        """
        if labels is None:
            return super().transform(X, view)
        self._check_fitted()
        if self._codebook_ is None:
            raise ValueError('To code rows from their labels, fit with gallery="labelled".')
        if view is None:
            views = enumerate(self._known_views(X))
            return [self.transform(rows, position, labels=labels) for position, rows in views]
        rows = self._known_view(X, position := view_position(view, self.view_names_))
        if rows.present is not None:
            known = encode_labels(labels, len(rows), "labels")[rows.present]
            return Partial(self.transform(rows.stored, position, labels=known), rows.present)
        labels = _of_items(labels, rows)
        size = len(rows) * self.n_components_ * rows.dtype.itemsize
        require_memory(size, f"The codes of {len(rows):,} rows", "Pass the rows in batches.")
        words = Codebook(**self._codebook_).code_sets(labels).astype(rows.dtype)
        codes = np.vstack([words, np.zeros(self.n_components_, rows.dtype)])[labels.index]
        if len(rest := np.flatnonzero(labels.index < 0)):
            codes[rest] = super().transform(rows.take(rest), position)
        return codes

    def packed(self, X: Any, view: int | str, *, labels: Any = None) -> np.ndarray:
        """The codes as uint8, 8 bits to a byte in ``np.packbits``' order, as faiss takes them.

        The last byte is filled with zeros, which changes no distance. `Index` and `xmodal.metrics`
        take one column per bit, which ``np.unpackbits(codes, axis=1, count=n_bits)`` restores.
        """
        self._check_fitted()
        rows = self._known_view(X, view_position(view, self.view_names_))
        labels = None if labels is None else _of_items(labels, rows)
        out = np.empty((len(rows), -(-self.n_components_ // 8)), np.uint8)
        for part in rows.blocks(self.n_components_):
            some = rows.take(np.arange(part.start, part.stop))
            codes = self.transform(some, view, labels=None if labels is None else labels[part])
            out[part] = np.packbits(np.asarray(codes) > 0, axis=1)
        return out

    def real_queries(self, X: Any, view: int | str) -> Any:
        """Queries for `Index.rerank`, with a real-valued weight in place of each bit.

        Their dot products with the other views' codes follow the model's similarities.
        """
        self._check_fitted()
        position = view_position(view, self.view_names_)
        with single_threaded_blas():
            if self._codebook_ is not None:
                convert: Any = Codebook(**self._codebook_).real_queries
            else:
                convert = Coder(*self._coders_[position]).relaxed
            inner = self._inner(self._known_view(X, position), position)
            return map_rows(convert, inner, self.n_components_, self._work)

    @property
    def capabilities(self) -> Capabilities:
        inner = super().capabilities
        return replace(
            inner,
            labels="required" if self.gallery == "labelled" else inner.labels,
            labelled_gallery=vars(self).get("_codebook_") is not None,
            hub_columns=0,
            keeps_alignment=False,
        )

    @property
    def _work(self) -> Work:
        return replace(super()._work, **self._own_work)

    @property
    def _own_work(self) -> dict[str, Any]:
        given = {"n_threads": self.n_threads, "verbose": self.verbose}
        return {name: value for name, value in given.items() if value is not None}

    def _check_params(self) -> None:
        super()._check_params()
        _check_bits(self.n_bits)
        check_choice("gallery", self.gallery, ("features", "labelled"))

    def _fitted_model(self, rows: Sequence[Rows], y: Any, fit_params: dict[str, Any]) -> Any:
        named = dict(zip(self.view_names_, rows, strict=True))
        model = set_throughout(self._copy_of_model(), **self._own_work)
        self._fitted(model, rows, y, fit_params)
        if self.gallery != "labelled" or self.prefit or _gives_probabilities(model):
            return model
        if fit_params:
            raise ValueError(
                f"{', '.join(fit_params)} cannot be passed on here. Fit the model with that first, "
                "and then BinaryCodes(model, prefit=True) without it."
            )
        # Calibration fits the model again for each fold, so AutoModel's search is not repeated.
        if isinstance(model, AutoModel):
            model = model.models_[np.argmax(model.model_weights_)]
        seed = clone(self.random_state, safe=False)
        head = SemanticMatching(
            clone(model), label_share=1.0, random_state=seed, **vars(self._work)
        )
        return head.fit(named, y)

    def _fit_codebook(
        self, views: Sequence[Rows], labels: Labels | None, random: np.random.Generator
    ) -> None:
        assert labels is not None
        if not _gives_probabilities(self.model_):
            embedded = [self._model_embeddings(view, i) for i, view in enumerate(views)]
            head = SemanticMatching(standardize=False, label_share=1.0, **vars(self._work))
            self._head_ = head.fit(embedded, labels)
        classifier: Any = self._head_ or self.model_
        if not np.array_equal(classifier.classes_, labels.names):
            raise ValueError("y does not have the labels that the model was fitted with.")
        self._codebook_ = dict(vars(Codebook.fit(labels, self.n_bits, random, self._work)))

    def _fit_coders(
        self, views: Sequence[Rows], labels: Labels | None, random: np.random.Generator
    ) -> None:
        pool = np.arange(len(views[0]))
        if labels is not None and self.n_unlabelled_:
            pool = pool[labels.index >= 0]
        width = self._inner(views[0].take(pool[:1]), 0).shape[1]
        chosen = np.sort(random.permutation(pool)[: min(SAMPLE_ROWS, SAMPLE_VALUES // width + 2)])
        samples = [embed_rows(self.model_, view.take(chosen), i) for i, view in enumerate(views)]
        samples = [np.asarray(sample, np.float64) for sample in samples]
        if self.model_.metric == "euclidean":
            self._centre_ = np.mean(samples, axis=(0, 1))
        gain = 1 if labels is None else SUPERVISED_GAIN
        samples = [self._for_dot(sample) for sample in samples]
        coders = fit_coders(samples, self.n_bits, random, self._work, gain)
        self._coders_ = [tuple(coder) for coder in coders]

    def _for_dot(self, block: np.ndarray) -> np.ndarray:
        """Embeddings to compare by dot product. Distances become angles about the centre."""
        if self._centre_ is not None:
            return unit_rows(block - self._centre_)
        return unit_rows(block) if self.model_.metric == "cosine" else block

    def _inner(self, rows: Rows, position: int) -> Rows:
        """What is coded: label probabilities, or embeddings."""
        if self._codebook_ is None:
            return self._model_embeddings(rows, position).map(self._for_dot)
        if self._head_:
            embedded = self._model_embeddings(rows, position)
            return Rows(self._head_.predict_proba(embedded, position), rows.what)
        return Rows(self.model_.predict_proba(rows, position), rows.what)

    def _embed(self, rows: Rows, position: int) -> Any:
        encode: Callable[[np.ndarray], np.ndarray]
        if self._codebook_ is None:
            encode = Coder(*self._coders_[position]).encode
        else:
            encode = Codebook(**self._codebook_).code_queries
        inner = self._inner(rows, position).with_index(rows.index)
        return map_rows(encode, inner, self.n_components_, self._work, "Coding", size=BLOCK_ROWS)


def with_bits(model: Estimator, n_bits: int) -> Estimator:
    """A copy of a hashing model with this length of code, or any other inside `BinaryCodes`."""
    _check_bits(n_bits)
    if isinstance(model, BinaryCodes):
        return clone(model).set_params(n_bits=n_bits)
    if model.metric == "hamming" and "n_components" in model.get_params():
        return clone(model).set_params(n_components=n_bits)
    return BinaryCodes(model, n_bits)


def _check_bits(n_bits: Any) -> None:
    if check_int("n_bits", n_bits) > MAX_BITS:
        raise ValueError(f"n_bits must be at most {MAX_BITS:,}, not {n_bits:,}.")


def _of_items(y: Any, rows: Rows) -> Labels:
    """For each row, the labels of all the rows of its item."""
    labels = item_labels(rows, encode_labels(y, len(rows), "labels"))
    return replace(labels, index=labels.index[item_numbers(rows)[1]])


def _gives_probabilities(model: Estimator) -> bool:
    return isinstance(model, Model) and hasattr(model, "predict_proba")
