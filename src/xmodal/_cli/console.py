"""How commands speak: results on stdout, notes on stderr, and a failure as one line."""

import io
import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import click

#: The library raises these for bad input, with a message that stands alone.
_EXPLAINED = (ValueError, TypeError, MemoryError, ModuleNotFoundError)
_KEYWORD = re.compile(
    r"\b(views|labels|ids|split|top_labels|owner|encoding|image_column|caption_column"
    r"|layout|partial|allow_leak)"
    r"=(\[.*?\]|'.*?'|[\d.]*\w+|)"
)


@dataclass
class Notes:
    """What a command says beside its result.

    On a terminal, or with --verbose, notes appear at once. Otherwise they wait for the command to
    succeed, so that the stderr of a script's failed call is the error alone.
    """

    verbose: bool | None = None
    waiting: list[str] = field(default_factory=list)

    def say(self, message: str) -> None:
        self.waiting += map(printable, as_options(message).splitlines())
        if self.verbose or sys.stderr.isatty():
            self.flush()

    def flush(self) -> None:
        while self.waiting:
            click.echo(self.waiting.pop(0), err=True)


def notes() -> Notes:
    return click.get_current_context().find_root().ensure_object(Notes)


def note(message: str) -> None:
    """Say what is being done, unless --quiet."""
    if notes().verbose is not False:
        notes().say(message)


def warn(message: str) -> None:
    """Say what may be wrong, even with --quiet."""
    notes().say(f"Warning: {message}")


class Group(click.Group):
    """Runs a command with its warnings and errors as plain lines."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with _one_line(Notes()):
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> None:
        said = ctx.ensure_object(Notes)
        with _one_line(said), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: said.say(f"Warning: {message}")
            super().invoke(ctx)
        said.flush()


@contextmanager
def _one_line(said: Notes) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "xmodal"
        raise click.UsageError(_line(f"{error.format_message()} See '{command} --help'.")) from None
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        raise click.ClickException(_line(message)) from error
    except _EXPLAINED as error:
        raise click.ClickException(_line(str(error) or type(error).__name__)) from error
    except Exception as error:
        if said.verbose:
            raise
        message = f"Unexpected {error!r}. --verbose shows where it arose."
        raise click.ClickException(_line(message)) from error


def _line(message: str) -> str:
    return printable(as_options(" ".join(message.split())))


def as_options(message: str) -> str:
    """A message of the library, with its keyword arguments spelled as options."""

    def option(found: re.Match[str]) -> str:
        value = {"False": "none", "True": ""}.get(found[2], re.sub(r"[][' ]", "", found[2]))
        value = found[2] if found[1] == "layout" else value
        return f"--{found[1].replace('_', '-')} {value}".rstrip()

    return _KEYWORD.sub(option, message)


def printable(text: str) -> str:
    """Text from a user's file, unable to move the cursor or send the terminal a command."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def examples(*commands: str) -> str:
    """The end of a --help page."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def show(result: object) -> None:
    """Print a result that lays itself out."""
    click.echo("\n".join(map(printable, str(result).splitlines())))


def show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a table. Text is never read as a number, so the id 007 stays 007."""
    from tabulate import tabulate

    cells = [[f"{c:.4f}" if isinstance(c, float) else printable(str(c)) for c in r] for r in rows]
    sides = ["right" if isinstance(cell, int | float) else "left" for cell in rows[0]]
    show(tabulate(cells, header, disable_numparse=True, colalign=sides))


def show_json(result: Any) -> None:
    click.echo(json.dumps(result, allow_nan=False))
