"""Computing a Dask graph, with its progress and its workers' warnings shown to the caller."""

import os
import pickle
import socket
import warnings
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from xmodal._core.progress import Progress

#: The seconds between looks at a running graph.
POLL = 1.0
#: The seconds between checks that the cluster has workers. It may be scaling up, so work goes on.
DESERTED = 30.0
#: The annotation of a task that names the topic to which its warnings are sent.
_ANNOTATION = "xmodal_warnings"

#: For each client, the warnings that have arrived and have not been raised yet.
_arrived: WeakKeyDictionary[Any, deque[Any]] = WeakKeyDictionary()


def compute(lazy: Any, shown: Progress) -> Any:
    """``lazy.compute()`` under the user's scheduler. Each task is a step of `shown`."""
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    client = getattr(get_scheduler(collections=[lazy]), "__self__", None)
    if hasattr(client, "run_on_scheduler"):
        return _on_cluster(client, lazy, shown)

    def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        shown.reach(done, done + sum(len(state[kind]) for kind in ("ready", "waiting", "running")))

    with Callback(posttask=count):
        return lazy.compute()


def _on_cluster(client: Any, lazy: Any, shown: Progress) -> Any:
    import dask

    topic = f"{_ANNOTATION}-{client.id}"
    arrived = _subscribe(client, topic)
    with dask.annotate(**{_ANNOTATION: topic}):
        future = client.compute(lazy)
    try:
        total, next_check, was_empty = 0, monotonic() + DESERTED, False
        while not _has_finished(future):
            _raise_warnings(arrived)
            if shown.is_due():
                n_left, n_tasks = client.run_on_scheduler(_count_tasks, future.key)
                if total := max(total, n_tasks):
                    shown.reach(total - n_left, total)
            if monotonic() >= next_check:
                if (is_empty := not client.nthreads()) and not was_empty:
                    message = "The cluster has no workers. Waiting for one to join."
                    warnings.warn(message, stacklevel=2)
                next_check, was_empty = monotonic() + DESERTED, is_empty
        _raise_warnings(arrived)
        return future.result()
    finally:
        future.release()


def _has_finished(future: Any) -> bool:
    from distributed import wait

    with suppress(TimeoutError):
        wait(future, POLL)
    return bool(future.done())


def _count_tasks(key: Any, dask_scheduler: Any) -> tuple[int, int]:
    """On the scheduler: the unfinished tasks that a key needs, and all that it needs."""
    waiting = [dask_scheduler.tasks[key]] if key in dask_scheduler.tasks else []
    seen = set(waiting)
    while waiting:
        task = waiting.pop()
        if not (task.who_wants and task.state == "memory"):  # what was persisted is an input
            waiting += (new := task.dependencies - seen)
            seen |= new
    # Constants are nodes of the graph too, but no work.
    tasks = [task for task in seen if type(task.run_spec).__name__ != "DataNode"]
    return sum(task.state not in ("memory", "released") for task in tasks), len(tasks)


def _subscribe(client: Any, topic: str) -> deque[Any]:
    if client not in _arrived:
        arrived = _arrived[client] = deque()
        client.subscribe_topic(topic, lambda event: arrived.append(event[1]))
        with suppress(OSError):  # a worker that has just been lost must not stop the work
            client.register_plugin(_forwarder(), name=_ANNOTATION)
    return _arrived[client]


def _raise_warnings(arrived: deque[Any]) -> None:
    """Raise them in the caller's thread, where its own filters apply."""
    while arrived:
        warning = arrived.popleft()
        # A worker that is a thread of this process has raised its warning here already.
        if (warning["host"], warning["pid"]) != (socket.gethostname(), os.getpid()):
            warnings.warn(warning["text"], pickle.loads(warning["category"]), stacklevel=2)


def _forwarder() -> Any:
    """A plugin that sends a worker's warnings to the clients whose graphs it is running.

    It outlives the client. As a local class it is pickled whole, so later workers need no xmodal.
    """
    from distributed import WorkerPlugin
    from distributed.protocol import pickle as dask_pickle

    class Forwarder(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            def show(message: Any, category: type[Warning], *args: Any, **options: Any) -> None:
                shown_before(message, category, *args, **options)
                marks = [task.annotations or {} for task in list(worker.state.executing)]
                warning = {"text": str(message), "category": dask_pickle.dumps(category)}
                warning |= {"host": socket.gethostname(), "pid": os.getpid()}
                for topic in {mark[_ANNOTATION] for mark in marks if _ANNOTATION in mark}:
                    worker.log_event(topic, warning)

            with warnings.catch_warnings():  # makes Python forget which warnings it has shown
                pass
            shown_before = self.shown_before = warnings.showwarning
            warnings.showwarning = self.show = show

        def teardown(self, worker: Any) -> None:
            if warnings.showwarning is self.show:
                warnings.showwarning = self.shown_before

    return Forwarder()
