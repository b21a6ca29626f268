"""What a new process pays before its first result."""

import os
import subprocess
import sys

import pytest

from bench.data import data_folder

FIRST_RESULT = """
import sys, xmodal as xm
data = xm.datasets.load(sys.argv[1])
model = xm.MDLL().fit(data.train.views, data.train.labels)
print(xm.evaluate(model, data.test.views, data.test.labels))
"""


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)


@pytest.mark.parametrize("who", ["xmodal", "xmodal, first run ever", "importing scikit-learn"])
def test_first_result(race, tmp_path, who):
    work = "From a new process to the Wikipedia MAP table"
    if who == "importing scikit-learn":
        race(work, who, lambda: python("-c", "import sklearn.base"))
        return
    program = ["-c", FIRST_RESULT, data_folder() / "wikipedia"]
    if who == "xmodal":
        race(work, who, lambda: python(*program))
    else:
        race(work, who, lambda: python(*program, NUMBA_CACHE_DIR=tmp_path), rounds=1, warm=False)


def test_help(race):
    race("`xmodal --help`", "xmodal", lambda: python("-m", "xmodal", "--help"))
