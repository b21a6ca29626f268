"""Command output: results on stdout; notes, warnings and one-line errors on stderr."""

import errno
import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import click

from xmodal._core import paths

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

    Warnings and progress appear at once. So do notes on a terminal, with --verbose, or once the
    work has proved long. Until then they wait, so that bad input gives a script the error alone.
    """

    verbose: bool | None = None
    is_long: bool = False
    waiting: list[str] = field(default_factory=list)

    def say(self, message: str, *, at_once: bool = False) -> None:
        self.waiting += map(printable, as_options(message).splitlines())
        if sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm.external_write_mode(sys.stderr):  # above a progress bar, not through it
                self.flush()
        elif at_once or self.verbose or self.is_long:
            self.flush()

    def flush(self) -> None:
        lines, self.waiting = self.waiting, []
        for line in lines:
            click.echo(line, err=True)


def notes() -> Notes:
    return click.get_current_context().find_root().ensure_object(Notes)


def note(message: str) -> None:
    """Say what is being done, unless --quiet."""
    if notes().verbose is not False:
        notes().say(message)


def warn(message: str) -> None:
    """Say what may be wrong, even with --quiet."""
    notes().say(f"Warning: {message}", at_once=True)


class _ProgressHandler(logging.Handler):
    """Prints the library's progress lines. The work has proved long, so notes wait no more."""

    def __init__(self, said: Notes) -> None:
        super().__init__()
        self.said = said

    def emit(self, record: logging.LogRecord) -> None:
        self.said.is_long = True
        self.said.say(record.getMessage())


@contextmanager
def _reporting(said: Notes) -> Iterator[None]:
    """Print warnings and progress lines on stderr as they arise."""
    logger, handler = logging.getLogger("xmodal"), _ProgressHandler(said)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: said.say(f"Warning: {text}", at_once=True)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class Group(click.Group):
    """Lists commands under headings, and runs one with its warnings and errors as plain lines."""

    def __init__(self, name: str, jobs: Mapping[str, Sequence[click.Command]], **options: Any):
        super().__init__(name, [c for job in jobs.values() for c in job], **options)
        self.jobs = jobs

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in self.jobs.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(limit=100)) for c in commands]
                )

    def main(self, *args: Any, **options: Any) -> Any:
        """On Windows, click would expand the quoted `*`, `~` and `$` of a pattern or a query."""
        return super().main(*args, windows_expand_args=False, **options)

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        # Windows gives a pipe or a file a code page that lacks arrows, and most of the alphabets.
        encoding = "utf-8" if paths.WINDOWS and "PYTHONIOENCODING" not in os.environ else None
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        with _one_line(Notes()):
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> None:
        said = ctx.ensure_object(Notes)
        with _one_line(said), _reporting(said):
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
        if error.errno == errno.EINVAL and _reader_has_gone():  # the broken pipe of Windows
            raise click.exceptions.Exit(1) from None
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        raise click.ClickException(_line(message)) from error
    except _EXPLAINED as error:
        raise click.ClickException(_line(str(error) or type(error).__name__)) from error
    except Exception as error:
        if said.verbose:
            raise
        message = f"Unexpected {error!r}. --verbose shows where it arose."
        raise click.ClickException(_line(message)) from error


def _reader_has_gone() -> bool:
    """If so, what stdout still holds is thrown away."""
    try:
        click.echo()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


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
