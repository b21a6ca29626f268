"""The site builds strictly, so with no broken link, and its reference is whole."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xmodal as xm
from xmodal._cli import main

pytest.importorskip("mkdocs")
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


def public_names(module):
    """The path of all that a module exports, and of the methods that xmodal gives each class."""
    for name in module.__all__:
        item = getattr(module, name)
        if inspect.ismodule(item):
            yield from public_names(item)
            continue
        yield (path := f"{module.__name__}.{name}")
        bases = [base for base in getattr(item, "__mro__", ()) if "xmodal" in base.__module__]
        for member in {member for base in bases for member in vars(base)}:
            # scikit-learn adds set_fit_request and the like to each class.
            if not member.startswith("_") and not member.endswith("_request"):
                value = inspect.getattr_static(item, member)
                if inspect.isroutine(value) or isinstance(value, property):
                    yield f"{path}.{member}"


def test_the_reference_has_every_public_name(site):
    pages = "".join(page.read_text("utf-8") for page in site.glob("reference/api*.html"))
    names = set(public_names(xm))
    assert {"xmodal.MDLL.transform", "xmodal.Collection.learn", "xmodal.plot.pacing"} <= names
    assert not names - set(re.findall(r'<h\d id="([^"]+)"', pages))
    assert not [name for name in main.commands if f"Usage: xmodal {name} " not in pages]


def test_search_covers_every_page(site):
    index = json.loads((site / "search" / "search_index.json").read_text("utf-8"))
    pages = {page.relative_to(site).as_posix() for page in site.rglob("*.html")} - {"404.html"}
    assert {entry["location"].partition("#")[0] for entry in index["docs"]} == pages


def test_nothing_is_loaded_from_another_host(site):
    for page in site.rglob("*.html"):
        loaded = re.findall(
            r'<(?:link|script|img)\b[^>]*?(?:src|href)="([^"]*)', page.read_text("utf-8")
        )
        assert loaded and not [address for address in loaded if "//" in address], page
