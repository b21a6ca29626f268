"""Search and full MAP by Hamming distance. Codes are generated; full-size labels are NUS-WIDE's."""

from functools import cache

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import nuswide_labels, random_labels

THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}


@cache
def random_codes(n_rows, n_bits):
    return np.random.default_rng(n_rows).integers(256, size=(n_rows, n_bits // 8), dtype=np.uint8)


@pytest.mark.parametrize("who", [*THREADS, "faiss IndexBinaryFlat"])
@pytest.mark.parametrize("n_bits", [64, 256])
def test_hamming_top_10(race, small, n_bits, who):
    queries, gallery = (random_codes(n, n_bits) for n in ((50, 5000) if small else (2000, 10**6)))
    nearest = np.sort(np.bitwise_count(queries[-1] ^ gallery).sum(axis=1))[:10]
    if who in THREADS:
        index = xm.Index(np.unpackbits(gallery, axis=1), "hamming", n_threads=THREADS[who])
        queries = np.unpackbits(queries, axis=1)
    else:
        index = pytest.importorskip("faiss").IndexBinaryFlat(n_bits)
        index.add(gallery)
    index.search(queries[:20], 10)
    with threadpool_limits(1):
        work = f"Hamming top-10, 2,000 × 1,000,000 × {n_bits} bits"
        distances, _ = race(work, who, lambda: index.search(queries, 10), rounds=2, warm=False)
    assert distances[-1].tolist() == nearest.tolist()


@cache
def map_problem(small):
    """Queries, gallery and their labels. Codes are the signs of noise around a point a label."""
    random = np.random.default_rng(0)
    labels = random_labels(3000, 10) if small else nuswide_labels(10)
    labels = random.permutation(labels[labels.any(axis=1)])
    values = labels @ random.standard_normal((10, 64)) + 2 * random.standard_normal(
        (len(labels), 64)
    )
    ends = [100 if small else 2100]
    codes = np.where(values > 0, 1, -1).astype(np.float32)
    return *np.split(codes, ends), *np.split(labels, ends)


def mean_ap(rankings):
    ranks = (np.flatnonzero(relevant[order]) + 1 for relevant, order in rankings)
    return np.mean([np.mean(np.arange(1, len(found) + 1) / found) for found in ranks])


def by_float_sort(queries, gallery, query_labels, gallery_labels):
    """As hashing papers' scripts do it: a product of ±1 codes, then the default sort."""
    gallery_labels = gallery_labels.astype(np.float32)
    for rows in np.array_split(np.arange(len(queries)), 30):
        relevant = query_labels[rows].astype(np.float32) @ gallery_labels.T > 0
        yield from zip(relevant, map(np.argsort, -queries[rows] @ gallery.T), strict=True)


def by_radix_sort(queries, gallery, query_labels, gallery_labels):
    """The quickest that we found in NumPy: packed codes and labels, and a sort of bytes."""
    queries, gallery = (
        np.packbits(c > 0, axis=1).view(np.uint64)[:, 0] for c in (queries, gallery)
    )
    masks = [(y @ (1 << np.arange(10))).astype(np.uint16) for y in (query_labels, gallery_labels)]
    for code, mask in zip(queries, masks[0], strict=True):
        yield (masks[1] & mask) > 0, np.argsort(np.bitwise_count(code ^ gallery), kind="stable")


MAP_RIVALS = {"NumPy argsort": by_float_sort, "NumPy radix sort of packed codes": by_radix_sort}


@pytest.mark.parametrize("who", [*THREADS, *MAP_RIVALS])
def test_hamming_map(race, small, who):
    """The rivals leave ties in one order, where xmodal takes the mean over all orders."""
    problem, work = map_problem(small), "Hamming MAP, 2,100 × 184,477 × 64 bits"

    def ours():
        threads = THREADS.get(who)
        return xm.metrics.mean_average_precision(*problem, metric="hamming", n_threads=threads)

    if who in THREADS:
        assert 0.4 < race(work, who, ours) < 1
        return
    with threadpool_limits(1):
        value = race(work, who, lambda: mean_ap(MAP_RIVALS[who](*problem)), rounds=1, warm=False)
    assert value == pytest.approx(ours(), abs=0.003)
