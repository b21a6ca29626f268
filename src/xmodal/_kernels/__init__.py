"""The Cython kernels of ``_ext/``, in the widest instruction set that this CPU runs.

``from xmodal._kernels import name`` gives the chosen build of ``_ext/name.pyx``; the stubs in
this folder describe them. The environment variable ``XMODAL_KERNELS`` overrides the choice.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def _built(variant: str, name: str) -> bool:
    return find_spec(f"{__name__}.{variant}.{name}") is not None


def load(variant: str, name: str) -> ModuleType:
    """One kernel module as built for one instruction set."""
    return import_module(f"{__name__}.{variant}.{name}")


#: The variants that were built and that this CPU runs, narrowest first.
VARIANTS: list[str] = [
    variant
    for variant in load("portable", "cpu").instruction_sets()
    if _built(variant, "label_similarity")
]
VARIANT = os.environ.get("XMODAL_KERNELS", VARIANTS[-1])
if VARIANT not in VARIANTS:
    raise ImportError(f"XMODAL_KERNELS is {VARIANT!r}, but this machine runs only {VARIANTS}.")


def __getattr__(name: str) -> ModuleType:
    if not _built(VARIANT, name):
        raise AttributeError(name)
    return load(VARIANT, name)
