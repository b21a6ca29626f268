import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")


class Page(HTMLParser):
    """The tags, text and pictures of a page that refers to nothing outside itself."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pictures = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                kind, _, data = value.partition(",")
                assert kind == "data:image/svg+xml;base64"
                self.pictures.append(ElementTree.fromstring(base64.b64decode(data)))

    def handle_data(self, data):
        self.text.append(data)


def test_an_evaluation_shows_scores_and_keeps_labels_as_text(xmodal, hostile):
    result = xmodal.json("evaluate odd.xmodal odd.csv --part all --report page.html")
    page = Page("page.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert {"<b>x</b>", "=2+2", f"{result['directions'][0]['map']:.4f}"} <= set(page.text)
    assert any("scores are too high" in text for text in page.text)
    assert len(page.pictures) == 7
    assert {"<b>x</b>", r"$\bad{$", "_猫"} <= set(page.pictures[1].itertext())


def test_an_evaluation_of_image_folders_without_labels_shows_the_images(xmodal):
    image = pytest.importorskip("PIL.Image")
    random = np.random.default_rng(0)
    for folder in ("photos", "sketches"):
        Path("faces", folder).mkdir(parents=True)
    for number in range(30):
        pixels = random.integers(256, size=(6, 5), dtype=np.uint8)
        image.fromarray(pixels).save(f"faces/photos/{number}.png")
        image.fromarray(255 - pixels).save(f"faces/sketches/{number}.png")
    xmodal("fit faces -m mpdl -p n_components=4 --split 8 -o m")
    xmodal("evaluate m faces --report page.html")
    pictures = Page("page.html").pictures
    assert len(pictures[1].findall(".//{*}image")) == 5 * (1 + 4)
    assert any(text.startswith("Pacing") for text in pictures[-1].itertext())


def test_the_page_of_an_automodel_lists_its_candidates(xmodal, pairs):
    board = xmodal.json("fit pairs.npz -p time_limit=0.3 -o m")["leaderboard"]
    xmodal("evaluate m pairs.npz --gallery train --report page.html")
    assert {"chosen", *(row["model"] for row in board)} <= set(Page("page.html").text)


def test_a_comparison_has_its_table_and_a_curve_a_model(xmodal, pairs):
    result = xmodal.json("compare pairs.npz -m cca,cfa --repeats 1 --candidates 2 --report p.html")
    page = Page("p.html")
    assert len(page.pictures) == 2
    for model in result["models"]:
        assert f"{model['map']:.4f}" in page.text
        for picture, direction in zip(page.pictures, model["directions"], strict=True):
            assert f"{model['name']} (MAP {direction['map']:.3f})" in picture.itertext()
