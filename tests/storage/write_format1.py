"""Adds to format1/ the files, pickles and checkpoints that it lacks, with what they must give.

    python -m tests.storage.write_format1

The files that are there stand for users' files, so they are never written again.
"""

import hashlib
import json
import pickle
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import sparse

import xmodal as xm
from tests.storage.zoo import CASES, fitted, outputs

FOLDER = Path(__file__).parent / "format1"
EXPECTED, STATES = FOLDER / "expected.npz", FOLDER / "states.json"
N_ROWS = 5
PICKLED = [
    *(case for case in CASES if "-" not in case),
    *("Index-cosine", "Index-hamming", "Index-approximate", "ViewPipeline-columns", "CCA-solved"),
]
#: The parameters of each interrupted fit, and the rounds that it had run, over all its stages.
SHORT = {"n_components": 3, "pace_rounds": 3, "max_iter": 6, "tol": 0}
CHECKPOINTS = {
    "checkpoint-loss": (SHORT, 2),
    "checkpoint-agreement": (SHORT | {"pace": "agreement", "keep": 0.7}, 4),
}


def digests(value, where=""):
    """A short digest of each fitted attribute, by its path, and of the parameters likewise."""
    if isinstance(value, xm.Index):
        fields = value._state()
    elif hasattr(value, "get_params"):
        fields = {name: item for name, item in vars(value).items() if name.endswith("_")}
        if type(value).__module__.startswith("sklearn"):
            fields = {name: item for name, item in fields.items() if not name.startswith("_")}
            fields |= {"steps": value.steps} if hasattr(value, "steps") else {}
        else:
            fields |= value.get_params(deep=False)
    elif _holds_estimators(value):
        fields = value if isinstance(value, dict) else dict(enumerate(value))
    else:
        return {where: hashlib.sha256(repr(_plain(value)).encode()).hexdigest()[:8]}
    found = {where: type(value).__name__}
    for name, item in fields.items():
        found |= digests(item, f"{where}.{name}")
    return found


def _holds_estimators(value):
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_estimators, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "get_params")


def _plain(value):
    if sparse.issparse(value):
        return "sparse", _plain(value.toarray())
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if isinstance(value, list | tuple) else value


def interrupt(params, n_rounds, views, folder):
    """Leave the checkpoint of a fit that was stopped after some rounds."""
    from xmodal._solvers.mpdl import checkpoint

    save, rounds = checkpoint.Checkpoint.save, []

    def save_and_stop(*arguments):
        rounds.append(save(*arguments))
        if len(rounds) > n_rounds:
            raise KeyboardInterrupt

    with (
        mock.patch.object(checkpoint, "WORK_RATIO", -1),
        mock.patch.object(checkpoint.Checkpoint, "save", save_and_stop),
        suppress(KeyboardInterrupt),
    ):
        xm.MPDL(**params, checkpoint=folder).fit(views)


def main():
    with np.load(EXPECTED) as earlier:
        arrays = dict(earlier)
    states = json.loads(STATES.read_text())
    views = xm.Views(image=arrays["image"], text=arrays["text"])

    def expect(name, values):
        arrays.update({f"{name}/{i}": value for i, value in enumerate(values)})

    for case in CASES:
        if not (path := FOLDER / f"{case}.xmodal").exists():
            xm.save(fitted(case), path)
            states[path.name] = digests(fitted(case))
            expect(case, outputs(fitted(case), views[:N_ROWS]))
    for case in PICKLED:
        if not (path := FOLDER / f"{case}.pickle").exists():
            path.write_bytes(pickle.dumps(fitted(case), 4))
            states[path.name] = digests(fitted(case))
            expect(path.name, outputs(fitted(case), views[:N_ROWS]))
    for name, (params, n_rounds) in CHECKPOINTS.items():
        if not (FOLDER / name).exists():
            interrupt(params, n_rounds, views, FOLDER / name)
            whole = xm.MPDL(**params).fit(views)
            expect(name, [*whole.transform(views[:N_ROWS]), whole.selected_])
    np.savez_compressed(EXPECTED, **arrays)
    lines = (f"{json.dumps(name)}: {json.dumps(states[name])}" for name in sorted(states))
    STATES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
