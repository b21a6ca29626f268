"""Codes for a gallery whose labels are known, and the queries' codes that rank it best."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from xmodal._core.labels import Labels, share_names
from xmodal._core.work import Work
from xmodal._solvers.hashing.coders import RIDGE, Coder, best_codes, fit_coders
from xmodal._solvers.linalg import label_vectors

#: With several labels per row: the rows that codes are learned from, and the commonest label sets
#: that stand for the gallery.
SAMPLE_ROWS, MAX_SETS = 4096, 512
#: A query is taken to have one of its likeliest label sets, and this many are considered.
N_CASES = 16
#: A class's codeword is the farthest from the earlier ones, among this many random draws.
N_DRAWS = 32


@dataclass(frozen=True)
class Codebook:
    """The code of any label set, and the label sets that the gallery is expected to have.

    Attributes
    ----------
    names, positional
        As in `Labels`.
    seen : boolean array of shape (n_labels,)
        The labels that some training row had.
    coder : tuple
        The `Coder` of label vectors of length 1.
    sets, counts, words
        The commonest training sets, with the rows and the code of each.
    """

    names: np.ndarray
    positional: bool
    seen: np.ndarray
    coder: tuple[np.ndarray, ...]
    sets: Any
    counts: np.ndarray
    words: np.ndarray

    @classmethod
    def fit(cls, labels: Labels, n_bits: int, random: np.random.Generator, work: Work) -> Self:
        """Learn the codebook from the training rows' labels."""
        sets, counts, seen = labels.sets, labels.counts, labels.sets.sum(axis=0) > 0
        if sets.nnz > sets.shape[0]:
            drawn = random.permutation(np.repeat(np.arange(len(counts)), counts))[:SAMPLE_ROWS]
            vectors = label_vectors(sets[drawn], unit=True).toarray()
            coder = fit_coders([vectors, vectors], n_bits, random, work)[0]
            common = np.argsort(-counts, kind="stable")[:MAX_SETS]
            sets, counts = sets[common], counts[common]
        else:
            coder = Coder(np.zeros((len(seen), n_bits)), np.zeros(n_bits), np.eye(n_bits))
            coder.weights[seen] = _codewords(sets.shape[0], n_bits, random)
        words = coder.encode(label_vectors(sets, unit=True)).astype(np.int8)
        return cls(labels.names, labels.positional, seen, tuple(coder), sets, counts, words)

    def code_sets(self, labels: Labels) -> np.ndarray:
        """The code of each of ``labels.sets``. A label that training never saw is refused."""
        each = sparse.diags_array(self.seen, dtype=bool, format="csr")
        each.eliminate_zeros()
        own = Labels(self.names, each, np.zeros(0, np.int32), self.positional)
        own, labels = share_names([own, labels])
        if len(unknown := np.setdiff1d(labels.sets.indices, own.sets.indices)):
            raise ValueError(
                f"labels has {labels.names[unknown].tolist()[:5]}, which no training row had, so "
                "there is no code for them. Fit again with them, or give those rows no label."
            )
        vectors = label_vectors(labels.sets @ own.sets.T, unit=True)
        return Coder(*self.coder).encode(vectors)

    def code_queries(self, posteriors: np.ndarray) -> np.ndarray:
        """The codes with the highest expected AP, for rows with these chances of each label."""
        from xmodal._solvers.hashing.kernels import flip_bits

        posteriors = posteriors.astype(np.float64).clip(1e-12, 1 - 1e-6)
        codes = best_codes(self._gram, self._fields(posteriors)).astype(np.int8)
        odds = np.log(posteriors)
        if self.sets.nnz > len(self.counts):
            odds -= np.log1p(-posteriors)
        odds = odds @ self.sets.T
        cases = np.argsort(-odds, axis=1, kind="stable")[:, :N_CASES].copy()
        odds = np.take_along_axis(odds, cases, axis=1)
        chances = np.ascontiguousarray(np.exp(odds - odds[:, :1]))
        room = (
            np.zeros((2, len(self.counts)), np.int64),
            np.zeros((3, self.words.shape[1] + 1), np.int64),
        )
        flip_bits(codes, cases, chances, self.words.T.copy(), self._gallery, *room)
        return codes

    def real_queries(self, posteriors: np.ndarray) -> np.ndarray:
        """A weight for each bit, whose sum over an item's code follows its chance of relevance."""
        fields = self._fields(posteriors.astype(np.float64).clip(1e-12, 1 - 1e-6))
        return np.linalg.solve(self._gram, fields.T).T

    def _fields(self, posteriors: np.ndarray) -> np.ndarray:
        """The fields of `best_codes`, for scores that follow the chance of sharing a label."""
        shares = self.counts / self.counts.sum()
        relevance = -np.expm1(np.log1p(-posteriors) @ self.sets.T)
        relevance -= (relevance @ shares)[:, None]
        relevance /= np.sqrt(relevance**2 @ shares + 1e-30)[:, None]
        return np.ascontiguousarray((relevance * shares) @ self.words * np.linalg.norm(self._gram))

    @cached_property
    def _gram(self) -> np.ndarray:
        covariance = np.cov(self.words.T, fweights=self.counts, bias=True)
        return covariance + RIDGE * np.eye(self.words.shape[1])

    @cached_property
    def _gallery(self) -> tuple[np.ndarray, ...]:
        relevant = sparse.csr_array(self.sets @ self.sets.T)
        harmonic = np.append(0, np.cumsum(1 / np.arange(1, self.counts.sum() + 1)))
        whole = (a.astype(np.int64) for a in (self.counts, relevant.indptr, relevant.indices))
        return *whole, harmonic


def _codewords(count: int, n_bits: int, random: np.random.Generator) -> np.ndarray:
    words = np.zeros((count, n_bits))
    for i in range(count):
        drawn = random.choice([-1.0, 1.0], (N_DRAWS, n_bits))
        words[i] = drawn[(drawn @ words[:i].T).max(axis=1, initial=-n_bits).argmin()]
    return words
