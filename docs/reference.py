"""Prints docs/reference.md from the docstrings. `make reference` saves it."""

import inspect
import re
import sys
import textwrap
from functools import cached_property

import xmodal as xm
from xmodal._comparison.report import Comparison, Result
from xmodal._evaluation.report import Direction, Report
from xmodal._models.base import Model

INTRODUCTION = """# API reference

`make reference` writes this page from the docstrings. [The interface](interface.md) is the
overview."""
#: The sections of a docstring that list "name : type" over an indented description.
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")


def page():
    own = {name: getattr(xm, name) for name in sorted(xm.__all__, key=str.lower)}
    modules = [item for item in own.values() if inspect.ismodule(item)]
    chapters = {
        "Every model": ("", {"Model": Model}),
        "xmodal": ("", {name: item for name, item in own.items() if item not in [*modules, Model]}),
        "Results": ("", {cls.__name__: cls for cls in (Report, Direction, Comparison, Result)}),
    }
    for module in modules:
        short = module.__name__.removeprefix("xmodal.")
        items = {f"{short}.{name}": getattr(module, name) for name in module.__all__}
        chapters[module.__name__] = prose(module), items
    blocks, shown = [INTRODUCTION], {}
    for title, (text, items) in chapters.items():
        items = {name: item for name, item in items.items() if callable(item)}
        blocks += [f"## {title}", text, ", ".join(map(link, items))]
        for name, item in items.items():
            called = title.startswith("xmodal")
            blocks += [f"### {name}", code(name + signature(item)) if called else "", prose(item)]
            blocks += members(name, item, shown) if inspect.isclass(item) else []
    return "\n\n".join(filter(None, blocks)) + "\n"


def members(title, cls, shown):
    """A class's methods and properties. An inherited one is described where it first occurs."""
    blocks, inherited = [], []
    names = {n for base in cls.__mro__ if base.__module__.startswith("xmodal") for n in vars(base)}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(cls, name)
        is_property = isinstance(member, property | cached_property)
        if not (is_property or inspect.isroutine(member)) or name.endswith("_request"):
            continue
        owner = shown.setdefault(member, title)
        if owner == title:
            call = "" if is_property else signature(getattr(cls, name))
            blocks += [f"#### `{owner}.{name}{call}`", prose(getattr(cls, name))]
        elif owner != "Model":
            inherited.append(f"`{name}`, as in {link(owner)}")
    return [*blocks, f"Also {'; '.join(inherited)}." if inherited else ""]


def signature(function):
    """Without annotations, whose text depends on the version of Python."""
    given = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in given if p.name != "self" and p.name[0] != "_"]
    return str(inspect.Signature(kept))


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def code(text):
    return "\n".join(["```", *textwrap.wrap(text, 100, subsequent_indent="    "), "```"])


def prose(item):
    """A numpydoc docstring as Markdown."""
    first, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(item) or "", flags=re.M)
    blocks = [first.strip()]
    for title, body in zip(rest[::2], map(str.strip, rest[1::2]), strict=True):
        if title == "Examples":
            body = "```pycon\n" + re.sub(r" *# doctest:.*", "", body) + "\n```"
        elif title in LISTS:
            body = "\n".join(map(entry, re.split(r"\n(?=\S)", body)))
        blocks += [f"**{title}**", body]
    return "\n\n".join(blocks)


def entry(text):
    head, _, description = text.partition("\n")
    name, _, kind = head.partition(" : ")
    line = f"- `{name}`" + (f" ({kind})" if kind else "")
    return f"{line}: {' '.join(description.split())}" if description.strip() else line


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
