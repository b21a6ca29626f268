import io
import logging
import sys
import time
import warnings
from itertools import pairwise

import dask
import pytest

from tests.samples import paired
from xmodal import Contrastive
from xmodal._core import cluster as on_dask
from xmodal._core import progress
from xmodal._core.partitions import constant
from xmodal._core.work import Work
from xmodal.baselines import SCDL


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "xmodal")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "xmodal"]


def work_for(seconds, clock, verbose=None):
    with Work(verbose=verbose).bar("Counting", seconds) as step:
        for _ in range(seconds):
            clock[0] += 1
            step()


def test_long_work_logs_a_few_plain_lines(clock, logged, capsys):
    work_for(9, clock)
    work_for(3600, clock, verbose=False)
    assert logged() == []
    work_for(3600, clock)
    first, *middle, last = logged()
    assert first == "Counting: 10 of 3,600 (0%) in 00:10, about 59:50 left"
    assert last == "Counting: finished in 1:00:00"
    gaps = [b - a for a, b in pairwise(int(m.split()[1].replace(",", "")) for m in middle)]
    assert (min(gaps), max(gaps)) == (10, 60)
    assert capsys.readouterr() == ("", "")


def test_without_logging_only_verbose_prints(clock, capsys):
    work_for(30, clock)
    assert capsys.readouterr() == ("", "")
    with Work(verbose=True).bar("Outer", None):
        work_for(2, clock, verbose=True)
    assert capsys.readouterr() == ("", "Outer: started\nOuter: finished in 00:02\n")


@pytest.mark.parametrize(
    ("model", "title"),
    [
        (Contrastive(max_iter=2), "Training"),
        (SCDL(n_components=4, max_iter=2), "Learning atoms"),
        (SCDL(n_components=4, max_iter=2), "Coupling"),
    ],
)
def test_a_loop_that_may_stop_early_gives_no_time_left(model, title, logged, monkeypatch):
    monkeypatch.setattr(progress, "MIN_INTERVAL", 0)
    monkeypatch.setattr(progress, "MAX_INTERVAL", 0)
    model.fit(paired()[0])
    assert next(line for line in logged() if line.startswith(title)).startswith(f"{title}: 1 done")


def test_a_terminal_gets_a_bar(clock, logged, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    work_for(30, clock, verbose=True)
    assert Work(verbose=True).compute(dask.delayed(abs)(-1), "Graph") == 1
    assert "\rCounting" in sys.stderr.getvalue() and logged() == []


def test_a_local_graph_counts_its_tasks(logged, monkeypatch):
    monkeypatch.setattr(progress, "MIN_INTERVAL", 0)
    monkeypatch.setattr(progress, "MAX_INTERVAL", 0)
    graph = dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(4)])
    assert Work().compute(graph, "Adding") == 6
    assert [line.split(" (", 2)[1] for line in logged()[:-1]] == [
        f"tasks): {n} of 5" for n in range(1, 6)
    ]


def test_a_cluster_reports_tasks_and_warnings_while_it_runs(cluster, tmp_path, logged, monkeypatch):
    """The last task waits for a file, which appears only once the caller has seen both."""

    def warn(number):
        warnings.warn("from a worker", RuntimeWarning, stacklevel=1)
        return number

    def wait_for(path, numbers):
        deadline = time.monotonic() + 120
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return path.exists() and sum(numbers)

    def release(record):
        if "3 of 4" in record.getMessage() and seen:
            (tmp_path / "go").touch()
        return True

    monkeypatch.setattr(on_dask, "POLL", 0.02)
    monkeypatch.setattr(progress, "MIN_INTERVAL", 0)
    monkeypatch.setattr(progress.logger, "filters", [release])
    numbers = [dask.delayed(warn)(constant(n)) for n in (1, 2, 3)]
    graph = dask.delayed(wait_for)(tmp_path / "go", numbers)
    with pytest.warns(RuntimeWarning, match="from a worker") as seen:
        assert Work().compute(graph, "Waiting") == 6
    with pytest.raises(ZeroDivisionError):
        Work().compute(dask.delayed(divmod)(1, 0))


def test_a_cluster_with_no_workers_is_reported(monkeypatch):
    from distributed import Client

    monkeypatch.setattr(on_dask, "POLL", 0.02)
    monkeypatch.setattr(on_dask, "DESERTED", 0.05)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=0, **local), warnings.catch_warnings():
        warnings.filterwarnings("error", "The cluster has no workers")
        with pytest.raises(UserWarning, match="no workers"):
            Work().compute(dask.delayed(abs)(-1))
