"""Any input gives a consistent result, or one line that names the file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.datasets.miniatures import CLASSES, IMAGE, TEXT, dense, save_matlab
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal.datasets import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STEMS = ["I", "T", "X", "Y", "L", "a", "b", "ids", "is", "idx", "split", "label_names", "classes"]
NAMES = st.builds(
    str.__add__, st.sampled_from(STEMS), st.sampled_from(["", "", "_tr", "_te", "_db"])
)
LENGTHS = st.sampled_from([6, 6, 6, 6, 3, 4, 1, 0])
FILLINGS = {
    "real": lambda random, shape: random.standard_normal(shape),
    "binary": lambda random, shape: random.integers(2, size=shape),
    "classes": lambda random, shape: random.integers(4, size=shape),
    "words": lambda random, shape: random.choice(["train", "test", "a;b", "a"], size=shape),
}
ARRAYS = st.builds(
    lambda kind, shape, seed: FILLINGS[kind](np.random.default_rng(seed), tuple(shape)),
    st.sampled_from(list(FILLINGS)),
    st.lists(LENGTHS, max_size=3) | st.tuples(st.just(6), LENGTHS),
    st.integers(0, 3),
)
SOURCES = NAMES | st.sampled_from(["a.T", "a+b", "a,b", "*", "1:2", "X{1}"])
ARGUMENTS = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "views": st.lists(SOURCES, min_size=1, max_size=2),
        "labels": SOURCES | st.just(False),
        "ids": SOURCES | st.just(False),
        "split": SOURCES | st.sampled_from([0.5, 2, False, "official"]),
        "top_labels": st.integers(1, 3),
    },
)
CELLS = [
    "0",
    "1",
    "2",
    "3.5",
    "1,5",
    "",
    "",
    "x",
    "id",
    "label",
    "split",
    "train",
    '"',
    "nan",
    "a_1",
    "a_2",
    "#",
]
TEXTS = st.builds(
    lambda rows, separator: "\n".join(map(separator.join, rows)),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4), max_size=6)
    | st.lists(st.lists(st.sampled_from(CELLS[:5]), min_size=3, max_size=3), max_size=6),
    st.sampled_from([",", ";", "\t", " "]),
)
NUMBERS = st.builds(
    lambda row, separator: "\n".join(separator.join([*row, f"{i}.5"]) for i in range(3)),
    st.lists(st.sampled_from(CELLS[:4]), min_size=1, max_size=3),
    st.sampled_from([",", ";", "\t", " "]),
)


KNOWN_ROWS = "\n".join(",".join(map(str, row)) for row in IMAGE[:3])
ROW_NUMBERS = {tuple(row): n for view in (IMAGE, TEXT + IMAGE[:, :1]) for n, row in enumerate(view)}


def check(path, **arguments):
    """The data set, or None if it was refused."""
    try:
        data = load(path, **arguments)
    except (ValueError, OSError) as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return None
    assert str(path) in str(data) and len(data.train)
    for part in (data.train, data.test, data.gallery):
        if part is not None:
            assert part.ids is None or part.ids.shape == (len(part),)
            assert part.labels is None or len(encode_labels(part.labels)) == len(part)
            for name in () if part.views is None else part.views.names:
                assert Rows(part.views[name], name).shape[1] == data.train.views[name].shape[1]
    return data


def share_read(read, *strategies, n_examples):
    """The share of generated inputs that `read` gives a data set for."""
    results = []

    @settings(max_examples=n_examples)
    @given(st.tuples(*strategies))
    def run(arguments):
        results.append(read(*arguments) is not None)

    run()
    return np.mean(results)


def test_variables():
    variables, kinds = (
        st.dictionaries(NAMES, ARRAYS, max_size=5),
        st.sampled_from(["npz", "npy", "mat"]),
    )
    assert (
        0.05
        < share_read(read_variables, variables, st.booleans(), kinds, ARGUMENTS, n_examples=150)
        < 1
    )


def test_tables():
    files = st.dictionaries(NAMES, TEXTS | NUMBERS | st.just(KNOWN_ROWS), min_size=1, max_size=3)
    assert 0.02 < share_read(read_tables, files, ARGUMENTS, n_examples=100) < 1


def read_variables(variables, with_views, kind, arguments):
    variables = ({"a": IMAGE[:6], "b": TEXT[:6] + IMAGE[:6, :1]} if with_views else {}) | variables
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, f"data.{kind}")
        if kind == "npz":
            np.savez(path, **variables)
        elif kind == "mat":
            cell = {"X": list(variables.values())[:2]} if "X" in variables else {}
            save_matlab(path, variables | cell, "6")
        else:
            path = Path(folder)
            for name, array in variables.items():
                np.save(path / name, array)
        return check_rows(check(path, **arguments))


def check_rows(data):
    """Views that hold rows of IMAGE or TEXT have them in the order in which they were written."""
    for part in (data.train, data.test) if data else ():
        for view in part.views.arrays if part and part.views else ():
            rows = [ROW_NUMBERS.get(tuple(row)) for row in dense(view).tolist()]
            assert None in rows or rows == sorted(rows)
    return data


def read_tables(files, arguments):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(folder, f"{name}.csv")
            path.write_text(content)
        return check_rows(check(path if len(files) == 1 else Path(folder), **arguments))


def write_sample(folder, kind):
    if kind == "npz":
        np.savez_compressed(folder / "a.npz", I=IMAGE, T=TEXT, L=CLASSES)
    elif kind == "parquet":
        pd.DataFrame({"I": list(IMAGE), "T": list(TEXT), "L": CLASSES}).to_parquet(folder / "a.pq")
    else:
        views = [IMAGE[:3, :2], sparse.csc_array(TEXT[:3])]
        variables = {"X": views, "Y": CLASSES[:3], "about": {"name": "three"}}
        save_matlab(folder / "a.mat", variables, kind)
    return next(folder.iterdir())


@pytest.mark.parametrize("kind", ["6", "7", "7.3", "npz", "parquet"])
def test_damaged_bytes(tmp_path, kind):
    path = write_sample(tmp_path, kind)
    whole, random = np.fromfile(path, np.uint8), np.random.default_rng(0)
    original = check(path).train.views
    assert len(original.names) == 2
    for _ in range(8 if kind == "7.3" else 100):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        damaged.tofile(path)
        if (data := check(path)) and kind == "npz":  # its checksums cover every value
            for name in data.train.views.names:
                assert_array_equal(data.train.views[name], original[name])
