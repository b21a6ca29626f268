"""Signs that rows which can only be paired by position are out of step."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from xmodal.datasets._formats.variables import Variable, plain, warn

#: A column of features may name the rows only if so many of its first values are distinct.
_GLANCE = 16


def doubt_position(source: Variable, lead: Variable, vectors: list[Variable]) -> None:
    """Warn or refuse, if the files of two sources that no ids pair seem to differ in order."""
    both = f"{source.origin} and {lead.origin} are paired by position"
    if source.gaps and lead.gaps and source.gaps != lead.gaps:
        warn(
            f"{both}, but have empty rows in different places, which are skipped. If those are "
            "items, add ids."
        )
    if source.file != lead.file and (source.regrouped or lead.regrouped):
        warn(f"{both}, but partitions do not keep the order of a table's rows. Give both ids.")
    differing = [(name, a) for name, a, b in _namesakes(source, lead, vectors) if _permuted(a, b)]
    for name, values in differing:
        if pd.Index(values).is_unique:
            raise ValueError(
                f"{source.origin} and {lead.origin} both have {name!r}, with the same values in "
                f"different orders. Pass ids={name!r} to pair the rows by it, or ids=False if they "
                "are in step."
            )
    if differing:
        warn(
            f"{both}, but have the values of {differing[0][0]!r} in different orders. Give both "
            "ids, or pass ids=False if their rows are in step."
        )


def _namesakes(
    source: Variable, lead: Variable, vectors: list[Variable]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The vectors and the columns of features that both sides have under one name."""
    ours, theirs = (
        [v for v in vectors if v.file == side.file and v.size in side.shape[:1]]
        for side in (source, lead)
    )
    for a, b in product(ours, theirs):
        if a.heading == b.heading and a.keys is not b.keys:
            yield a.heading, plain(a.array()), plain(b.array())
    places = {name: i for i, name in enumerate(lead.columns or ()) if not name[-1:].isdigit()}
    for i, name in enumerate(source.columns or () if source.numeric and lead.numeric else ()):
        if name in places and len(source.shape) == len(lead.shape) == 2:
            first = source.value[:_GLANCE, i]
            if len(set(first.tolist())) == len(first) >= _GLANCE / 2:
                yield name, source.value[:, i], lead.value[:, places[name]]


def _permuted(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind != b.dtype.kind:
        a, b = a.astype(object), b.astype(object)
    a, b = np.split(pd.factorize(np.concatenate([a, b]))[0], [len(a)])
    return not np.array_equal(a, b) and np.array_equal(np.sort(a), np.sort(b))
