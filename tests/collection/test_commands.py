"""index, learn, find, serve and export."""

import csv
import re
import shutil
from pathlib import Path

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
        f"{name},{texts[0]},{2000 + row % 30},{('harbor', 'road')[texts[0] < 'r']},"
        f"{('train', 'train', 'val')[row % 3]}"
        for row, (name, texts) in enumerate(draw_many("photos", 90).items())
    ]
    Path("captions.csv").write_text("\n".join(["image,caption,year,label,split", *rows]))
    Path("tags.txt").write_text("0-000.png sea boats\n0-001.png road")
    for name, colour in {"1012": "red", "1040": "lime", "305": "blue"}.items():
        draw(f"photos/{name}.jpg", colour)
    draw("new.jpg", "red")
    served = []
    monkeypatch.setattr("xmodal._web.serve", lambda *given, **_: served.append(given[1:3]))
    docs = Path(__file__).parents[2] / "docs" / "guides"
    page = "".join((docs / name).read_text("utf-8") for name in ("photos.md", "learning.md"))
    commands = [*help_commands(), *re.findall(r"^xmodal .*", page, re.MULTILINE)]
    for command in dict.fromkeys(
        command for command in commands if command.split()[1] in ON_PHOTOS
    ):
        while "--test" in command and xm.Collection("aerial").learned:  # it has seen those photos
            xm.Collection("aerial").undo()
        assert xmodal(command.removeprefix("xmodal ")).stdout or "serve" in command
    assert {("127.0.0.1", 8000), ("127.0.0.1", 8123)} <= set(served)


def test_find(xmodal, colours):
    def first(arguments):
        return xmodal.json(f"find c {arguments}")["hits"][0]["id"]

    assert first("red --plus blue --minus lime") == "warm/magenta.png"
    assert first("--term -2 red") == "cold/cyan.png"
    assert first("--image photos/cold/blue.png --where tone=warm") == "warm/magenta.png"
    assert first("--like cold/white.png --where tone=warm --where year=2021") == "warm/yellow.png"
    assert xmodal("find c red -k 1").stdout.split()[-7:] == [
        *("1.0000", "warm/red.png", "caption,", "file", "name", "all", "red")
    ]
    assert xmodal("find c red -k 1 --paths").stdout == f"{colours['warm/red.png'].path}\n"
    assert "No item passes" in xmodal("find c red --where tone=x").stderr
    assert "No item passes" in xmodal("find c red --mode keywords --where tone=x").stderr
    assert "those words" in xmodal("find c zebra --mode keywords --where tone=warm").stderr


def test_find_lists_sorts_and_chooses_a_kind_of_search(xmodal, colours):
    def found(arguments):
        return [Path(hit["id"]).stem for hit in xmodal.json(f"find c {arguments}")["hits"]]

    assert found("--where tone=warm --sort -year") == ["yellow", "magenta", "red"]
    assert found("--where 'year>=2021' --where tone!=cold") == ["yellow"]
    assert found("warm --mode keywords --sort year") == ["magenta", "red", "yellow"]
    assert not any(hit["matched"] for hit in xmodal.json("find c red --mode visual")["hits"])
    lines = xmodal("find c --where 'year>2020' -k 1").stdout.splitlines()
    assert lines[0].split() == ["id", "year", "caption"] and "cold/cyan.png  2021" in lines[2]
    assert "No item has those words" in xmodal("find c zebra --mode keywords").stderr


def test_index_reports_changes_and_info_says_what_is_held(xmodal, colours):
    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("all red", ""))
    shutil.rmtree("photos/cold")
    result = xmodal("index photos --captions captions.csv -o c --exclude yellow.png")
    assert "1 updated, 1 removed, 1 unchanged, 5 missing" in result.stdout
    assert "warm/red.png: caption removed: all red" in result.stdout and "--prune" in result.stderr
    info = xmodal.json("info c")
    assert (info["n_items"], info["n_captioned"], info["excluded"]) == (7, 6, ["yellow.png"])
    assert len(info["missing"]) == 5 and info["sources"] == {str(Path("captions.csv").resolve()): 7}
    said = xmodal("info c").stdout
    assert "2020 to 2021" in said and "No damage was found" in said
    assert xmodal.json("index photos -o c --prune")["n_items"] == 2
    assert "1 removed" in xmodal("index photos -o c --forget captions.csv").stdout
    assert "rival@1" not in said and xmodal("index photos -o c --encoder rival --reencode")
    assert xmodal.json("info c")["encoder"] == "rival@1"


def test_duplicates(xmodal, colours):
    assert "Groups of copies: 0" in xmodal("duplicates c").stdout
    shutil.copy("photos/warm/red.png", "photos/again.png")
    colours.add("photos")
    group = {"ids": ["warm/red.png", "again.png"], "exact": True}
    assert xmodal.json("duplicates c") == {"groups": [group]}
    assert "Equal files:\n  warm/red.png\n  again.png" in xmodal("duplicates c").stdout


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
            "stand-in@1, and cannot be mixed with those of riv",
        ),
        ("index c -o new", "no photos"),
        ("index photos -o c --reencode", "--encoder"),
        ("index photos -o c --forget other.csv", "The sources are"),
        ("index photos -o c --include x", "matches no removed photo"),
        ("info photos", "no collection in"),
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
