import shlex

import pytest

WIKIPEDIA = ("wikipedia", "mat-layouts/MTFH_wikiData.mat", "mat-layouts/RFDH_wikiData.mat")
OTHERS = ("FMVACC_3-sources", "FSH_uci_all", "mvd_Movies", "v73_Handwritten_fea")


def fit_evaluate_search(xmodal, path, options=""):
    data = shlex.quote(str(path))
    xmodal(f"fit {data} --model mdll {options} -o model")
    scores = xmodal.json(f"evaluate model {data} --cross-only")
    queries = xmodal.json(f"search model {data} -k 10")["queries"]
    relevant = [hit["relevant"] for query in queries for hit in query["results"]]
    chance = scores["directions"][0]["chance"]
    assert scores["part"] == "test" and len(relevant) == 10 * scores["directions"][0]["n_queries"]
    assert scores["mean_map"] > 1.2 * chance and sum(relevant) / len(relevant) > chance
    return scores["mean_map"]


def test_the_three_wikipedia_copies_give_the_same_map(xmodal, data_folder):
    maps = [fit_evaluate_search(xmodal, data_folder / name) for name in WIKIPEDIA]
    assert maps == pytest.approx([maps[0]] * 3, abs=1e-6)


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_layout_goes_through(xmodal, data_folder, name):
    if name.startswith("v73"):
        pytest.importorskip("h5py")
    options = "" if name == "FSH_uci_all" else "--split 0.25"
    fit_evaluate_search(xmodal, data_folder / "mat-layouts" / f"{name}.mat", options)


def test_the_corrupt_file_is_named(xmodal, data_folder):
    path = shlex.quote(str(data_folder / "mat-layouts" / "mvd_BBC4view.mat"))
    assert "mvd_BBC4view.mat" in xmodal.error(f"fit {path} -o model")


def test_flickr8k_from_its_file_to_a_papers_table(xmodal, data_folder):
    path = shlex.quote(str(data_folder / "flickr8k" / "dino-minilm.npz"))
    xmodal(f"fit {path} --model cca -o model")
    scores = xmodal.json(f"evaluate model {path}")
    sizes = [(d["n_queries"], d["n_gallery"]) for d in scores["directions"]]
    assert sizes == [(1000, 5000), (5000, 1000)] and scores["mean_recall"] > 0.55
