"""The examples in the docs and docstrings run, and the docs' links lead somewhere."""

import doctest
import os
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import xmodal as xm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SOURCE = Path(xm.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=os.path.basename,
)
def test_examples_in_a_page(page, request, tmp_path, monkeypatch):
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    if any("wikipedia" in example for example in examples):
        shutil.copytree(
            request.getfixturevalue("data_folder") / "wikipedia", tmp_path / "wikipedia"
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "example"}
    for example in examples:
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("module", MODULES)
def test_examples_in_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(module))
    assert result.attempted and not result.failed


def test_every_class_has_an_example():
    classes = [item for name in xm.__all__ if isinstance(item := getattr(xm, name), type)]
    assert classes and not [cls for cls in classes if ">>> " not in cls.__doc__]


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
