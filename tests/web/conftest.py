import os
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection.conftest import colours, encoded  # noqa: F401
from tests.collection.standin import draw

MARKUP = '<img src=x onerror="document.title=1"> <b>=1+1</b> {{7*7}} 猫'
ODD_ID = "a&b #1 %41+.png" if os.name == "nt" else "a&b #1 %41+<i>.png"


@pytest.fixture
def odd(colours):  # noqa: F811
    """`colours`, with one more photo, whose name, caption and metadata look like markup."""
    draw(f"photos/{ODD_ID}", "orange")
    quoted = '"' + MARKUP.replace('"', '""') + '"'
    with Path("captions.csv").open("a", encoding="utf-8") as file:
        file.write(f"\n{ODD_ID},{quoted},{quoted},2020")
    colours.add("photos", "captions.csv")
    return colours


@pytest.fixture
def archive(encoded):  # noqa: F811
    """Own features for 600 items, with a column of each kind."""
    rows = range(600)
    metadata = {
        "number": [f"AB-{row}" for row in rows],
        "owner": ["the city"] * len(rows),
        "box": [f"box {row % 12}" for row in rows],
        "tags": [[f"tag{row % 400}", f"tag{(row + 1) % 400}"] for row in rows],
        "year": [1900 + row // 10 for row in rows],
        "day": [f"2020-{1 + row % 12:02}-15" for row in rows],
    }
    collection = xm.Collection("archive", n_threads=1)
    features = np.random.default_rng(0).normal(size=(len(rows), 4))
    collection.add_features([f"i{row}" for row in rows], features, metadata=metadata)
    return collection
