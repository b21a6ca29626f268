"""The command line and the search page, as Windows sets them up."""

import errno
import io
import mimetypes
import os
import subprocess
import sys

import click
import pytest

from tests.collection.standin import draw
from xmodal._cli import main


def run(arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["xmodal", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def test_a_pipe_gets_utf_8_unless_another_encoding_is_asked_for(colours, windows, monkeypatch):
    draw("photos/猫 → é.png", "red")
    colours.add("photos")
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    for expected in ("猫 → é".encode(), b"\\u732b \\u2192 \xe9"):
        monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert run(["find", "c", "red"], monkeypatch) == 0
        assert expected in pipe.buffer.getvalue()
        monkeypatch.setenv("PYTHONIOENCODING", "cp1252")


def test_a_pattern_reaches_the_command_as_it_was_typed(colours, monkeypatch):
    monkeypatch.setattr(click.core, "os", type("Windows", (), vars(os) | {"name": "nt"}))
    assert run(["index", "photos", "-o", "c", "--exclude", "*.csv"], monkeypatch) == 0
    assert colours.info().excluded == ["*.csv"]


def test_a_reader_that_leaves_ends_the_command_without_a_word():
    program = f"""
import io, sys
from xmodal._cli import main

class ClosedPipe(io.FileIO):
    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError({errno.EINVAL}, "Invalid argument") from None

sys.stdout = io.TextIOWrapper(io.BufferedWriter(ClosedPipe(1, "w", closefd=False)))
sys.stdin.read()
main(["--help"])
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as command:
        command.stdout.close()
        command.stdin.close()
        assert (command.stderr.read(), command.wait()) == (b"", 1)


def test_the_script_of_the_page_is_served_as_one_whatever_the_registry_says(colours):
    from xmodal._web.app import create_app

    mimetypes.add_type("text/plain", ".js")
    with create_app(colours).test_client().get("/static/search.js") as response:
        assert response.mimetype == "text/javascript"
