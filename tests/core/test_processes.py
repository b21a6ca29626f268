"""Threads, forks and interrupts."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xmodal as xm
from tests.samples import paired
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import Work


def blas_threads():
    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return {info["num_threads"] for info in libraries if "scipy_openblas" in info["prefix"]}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_fork_and_fit_in_the_child():
    program = """
import multiprocessing, xmodal as xm
from tests.samples import paired

def fit():
    views, labels = paired(5000)
    for model in (xm.MDLL(n_threads=2), xm.MPDL(4, max_iter=2, n_threads=2)):
        assert model.fit(views, labels).score(views[:500], labels[:500]) > 0.5

fit()
child = multiprocessing.get_context("fork").Process(target=fit)
child.start()
child.join()
raise SystemExit(child.exitcode)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate has no limit to set")
def test_an_interrupt_stops_a_fit_and_restores_blas():
    model = xm.MDLL(max_iter=10**9, tol=0, n_threads=2)
    views, labels = paired(3000, n_labels=14, multilabel=True)
    previous, stopped = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Event()

    def press_ctrl_c():
        stopped.wait(0.5)
        while not stopped.is_set():  # Python drops an interrupt that arrives during a finaliser
            signal.raise_signal(signal.SIGINT)
            stopped.wait(10)

    with threadpool_limits(2, "blas"):
        with pytest.raises(KeyboardInterrupt), ExitStack() as stack:
            stack.callback(stopped.set)
            threading.Thread(target=press_ctrl_c).start()
            model.fit(views, labels)
        assert blas_threads() == {2}
    signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "view_names_")


@pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate has no limit to set")
def test_the_outermost_call_restores_blas_even_if_a_nested_one_never_ends():
    abandoned = single_threaded_blas()
    with threadpool_limits(2, "blas"):
        with single_threaded_blas():
            with single_threaded_blas():
                abandoned.__enter__()
            assert blas_threads() == {1}
        assert blas_threads() == {2}


@pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate has no limit to set")
def test_overlapping_callers_share_the_blas_limit():
    """One thread sets it and another lifts it. They live on, as Dask's or a server's do."""
    first, second = single_threaded_blas(), single_threaded_blas()
    before = blas_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert blas_threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(3, "blas"):
            assert blas_threads() == {3}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's faiss has one")
def test_a_blas_with_a_limit_for_each_thread_is_held_in_all_of_them():
    """As MKL has, and the OpenBLAS that comes with recent wheels of faiss."""
    pytest.importorskip("faiss")
    if not any(info.get("threading_layer") == "openmp" for info in threadpool_info()):
        pytest.skip("this faiss has no OpenMP build of BLAS")
    program = """
import faiss
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import ThreadpoolController
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import Work

library = ThreadpoolController().select(threading_layer="openmp").lib_controllers[0]
count = lambda _=None: library.get_num_threads()
with ThreadPoolExecutor(1) as other:
    held = single_threaded_blas()
    other.submit(held.__enter__).result()
    print(count(), *Work(1).map(count, "a"), *Work(2).map(count, "ab"), count())
    other.submit(held.__exit__, None, None, None).result()
    print(other.submit(count).result())
"""
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == ["3", "1", "1", "1", "3", "3"]


def test_results_come_in_order_and_a_failure_stops_the_rest():
    assert Work(3).map(abs, range(-50, 0)) == list(range(50, 0, -1))
    started = []

    def fail_at_five(item):
        started.append(item)
        return 1 / (item - 5)

    with pytest.raises(ZeroDivisionError):
        Work(2).map(fail_at_five, range(1000))
    assert len(started) < 12
