"""What the client does. It reads a step's name and arguments a line, and answers with a line.

Each step stores the numbers that a fault must not change, and returns a remark.
"""

import json
import logging
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from distributed import Client
from scipy import sparse

import xmodal as xm
from bench.cluster import generated
from bench.cluster.generated import QUERY_SEED, pairs
from bench.cluster.hosts import SCHEDULER

# The workers import this module before any step is timed.
MODELS = xm.MDLL, xm.MPDL, xm.Index


def mdll(folder, table, n_rows, size):
    model = xm.MDLL().fit(*pairs(table, n_rows, size))
    xm.save(model, folder / "mdll.xmodal")
    return np.vstack(model.weights_), f"{model.n_iter_} rounds, {model.n_components_} components"


def index(folder, table, n_rows, size):
    """Embed the images with the last MDLL, index them for texts, and try a few of those."""
    model, path = xm.load(folder / "mdll.xmodal"), folder / "index"
    gallery = model.transform(pairs(table, n_rows, size)[0]["image"], view="image")
    sample, _ = generated.queries(model, table, 1000, QUERY_SEED + 1)
    built = xm.Index(gallery.astype(np.float16), model.metric, queries=sample, path=path)
    stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    return np.array(built.search(sample[:50], k=100)), f"{stored / 1e9:.1f} GB on disk"


def search(folder, table, n_queries):
    queries, _ = generated.queries(xm.load(folder / "mdll.xmodal"), table, n_queries)
    scores, ids = xm.Index.open(folder / "index").search(queries, k=10)
    return np.array([scores, ids]), f"{n_queries:,} queries, top 10"


def recall(folder, table, n_queries):
    queries, _ = generated.queries(xm.load(folder / "mdll.xmodal"), table, n_queries)
    share = xm.Index.open(folder / "index").recall(queries, k=10)
    return share, f"{n_queries:,} queries, recall {share:.3f}"


def exact_map(folder, table, n_rows, size, n_queries):
    model, (views, labels) = xm.load(folder / "mdll.xmodal"), pairs(table, n_rows, size)
    queries, query_labels = generated.queries(model, table, n_queries)
    gallery = model.transform(views["image"], view="image")
    values = xm.metrics.average_precision(queries, gallery, query_labels, labels)
    return values, f"{n_queries:,} queries"


def mpdl(folder, table, n_rows, size, n_atoms=64, **params):
    views, _ = pairs(table, n_rows, size)
    model = xm.MPDL(n_atoms, **params).fit(views)
    queries = generated.counts(sparse.csr_array(table), QUERY_SEED, 100)
    return model.transform(queries, view="image"), f"{len(model.history_)} rounds"


def main(folder, n_workers):
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    table = np.load(folder / "labels.npy")
    with Client(SCHEDULER, timeout=300) as client:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            if name == "ready":
                client.wait_for_workers(n_workers, timeout=300)
                print("{}", flush=True)
                continue
            if name == "index":
                shutil.rmtree(folder / "index", ignore_errors=True)
            start = time.perf_counter()
            result, remark = globals()[name](folder, table, **arguments)
            seconds = time.perf_counter() - start
            np.save(folder / "result.npy", result)
            print(json.dumps({"seconds": seconds, "remark": remark}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
