"""Comparing binary codes by their length, as hashing papers do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xmodal._core.contract import Estimator
from xmodal._evaluation.report import RADIUS, Direction, Report, hashing_titles
from xmodal._models.binary_codes import with_bits
from xmodal._registry import Grid

Directions = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class CodeFigures:
    """`values` has MAP, MAP@k and precision within the radius, in a row for each direction."""

    n_bits: int
    labels_used: bool
    k: int
    values: np.ndarray

    @classmethod
    def of(cls, report: Report, directions: Sequence[Direction]) -> Self | None:
        """The figures of a report, or None unless it scores binary codes by labels."""
        if not (report.n_bits and all(direction._hashing for direction in directions)):
            return None
        rows = [
            [d.map, *(x for at in d._hashing.values() for x in at.values())] for d in directions
        ]
        return cls(report.n_bits, report.gallery_labels_used, directions[0]._cut, np.array(rows))

    @classmethod
    def mean(cls, repeats: Sequence[Self]) -> Self | None:
        """The mean over the repeats, or None if there are no figures."""
        if not repeats:
            return None
        return replace(repeats[0], values=np.mean([each.values for each in repeats], axis=0))

    def of_direction(self, place: int) -> dict[str, Any]:
        """One direction's figures, with the keys of a report's dict."""
        _, at_k, near = self.values[place]
        return {"map_at_k": {self.k: at_k}, "precision_within_radius": {RADIUS: near}}

    def columns(self, directions: Directions) -> dict[str, Any]:
        """The cells of a CSV row."""
        cells: dict[str, Any] = {"n_bits": self.n_bits, "gallery_labels_used": self.labels_used}
        for (query, gallery), (_, at_k, near) in zip(directions, self.values, strict=True):
            cells[f"map at {self.k} {query} to {gallery}"] = at_k
            cells[f"precision within {RADIUS} {query} to {gallery}"] = near
        return cells


def by_length(
    models: Mapping[str, Estimator], grids: Mapping[str, Grid], n_bits: Any
) -> tuple[dict[str, Estimator], dict[str, Grid]]:
    """Each model at each length, with its grid. Tuning never changes the length."""
    lengths = list(n_bits) if np.ndim(n_bits) else [n_bits]
    if not lengths:
        raise ValueError("n_bits is an empty list: give at least one length.")
    named, searched = {}, {}
    for name, model in models.items():
        for length in lengths:
            title = f"{name}, {length} bits"
            named[title] = coded = with_bits(model, length)
            if type(coded) is type(model):
                fixed = ("n_bits", "n_components")
                searched[title] = {key: v for key, v in grids[name].items() if key not in fixed}
            else:
                searched[title] = {f"model__{key}": v for key, v in grids[name].items()}
    return named, searched


def table(
    codes: Mapping[str, CodeFigures], directions: Directions
) -> tuple[list[str], list[list[str]]]:
    """A row for each direction and model, with a column for each figure at each length."""
    models: dict[tuple[bool, str], dict[int, CodeFigures]] = {}
    for title, figures in codes.items():
        name, length = _parted(title, figures)
        models.setdefault((figures.labels_used, name), {})[length] = figures
    lengths = sorted({length for found in models.values() for length in found})
    titles = ["MAP", *(hashing_titles(next(iter(codes.values())).k) if codes else ())]
    header = ["model", "gallery from", "direction"]
    header += [f"{title} ({length})" for title in titles for length in lengths]
    rows = []
    for place, pair in enumerate(directions):
        for (used, name), found in sorted(models.items(), key=lambda item: item[0][0]):
            cells = [
                f"{found[length].values[place, i]:.4f}" if length in found else ""
                for i in range(len(titles))
                for length in lengths
            ]
            rows.append([name, "labels" if used else "features", " → ".join(pair), *cells])
    return header, rows


def notes(codes: Mapping[str, CodeFigures]) -> list[str]:
    """How the galleries were coded, and which models fell short of their length."""
    if not codes:
        return []
    used = "No gallery was coded from its labels."
    if any(figures.labels_used for figures in codes.values()):
        used = (
            "Where a gallery is coded from its labels, the task is only to classify the query: "
            "never set those figures beside the others."
        )
    short = [
        f"{title} has only {figures.n_bits}."
        for title, figures in codes.items()
        if figures.n_bits < _parted(title, figures)[1]
    ]
    return [" ".join([f"The numbers in brackets are bits. {used}", *short])]


def _parted(title: str, figures: CodeFigures) -> tuple[str, int]:
    """The model's name, and the length that was asked for."""
    found = re.fullmatch(r"(.*), (\d+) bits", title)
    return (found[1], int(found[2])) if found else (title, figures.n_bits)
