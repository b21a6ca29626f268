"""A damaged or unwritable Numba cache only costs a compilation."""

import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from xmodal._search.kernels.jit import kernel


def double(value):
    return 2 * value


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def was_cached(value):
    """Call a fresh kernel, as a new process would."""
    fresh = kernel()(double)
    assert repr(fresh(value)) == repr(2 * value)
    return bool(fresh.stats.cache_hits)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_cut_file_is_replaced(tmp_path, pattern, kept):
    assert not was_cached(3)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:kept])
    assert [was_cached(3), was_cached(3)] == [False, True]


@pytest.mark.parametrize("method", ["_save_data", "_save_index"])
def test_a_write_that_fails(tmp_path, monkeypatch, method):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    was_cached(3)
    next(tmp_path.rglob("*.nbi")).unlink()  # the code for whole numbers stays, under no name
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, method, over_quota)
        assert not was_cached(1.5)
    assert [was_cached(1.5), was_cached(1.5)] == [False, True]
