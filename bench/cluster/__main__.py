"""Measure the cluster's table in docs/measurements/scale.md: ``python -m bench.cluster``, as root.

Three workers, a scheduler and a client run on hosts of their own. Each step has a new client. Some
steps are run again with a fault halfway, and must give the same numbers, bit for bit.
"""

import argparse
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import pages
from bench.cluster import measure
from bench.cluster.hosts import cluster
from bench.data import nuswide_labels

MILLION, PARTITION, MPDL_PARTITION = 1_000_000, 250_000, 100_000
#: Dask gives up on a silent connection after 30 seconds.
CUT_SECONDS = 40
KILL = "a worker killed", measure.kill
CUT = f"a link cut for {CUT_SECONDS} s", measure.cut(CUT_SECONDS)
HEADERS = "Work", "Rows", "Time", "Client", "Scheduler", "Workers", "Moved", "Remarks"


def plan(options):
    """Each step's title, name, arguments, number of rows and faults."""

    def rows(millions, size=PARTITION):
        return {"n_rows": int(millions * MILLION), "size": size}

    few, indexed = rows(options.faulted), rows(options.indexed)
    steps = [("MDLL", "mdll", rows(n), n, [KILL, CUT] * (n == 10)) for n in options.mdll]
    return [
        *steps,
        ("Embed and index", "index", few, options.faulted, [KILL]),
        ("Exact MAP", "exact_map", few | {"n_queries": 200}, options.faulted, [KILL]),
        ("Embed and index", "index", indexed, options.indexed, []),
        ("Search", "search", {"n_queries": 1000}, options.indexed, [KILL]),
        ("Search, and exact search", "recall", {"n_queries": 100}, options.indexed, []),
        ("MPDL, 64 atoms", "mpdl", rows(0.3, MPDL_PARTITION), 0.3, [KILL]),
        ("MPDL, 64 atoms", "mpdl", rows(options.mpdl, MPDL_PARTITION), options.mpdl, []),
    ]


def table_row(hosts, title, millions, run, remark):
    client, scheduler, *workers = (
        f"{run.peaks[host] / 1e9:.2f}" for host in ("client", "scheduler", *hosts.workers)
    )
    figures = pages.seconds(run.seconds), client, scheduler, ", ".join(workers)
    row = [title, f"{millions:g} M", *figures, f"{run.moved / 1e9:.2f}", remark]
    print(*row, f"{run.worker_seconds:.0f} s on the workers", sep=" | ", flush=True)
    return row


def measured(hosts, title, step, arguments, millions, faults):
    measure.new_client(hosts)
    plain = measure.run(hosts, step, arguments)
    yield table_row(hosts, title, millions, plain, plain.remark)
    for name, fault in faults:
        measure.new_client(hosts)
        run = measure.run(hosts, step, arguments, fault, plain)
        if not np.array_equal(run.result, plain.result, equal_nan=True):
            raise SystemExit(f"{title}: with {name}, the result changed.")
        yield table_row(hosts, f"… {name}", millions, run, "the same result")


def main():
    parser = argparse.ArgumentParser("python -m bench.cluster", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help="run only these, such as mdll or index, and leave the page alone")
    add("--mdll", type=float, nargs="+", default=[1, 10, 100], help="millions of pairs")
    add("--indexed", type=float, default=20, help="millions of rows; each takes 0.24 GB of disk")
    add("--faulted", type=float, default=1, help="millions of rows to index and score with faults")
    add("--mpdl", type=float, default=2, help="millions of pairs")
    add("--worker-memory", default="6GB")
    add("--folder", help="where the index and the logs go meanwhile")
    options, table = parser.parse_args(), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the hosts are removed
    with TemporaryDirectory(dir=options.folder) as folder:
        np.save(Path(folder, "labels.npy"), nuswide_labels())
        with cluster(Path(folder), worker_memory=options.worker_memory) as hosts:
            for title, step, *rest in plan(options):
                if step in options.steps or not options.steps:
                    table += measured(hosts, title, step, *rest)
    if not options.steps:
        text = f"{pages.table(table, HEADERS)}\n\n{pages.machine('dask')}"
        pages.fill("measurements/scale.md", "cluster", text)


if __name__ == "__main__":
    main()
