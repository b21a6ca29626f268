"""The examples in the manual and the docstrings run, and print what the manual shows."""

import doctest
import math
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import xmodal as xm
from xmodal._cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorials" / "pictures.md"
#: Python code, and what it prints if a block of text follows at once.
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S
)
DECIMAL = r"-?\d+\.\d+"
SOURCE = Path(xm.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


def pages_with(pattern):
    pages = [page for page in PAGES if re.search(pattern, page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


def blocks(page, *languages):
    """The text of a page's code blocks, with continued lines joined."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [block.replace("\\\n", "") for language, block in found if language in languages]


def agrees(shown, printed, tolerance=0.02):
    """Whether two outputs are the same, but for spacing, rules and small changes in decimals.

    In what is shown, "..." stands for anything.
    """
    shown, printed = (re.sub(r"-{2,}|\s", " ", text) for text in (shown, printed))
    tokens = re.findall(rf"\.\.\.|{DECIMAL}|\w+|\S", shown)
    decimals = [token for token in tokens if re.fullmatch(DECIMAL, token)]
    patterns = {"...": ".*?"} | dict.fromkeys(decimals, f"({DECIMAL})")
    pattern = " *".join(patterns.get(token, re.escape(token)) for token in tokens)
    match = re.fullmatch(pattern, printed.strip())
    return match is not None and all(
        math.isclose(float(ours), float(theirs), rel_tol=0.03, abs_tol=tolerance)
        for ours, theirs in zip(decimals, match.groups(), strict=True)
    )


@pytest.mark.parametrize(
    "printed, expected",
    [
        ("MAP\n-----\n0.51  of 12 in 3 s", True),
        ("MAP 0.53 of 12 in 3 s", False),
        ("MAP -0.5 of 12 in 3 s", False),
        ("MAP 0.5 of 13 in 3 s", False),
        ("mR 0.5 of 12 in 3 s", False),
        ("MAP 0.5 of 12 in 3 s, and more", False),
        ("", False),
    ],
)
def test_what_counts_as_the_same_output(printed, expected):
    assert agrees("MAP\n---\n0.500 of 12 in ... s\n", printed) is expected


@pages_with(EXAMPLE)
def test_examples_in_a_page(page, request, tmp_path, monkeypatch, capsys):
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    if any("wikipedia" in code for code, _ in examples):
        shutil.copytree(
            request.getfixturevalue("data_folder") / "wikipedia", tmp_path / "wikipedia"
        )
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code, shown in examples:
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or agrees(shown, printed), f"The page shows\n{shown}but not\n{printed}"


def test_the_pictures_tutorial(tmp_path, monkeypatch):
    """With 47 labels, int8 rounding on another processor can change the method and its scores.

    So those may vary. The model must still be kept, and each first result be the digit shown.
    """
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    (script,) = blocks(TUTORIAL, "python")
    exec(script, {})
    steps = blocks(TUTORIAL, "console")
    assert [step.split()[2] for step in steps] == ["index", "find", "learn", "find", "suggest"]
    later_results = r"(?s:(?<=\.png\n).*|(?<=five\n).*)"
    varies = rf"{later_results}|(?<=new/)\d+|kernel ridge regression|(?<=subjects left out).*"
    for step in steps:
        command, _, shown = step.partition("\n")
        result = CliRunner().invoke(main, shlex.split(command)[2:], catch_exceptions=False)
        assert agrees(re.sub(varies, "...", shown), result.stdout, tolerance=0.15), result.output


def test_commands_in_the_pages_fit_the_real_options():
    text = "".join(block for page in PAGES for block in blocks(page, "sh", "console", ""))
    lines = re.findall(r"^(?:\$ )?xmodal (.*)", text, re.M)
    assert lines
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        command = main.commands[name]
        given, extra, _ = command.make_parser(click.Context(command)).parse_args(arguments)
        required = [given.get(parameter.name) for parameter in command.params if parameter.required]
        assert not extra and all(isinstance(value, str | list | tuple) for value in required), line


def test_the_command_line_page_lists_every_command():
    page = (ROOT / "docs" / "reference" / "command-line.md").read_text("utf-8")
    assert sorted(re.findall(r"^`(\w+)` \|", page, re.M)) == sorted(main.commands)


@pytest.mark.parametrize("module", MODULES)
def test_examples_in_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(module))
    assert result.attempted and not result.failed


def test_every_class_has_an_example():
    classes = [item for name in xm.__all__ if isinstance(item := getattr(xm, name), type)]
    assert classes and not [cls for cls in classes if ">>> " not in cls.__doc__]


@pages_with(r"\]\(")
def test_links_lead_somewhere_in_plain_markdown(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor and not linked.name.startswith("api"):  # the site's build checks those
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_pages_that_the_code_names_exist():
    files = [*SOURCE.rglob("*.py"), *(ROOT / "bench").glob("*.py")]
    text = "".join(file.read_text("utf-8") for file in files)
    named = set(re.findall(r'(?:docs/|fill\(")([\w/-]+\.md)', text))
    assert named and not [name for name in named if not (ROOT / "docs" / name).exists()]
