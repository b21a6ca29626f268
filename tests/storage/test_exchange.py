"""What one platform wrote gives the same results on another.

XMODAL_EXCHANGE names a folder that exchange.py has filled on several platforms. Without it, this
platform writes a few kinds for itself.
"""

import json
import os
from pathlib import Path

import pytest

from tests.storage.exchange import KINDS, results, write

FOLDER = os.environ.get("XMODAL_EXCHANGE")
FEW = ["MDLL.xmodal", "index-approximate", "collection-photos", "collection-features"]
PLATFORMS = sorted(Path(FOLDER).iterdir()) if FOLDER else []


def nearly(value):
    """The same value, in which only floats may differ, by the rounding of float32."""
    if isinstance(value, dict):
        return {key: nearly(each) for key, each in value.items()}
    if isinstance(value, list):
        return [nearly(each) for each in value]
    return pytest.approx(value, rel=1e-5, abs=1e-6) if isinstance(value, float) else value


@pytest.mark.parametrize("kind", KINDS if FOLDER else FEW)
def test_a_file_gives_the_results_that_it_gave_where_it_was_written(kind, tmp_path):
    if FOLDER:
        assert len(PLATFORMS) > 1, "no other platform has written its files"
    else:
        write(tmp_path / kind)
    for platform in PLATFORMS or [tmp_path]:
        expected = json.loads((platform / f"{kind}.json").read_text())
        assert results(platform / kind) == nearly(expected), f"written on {platform.name}"
