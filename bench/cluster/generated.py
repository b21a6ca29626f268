"""Pairs of NUS-WIDE's shape that the workers make from seeds, so that no disk holds them.

A pair's labels are a row drawn from a table, such as NUS-WIDE's own. Its features follow from the
labels and from noise: 500 dense float32 counts, and 1,000 sparse tags with about six a row.
"""

from functools import cache

import dask
import dask.array as da
import numpy as np
from scipy import sparse

import xmodal as xm
from bench.data import generated_features

N_VISUAL, N_TAGS = 500, 1000
#: Queries come from seeds that no partition has.
QUERY_SEED = 10**6


def pairs(table, n_rows, size):
    """Lazy views and labels, in partitions of `size` rows. A partition's number is its seed."""
    sizes = np.diff([*range(0, n_rows, size), n_rows]).tolist()
    shared = dask.delayed(sparse.csr_array(table), traverse=False)

    def array(make, meta):
        parts = [(dask.delayed(make)(shared, seed, n), n) for seed, n in enumerate(sizes)]
        return da.concatenate([da.from_delayed(p, (n, meta.shape[1]), meta=meta) for p, n in parts])

    views = xm.Views(
        image=array(counts, np.zeros((0, N_VISUAL), np.float32)),
        text=array(tags, sparse.csr_array((0, N_TAGS), dtype=np.float32)),
    )
    return views, array(labels, table[:0])


def queries(model, table, count, seed=QUERY_SEED):
    """The embeddings of new texts, and their labels."""
    table = sparse.csr_array(table)
    return model.transform(tags(table, seed, count), view="text"), labels(table, seed, count)


def labels(table, seed, n_rows):
    return _drawn(table, seed, n_rows).toarray()


def tags(table, seed, n_rows):
    return generated_features(labels(table, seed, n_rows), 1, N_TAGS, seed)["text"]


def counts(table, seed, n_rows):
    """Drawing 500 numbers a row would cost as much as the fit.

    So a row's noise is the sum of two runs from one pool, at places that its seed picks.
    """
    drawn = _drawn(table, seed, n_rows).astype(np.float32)
    rates, runs = _rates_and_noise(table.shape[1])
    places = np.random.default_rng([seed, 2]).integers(len(runs), size=(2, n_rows))
    out = np.empty((n_rows, N_VISUAL), np.float32)
    for start in range(0, n_rows, 256):
        rows = slice(start, start + 256)
        mean, noise = drawn[rows] @ rates, runs[places[0, rows]]
        mean += 0.7
        noise += runs[places[1, rows]]
        np.rint(np.multiply(mean, noise, noise), out[rows])
    return out


def _drawn(table, seed, n_rows):
    return table[np.random.default_rng([seed, 0]).integers(table.shape[0], size=n_rows)]


@cache
def _rates_and_noise(n_labels):
    random = np.random.default_rng(0)
    rates = random.gamma(0.3, 0.3, (n_labels, N_VISUAL)).astype(np.float32)
    pool = random.standard_exponential(1 << 21, np.float32) / 2
    return rates, np.lib.stride_tricks.sliding_window_view(pool, N_VISUAL)
