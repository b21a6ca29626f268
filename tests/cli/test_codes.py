"""Binary codes on the command line."""

import numpy as np
from numpy.testing import assert_array_equal

import xmodal as xm


def test_a_labelled_gallery_from_fit_to_search(xmodal, pairs):
    fitted = xmodal.json("fit pairs.npz -m semantic --bits 12 --labelled-gallery -o codes")
    assert (fitted["n_components"], fitted["metric"]) == (12, "hamming")
    assert xmodal.json("evaluate codes pairs.npz --gallery train")["gallery_labels_used"]
    assert "labels were not used" in xmodal("evaluate codes pairs.npz").stdout

    model, known = xm.load("codes"), {"labels": pairs["labels"][:90]}
    written = xmodal("embed codes pairs.npz --view 1 --part train --from-labels --packed -o b.npy")
    assert "90 × 2 bytes of packed codes of text, coded from their labels" in written.stdout
    expected = model.packed(pairs["text"][:90], "text", **known)
    assert_array_equal(np.load("b.npy"), expected, strict=True)
    index = xm.Index(model.transform(pairs["text"][:90], "text", **known), "hamming")
    distances = index.search(model.transform(pairs["image"][90], "image"), 40)[0]
    (query,) = xmodal.json("search codes pairs.npz --gallery train --row 0 -k 40")["queries"]
    assert [hit["score"] for hit in query["results"]] == distances[0].tolist()


def test_lengths_and_refusals(xmodal, pairs):
    assert "It gives 9-bit codes" in xmodal("fit pairs.npz -m cvh --bits 64 -o cvh").stdout
    xmodal("fit pairs.npz -m cvh --bits 3 -o cvh")
    assert repr(xm.load("cvh")) == "CVH(n_components=3)"
    options = "--repeats 1 --candidates 1 --bits 4,8 --labelled-gallery"
    found = xmodal.json(f"compare pairs.npz -m semantic {options}")
    assert found["n_gallery"] == 90
    assert {(m["n_bits"], m["gallery_labels_used"]) for m in found["models"]} == {(4, 1), (8, 1)}
    quick = "compare pairs.npz -m cvh --repeats 1 --candidates 1"
    for options, size in {
        "": 30,
        "--gallery train": 90,
        "--split none --gallery train": 90,
    }.items():
        assert xmodal.json(f"{quick} {options}")["n_gallery"] == size
    for command, cause in {
        f"{quick} --labels none --gallery train": "--gallery train needs labels",
        f"{quick} --split none --gallery validation": "train or test",
        "fit pairs.npz --bits 0 -o m": "--bits",
        "compare pairs.npz --bits 8,2.5": "2.5",
        "compare pairs.npz --bits 8,9999": "at most 4,096",
        "fit pairs.npz -m cvh --bits 3 -p n_components=5 -o m": "both set the length",
        "fit pairs.npz --bits 3 --labelled-gallery --labels none -o m": "gallery needs labels",
        "fit pairs.npz --labelled-gallery -o m": "with --bits",
        "embed model.xmodal pairs.npz --view text --packed -o e.npy": "with --bits",
        "embed cvh pairs.npz --view text --from-labels -o e.npy": "--labelled-gallery",
    }.items():
        assert cause in xmodal.error(command)
