"""Recall and time of approximate search, on generated embeddings with NUS-WIDE's real labels."""

import time

import click
import numpy as np

import xmodal as xm
from bench.data import nuswide_labels
from bench.test_retrieval import embeddings


@click.command()
@click.option("--items", "n_items", default=1_000_000)
@click.option("--width", default=64)
@click.option("--threads", type=int)
def main(n_items, width, threads):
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
