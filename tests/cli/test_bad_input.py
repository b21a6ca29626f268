import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xmodal as xm
from xmodal._cli.console import as_options


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fits pairs.npz", "No such command"),
        ("--colour", "No such option"),
        ("fit pairs.npz", "Missing option '-o'"),
        ("fit absent.mat -o out", "absent.mat does not exist"),
        ("fit pickle.pkl -o out", "pickle"),
        ("fit pairs.npz -m mdl -o out", "no model 'mdl'. Choose from: auto, contrastive"),
        ("fit pairs.npz -m mdll -p sigma -o out", "NAME=VALUE"),
        ("fit pairs.npz -m mdll -p sigm=1 -o out", "no parameter 'sigm'"),
        ("fit pairs.npz -m mdll -p sigma=wide -o out", "sigma must be a finite number"),
        ("fit pairs.npz -m mdll --labels none -o out", "MDLL needs labels"),
        ("fit pairs.npz -m mdll --views a=image --views a=text -o out", "same name"),
        ("fit pairs.npz -m mdll --views image,sound -o out", "sound"),
        ("fit nan.npz -m cca -o model.xmodal", "NaN at row 3, column 1"),
        ("fit pairs.npz -o absent/out", "no folder absent"),
        ("fit pairs.npz -o ./pairs.npz", "would overwrite the input"),
        ("fit . -o pairs.npz", "would overwrite the input"),
        ("evaluate absent pairs.npz", "'absent' does not exist"),
        ("evaluate pairs.npz model.xmodal", "pairs.npz cannot be read as an xmodal model"),
        ("evaluate pickle.pkl pairs.npz", "pickle"),
        ("evaluate index pairs.npz", "holds a saved Index"),
        ("evaluate model.xmodal other.npz", "has the views image (12 features), text (9"),
        ("evaluate model.xmodal nan.npz --part test", "has no test part"),
        ("evaluate model.xmodal pairs.npz --labels none --gallery train", "drop --gallery"),
        ("evaluate model.xmodal pairs.npz --report model.xmodal", "would overwrite the input"),
        ("search model.xmodal pairs.npz -k 0", "0 is not in the range"),
        ("search model.xmodal pairs.npz --from sound", "no view 'sound'"),
        ("search model.xmodal pairs.npz --row 30", "no row 30"),
        ("search model.xmodal pairs.npz --query cat", "No query has the id 'cat'"),
        ("search model.xmodal pairs.npz --queries text.npy", "width of view 'text'"),
        ("embed model.xmodal text.npy -o text.npy", "would overwrite the input"),
        ("embed model.xmodal text.npy -o out.txt", ".npy or .csv"),
        ("embed model.xmodal text.npy --view image -o out.npy", "width of view 'text'"),
        ("embed model.xmodal pairs.npz -o out.npy", "--view image or text"),
        ("audit model.xmodal pairs.npz -p keep=0.5", "cannot go with MODEL"),
        ("audit model.xmodal pairs.npz nan.npz", "Give DATA, or MODEL and DATA"),
        ("compare pairs.npz --csv out --latex out", "named for two outputs"),
        ("compare pairs.npz -m cfa -p sigma=1", "belongs to none of CFA"),
        ("compare pairs.npz -m cfa --test-size 0.5", "--split none"),
        ("compare pairs.npz -m mdll --labels none --csv out", "No model could be fitted"),
    ],
)
def test_one_line_names_the_cause_and_no_file_changes(xmodal, pairs, command, cause):
    image = pairs["image"].copy()
    image[3, 1] = np.nan
    np.savez("nan.npz", image=image, text=pairs["text"])
    np.savez("other.npz", left=image[:, 2:], right=pairs["text"])
    np.save("text.npy", pairs["text"])
    Path("pickle.pkl").write_bytes(pickle.dumps({"image": image}))
    xm.save(xm.Index(pairs["text"]), "index")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in xmodal.error(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_another_name_for_an_input_is_protected_too(xmodal, pairs):
    Path("same.npz").hardlink_to("pairs.npz")
    assert "would overwrite" in xmodal.error("fit pairs.npz -o same.npz")


def test_a_report_without_its_extra_says_what_to_install(xmodal, pairs, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "[plot] extra" in xmodal.error("evaluate model.xmodal pairs.npz --report page.html")


def test_the_librarys_advice_is_spelled_as_options():
    advice = "As in views=['A', 'B.T'], labels='C' (or labels=False), split=0.25. Or with ids=."
    assert as_options(advice) == (
        "As in --views A,B.T, --labels C (or --labels none), --split 0.25. Or with --ids."
    )


def test_columns_in_another_order_than_at_fit_are_refused(xmodal, hostile):
    table = pd.read_csv("odd.csv")
    table[table.columns[::-1]].to_csv("turned.csv", index=False)
    table[["a_2", "a_1", "a_0"]].to_csv("queries.csv", index=False)
    for command in (
        "evaluate odd.xmodal turned.csv --views a=a_* --views b=b_*",
        "search odd.xmodal odd.csv --from a --queries queries.csv",
        "embed odd.xmodal queries.csv --view a -o out.npy",
    ):
        assert "is 'a_2', but was 'a_0'" in xmodal.error(command)
