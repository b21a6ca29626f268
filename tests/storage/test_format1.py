"""Files written by the first release, from generated data, must open in every later one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xmodal as xm
from tests.storage.write_format1 import EXPECTED, FOLDER, N_ROWS
from tests.storage.zoo import CASES, outputs


@pytest.fixture(scope="module")
def arrays():
    with np.load(EXPECTED) as archive:
        return dict(archive)


def test_every_case_has_a_file():
    assert set(CASES) <= {path.stem for path in FOLDER.glob("*.xmodal")}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.xmodal")), ids=lambda path: path.stem)
def test_an_old_file_gives_its_old_output(path, arrays):
    loaded, views = xm.load(path), xm.Views(image=arrays["image"], text=arrays["text"])
    if path.stem.endswith("-partial"):
        # It holds the statistics of 30 rows, which today's solver turns into a model.
        loaded.partial_fit(views[30:], arrays["labels"][30:])
        expected = clone(loaded).fit(views, arrays["labels"]).transform(views[:N_ROWS])
    else:
        expected = [array for name, array in arrays.items() if name.startswith(f"{path.stem}/")]
    for found, wanted in zip(outputs(loaded, views[:N_ROWS]), expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)
        else:
            assert_array_equal(found, wanted)
