"""What a release wrote, from generated data, must open whole in every later one."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xmodal as xm
from tests.storage.write_format1 import (
    CHECKPOINTS,
    EXPECTED,
    FOLDER,
    N_ROWS,
    PICKLED,
    STATES,
    digests,
)
from tests.storage.zoo import CASES, outputs
from xmodal._moved import MOVED

with np.load(EXPECTED) as archive:
    ARRAYS = dict(archive)
VIEWS = xm.Views(image=ARRAYS["image"], text=ARRAYS["text"])
DIGESTS = json.loads(STATES.read_text())


def opened(name):
    path = FOLDER / name
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else xm.load(path)


def assert_as_expected(results, name, expected=None):
    expected = expected or [array for key, array in ARRAYS.items() if key.startswith(f"{name}/")]
    for found, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)
        else:
            assert_array_equal(found, wanted)


def test_every_case_has_a_file():
    assert {f"{c}.xmodal" for c in CASES} | {f"{c}.pickle" for c in PICKLED} <= set(DIGESTS)


@pytest.mark.parametrize("name", DIGESTS)
def test_an_old_file_gives_its_old_output(name):
    loaded, expected = opened(name), None
    if "-partial" in name:
        # It holds the statistics of 30 rows, which today's solver turns into a model.
        loaded.partial_fit(VIEWS[30:], ARRAYS["labels"][30:])
        expected = clone(loaded).fit(VIEWS, ARRAYS["labels"]).transform(VIEWS[:N_ROWS])
    assert_as_expected(outputs(loaded, VIEWS[:N_ROWS]), name.removesuffix(".xmodal"), expected)


@pytest.mark.parametrize("name", DIGESTS)
def test_an_old_file_has_every_attribute_also_once_saved_again(name, tmp_path):
    xm.save(loaded := opened(name), tmp_path / "again")
    for model in (loaded, xm.load(tmp_path / "again")):
        found = digests(model)
        # An old approximate index is clustered anew, so its list numbers are not kept.
        wanted = {key: value for key, value in DIGESTS[name].items() if not key.endswith(".lists")}
        assert {key: found.get(key) for key in wanted} == wanted


@pytest.mark.parametrize("module", [module for module in MOVED if MOVED[module]])
def test_a_moved_class_is_found_by_a_process_that_has_imported_nothing(module):
    name = next(iter(MOVED[module]))
    program = f"import pickle; print(pickle.loads(b'c{module}\\n{name}\\n.').__module__)"
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert found.stdout.strip() == MOVED[module][name], found.stderr


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_an_old_checkpoint_resumes_to_the_old_result(name, tmp_path):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    # A mark in its first round tells a fit that resumed from one that started again.
    for stage in folder.glob("mpdl-?.checkpoint"):
        with zipfile.ZipFile(stage) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        manifest = json.loads(members["manifest.json"])
        manifest["content"]["progress"]["history"][0]["sparsity"] = 123.0
        with zipfile.ZipFile(stage, "w") as archive:
            for member, data in (members | {"manifest.json": json.dumps(manifest)}).items():
                archive.writestr(member, data)

    model = xm.MPDL(**CHECKPOINTS[name][0], checkpoint=folder).fit(VIEWS)
    assert model.history_[0]["sparsity"] == 123
    assert_as_expected([*model.transform(VIEWS[:N_ROWS]), model.selected_], name)
