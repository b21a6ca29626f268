from pathlib import Path

import pytest

import xmodal as xm
from tests.cli.conftest import xmodal  # noqa: F401
from tests.collection.standin import COLOURS, StandIn, draw


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """Makes the stand-in the default encoder, in an empty folder. Returns its log."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("xmodal._collection.base.Encoder", StandIn)
    monkeypatch.setattr("xmodal._collection.base.COLLECTION_DEFAULT", "stand-in")
    monkeypatch.setattr("xmodal.encoders.Encoder", StandIn)
    monkeypatch.setattr(StandIn, "log", [])
    return StandIn.log


@pytest.fixture
def colours(encoded):
    """The collection "c" of photos/warm/red.png and seven more, with captions and metadata."""
    lines = ["image,caption,tone,year"]
    for row, colour in enumerate(COLOURS):
        tone = "warm" if colour in ("red", "yellow", "magenta") else "cold"
        draw(f"photos/{tone}/{colour}.png", colour)
        lines.append(f"{tone}/{colour}.png,all {colour},{tone},{2020 + row % 2}")
    Path("captions.csv").write_text("\n".join(lines))
    collection = xm.Collection("c")
    collection.add("photos", "captions.csv")
    encoded.clear()
    return collection
