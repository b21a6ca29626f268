"""MkDocs hooks. They add the README and the changelog, and fill in the API pages."""

import re
from pathlib import Path

import click
from mkdocs.structure.files import File

import xmodal as xm
from xmodal._cli import main

ROOT = Path(__file__).parent.parent
#: Pages that stand outside docs/, by their name on the site.
OUTSIDE = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
MODULES = [name for name in xm.__all__ if isinstance(getattr(xm, name), type(xm))]
#: Classes that are returned to users, but not exported.
RESULTS = (
    "_evaluation.report.Report",
    "_evaluation.report.Direction",
    "_comparison.report.Comparison",
    "_comparison.result.Result",
)
#: The same, but their methods are not for users.
RECORDS = ("_collection.items.Hit", "_collection.report.Added", "_collection.learned.Learned")


def on_files(files, config):
    for name, source in OUTSIDE.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    generated = {
        "reference/api.md": classes_and_functions,
        "reference/api-modules.md": submodules,
        "reference/api-commands.md": commands,
    }
    if fill := generated.get(page.file.src_uri):
        markdown = "\n\n".join([markdown, *fill()])
        page.meta["search"] = {"boost": 0.3}  # so that a search shows the guides first
    return re.sub(r"\]\(((?:\.\./)*?)(?:\.\./)?CHANGELOG\.md", r"](\1changelog.md", markdown)


def classes_and_functions():
    for name in sorted(set(xm.__all__) - set(MODULES), key=str.lower):
        yield entry(name, level=2)
    yield "## Results"
    for path in RESULTS:
        yield entry(path, level=3)
    for path in RECORDS:
        yield f"{entry(path, level=3)}\n      members: false"


def submodules():
    for name in MODULES:
        module = getattr(xm, name)
        yield f"## xmodal.{name}\n\n{module.__doc__}"
        for member in sorted(module.__all__, key=str.lower):
            yield entry(f"{name}.{member}", level=3)


def entry(path, level):
    """What tells mkdocstrings to describe one object."""
    return f"::: xmodal.{path}\n    options:\n      heading_level: {level}"


def commands():
    parent = click.Context(main, info_name="xmodal", terminal_width=88)
    for name, command in main.commands.items():
        text = command.get_help(click.Context(command, parent, info_name=name))
        yield f"## xmodal {name}\n\n```text\n{text}\n```"
