"""Copies are grouped, and similar shots are not."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import xmodal as xm

pytestmark = pytest.mark.usefixtures("encoded")


def scene(seed):
    random, picture = np.random.default_rng(seed), Image.new("RGB", (330, 240), "skyblue")
    for _ in range(80):
        (x, y), size = random.integers(0, 300, 2), random.integers(10, 60)
        colour = tuple(random.integers(0, 256, 3).tolist())
        ImageDraw.Draw(picture).ellipse((x, y, x + size, y + size), colour)
    return picture


def page(seed):
    """Lines of other letters, in the same places."""
    random, picture = np.random.default_rng(seed), Image.new("L", (600, 800), "white")
    for line, column in np.ndindex(60, 8):
        text = "".join(random.choice(list("abdeghnopqu"), 9))
        ImageDraw.Draw(picture).text((50 + 62 * column, 40 + 12 * line), text, "black")
    return picture


def test_copies_are_grouped_and_similar_shots_are_not():
    os.mkdir("p")
    first = scene(0).crop((0, 0, 320, 240))
    first.save("p/original.bmp")
    first.save("p/poor.jpg", quality=20)
    first.resize((120, 90)).save("p/small.webp")
    exif = Image.Exif()
    exif[0x0112] = 6
    first.rotate(90, expand=True).save("p/turned.jpg", exif=exif)
    scene(0).crop((6, 0, 326, 240)).save("p/next shot.png")
    ImageOps.grayscale(first).save("p/grey.png")
    first.point(lambda value: value * 0.9).save("p/darker.png")
    ImageDraw.Draw(first).rectangle((150, 100, 166, 130), "black")
    first.save("p/with a person.png")
    scene(1).save("p/other.png")
    shutil.copy("p/other.png", "p/other again.png")
    for seed in range(3):
        page(seed).save(f"p/page {seed}.png")
    page(0).resize((300, 400)).save("p/page 0.jpg")
    (collection := xm.Collection("c")).add("p")
    groups = collection.duplicates()
    assert [(sorted(group), group.exact) for group in groups] == [
        (["original.bmp", "poor.jpg", "small.webp", "turned.jpg"], False),
        (["other again.png", "other.png"], True),
        (["page 0.jpg", "page 0.png"], False),
    ]
    assert groups[0][0] == "original.bmp"
    shutil.rmtree("p")
    with pytest.warns(UserWarning, match="cannot be read: 13"):
        assert collection.duplicates() == [["other again.png", "other.png"]]


def test_equal_rows_of_own_features_are_copies():
    (collection := xm.Collection("c")).add_features(list("abc"), [[1, 0], [1, 1e-3], [1, 0]])
    assert collection.duplicates() == [["a", "c"]]
