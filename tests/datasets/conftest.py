import numpy as np
import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test, away from the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XMODAL_CACHE", str(folder))
    return folder


@pytest.fixture
def save(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save
