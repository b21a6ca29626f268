"""On Windows, Ctrl-C wakes no wait. Nor does a signal that another thread raises, elsewhere."""

import signal
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Event

import xmodal as xm

ROWS = np.random.default_rng(0).normal(size=(20, 4))


def stalled(value):
    """A task that ends when it is released, or before Dask's own wait would look up."""

    def wait():
        Event("started").set()
        if not Event("released").wait(8):
            Event("overdue").set()
        return value

    return dask.delayed(wait)()


def lazy(array):
    return da.from_delayed(stalled(array), array.shape, array.dtype)


def lazy_frame(frame):
    return dd.from_delayed([stalled(frame)], meta=frame[:0])


CALLS = {
    "ids": lambda: xm.Index(ROWS, ids=lazy(np.arange(20))),
    "queries": lambda: xm.Index(ROWS).search(lazy(ROWS), 2),
    "a frame": lambda: xm.baselines.CCA().fit([lazy_frame(pd.DataFrame(ROWS)), ROWS**3]),
    "labels": lambda: xm.MDLL().fit([ROWS, ROWS**3], lazy_frame(pd.DataFrame(ROWS > 0))),
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_does_not_wait_for_a_task_on_a_cluster(cluster, call):
    started, released, overdue = map(Event, ("started", "released", "overdue"))
    for event in (started, released, overdue):
        event.clear()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=lambda: started.wait(60) and signal.raise_signal(signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            CALLS[call]()
        assert not overdue.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, previous)
