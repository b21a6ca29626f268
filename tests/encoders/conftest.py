import pytest

from tests.encoders import tiny


@pytest.fixture(scope="session")
def joint(tmp_path_factory):
    return tiny.joint(tmp_path_factory.mktemp("joint"))


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    return folder


@pytest.fixture(autouse=True)
def cache(request, tmp_path, monkeypatch):
    """Tiny models' graphs are thrown away. The real one's stay in the usual cache."""
    if "siglip" not in request.fixturenames:
        monkeypatch.setenv("XMODAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tf():
    """Every worker collects these files, but only one that runs them should import torch."""
    import transformers

    from xmodal.encoders._networks import threads

    with threads(1):
        yield transformers
