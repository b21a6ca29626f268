"""Running one step on the hosts, perhaps with a fault halfway, and recording what it cost."""

import json
import select
import time
from dataclasses import dataclass
from subprocess import PIPE

import numpy as np


@dataclass
class Run:
    """`peaks` has each process's bytes, `moved` all bytes sent, `received` those to the client."""

    seconds: float
    remark: str
    result: np.ndarray
    worker_seconds: float
    peaks: dict
    moved: int
    received: int


def kill(hosts, host):
    hosts.stop(host)


def cut(seconds):
    def fault(hosts, host):
        hosts.set_link(host, "down")
        time.sleep(seconds)
        hosts.set_link(host, "up")

    return fault


def new_client(hosts):
    """A new process, so that no earlier step counts toward its memory."""
    if "client" in hosts.processes:
        hosts.processes["client"].stdin.close()
        hosts.processes["client"].wait()
    arguments = "bench.cluster.steps", str(hosts.folder), str(len(hosts.workers))
    hosts.start("client", *arguments, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)


def run(hosts, step, arguments, fault=None, undisturbed=None):
    """The `fault` strikes the busiest worker once half of the `undisturbed` run's work is done."""
    hosts.start_missing_workers()
    _ask(hosts, "ready", {})
    _answer(hosts)
    hosts.reset_peaks()
    before = {host: np.array(hosts.traffic(host)) for host in hosts.names}
    start, used, peaks = hosts.worker_seconds(), {}, {}

    _ask(hosts, step, arguments)
    while not select.select([hosts.processes["client"].stdout], [], [], 0.05 if fault else 1)[0]:
        used |= {host: now - start[host] for host, now in hosts.worker_seconds().items()}
        peaks |= hosts.peaks()
        if fault and sum(used.values()) >= undisturbed.worker_seconds / 2:
            fault(hosts, max(used, key=used.get))
            fault = None
    answer = _answer(hosts)
    if fault:
        raise RuntimeError(f"{step} ended before its fault.")

    used |= {host: now - start[host] for host, now in hosts.worker_seconds().items()}
    traffic = {host: hosts.traffic(host) - before[host] for host in hosts.names}
    return Run(
        **answer,
        result=np.load(hosts.folder / "result.npy"),
        worker_seconds=sum(used.values()),
        peaks=peaks | hosts.peaks(),
        moved=int(sum(sent for sent, _ in traffic.values())),
        received=int(traffic["client"][1]),
    )


def _ask(hosts, step, arguments):
    print(json.dumps([step, arguments]), file=hosts.processes["client"].stdin)


def _answer(hosts):
    if not (line := hosts.processes["client"].stdout.readline()):
        raise RuntimeError(f"The client stopped:\n{(hosts.folder / 'client.log').read_text()}")
    return json.loads(line)
