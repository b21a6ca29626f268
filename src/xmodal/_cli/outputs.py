"""Checking output paths before the work starts, and writing them after it ends."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from xmodal._cli.console import note
from xmodal._core import paths

#: No reader takes data from such files, so they may be replaced inside a data folder.
_NEVER_DATA = (".xmodal", ".html", ".tex")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    sources = [path for path in inputs if path is not None and path.exists()]
    taken = set()
    for output in (path for path in outputs if path is not None):
        if output.exists() and not output.is_file():
            continue
        target = output.resolve()
        if paths.folded(str(target)) in taken:  # which are one file on most laptops
            raise ValueError(f"{output} is named for two outputs.")
        taken.add(paths.folded(str(target)))
        if not target.parent.is_dir():
            raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
        for source in sources if target.exists() else ():
            above = *target.parents, *(output.parent.resolve() / output.name).parents
            inside = any(paths.is_same(folder, source) for folder in above)
            if target.samefile(source) or (inside and target.suffix not in _NEVER_DATA):
                raise ValueError(
                    f"Writing {output} would overwrite the input {source}, or a part of it. "
                    "Choose another name."
                )
        _check_writable(output, target)


def _check_writable(output: Path, target: Path) -> None:
    if not paths.may_write_in(target.parent):
        raise ValueError(f"Cannot write {output}: its folder is read-only.")
    if paths.WINDOWS and target.exists():  # Excel, for one, lets nobody replace what it shows
        try:
            paths.patiently(lambda: target.open("r+b").close())
        except PermissionError:
            raise ValueError(
                f"Cannot write {output}: it is read-only, or a program has it open."
            ) from None


def write_texts(texts: Mapping[Path, str]) -> None:
    """Write several files. None appears until all have been written."""
    from xmodal._core.files import atomic_write

    with ExitStack() as stack:
        for path, text in texts.items():
            file = stack.enter_context(atomic_write(path, text=True))
            file.write(text)
            file.flush()
    for path in texts:
        note(f"Wrote {path}")
