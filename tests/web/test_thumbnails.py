"""The pictures that the page serves."""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import xmodal as xm
from tests.collection.standin import draw
from xmodal._web import app, thumbnails


@pytest.fixture
def client(colours):
    return app.create_app(colours).test_client()


def test_photos_are_served_by_id_only(client):
    draw("photos/private.png", "red")
    names = ("private.png", "../photos/warm/red.png", os.path.abspath("photos/warm/red.png"), "")
    assert {client.get("/photo", query_string={"id": name}).status_code for name in names} == {404}
    first = client.get("/photo?id=warm/red.png")
    again = {"If-None-Match": first.headers["ETag"]}
    assert client.get("/photo?id=warm/red.png", headers=again).status_code == 304
    Path("photos/warm/red.png").write_text("no longer a photo")
    response = client.get("/photo?id=warm/red.png", headers=again)
    assert response.status_code == 404 and str(Path.cwd()) not in response.text


def test_thumbnails_are_as_a_viewer_shows_them(encoded):
    draw("upright.png", "red", "blue", "white", "black", side=800)
    upright, exif = Image.open("upright.png"), Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "the owner"
    exif[0x8825] = {0x1C: "the owner's home"}
    os.mkdir("p")
    upright.rotate(90).save("p/turned.jpg", exif=exif, comment="the owner")
    upright.convert("CMYK").save("p/cmyk.jpg")
    upright.save("p/moving.gif", save_all=True, append_images=[upright.rotate(180)])
    clear = upright.convert("RGBA")
    clear.paste((0, 255, 0, 0), (0, 400, 400, 800))
    clear.save("p/clear.png")
    Image.fromarray(np.full((800, 800), 0x4040, np.uint16)).save("p/deep.png")
    (collection := xm.Collection("c")).add("p")
    client = app.create_app(collection).test_client()
    for name in collection:
        data = client.get(f"/photo?id={name}").data
        shown = np.asarray(Image.open(io.BytesIO(data)), int)
        assert shown.shape == (384, 384, 3) and b"the owner" not in data
        expected = 0x40 if name == "deep.png" else np.asarray(upright)[::500, ::500]
        assert np.abs(shown[50::250, 50::250] - expected).max() < 8


def test_the_two_sizes(encoded):
    os.mkdir("p")
    Image.new("RGB", (3000, 1500), "red").save("p/a.jpg")
    (collection := xm.Collection("c")).add("p")
    client = app.create_app(collection).test_client()
    for size, expected in ("small", (384, 192)), ("large", (2048, 1024)):
        data = client.get(f"/photo?id=a.jpg&size={size}").data
        assert Image.open(io.BytesIO(data)).size == expected
    assert client.get("/photo?id=a.jpg&size=9999").status_code == 404


def test_thumbnails_are_kept_up_to_a_limit_and_follow_the_file(client, monkeypatch):
    drawn, real = [], thumbnails.thumbnail
    monkeypatch.setattr(thumbnails, "thumbnail", lambda *a: drawn.append(a[0].stem) or real(*a))

    def get(colour):
        return client.get(f"/photo?id=cold/{colour}.png").data

    monkeypatch.setattr(thumbnails, "MAX_BYTES", 2.5 * len(blue := get("blue")))
    for colour in "lime", "blue", "cyan", "blue", "lime":
        get(colour)
    assert drawn == ["blue", "lime", "cyan", "lime"]
    draw("photos/cold/blue.png", "red", side=40)
    assert get("blue") != blue


def test_large_pictures_are_decoded_once_and_one_at_a_time(tmp_path, monkeypatch):
    for name, side in ("a", 64), ("b", 64), ("small", 8):
        draw(tmp_path / f"{name}.png", "red", side=side)
    started, go_on, drawn = threading.Event(), threading.Event(), []

    def slowly(path, side):
        drawn.append(path.stem)
        if path.stem != "small":
            started.set()
            go_on.wait(200)
        return path.stem.encode()

    monkeypatch.setattr(thumbnails, "_jpeg", slowly)
    monkeypatch.setattr(thumbnails, "_LARGE", 1000)
    kept = thumbnails.Thumbnails()
    with ThreadPoolExecutor(8) as visitors:
        asked = [visitors.submit(kept.of_file, tmp_path / f"{n}.png", "1", 384) for n in "ab" * 4]
        try:
            assert started.wait(200)
            assert kept.of_file(tmp_path / "small.png", "1", 384) == b"small"
            assert len(drawn) == 2
        finally:
            go_on.set()
    assert [each.result() for each in asked] == [b"a", b"b"] * 4
    assert sorted(drawn) == ["a", "b", "small"]
