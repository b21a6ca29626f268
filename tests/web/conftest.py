from pathlib import Path

import pytest

from tests.collection.conftest import colours, encoded  # noqa: F401
from tests.collection.standin import draw

MARKUP = '<img src=x onerror="document.title=1"> <b>=1+1</b> {{7*7}} 猫'
ODD_ID = "a&b #1 %41+<i>.png"


@pytest.fixture
def odd(colours):  # noqa: F811
    """`colours`, with one more photo, whose name, caption and metadata look like markup."""
    draw(f"photos/{ODD_ID}", "orange")
    quoted = '"' + MARKUP.replace('"', '""') + '"'
    with Path("captions.csv").open("a", encoding="utf-8") as file:
        file.write(f"\n{ODD_ID},{quoted},{quoted},2020")
    colours.add("photos", "captions.csv")
    return colours
