import json
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from tests.samples import paired
from xmodal._cli import main


def invoke(command):
    """A backslash is plain text, as in a Windows path."""
    arguments = shlex.split(command.replace("\\", "\\\\"))
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


class Shell:
    """Runs the command in the current folder."""

    def __call__(self, command):
        result = invoke(command)
        assert result.exit_code == 0, result.stderr
        return result

    def json(self, command):
        return json.loads(self(f"{command} --json").stdout)

    def error(self, command):
        """The one line of a command that fails."""
        result = invoke(command)
        assert result.exit_code != 0 and result.stdout == ""
        (line,) = result.stderr.splitlines()
        assert line.startswith("Error: ") and "Unexpected" not in line
        return line


@pytest.fixture
def xmodal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def pairs(xmodal):
    """Writes pairs.npz, of 90 training and 30 test rows, and model.xmodal. Returns the arrays."""
    views, labels = paired()
    arrays = {"image": views["image"], "text": views["text"], "labels": labels.argmax(axis=1)}
    np.savez("pairs.npz", **arrays, is_train=np.arange(120) < 90)
    xmodal("fit pairs.npz --model mdll -o model.xmodal")
    return arrays


@pytest.fixture
def hostile(xmodal):
    """Writes odd.csv, whose ids and labels look like formulas and markup, and odd.xmodal."""
    views, labels = paired(40, (3, 3))
    table = pd.DataFrame(
        np.hstack(views.arrays), columns=[f"{v}_{i}" for v in "ab" for i in range(3)]
    )
    table.insert(0, "id", ["=1+1", "007", "@x", "\x1b[2J", *(f"<i>{i}</i>" for i in range(36))])
    table["label"] = np.array(["<b>x</b>", "=2+2", r"$\bad{$", "_猫"])[labels.argmax(axis=1)]
    table.to_csv("odd.csv", index=False)
    xmodal("fit odd.csv --views a=a_* --views b=b_* --model mdll -o odd.xmodal")
