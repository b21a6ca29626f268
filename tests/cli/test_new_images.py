"""A model fitted on folders of images searches for new image files."""

from pathlib import Path

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def faces(xmodal):
    """Writes the model m, and new/ with photos and sketches that it never saw."""
    random = np.random.default_rng(0)
    for number in range(70):
        pixels = random.integers(256, size=(4, 3), dtype=np.uint8)
        for view, shown in (("photos", pixels), ("sketches", 255 - pixels[::-1])):
            folder = Path("faces" if number < 60 else "new", view)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(shown).save(folder / f"{number}.png")
    xmodal("fit faces -m cca -p n_components=12 -o m")


def firsts(result):
    return [(query["id"], query["results"][0]["id"]) for query in result["queries"]]


def test_a_new_image_finds_its_pair_in_the_data_or_in_a_lone_folder(xmodal, faces):
    Image.open("faces/sketches/7.png").convert("RGB").save("drawn.bmp")
    found = xmodal.json("search m faces --from sketch --queries drawn.bmp")
    assert firsts(found) == [("drawn", "7")]
    found = xmodal.json("search m new/photos --from sketch --queries new/sketches/63.png")
    assert firsts(found) == [("63", "63")] and len(found["queries"][0]["results"]) == 10
    found = xmodal.json("search m new/sketches --to sketch --queries new/photos")
    assert firsts(found) == [(str(number),) * 2 for number in range(60, 70)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new/photos --from sketch", "takes --queries"),
        ("new/photos --queries new/sketches", "--from or --to with one of photo, sketch"),
        ("new/photos --from sketch --queries new/sketches --split 3", "no options for reading"),
        ("faces --from sketch --queries turned.png", "turned.png has 4 × 3 uint8 pixels, but"),
        ("new/photos --from sketch --queries turned.png", "60.png has 3 × 4"),
        ("large.png --from sketch --queries new/sketches", "6 × 8 pixels, but the model's view"),
    ],
)
def test_what_would_be_misread_is_refused(xmodal, faces, arguments, message):
    Image.new("L", (4, 3)).save("turned.png")
    Image.new("L", (6, 8)).save("large.png")
    assert message in xmodal.error(f"search m {arguments}")
