"""One model on one repeat: tuned, fitted, scored and timed."""

import warnings
from dataclasses import dataclass
from itertools import permutations
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from xmodal._comparison.hashing import CodeFigures
from xmodal._comparison.splits import Split, Subset
from xmodal._comparison.tuning import Grid, fit_on, tune
from xmodal._core.contract import Estimator
from xmodal._core.rows import Rows
from xmodal._evaluation.distinct import item_numbers
from xmodal._evaluation.evaluate import score_directions
from xmodal._evaluation.report import HASHING_CUT, Direction
from xmodal._models.estimators import embed_rows, work_of
from xmodal._models.settings import set_throughout
from xmodal._search.index import Index
from xmodal.metrics import mean_average_precision

#: Query time is measured on this many queries, each asking for its top `TIMED_K`.
TIMED_QUERIES = 1000
TIMED_K = 10


@dataclass(frozen=True)
class Run:
    """The measurements. `maps` and `curves` have one row per direction, `by_query` one per item."""

    maps: np.ndarray
    curves: np.ndarray
    recall: np.ndarray
    by_query: np.ndarray
    chance: float
    params: dict[str, Any]
    n_candidates: int
    tuning_seconds: float
    fit_seconds: float
    query_seconds: float
    mean_recall: float
    map_at_k: float
    codes: CodeFigures | None


def warm_up(part: Subset) -> None:
    """Compile the ranking, which a model that validates inside its fit would be charged for."""
    for dtype in {Rows(array, "A view").dtype for array in part.views.arrays}:
        rows, labels = np.eye(4, dtype=dtype), [0, 0, 1, 1]
        mean_average_precision(rows, rows, labels, labels, n_threads=1)


def measure(
    model: Estimator,
    grid: Grid,
    split: Split,
    n_candidates: int,
    n_threads: int | None,
    k: int | None,
) -> Run:
    """Tune, fit and score a copy of the model. Nothing is learned from the test items."""
    model = _prepared(model, split.seed, n_threads)
    start = perf_counter()
    params, n_tried = dict[str, Any](), 1
    if n_candidates > 1 and grid:
        params, n_tried = tune(model, grid, n_candidates, *split.validation_split())
        model = _prepared(model.set_params(**params), split.seed, n_threads)
    tuned = perf_counter()
    with warnings.catch_warnings():
        if any(name.endswith("n_components") for name in params):  # not the user's request
            warnings.filterwarnings("ignore", "n_components=")
        fit_on(model, split.train)
    fitted = perf_counter()

    test, gallery = split.test, split.gallery
    searched = None if gallery is None else (gallery.views, gallery.labels)
    asked = test.views, test.labels
    report = score_directions(
        model, asked, searched, "cross", False, work_of(model), k or HASHING_CUT
    )
    directions = [report[pair] for pair in permutations(test.views.names, 2)]
    curves = [direction.precision_recall_curve() for direction in directions]
    return Run(
        maps=np.array([direction.map for direction in directions]),
        curves=np.array([precision for precision, _ in curves]),
        recall=curves[0][1],
        by_query=np.mean([_by_item(direction, test) for direction in directions], axis=0),
        chance=float(np.mean([direction.chance for direction in directions])),
        params=params,
        n_candidates=n_tried,
        tuning_seconds=tuned - start,
        fit_seconds=fitted - tuned,
        query_seconds=_query_seconds(model, test, test if gallery is None else gallery),
        mean_recall=report.mean_recall if test.repeated or test.labels is None else np.nan,
        map_at_k=float(np.mean([d.map_at_k(k) for d in directions])) if k else np.nan,
        codes=CodeFigures.of(report, directions),
    )


def _by_item(direction: Direction, test: Subset) -> np.ndarray:
    """Each item's part in the MAP, which is their mean. A photo's captions are not independent."""
    groups = test.groups[item_numbers(test.views[direction.query])[0]]
    values = direction.average_precision
    counts = np.bincount(groups, ~np.isnan(values), len(test))
    totals = np.bincount(groups, np.nan_to_num(values), len(test))
    return np.where(counts > 0, totals / counts[counts > 0].mean(), np.nan)


def _prepared(model: Estimator, seed: int, n_threads: int | None) -> Estimator:
    """A silent copy with this seed, here and in the estimators that it holds."""
    settings: dict[str, Any] = {"random_state": seed, "verbose": False}
    settings |= {} if n_threads is None else {"n_threads": n_threads}
    return set_throughout(clone(model), **settings)


def _query_seconds(model: Estimator, test: Subset, gallery: Subset) -> float:
    """Embedding and searching, per query. The better of two runs, since the first may compile."""
    queries = [Rows(view, "The queries").stored for view in test.views[:TIMED_QUERIES].arrays]
    queries, seconds = [rows.held() for rows in queries], []
    for position, view in enumerate(gallery.views.arrays):
        distinct = Rows(view, "The gallery").stored.distinct()[0]
        items = np.asarray(embed_rows(model, distinct, position))
        index = Index(items, metric=model.metric, n_threads=work_of(model).n_threads)
        for other, rows in enumerate(queries):
            if other == position or not len(rows):
                continue
            for _ in range(2):
                start = perf_counter()
                index.search(np.asarray(embed_rows(model, rows, other)), TIMED_K)
                seconds.append((perf_counter() - start) / len(rows))
    return float(np.reshape(seconds, (-1, 2)).min(axis=1).mean())
