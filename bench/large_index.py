"""An index on disk under a limit of private memory: ``python -m bench.large_index ROWS WIDTH GB``.

The float16 rows are generated from Flickr8k's SigLIP embeddings, and the queries are real captions.
It prints a row of the table in docs/measurements/search.md, and deletes its files. Linux only.
"""

import argparse
import resource
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.pages import seconds
from bench.search_data import blended, siglip

CHUNK = 100_000


def write_rows(path, photos, n_rows):
    random = np.random.default_rng(0)
    with open(path, "wb") as file:
        for start in range(0, n_rows, CHUNK):
            file.write(blended(photos, min(CHUNK, n_rows - start), random).astype(np.float16))
    return np.memmap(path, np.float16, "r", shape=(n_rows, photos.shape[1]))


def watch_memory(peak):
    process = psutil.Process()
    while True:
        memory = process.memory_info()
        peak[0] = max(peak[0], memory.rss - memory.shared)
        time.sleep(0.05)


def timed(clock, function, *args, **options):
    start = clock()
    return function(*args, **options), clock() - start


def measure(folder, n_rows, width, limit):
    photos, captions = siglip(width)
    captions = captions[::5][np.random.default_rng(0).permutation(len(captions) // 5)]
    queries, sample = captions[:300], captions[300:1300]
    gallery, path, peak = write_rows(folder / "rows", photos, n_rows), folder / "index", [0]
    resource.setrlimit(resource.RLIMIT_DATA, (int(limit * 1e9), resource.RLIM_INFINITY))
    threading.Thread(target=watch_memory, args=(peak,), daemon=True).start()
    cpu, wall = time.thread_time, time.perf_counter

    _, building = timed(cpu, xm.Index, gallery, queries=sample, path=path, n_threads=1)
    index, opening = timed(wall, xm.Index.open, path, n_threads=1)
    _, first = timed(cpu, index.search, queries[0])
    recall = index.recall(queries)
    searching = np.mean([timed(cpu, index.search, query)[1] for query in queries])
    best = index.search(queries, 1)[1].ravel()
    _, removing = timed(cpu, index.remove, best)
    assert not np.isin(xm.Index.open(path).search(queries)[1], best).any()
    size = sum(file.stat().st_size for file in path.iterdir()) / n_rows
    times = [seconds(value) for value in (building, opening, first, searching, removing)]
    cells = f"{n_rows:,} × {width}", f"{peak[0] / 1e9:.2f} GB of {limit:g}", f"{size:.0f}"
    print("|", " | ".join([*cells, *times, f"{recall:.3f}"]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("rows", int), ("width", int), ("gb", float)):
        parser.add_argument(name, type=kind)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        measure(Path(folder), *vars(parser.parse_args()).values())


if __name__ == "__main__":
    main()
