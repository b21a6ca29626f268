"""Estimators and indexes as entries of a manifest."""

import inspect
import os
from typing import Any

import numpy as np

from xmodal._core.manifest import Codec
from xmodal._storage.classes import SCIKIT_LEARN, stored_class, stored_name
from xmodal._storage.consistency import missing_fields

_MERSENNE_WORDS = 624
#: Parameters that a file never sets: a folder of pickles, and a number of threads with no bound.
_NOT_STORED = {"memory", "n_jobs"}
#: AdditiveChi2Sampler's work grows with this parameter alone. It is meant for 1 to 3.
MAX_SAMPLE_STEPS = 100


class ObjectCodec(Codec):
    """Adds the classes of `xmodal._storage.classes`, and the random generators in parameters."""

    def _encode_other(self, value: Any, where: str) -> Any:
        name = stored_name(type(value))
        if name == "Index":
            return {"type": "index", "state": self._encode_fields(value._state(), where)}
        if name is not None:
            if missing := missing_fields(value):
                raise ValueError(f"Cannot save {where}: this {name} lacks {missing}.")
            state = {key: item for key, item in vars(value).items() if _is_state(key, name)}
            return {
                "type": "estimator",
                "class": name,
                "params": self._encode_fields(_params(value, name), where),
                "state": self._encode_fields(state, where),
            }
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if (state := _generator_state(value)) is not None:
            return {"type": "random", "state": self._encode_fields(state, where)}
        if hasattr(value, "fit"):
            raise TypeError(
                f"Cannot save {where}, a {type(value).__name__}, without pickle. Apply it to the "
                f"features yourself, or use KernelMap or scikit-learn's {', '.join(SCIKIT_LEARN)}."
            )
        return super()._encode_other(value, where)

    def _decode_other(self, node: dict[str, Any]) -> Any:
        match node:
            case {"type": "index", "state": dict(state)}:
                index: Any = stored_class("Index")
                return index._from_state(self._decode_fields(state))
            case {"type": "estimator", "class": name, "params": dict(params), "state": dict(state)}:
                return _estimator(name, self._decode_fields(params), self._decode_fields(state))
            case {"type": "random", "state": dict(state)}:
                return _generator(self._decode_fields(state))
        return super()._decode_other(node)

    def _encode_fields(self, fields: dict[str, Any], where: str) -> dict[str, Any]:
        return {key: self.encode(value, f"{where}.{key}") for key, value in fields.items()}

    def _decode_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self.decode(node) for key, node in fields.items()}


def _is_state(key: str, class_name: str) -> bool:
    hidden = "_" if class_name in SCIKIT_LEARN else "__"
    return key.endswith("_") and not key.startswith(hidden)


def _params(estimator: Any, name: str) -> dict[str, Any]:
    params: dict[str, Any] = estimator.get_params(deep=False)
    if name not in SCIKIT_LEARN:
        return params
    # Defaults are left out, so that a scikit-learn that lacks a newer parameter reads the file.
    signature = inspect.signature(type(estimator)).parameters
    return {
        key: value
        for key, value in params.items()
        if key not in _NOT_STORED and repr(value) != repr(signature[key].default)
    }


def _estimator(name: str, params: dict[str, Any], state: dict[str, Any]) -> Any:
    cls = stored_class(name)
    known = set(inspect.signature(cls).parameters) - _NOT_STORED if hasattr(cls, "fit") else set()
    if unknown := [*(set(params) - known), *(key for key in state if not _is_state(key, name))]:
        raise ValueError(f"its {name} has {unknown[0]!r}, which this version does not know.")
    if params.get("sample_steps", 0) > MAX_SAMPLE_STEPS:
        raise ValueError(f"its {name} has more than {MAX_SAMPLE_STEPS} sample_steps.")
    estimator = cls(**params)
    vars(estimator).update(state)
    if missing := missing_fields(estimator):
        raise ValueError(f"its {name} lacks {missing}.")
    return estimator


def _generator_state(value: Any) -> Any:
    if type(value) is np.random.RandomState:
        state: Any = value.get_state(legacy=False)
        return state if state["bit_generator"] == "MT19937" else None
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return value.bit_generator.state
    return None


def _generator(state: Any) -> Any:
    if state["bit_generator"] == "PCG64":
        generator = np.random.Generator(np.random.PCG64())
        generator.bit_generator.state = state
        return generator
    if not 0 <= state["state"]["pos"] <= _MERSENNE_WORDS:  # NumPy does not check it
        raise ValueError("the state of its random generator is out of range.")
    legacy = np.random.RandomState()
    legacy.set_state(state)
    return legacy
