"""Optional dependencies."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra of xmodal brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: install xmodal with its [{extra}] extra, "
            f'by pip install ".[{extra}]" in its source folder.'
        ) from error


def require_extra(modules: Iterable[str], extra: str, purpose: str) -> None:
    """Raise as `import_extra` does if a library is absent, without the time of importing it."""
    for module in modules:
        if find_spec(module) is None:
            import_extra(module, extra, purpose)
