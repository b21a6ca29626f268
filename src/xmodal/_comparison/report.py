"""What `compare` returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from textwrap import fill
from typing import Any

import numpy as np
from tabulate import tabulate

from xmodal._comparison import hashing
from xmodal._comparison.latex import latex_text
from xmodal._comparison.result import Result, mean_and_spread, plain
from xmodal._comparison.significance import holm, query_test, resampled_test
from xmodal._comparison.splits import Design
from xmodal._core.text import csv_text


class Comparison(Mapping[str, Result]):
    """Each model's `Result` by name, the best first. It prints as a table.

    Attributes
    ----------
    results : list of Result
        Ordered by MAP, the best first and failures last.
    directions : list of (query view, gallery view)
        The directions that were scored.
    chance : float
        The MAP of a random order.
    recall : array
        Where the precision-recall curves are measured.
    notes : list of str
        The protocol, the test of significance and the failures, in words.
    """

    def __init__(
        self,
        results: Sequence[Result],
        design: Design,
        n_repeats: int,
        n_candidates: int,
        k: int | None,
    ) -> None:
        scored = sorted((r for r in results if not r.error), key=lambda result: -result.map)
        self.results = scored + [result for result in results if result.error]
        self.directions = design.directions
        runs = scored[0]._runs if scored else []
        self.chance = mean_and_spread(np.array([run.chance for run in runs]))[0]
        self.recall = runs[0].recall if runs else np.zeros(0)
        self._resampled = design.test is None and n_repeats > 1
        tested = design.test or design.data
        self._grouped = any(len(part) < len(part.views) for part in (design.data, tested))
        self._shows_recall = tested.repeated and design.n_gallery is None
        self._k = k
        self._protocol: dict[str, Any] = {
            "split": "random" if design.test is None else "fixed",
            "n_repeats": n_repeats,
            "n_train": design.n_train,
            "n_test": design.n_test,
            "n_gallery": design.n_gallery or design.n_test,
            "n_candidates": n_candidates,
            "relevance": "pairs" if design.data.labels is None else "labels",
        }
        self._protocol |= {"k": k} if k else {}
        # The best model is known only afterwards, so every pair of models counts as tested.
        adjusted = holm([self.p_value(a.name, b.name) for a, b in combinations(scored, 2)])
        for result, p_value in zip(scored[1:], adjusted, strict=False):
            result.p_value = float(p_value)

    def p_value(self, first: str, second: str) -> float:
        """The two-sided p that two models differ in MAP, uncorrected: for a pair chosen before."""
        a, b = self[first], self[second]
        if a.error or b.error:
            return math.nan
        if self._resampled:
            ratio = self._protocol["n_test"] / self._protocol["n_train"]
            return resampled_test(a.maps - b.maps, ratio)
        by_query = [x.by_query - y.by_query for x, y in zip(a._runs, b._runs, strict=True)]
        return query_test(np.mean(by_query, axis=0), a.maps - b.maps)

    @property
    def notes(self) -> list[str]:
        """The protocol, the test of significance and the failures, in words."""
        given, n = self._protocol, self._protocol["n_repeats"]
        repeats = f"{n} {'random split' if given['split'] == 'random' else 'seed'}{'s' * (n > 1)}"
        match = "shares a label" if given["relevance"] == "labels" else "is the query's own pair"
        notes = [
            f"{'Mean ± standard deviation of ' if n > 1 else ''}MAP over {repeats}, with "
            f"{given['n_train']:,} training items, {given['n_test']:,} queries and a gallery of "
            f"{given['n_gallery']:,}. An item is relevant if it {match}."
            + ("" if math.isnan(self.chance) else f" Chance is {self.chance:.4f}."),
            f"Each model tried up to {given['n_candidates']} settings on held-out training items."
            if given["n_candidates"] > 1
            else "No model was tuned.",
        ]
        if self._grouped:
            notes[0] += " Rows that share an item count as one, and no split parts them."
        if self._shows_recall:
            notes[0] += " mR is the mean of R@1, R@5 and R@10 for a query's own pairs, in percent."
        if sum(not result.error for result in self.results) > 1:
            test = (
                "the corrected resampled t-test over the splits"
                if self._resampled
                else "a paired t-test over queries and seeds, for this training set and gallery"
            )
            notes.append(f"p is against the best model: {test}, with Holm's correction.")
            if self._resampled and n < 10:
                notes[-1] += " With under 10 splits, only large differences can be significant."
        notes += hashing.notes(self._codes)
        return notes + [f"{r.name} failed: {r.error}" for r in self.results if r.error]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and rows of the printed table, as plain text.

        With more than two views, only the mean over the directions is shown.
        """
        shown = self.directions if len(self.directions) == 2 else []
        header = ["model", *(f"{query} → {gallery}" for query, gallery in shown), "mean MAP"]
        header += ["p", *["mR"] * self._shows_recall, *[f"MAP@{self._k}"] * bool(self._k)]
        header += ["tried", "fit (s)", "query (µs)"]
        rows = []
        for result in self.results:
            cells = ["failed"] + [""] * (len(header) - 2)
            if not result.error:
                maps = [*(result.direction_maps[pair] for pair in shown), result.maps]
                cells = [
                    *map(_with_spread, maps),
                    _p_text(result.p_value),
                    *[_with_spread(100 * result.mean_recalls, 1)] * self._shows_recall,
                    *[_with_spread(result.maps_at_k)] * bool(self._k),
                    str(result.n_candidates),
                    f"{result.fit_seconds:,.3f}",
                    f"{1e6 * result.query_seconds:,.1f}",
                ]
            mark = " (gallery from labels)" * bool(result._codes and result._codes.labels_used)
            rows.append([result.name + mark, *cells])
        return header, rows

    def hashing_table(self) -> tuple[list[str], list[list[str]]]:
        """The header and rows of the second table, for the models that give binary codes.

        For each direction it has MAP, MAP@k and precision within Hamming radius 2, by code length.
        """
        return hashing.table(self._codes, self.directions)

    @property
    def _codes(self) -> dict[str, hashing.CodeFigures]:
        return {result.name: codes for result in self.results if (codes := result._codes)}

    @property
    def _tables(self) -> list[tuple[list[str], list[list[str]]]]:
        return [self.table(), *([self.hashing_table()] if self._codes else [])]

    def to_csv(self) -> str:
        """One row per model, with every figure in full. A spreadsheet reads names as text."""
        rows = []
        for result in self.results:
            row: dict[str, Any] = {"model": result.name, "map": result.map, "spread": result.spread}
            for (query, gallery), maps in result.direction_maps.items():
                names = (f"{figure} {query} to {gallery}" for figure in ("map", "spread"))
                row |= zip(names, mean_and_spread(maps), strict=True)
            rest = "p_value n_candidates tuning_seconds fit_seconds query_seconds error"
            rest += " mean_recall" * self._shows_recall + " map_at_k" * bool(self._k)
            row |= {name: getattr(result, name) for name in rest.split()}
            rows.append(
                plain(row | (result._codes.columns(self.directions) if result._codes else {}))
            )
        header = list({key: None for row in rows for key in row})
        return csv_text([header, *([row.get(key) for key in header] for row in rows)])

    def to_latex(self) -> str:
        """The table as a ``tabular`` for the booktabs package, with the best model in bold."""
        first, *others = self._tables
        texts = [latex_text(*table, bold_first=False) for table in others]
        return "\n".join([latex_text(*first, bold_first=not self.results[0].error), *texts])

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values for JSON, with None in place of NaN."""
        shared = {"chance": self.chance, "recall": self.recall, "notes": self.notes}
        return plain(self._protocol | shared) | {"models": [r.to_dict() for r in self.results]}

    def __getitem__(self, name: str) -> Result:
        for result in self.results:
            if result.name == name:
                return result
        raise KeyError(f"There is no model {name!r}; there are {list(self)}.")

    def __iter__(self) -> Iterator[str]:
        return (result.name for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        tables = [
            tabulate(
                rows, header, disable_numparse=True, colalign=["left"] + ["right"] * len(header[1:])
            )
            for header, rows in self._tables
        ]
        return "\n\n".join([*tables, "\n".join(fill(note, 100) for note in self.notes)])


def _with_spread(values: np.ndarray, digits: int = 4) -> str:
    mean, spread = mean_and_spread(values)
    return f"{mean:.{digits}f}" + ("" if math.isnan(spread) else f" ± {spread:.{digits}f}")


def _p_text(p_value: float) -> str:
    if math.isnan(p_value):
        return "best"
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
