"""The commands shown in the manual and under --help all run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.samples import paired
from xmodal._cli import main

pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")
MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "command-line.md"
#: These need photos and an encoder. tests/collection/test_commands.py runs their examples.
ON_PHOTOS = {"encode", "index", "learn", "find", "serve", "export", "info", "duplicates"}
ON_PHOTOS |= {"judge", "suggest"}


def manual_commands():
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


def help_commands(on_cluster=False):
    pages = "\n".join(command.epilog for command in (main, *main.commands.values()))
    commands = re.findall(r"xmodal (?!demo).*", pages)
    return [command for command in commands if ("--scheduler" in command) == on_cluster]


def test_the_examples_for_a_cluster_have_real_options(xmodal):
    """Their scheduler is made up, so they are only parsed. test_scheduler.py runs their like."""
    commands = help_commands(on_cluster=True)
    assert commands
    for command in commands:
        assert "Usage:" in xmodal(command.removeprefix("xmodal ") + " --help").stdout


def test_the_examples_run(xmodal, data_folder):
    shutil.copytree(data_folder / "wikipedia", "wikipedia")
    views, labels = paired(multilabel=True)
    np.savez("photos.npz", gist=views["image"], tags=views["text"], labels=labels)
    np.save("images.npy", np.random.default_rng(0).dirichlet(np.ones(128), 4))
    commands = dict.fromkeys([*manual_commands(), *help_commands()])
    assert {command.split()[1] for command in commands} == set(main.commands) - {"demo"}
    for command in (command for command in commands if command.split()[1] not in ON_PHOTOS):
        result = xmodal(command.removeprefix("xmodal "))
        outputs = re.findall(r"(?:-o|--csv|--latex|--report) (\S+)", command)
        assert all(Path(name).stat().st_size for name in outputs) and (outputs or result.stdout)
