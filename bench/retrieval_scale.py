"""Evaluation and search at full scale, on generated embeddings with NUS-WIDE's real labels.

python -m bench.retrieval_scale map           exact MAP of 107,859 queries against 161,789 items
python -m bench.retrieval_scale approximate   recall and time of approximate search
"""

import time

import click
import numpy as np

import xmodal as xm
from bench.data import nuswide_labels
from bench.test_retrieval import embeddings, peak_megabytes

N_TRAIN = 161_789


@click.group()
def main():
    """Measure one of the large cases."""


@main.command("map")
@click.option("--queries", "n_queries", default=107_859)
@click.option("--width", default=200)
@click.option("--threads", type=int)
@click.option("--dtype", default="float32")
def full_map(n_queries, width, threads, dtype):
    """A seeded split of the official sizes, with all 81 concepts."""
    labels = np.random.default_rng(0).permutation(nuswide_labels())
    sides = labels[N_TRAIN:][:n_queries], labels[:N_TRAIN]
    data = [embeddings(side, width, seed).astype(dtype) for seed, side in enumerate(sides)]
    xm.metrics.mean_average_precision(data[0][:9], data[0][:9], None, None)  # compiles

    def run():
        start = time.perf_counter()
        value = xm.metrics.mean_average_precision(*data, *sides, n_threads=threads)
        print(f"MAP {value:.4f} in {time.perf_counter() - start:.1f} s, with allocations traced")

    print(f"{peak_megabytes(run)} MB beyond the input")


@main.command()
@click.option("--items", "n_items", default=1_000_000)
@click.option("--width", default=64)
@click.option("--threads", type=int)
def approximate(n_items, width, threads):
    """Recall of the top 10 by the number of lists that are read."""
    labels = nuswide_labels()
    labels = np.random.default_rng(0).choice(labels[labels.any(axis=1)], n_items + 500)
    queries, gallery = np.split(embeddings(labels, width, 0), [500])

    def timed(function, *args, **options):
        start = time.perf_counter()
        return function(*args, **options), time.perf_counter() - start

    exact = xm.Index(gallery, n_threads=threads)
    exact.search(queries[:20])
    print(f"exact: {timed(exact.search, queries)[1]:.2f} s for {len(queries)} queries")
    index, seconds = timed(xm.Index, gallery, approximate=True, n_threads=threads)
    print(f"clustering: {seconds:.1f} s")
    for index.n_probes in (16, None, 128, 256):
        recall, (_, seconds) = index.recall(queries), timed(index.search, queries)
        print(f"n_probes={index.n_probes}: recall {recall:.3f}, {seconds:.2f} s")


if __name__ == "__main__":
    main()
