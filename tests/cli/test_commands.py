import csv
import io
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from tests.samples import paired
from xmodal import _registry
from xmodal._cli import embeddings, main, models
from xmodal._core import progress
from xmodal._core.work import Work


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def views_of(pairs, rows):
    return xm.Views(image=pairs["image"][rows], text=pairs["text"][rows]), pairs["labels"][rows]


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "xmodal", "fit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Usage: xmodal fit" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"numpy", "pandas", "sklearn", "tabulate"}


@pytest.mark.parametrize("command", main.commands)
def test_help_has_examples(xmodal, command):
    assert f"Examples:\n    xmodal {command}" in xmodal(f"{command} --help").stdout


def test_help_groups_the_commands_and_tells_similar_ones_apart(xmodal):
    sections = [part.splitlines() for part in xmodal("--help").stdout.split("\n\n")]
    firsts = [[line.split()[0] for line in lines] for lines in sections]
    photos, features = (next(f for f in firsts if name in f) for name in ("index", "layout"))
    assert {"find", "learn"} <= set(photos) and {"fit", "search", "embed"} <= set(features)
    assert sorted(["demo", *photos[1:], *features[1:]]) == sorted(main.commands)
    for pair in ["fit", "learn"], ["search", "find"], ["encode", "embed"]:
        assert pair in [words[-2:] for words in firsts]


def test_demo_beats_chance_without_the_extras(xmodal, monkeypatch):
    for extra in ("matplotlib", "jinja2", "h5py", "faiss", "PIL"):
        monkeypatch.setitem(sys.modules, extra, None)
    rows = [line.split() for line in xmodal("demo").stdout.splitlines() if " used " in line]
    assert [row[0] for row in rows] == ["MDLL", "MPDL"] * 2
    for *_, forth, back, chance in rows:
        assert min(float(forth), float(back)) > 1.5 * float(chance)


def test_every_model_has_a_name():
    classes = {type(models.new_model(name)[1]).__name__ for name in models.NAMES}
    assert classes == set(_registry.CLASSES) - {
        "Adapter",
        "Index",
        "KernelMap",
        "ViewPipeline",
        "HubCorrected",
        "BinaryCodes",
    }


def test_fit_and_evaluate_agree_with_the_library(xmodal, pairs):
    summary = xmodal.json("fit pairs.npz -m MDLL -p n_components=2 -p ridge=none -p mu=auto -o m")
    assert (summary["n_pairs"], summary["n_components"]) == (90, 2)
    train, test = views_of(pairs, slice(90)), views_of(pairs, slice(90, None))
    model = xm.MDLL(2, ridge=None).fit(*train)
    assert_array_equal(xm.load("m").transform(test[0]), model.transform(test[0]))

    expected = xm.evaluate(model, *test)
    assert xmodal("evaluate m pairs.npz").stdout == f"{expected}\n"
    assert xmodal.json("evaluate m pairs.npz")["directions"] == expected.to_dict()["directions"]
    result = xmodal.json("evaluate m pairs.npz --gallery train --cross-only -k 5")["directions"]
    expected = xm.evaluate(model, *test, gallery=train[0], gallery_labels=train[1])[0, 1]
    assert len(result) == 2 and result[0]["map_at_k"] == {"5": expected.map_at_k(5)}
    assert f"{expected.ndcg(5):.4f}" in xmodal("evaluate m pairs.npz --gallery train -k 5").stdout


def test_the_default_model_is_automodel(xmodal, pairs):
    assert xmodal.json("fit pairs.npz -p time_limit=0.3 --threads 1 -v -o m")["leaderboard"]
    model = xm.load("m")
    assert (type(model), model.n_threads, model.verbose) == (xm.AutoModel, None, None)
    assert xmodal.json("evaluate m pairs.npz")["mean_map"] > 0.9


def test_a_random_split_is_remembered(xmodal):
    views, labels = paired(widths=(12, 9, 5))
    np.savez("three.npz", **dict(zip(views.names, views.arrays, strict=True)), labels=labels)
    assert "uses image and text" in xmodal("fit three.npz -m mdll -q -o all").stderr
    assert "would be too high" in xmodal.error("evaluate all three.npz")

    assert (
        xmodal("fit three.npz -m mdll --views sound,text --split 20 --seed 4 -q -o m").stderr == ""
    )
    test = xm.datasets.load("three.npz", views=["sound", "text"], split=20, random_state=4).test
    score = xm.load("m").score(test.views, test.labels)
    assert xmodal.json("evaluate m three.npz")["mean_map"] == pytest.approx(score)
    np.savez("three.npz", text=-views["text"], sound=views["sound"], labels=labels)
    assert xmodal.json("evaluate m three.npz")["part"] == "all"


def test_library_warnings_are_single_lines_on_stderr(xmodal, pairs):
    result = xmodal("fit pairs.npz -m mdll -p n_components=50 -q -o m")
    assert result.stderr.startswith("Warning: n_components=50") and result.stderr.count("\n") == 1


def test_warnings_and_progress_do_not_wait_for_the_end(xmodal, pairs, monkeypatch):
    def fit_then_fail(model, *_):
        warnings.warn("early", stacklevel=1)
        with Work(verbose=model.verbose).bar("Working", 2) as step:
            step()
            raise ValueError("late")

    monkeypatch.setattr(xm.MDLL, "fit", fit_then_fail)
    monkeypatch.setattr(progress, "MIN_INTERVAL", 0)
    command = ["fit", "pairs.npz", "-m", "mdll", "-o", "m"]
    *notes, warning, line, error = CliRunner().invoke(main, command).stderr.splitlines()
    assert (warning, error) == ("Warning: early", "Error: late")
    assert line.startswith("Working: 1 of 2 (50%)") and "Fitting MDLL on 90 pairs" in notes
    assert CliRunner().invoke(main, [*command, "-q"]).stderr == "Warning: early\nError: late\n"


def test_search_gives_the_index_results(xmodal, pairs):
    views, labels = views_of(pairs, slice(90, None))
    images, texts = xm.load("model.xmodal").transform(views)
    scores, ids = xm.Index(images).search(texts, k=3)
    queries = xmodal.json("search model.xmodal pairs.npz --from text -k 3 -o hits.csv")["queries"]
    assert [[hit["id"] for hit in query["results"]] for query in queries] == ids.tolist()
    rows = read_csv("hits.csv")
    assert_allclose([float(row["score"]) for row in rows], scores.ravel())
    assert [row["labels"] for row in rows] == labels[ids.ravel()].astype(str).tolist()
    relevant = (labels[ids] == labels[:, None]).ravel().tolist()
    assert [row["relevant"] == "yes" for row in rows] == relevant

    table = xmodal("search model.xmodal pairs.npz --to 0 --row 7 -k 3").stdout.splitlines()
    assert table[0] == f"Query 7 ({labels[7]})"
    assert table[3].split()[:3] == ["1", str(ids[7, 0]), f"{scores[7, 0]:.4f}"]
    np.save("new.npy", views["text"][7])
    (query,) = xmodal.json("search model.xmodal pairs.npz --from text --queries new.npy")["queries"]
    assert [hit["id"] for hit in query["results"][:3]] == ids[7].tolist()


def test_embed_takes_a_matrix_or_a_data_set(xmodal, pairs):
    expected = xm.load("model.xmodal").transform(pairs["text"], view="text")
    np.save("single.npy", pairs["text"].astype(np.float32))
    xmodal("embed model.xmodal single.npy -o out.npy")
    assert_allclose(np.load("out.npy"), expected.astype(np.float32), atol=1e-5, strict=True)
    xmodal("embed model.xmodal pairs.npz --variable text -o out.npy")
    assert_allclose(np.load("out.npy"), expected)
    np.savez_compressed("copy.npz", **pairs, is_train=np.arange(120) < 90)
    for name in ("pairs.npz", "copy.npz"):
        xmodal(f"embed model.xmodal {name} --view text -o out.csv")
        assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1)[:, 1:], expected[90:])


def test_embed_streams(xmodal, pairs, monkeypatch):
    monkeypatch.setattr(embeddings, "BATCH_ROWS", 1000)
    rows = np.tile(pairs["image"], (1000, 1))
    np.save("long.npy", rows)
    expected = xm.load("model.xmodal").transform(rows, view="image")
    tracemalloc.start()
    try:
        xmodal("embed model.xmodal long.npy -o out.npy")
        assert tracemalloc.get_traced_memory()[1] < expected.nbytes / 3
    finally:
        tracemalloc.stop()
    assert_allclose(np.load("out.npy"), expected, atol=1e-12)

    rows[70_001, 3] = np.nan
    np.save("long.npy", rows)
    assert "NaN at row 70001, column 3" in xmodal.error("embed model.xmodal long.npy -o out.npy")
    assert_allclose(np.load("out.npy"), expected, atol=1e-12)
    assert not list(Path().glob(".*"))


def test_audit_puts_mismatched_pairs_first(xmodal):
    views, _ = paired(300, noise=0.1)
    text = views["text"].copy()
    text[:30] = np.roll(text[:30], 1, axis=0)
    np.savez("web.npz", image=views["image"], text=text)
    xmodal("fit web.npz -m cca -o cca")
    for command in ("audit web.npz", "audit web.npz --model contrastive", "audit cca web.npz"):
        rows = list(csv.DictReader(io.StringIO(xmodal(command).stdout)))
        assert sorted(int(row["row"]) for row in rows) == list(range(300))
        assert (np.diff([float(row["agreement"]) for row in rows]) >= 0).all()
        assert sum(int(row["row"]) < 30 for row in rows[:30]) >= 25
    assert xmodal.json("audit cca web.npz --limit 1")["pairs"][0]["row"] == int(rows[0]["row"])


def test_compare_writes_every_format_and_survives_a_failure(xmodal, pairs):
    result = xmodal.json(
        "compare pairs.npz -m cca,mdll -m pls --repeats 2 --candidates 1 -p n_components=2 "
        "-p pls.n_components=1 --csv t.csv --latex t.tex"
    )
    train, test = views_of(pairs, slice(90)), views_of(pairs, slice(90, None))
    maps = {row["model"]: float(row["map"]) for row in read_csv("t.csv")}
    assert maps == {model["name"]: model["map"] for model in result["models"]}
    assert maps["MDLL"] == pytest.approx(xm.MDLL(2).fit(*train).score(*test))
    assert maps["PLS"] == pytest.approx(xm.baselines.PLS(1).fit(*train).score(*test))
    assert f"{maps['CCA']:.4f}" in Path("t.tex").read_text("utf-8")
    table = xmodal("compare pairs.npz -m mdll,cfa --labels none --split none --candidates 1").stdout
    assert "MDLL failed" in table and "5 random splits" in table


def test_ids_and_labels_stay_text(xmodal, hostile):
    xmodal("search odd.xmodal odd.csv -k 40 -o hits.csv")
    xmodal("audit odd.xmodal odd.csv -o audit.csv")
    xmodal("embed odd.xmodal odd.csv --view a -o embedded.csv")
    for name in ("hits.csv", "audit.csv", "embedded.csv"):
        cells = {cell for row in read_csv(name) for cell in row.values()}
        assert {"'=1+1", "'@x", "007", "<i>0</i>"} <= cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    table = xmodal("search odd.xmodal odd.csv --query =1+1 -k 40").stdout
    assert table.startswith("Query =1+1 (") and " 007 " in table and r"\x1b[2J" in table
    assert xmodal.json("search odd.xmodal odd.csv --query 007")["queries"][0]["id"] == "007"
