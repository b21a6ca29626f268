"""Where classes lived when an earlier release pickled them.

A pickle names the module of each class that it holds. Models and indexes are stored data, so each
module that one of them has left gets a stand-in, through which `pickle` finds the class.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

#: Former module → class → its module today. A package that is gone needs a row too.
MOVED: dict[str, dict[str, str]] = {
    "xmodal._models.auto.model": {"AutoModel": "xmodal._models.auto"},
    "xmodal._retrieval": {},
    "xmodal._retrieval.index": {"Index": "xmodal._search.index"},
    "xmodal.baselines._cca": {"CCA": "xmodal._models.cca"},
}


def install_stand_ins() -> None:
    """Nothing is imported until a pickle asks for a class."""
    for name, homes in MOVED.items():
        stand_in = sys.modules[name] = ModuleType(name)
        vars(stand_in)["__getattr__"] = partial(_moved_class, homes)


def _moved_class(homes: dict[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return getattr(import_module(homes[name]), name)
