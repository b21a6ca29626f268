"""index, learn, find, serve and export."""

import csv
import json
import re
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import xmodal as xm
from tests.cli.test_examples import ON_PHOTOS, help_commands
from tests.collection.standin import draw, draw_many

pytestmark = pytest.mark.usefixtures("encoded")


def test_from_photos_to_a_learned_search(xmodal):
    captions = draw_many("p", 120)
    captions["0-000.png"].append(wrong := "=" + captions["0-001.png"][0] + " blau1 weiss2 rot3")
    with open("captions.csv", "w", newline="") as file:
        rows = [(name, text) for name in captions for text in captions[name]]
        csv.writer(file).writerows([("image", "caption"), *rows])
    assert "120 added" in xmodal("index p --captions captions.csv -o c").stdout
    assert xmodal.json("index p -o c")["photos_encoded"] == 0
    before = xmodal.json("find c rot0 blau1")

    report = xmodal.json("learn c --threads 1 --suspects odd.csv")
    assert 0 < report["before"] < report["after"] <= 1
    listed = list(csv.DictReader(Path("odd.csv").read_text().splitlines()))
    assert [row["id"] for row in listed] == [row["id"] for row in report["suspects"]]
    assert f"'{wrong}" in [row["caption"] for row in listed]
    said = xmodal("learn c --threads 1").stdout
    assert f"{100 * report['after']:.1f} before" in said and "no better" in said
    assert (
        xmodal.json("find c rot0 blau1") != xmodal.json("find c 'rot0 blau1' --untrained") == before
    )
    xmodal("learn c --undo")
    assert xmodal.json("find c rot0 blau1") == before
    xmodal("export c -o c.parquet")
    assert pq.read_table("c.parquet").num_rows == 120


def test_the_examples_in_the_help_and_the_docs_run(xmodal, monkeypatch):
    rows = [
        f"{name},{texts[0]},harbor,{('train', 'train', 'val')[row % 3]}"
        for row, (name, texts) in enumerate(draw_many("photos", 90).items())
    ]
    Path("captions.csv").write_text("\n".join(["image,caption,label,split", *rows]))
    Path("tags.txt").write_text("0-000.png sea boats\n0-001.png road")
    draw("new.jpg", "red")
    served = []
    monkeypatch.setattr("xmodal._web.serve", lambda *arguments: served.append(arguments[1:3]))
    docs = Path(__file__).parents[2] / "docs"
    page = "".join((docs / name).read_text("utf-8") for name in ("collections.md", "encoders.md"))
    commands = [*help_commands(), *re.findall(r"^xmodal .*", page, re.MULTILINE)]
    for command in dict.fromkeys(
        command for command in commands if command.split()[1] in ON_PHOTOS
    ):
        assert xmodal(command.removeprefix("xmodal ")).stdout or "serve" in command
    assert served == [("127.0.0.1", 8000), ("127.0.0.1", 8123)]


def test_find(xmodal, colours):
    def first(arguments):
        return xmodal.json(f"find c {arguments}")["hits"][0]["id"]

    assert first("red --plus blue --minus lime") == "warm/magenta.png"
    assert first("--term -2 red") == "cold/cyan.png"
    assert first("--image photos/cold/blue.png --where tone=warm") == "warm/magenta.png"
    assert first("--like cold/white.png --where tone=warm --where year=2021") == "warm/yellow.png"
    assert xmodal("find c red -k 1").stdout.split()[-4:] == ["1.0000", "warm/red.png", "all", "red"]
    assert xmodal("find c red -k 1 --paths").stdout == f"{colours['warm/red.png'].path}\n"
    assert "No item passes" in xmodal("find c red --where tone=x").stderr


def test_index_names_what_it_skipped_and_no_caption_commands_the_terminal(xmodal):
    draw("p/a.png", "red")
    Path("p/b.jpg").touch()
    Path("p/a.txt").write_text("red \x1b[2J")
    assert "b.jpg): it is empty" in xmodal("index p -o c -q").stderr
    assert r"red \x1b[2J" in xmodal("find c red").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "index photos -o c --encoder rival",
            "stand-in at 1, and cannot be mixed with those of riv",
        ),
        ("index c -o new", "no photos"),
        ("find photos red", "not a collection"),
        ("find c", "nothing to search for"),
        ("find c red --where tone", "COLUMN=VALUE"),
        ("learn c", "at least 10"),
        ("learn c --undo", "nothing to undo"),
        ("learn c --suspects c/collection.sqlite", "would overwrite"),
        ("export c -o c/collection.sqlite", "would overwrite"),
    ],
)
def test_errors(xmodal, colours, command, message):
    assert message in xmodal.error(command)
    assert len(colours) == 8 and not Path("new").exists()


def test_serve_names_a_missing_extra_and_a_busy_port(xmodal, colours, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "--port" in xmodal.error(f"serve c --port {busy.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "[web]" in xmodal.error("serve c")


def test_serve_listens_on_loopback_until_interrupted():
    xm.Collection("c").add_features(["a", "b"], np.eye(2))
    # A background job starts with Ctrl-C ignored.
    start = "from signal import *; signal(SIGINT, default_int_handler); import xmodal._cli as c"
    command = [sys.executable, "-c", f"{start}; c.main()", "serve", "c", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            (connection := HTTPConnection(url.split("/")[2])).request("GET", "/api/search?like=a")
            assert [hit["id"] for hit in json.load(connection.getresponse())["hits"]] == ["b"]
            connection.close()
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
