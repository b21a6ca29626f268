"""Full MAP and top-k search. Embeddings are generated; at full size the labels are NUS-WIDE's."""

import tracemalloc
from dataclasses import replace
from functools import cache
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xmodal as xm
from bench.data import nuswide_labels, random_labels
from tests.search.test_int8_filter import hard_rows

THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}
HARD = {
    "two huge columns": "two huge columns",
    "lengths": "lengths over twelve orders, Euclidean",
    "offset": "a huge common offset",
}


def blas_kernel(library):
    """The kernel that the BLAS inside a library's wheel chose for this processor."""
    loaded = [i for i in threadpool_info() if i["user_api"] == "blas"]
    # A wheel whose BLAS has the file name of one already loaded runs that one.
    own = {file.name for file in files(library)}
    found = [i for i in loaded if Path(i["filepath"]).name in own]
    return ", ".join(f"{i['internal_api']} {i['version']} {i.get('architecture')}" for i in found)


def embeddings(labels, width, seed):
    """Noise around a point for each label."""
    points = 0.3 * np.random.default_rng(0).standard_normal((labels.shape[1], width), np.float32)
    noise = np.random.default_rng([1, seed]).standard_normal((len(labels), width), np.float32)
    return noise + labels.astype(np.float32) @ points


def peak_megabytes(function):
    """What a call allocates beyond its input. The kernels allocate nothing themselves."""
    tracemalloc.start()
    try:
        function()
        return round(tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


@cache
def map_problem(small):
    labels = random_labels(1500, 10) if small else nuswide_labels(10)
    labels = np.random.default_rng(0).permutation(labels[labels.any(axis=1)])[:27_159]
    return embeddings(labels, 200, 1), embeddings(labels, 200, 2), labels, labels


def sorted_blocks(queries, gallery, query_labels, gallery_labels):
    gallery = gallery / np.linalg.norm(gallery, axis=1, keepdims=True)
    gallery_labels = gallery_labels.astype(np.float32)
    for start in range(0, len(queries), 256):
        block = slice(start, start + 256)
        relevant = query_labels[block].astype(np.float32) @ gallery_labels.T > 0
        yield relevant, np.argsort(-queries[block] @ gallery.T, axis=1)


def map_by_blocks(*problem):
    """Every step on a whole block of queries."""
    values = []
    for relevant, order in sorted_blocks(*problem):
        hits = np.take_along_axis(relevant, order, axis=1)
        found = np.cumsum(hits, axis=1, dtype=np.int32)
        values.extend((found * hits) @ (1 / np.arange(1, hits.shape[1] + 1)) / found[:, -1])
    return np.mean(values)


def map_by_rows(*problem):
    """The same sort, and then one query at a time, which stays in the cache."""
    values = []
    for block in sorted_blocks(*problem):
        for relevant, order in zip(*block, strict=True):
            ranks = np.flatnonzero(relevant[order]) + 1
            values.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return np.mean(values)


MAP_RIVALS = {"NumPy argsort": map_by_blocks, "NumPy argsort, summed by row": map_by_rows}


@pytest.mark.parametrize("who", [*THREADS, *MAP_RIVALS])
def test_full_map(race, small, who):
    queries, gallery, labels, _ = problem = map_problem(small)
    work, sample = "Full MAP, 27,159² × 200", (queries[:200], gallery, labels[:200], labels)
    assert xm.metrics.mean_average_precision(*sample) == pytest.approx(map_by_rows(*sample), 1e-5)
    if who in MAP_RIVALS:
        with threadpool_limits(1):
            value = race(work, who, lambda: MAP_RIVALS[who](*problem), rounds=1, warm=False)
    else:

        def run(n_queries=None):
            part = queries[:n_queries], gallery, labels[:n_queries], labels
            return xm.metrics.mean_average_precision(*part, n_threads=THREADS[who])

        peak = peak_megabytes(lambda: run(2048))  # one full block
        value = race(work, who, run, rounds=2, warm=False, peak_mb=peak)
        assert peak < 500
    assert value == pytest.approx(map_by_rows(*sample), abs=0.05)


@cache
def search_problem(small, width):
    random = np.random.default_rng(0)
    sizes = (20, 5000) if small else (2000, 200_000)
    return [random.standard_normal((n, width), np.float32) for n in sizes]


class USearch:
    """Its exact search, in float32. It takes so long that a batch is timed on some queries."""

    def __init__(self, gallery):
        self.gallery, self.module = gallery, pytest.importorskip("usearch.index")

    def search(self, queries, k):
        metric = self.module.MetricKind.IP
        found = self.module.search(self.gallery, queries, k, metric, exact=True, threads=1)
        return found.distances, np.atleast_2d(found.keys)


@pytest.mark.parametrize("who", [*THREADS, "faiss IndexFlatIP", "USearch", "matrix multiply"])
@pytest.mark.parametrize("single", [False, True], ids=["batch", "single"])
@pytest.mark.parametrize("width", [200, 768])
def test_top_10(race, small, width, single, who):
    queries, gallery = search_problem(small, width)
    queries = queries[:1] if single else queries
    work = f"Exact top-10, {'1' if single else '2,000'} × 200,000 × {width}"
    facts = {"rounds": 30 if single else 3, "blas": blas_kernel("numpy")}
    if who == "matrix multiply":
        tiles = np.split(gallery, 1 if single else len(gallery) // 1000)
        out = np.empty((len(queries), len(tiles[0])), np.float32)
        with threadpool_limits(1):
            race(work, who, lambda: [np.matmul(queries, t.T, out=out) for t in tiles], **facts)
        np.testing.assert_allclose(out[0, -1], queries[0] @ gallery[-1], atol=1e-3)
        return
    if who in THREADS:
        index = xm.Index(gallery, "dot", n_threads=THREADS[who])
    elif who == "USearch":
        index = USearch(gallery)
        if not single:
            queries, facts = queries[:100], {"rounds": 1, "warm": False, "share": 100 / 2000}
    else:
        index = pytest.importorskip("faiss").IndexFlatIP(width)
        index.add(gallery)
        facts["blas"] = blas_kernel("faiss-cpu")
    with threadpool_limits(1):
        _, ids = race(work, who, lambda: index.search(queries, 10), **facts)
    assert ids[0].tolist() == np.argsort(-(gallery @ queries[0]))[:10].tolist()


@pytest.mark.parametrize("who", ["xmodal", "its float pass alone"])
@pytest.mark.parametrize("kind", HARD)
def test_top_10_where_the_bound_is_weak(race, small, kind, who):
    sizes = (20, 5000) if small else (500, 40_000)
    queries, gallery = (hard_rows(kind, n_rows, 200) for n_rows in sizes)
    index = xm.Index(gallery, "cosine" if kind != "lengths" else "euclidean", n_threads=1)
    assert index._snapshot.prepared.int8
    if who != "xmodal":
        prepared = replace(index._snapshot.prepared, int8=None)
        index._snapshot = replace(index._snapshot, prepared=prepared)
    work = f"Exact top-10, 500 × 40,000 × 200, {HARD[kind]}"
    race(work, who, lambda: index.search(queries, 10))
