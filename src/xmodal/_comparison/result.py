"""One model's results over the repeats."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xmodal._comparison.hashing import CodeFigures
from xmodal._comparison.measure import Run


class Result:
    """How one model did. For a model that failed in any repeat, every figure is NaN.

    Attributes
    ----------
    name : str
        The model's name in the comparison.
    error : str or None
        The message of the error with which the model failed, if it did.
    map, spread : float
        The mean and standard deviation, over the repeats, of the mean cross-modal MAP. One
        repeat has no spread: NaN.
    maps : array of shape (n_repeats,)
        The mean cross-modal MAP of each repeat.
    direction_maps : dict from (query view, gallery view) to array of shape (n_repeats,)
        Each direction's MAP in each repeat.
    curves : dict from (query view, gallery view) to array
        The mean precision at each of the comparison's `recall`.
    p_value : float
        Against the best model, corrected for all the pairs of models. NaN for the best itself.
    params : list of dict
        What tuning changed in each repeat.
    n_candidates : int
        The largest number of settings that any repeat tried.
    tuning_seconds, fit_seconds, query_seconds : float
        Medians over the repeats. A query is embedded and searched for its top 10, in a batch.
    """

    def __init__(
        self,
        name: str,
        directions: Sequence[tuple[str, str]],
        runs: Sequence[Run],
        error: str | None,
    ) -> None:
        self.name, self.error = name, error
        self._runs = runs = [] if error else runs
        table = np.reshape([run.maps for run in runs], (len(runs), len(directions)))
        self.maps = table.mean(axis=1)
        self.direction_maps = dict(zip(directions, table.T, strict=True))
        self.map, self.spread = mean_and_spread(self.maps)
        curves = np.mean([run.curves for run in runs], axis=0) if runs else []
        self.curves: dict[tuple[str, str], np.ndarray] = dict(zip(directions, curves, strict=False))
        self.p_value = math.nan
        self.params = [run.params for run in runs]
        self.n_candidates = max((run.n_candidates for run in runs), default=0)
        self.tuning_seconds = _median([run.tuning_seconds for run in runs])
        self.fit_seconds = _median([run.fit_seconds for run in runs])
        self.query_seconds = _median([run.query_seconds for run in runs])

    @property
    def mean_recalls(self) -> np.ndarray:
        """The mR of each repeat, if a view is `Repeated` or there are no labels. Otherwise NaN."""
        return np.array([run.mean_recall for run in self._runs])

    @property
    def mean_recall(self) -> float:
        """The mean of `mean_recalls`."""
        return mean_and_spread(self.mean_recalls)[0]

    @property
    def maps_at_k(self) -> np.ndarray:
        """The mean cross-modal MAP@k of each repeat, if `k` was given. Otherwise NaN."""
        return np.array([run.map_at_k for run in self._runs])

    @property
    def map_at_k(self) -> float:
        """The mean of `maps_at_k`."""
        return mean_and_spread(self.maps_at_k)[0]

    @property
    def _codes(self) -> CodeFigures | None:
        return CodeFigures.mean([run.codes for run in self._runs if run.codes])

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None in place of NaN."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        curves, direction_maps = public.pop("curves"), public.pop("direction_maps")
        public["directions"] = [
            {
                "query": query,
                "gallery": gallery,
                **dict(zip(("map", "spread"), mean_and_spread(maps), strict=True)),
                "maps": maps,
                "precision": curves.get((query, gallery), []),
            }
            for (query, gallery), maps in direction_maps.items()
        ]
        if codes := self._codes:
            public |= {"n_bits": codes.n_bits, "gallery_labels_used": codes.labels_used}
            for place, direction in enumerate(public["directions"]):
                direction |= codes.of_direction(place)
        if not math.isnan(self.mean_recall):
            public |= {"mean_recall": self.mean_recall, "mean_recalls": self.mean_recalls}
        if not math.isnan(self.map_at_k):
            public |= {"map_at_k": self.map_at_k, "maps_at_k": self.maps_at_k}
        return plain(public)

    def __repr__(self) -> str:
        return f"{self.name}: " + (self.error or f"MAP {self.map:.4f}")


def mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The mean and the sample standard deviation, or NaN where there are too few values."""
    mean = float(values.mean()) if len(values) else math.nan
    return mean, float(values.std(ddof=1)) if len(values) > 1 else math.nan


def plain(value: Any) -> Any:
    """What JSON can hold: NaN becomes None, and an object such as an estimator its repr."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def _median(values: list[float]) -> float:
    return float(np.median(values)) if values else math.nan
