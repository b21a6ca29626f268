import gc
import os
import platform
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

os.environ["MPLBACKEND"] = "agg"
# The shared cluster is idle for most of a run, and should not spend that time watching itself.
os.environ |= {
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "1h",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}

ON_ARM = platform.machine() in ("aarch64", "arm64")


def pytest_collection_finish():
    """Spare each later collection of garbage the libraries and tests that are loaded by now."""
    gc.freeze()


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets that XMODAL_DATA names."""
    folder = os.environ.get("XMODAL_DATA")
    if not folder:
        pytest.skip("XMODAL_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(params=["portable", "neon"] if ON_ARM else ["portable", "avx2", "avx512"])
def variant(request):
    """Each instruction set that this machine runs, for `xmodal._kernels.load`."""
    from xmodal._kernels import VARIANTS

    if request.param not in VARIANTS:
        pytest.skip(f"this machine does not run {request.param}")
    return request.param


@pytest.fixture(scope="session")
def _local_cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as local:
        yield local


@pytest.fixture
def cluster(_local_cluster):
    """A client, the default one during the test, of two worker processes on loopback."""
    from distributed import Client

    with Client(_local_cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="session")
def siglip():
    """The real default encoder, from the hub or its cache."""
    from xmodal.encoders import Encoder

    return Encoder(precision="float32", n_threads=1)
