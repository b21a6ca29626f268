"""A Dask cluster whose scheduler, client and workers each have a network namespace of their own.

The namespaces share one bridge, which lives in a namespace too, so the machine's own network is
never touched. The hosts share the machine's cores, memory and disk. Needs Linux, root and `ip`.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SCHEDULER = "tcp://10.77.0.1:8786"


def ip(words):
    done = subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


class Hosts:
    """The hosts, and the process that runs on each. Logs and spilled data go into `folder`."""

    def __init__(self, folder, n_workers, worker_memory):
        self.folder, self.worker_memory = folder, worker_memory
        self.workers = [f"worker{number}" for number in range(n_workers)]
        self.names = ["scheduler", "client", *self.workers]
        self.processes = {}

    def namespace(self, host):
        return f"xmodal-{os.getpid()}-{host}"

    def address(self, host):
        return f"10.77.0.{self.names.index(host) + 1}"

    def start(self, host, *arguments, **options):
        """Run ``python -m arguments`` on a host. `ip` becomes that process, and keeps its id."""
        command = ["ip", "netns", "exec", self.namespace(host), sys.executable, "-m", *arguments]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} if host != "client" else None
        with (self.folder / f"{host}.log").open("a") as log:
            options = {"stdout": log, "stderr": log} | options
            self.processes[host] = subprocess.Popen(command, cwd=ROOT, env=environment, **options)
        return self.processes[host]

    def start_scheduler(self):
        address = self.address("scheduler")
        options = f"--host {address} --no-dashboard --dashboard-address {address}:0"
        self.start("scheduler", "distributed.cli.dask_scheduler", *options.split())

    def start_missing_workers(self):
        for host in self.workers:
            if host not in self.processes or self.processes[host].poll() is not None:
                options = (
                    f"{SCHEDULER} --host {self.address(host)} --name {host} --nthreads 1 "
                    f"--no-nanny --no-dashboard --memory-limit {self.worker_memory} "
                    "--preload bench.cluster.steps"
                )
                scratch = ["--local-directory", str(self.folder / host)]
                self.start(host, "distributed.cli.dask_worker", *options.split(), *scratch)

    def stop(self, *hosts):
        """Kill the hosts' processes, with no chance to say goodbye."""
        for host in hosts:
            self.processes[host].kill()
            self.processes[host].wait()

    def set_link(self, host, state):
        """Take a host's port on the bridge "down" or "up". Its packets vanish meanwhile."""
        ip(f"-n {self.namespace('switch')} link set dev {host} {state}")

    def traffic(self, host):
        """The bytes that a host has sent and received."""
        (link,) = json.loads(ip(f"-n {self.namespace(host)} -s -j link show dev eth0"))
        return link["stats64"]["tx"]["bytes"], link["stats64"]["rx"]["bytes"]

    def running(self):
        return {host: p.pid for host, p in self.processes.items() if p.poll() is None}

    def reset_peaks(self):
        for pid in self.running().values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def peaks(self):
        """The largest resident size of each running process since `reset_peaks`, in bytes."""
        found = {}
        for host, pid in self.running().items():
            if match := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
                found[host] = 1024 * int(match[1])
        return found

    def worker_seconds(self):
        """The processor time of each running worker."""
        pids = {host: pid for host, pid in self.running().items() if host in self.workers}
        return {host: sum(psutil.Process(pid).cpu_times()[:2]) for host, pid in pids.items()}


@contextmanager
def cluster(folder, n_workers=3, worker_memory="5GB"):
    """Start the hosts, a scheduler and the workers, and remove them all afterwards."""
    hosts = Hosts(folder, n_workers, worker_memory)
    switch = hosts.namespace("switch")
    with ExitStack() as stack:
        for name in map(hosts.namespace, ["switch", *hosts.names]):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {switch} link add name bridge0 up type bridge")
        for host in hosts.names:
            own = hosts.namespace(host)
            ip(f"-n {switch} link add name {host} type veth peer name eth0 netns {own}")
            ip(f"-n {switch} link set dev {host} master bridge0 up")
            ip(f"-n {own} address add {hosts.address(host)}/24 dev eth0")
            ip(f"-n {own} link set dev eth0 up")
            ip(f"-n {own} link set dev lo up")
        stack.callback(lambda: hosts.stop(*hosts.processes))
        hosts.start_scheduler()
        hosts.start_missing_workers()
        yield hosts
