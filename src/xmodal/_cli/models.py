"""Models by name, with parameters as typed, and models from files."""

import ast
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import xmodal as xm
from xmodal._cli.console import notes
from xmodal._models import settings
from xmodal._registry import CLASSES, COMMANDS

NAMES = tuple(COMMANDS)
_ALIASES = {"automodel": "auto", "semanticmatching": "semantic", "semantic-matching": "semantic"}
_WORDS = {"true": True, "false": False, "none": None}


def new_model(typed: str) -> tuple[str, Any]:
    """The display name and an unfitted model for a name on the command line."""
    name = typed.strip().lower().replace("_", "-")
    name = _ALIASES.get(name, name)
    if name not in NAMES:
        raise ValueError(f"There is no model {typed!r}. Choose from: {', '.join(NAMES)}.")
    cls = getattr(import_module(f"xmodal.{CLASSES[COMMANDS[name]].module}"), COMMANDS[name])
    if name.endswith("-published"):
        return f"{cls.__name__} as published", cls.as_published()
    return cls.__name__, cls()


def for_gallery(model: Any, labelled: bool, bits: Any) -> Any:
    """The model as it is or, for a labelled gallery, inside `BinaryCodes`."""
    if labelled and not bits:
        raise ValueError("--labelled-gallery is for binary codes: give their length with --bits.")
    return xm.BinaryCodes(model, gallery="labelled") if labelled else model


def parse_params(typed: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a Python literal, true, false or none, or else a string."""
    params = {}
    for item in typed:
        if not (found := re.fullmatch(r"\s*([\w.-]+)\s*=(.+)", item)):
            raise ValueError(
                f"Write a parameter as NAME=VALUE, like n_components=20, not {item!r}."
            )
        name, text = found[1], found[2].strip()
        try:
            params[name] = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            params[name] = _WORDS.get(text.lower(), text)
    return params


def for_this_run(model: Any, threads: int | None, seed: int | None = None) -> Any:
    """Give a model the threads, progress bars and seed of this run."""
    seeded = {} if seed is None else {"random_state": seed}
    return settings.set_throughout(model, n_threads=threads, verbose=notes().verbose, **seeded)


def open_model(path: Path, threads: int | None) -> Any:
    """The model in a file."""
    model = xm.load(path)
    if not hasattr(model, "view_names_"):
        raise ValueError(f"{path} holds a saved {type(model).__name__}, not a model.")
    return for_this_run(model, threads)


def position_of(typed: str, model: Any) -> int:
    """The position of a view typed as a name or as a number."""
    from xmodal._core.views import view_position

    names = model.view_names_
    return view_position(int(typed) if typed.isdecimal() and typed not in names else typed, names)
