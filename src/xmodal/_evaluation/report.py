"""What `evaluate` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from tabulate import tabulate

from xmodal._core.labels import Labels
from xmodal._core.views import view_position
from xmodal._evaluation import measures
from xmodal._evaluation.hits import hit_chances
from xmodal._evaluation.ranking import Ranking, mean_at, mean_of, own_pairs

#: The cut-offs of pair recall, and those of the other metrics in `to_dict`.
PAIR_CUTS, CUTS = (1, 5, 10), (10, 50, 100)
CURVE_POINTS = 20
#: The cut-off of MAP@k in tables of binary codes, and their radius.
HASHING_CUT, RADIUS = 50, 2


class Direction:
    """The results of querying one view with another.

    The attributes are already computed. Each method ranks the gallery again, from embeddings that
    are kept, and agrees with the function of `xmodal.metrics` for the same metric.

    Attributes
    ----------
    query, gallery : str
        The names of the views.
    map : float
        Mean average precision. NaN if no query has a relevant item.
    chance : float
        The expected MAP of a random order.
    average_precision : array of shape (n_queries,)
        NaN for a query with no relevant item. `Repeated` items are in the order of their index.
    n_queries, n_gallery : int
        The number of queries, and of items that each is ranked against.
    n_skipped : int
        The queries with no relevant item, which the means leave out.
    """

    def __init__(
        self,
        query: str,
        gallery: str,
        ranking: Ranking,
        labelled: bool,
        paired: bool,
        links: tuple[Labels, Labels] | None,
        cut: int,
    ) -> None:
        self.query, self.gallery, self._cut = query, gallery, cut
        #: Where items repeat, labels that the queries share with their pairs and no others.
        self._links = links
        self._ranking, self._labelled, self._paired = ranking, labelled, paired
        self.n_queries, self.n_gallery = len(ranking.queries), ranking.n_items
        measure = measures.average_precision(self.n_gallery)
        n_relevant, self.average_precision = ranking.measure(measure)
        self.n_skipped = int(np.count_nonzero(n_relevant == 0))
        self.map = self.chance = float("nan")
        if self.n_skipped < self.n_queries:
            self.map = float(mean_of(self.average_precision))
            self.chance = float(measures.chance(n_relevant[n_relevant > 0], self.n_gallery).mean())

    def map_by_label(self) -> dict[Any, float]:
        """The MAP of the queries that carry each label. Empty without labels."""
        if not self._labelled:
            return {}
        labels, scored = self._ranking.query_labels, ~np.isnan(self.average_precision)
        members = labels.matrix().T
        totals, counts = members @ np.nan_to_num(self.average_precision), members @ (scored + 0.0)
        used = counts > 0
        means = totals[used] / counts[used]
        return dict(zip(labels.names[used].tolist(), means.tolist(), strict=True))

    def map_at_k(self, k: int, divisor: str = "retrieved") -> float:
        """MAP over the top k."""
        measure = measures.average_precision(self.n_gallery, k, divisor)
        return float(mean_of(self._values(measure)))

    def precision_at_k(self, k: int | Sequence[int] = 10) -> Any:
        """The mean share of the top k that is relevant."""
        return mean_at(self._values(measures.precision(self.n_gallery, k)), k)

    def precision_within_radius(self, radius: int = RADIUS) -> float:
        """For binary codes: the mean share that is relevant within a Hamming radius, 0 if empty."""
        if self._ranking.metric != "hamming":
            raise ValueError("A Hamming radius needs binary codes: see BinaryCodes.")
        return float(mean_of(self._values(measures.precision_within(radius))))

    def recall_at_k(self, k: int | Sequence[int] = 10) -> Any:
        """The mean share of the relevant items that is in the top k."""
        return mean_at(self._values(measures.recall(self.n_gallery, k)), k)

    def hit_rate(self, k: int | Sequence[int] = 10) -> Any:
        """The share of queries with any relevant item in the top k."""
        return mean_at(hit_chances(self._ranking, k), k)

    def ndcg(self, k: int | Sequence[int] | None = None, gain: str = "linear") -> Any:
        """NDCG, graded by the number of shared labels."""
        return mean_at(self._values(measures.ndcg(self.n_gallery, k, gain)), k)

    def precision_recall_curve(self, n_points: int = CURVE_POINTS) -> tuple[np.ndarray, np.ndarray]:
        """The mean precision at equal steps of recall, and those recalls."""
        precision = mean_of(self._values(measures.precision_by_recall(n_points)))
        return precision, measures.recall_levels(n_points)

    def pair_recall(self, k: int | Sequence[int] = PAIR_CUTS) -> Any:
        """R@k: the share of queries with any of their own pairs in the top k."""
        return mean_at(hit_chances(self._pairs, k), k)

    def median_rank(self) -> float:
        """The median rank of a query's first own pair, counting from 1."""
        return self._pair_summary["median_rank"]

    def to_dict(self, *, details: bool = False, k: Sequence[int] = CUTS) -> dict[str, Any]:
        """The results as plain values for JSON, with None in place of NaN.

        With `details`, also the MAP by label, the precision-recall curve, the other metrics at each
        cut-off in `k`, and pair recall and median rank where queries have pairs in the gallery.
        Those two are always given where the table shows them.
        """
        scored = self.n_skipped < self.n_queries
        result: dict[str, Any] = {
            "query": self.query,
            "gallery": self.gallery,
            "map": self.map if scored else None,
            "chance": self.chance if scored else None,
            "n_queries": self.n_queries,
            "n_gallery": self.n_gallery,
            "n_skipped": self.n_skipped,
        }
        result |= self._hashing
        if details and scored:
            result |= self._details(np.atleast_1d(k).tolist())
        if self._shows_pairs or (details and scored and self._paired):
            result |= self._pair_summary
        return result

    def __repr__(self) -> str:
        return f"{self.query} → {self.gallery}: MAP {self.map:.4f} (chance {self.chance:.4f})"

    def _values(self, measure: measures.Measure) -> np.ndarray:
        return self._ranking.measure(measure)[1]

    def _details(self, cuts: list[int]) -> dict[str, Any]:
        n_items = self.n_gallery
        _, *values = self._ranking.measure(
            measures.precision_by_recall(CURVE_POINTS),
            measures.precision(n_items, cuts),
            measures.recall(n_items, cuts),
            measures.ndcg(n_items, cuts),
            *(measures.average_precision(n_items, cut) for cut in cuts),
        )
        curve, precision, recall, ndcg, *maps = (mean_of(v).tolist() for v in values)
        at_k = {"map": maps, "precision": precision, "recall": recall, "ndcg": ndcg}
        return {
            **{f"{name}_at_k": _by_cut(cuts, means) for name, means in at_k.items()},
            "map_by_label": {str(name): value for name, value in self.map_by_label().items()},
            "precision_recall_curve": {
                "precision": curve,
                "recall": measures.recall_levels(CURVE_POINTS).tolist(),
            },
        }

    @cached_property
    def _hashing(self) -> dict[str, Any]:
        """What hashing papers print beside MAP. Nothing, unless codes are scored by labels."""
        if self._ranking.metric != "hamming" or not self._labelled or np.isnan(self.map):
            return {}
        top = measures.average_precision(self.n_gallery, self._cut)
        _, at_k, near = self._ranking.measure(top, measures.precision_within(RADIUS))
        return {
            "map_at_k": _by_cut([self._cut], [float(mean_of(at_k))]),
            "precision_within_radius": _by_cut([RADIUS], [float(mean_of(near))]),
        }

    @property
    def _shows_pairs(self) -> bool:
        return not self._labelled or self._links is not None

    @property
    def _pairs(self) -> Ranking:
        if not self._paired:
            raise ValueError(
                "Queries have a pair only in another view of the same items, "
                "not within a view or in a separate gallery."
            )
        asked, searched = self._links or [own_pairs(self.n_queries)] * 2
        return replace(self._ranking, query_labels=asked, gallery_labels=searched)

    @cached_property
    def _pair_summary(self) -> dict[str, Any]:
        recall = measures.hit(self.n_gallery, PAIR_CUTS)
        _, recalls, ranks = self._pairs.measure(recall, measures.first_rank)
        return {
            "pair_recall": _by_cut(PAIR_CUTS, mean_of(recalls).tolist()),
            "median_rank": float(np.nanmedian(ranks)),
        }


class Report(Mapping[tuple[int | str, int | str], Direction]):
    """A `Direction` for each (query view, gallery view), by names or positions.

    It prints as a table.

    Attributes
    ----------
    view_names : tuple of str
    metric : str
    gallery_labels_used : bool
        The gallery was coded from its labels, which is a far easier task than coding its features.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        results: dict[tuple[int, int], Direction],
        gallery_labels_used: bool,
    ) -> None:
        self.gallery_labels_used = gallery_labels_used
        self.view_names, self._results = names, results
        first = next(iter(results.values()))
        self.metric, self._labelled = first._ranking.metric, first._labelled

    @property
    def n_bits(self) -> int | None:
        """The length of the codes, or None for real-valued embeddings."""
        return (
            next(iter(self.values()))._ranking.gallery.shape[1]
            if self.metric == "hamming"
            else None
        )

    @property
    def mean_map(self) -> float:
        """The mean MAP of the directions between different views. NaN if there are none."""
        maps = [result.map for (a, b), result in self._results.items() if a != b]
        return sum(maps) / len(maps) if maps else float("nan")

    @property
    def mean_recall(self) -> float:
        """mR, as a fraction: the mean of R@1, R@5 and R@10 over the directions between views.

        Only a query's own pairs count, whatever the labels. NaN for a separate gallery.
        """
        found = [d._pair_summary["pair_recall"].values() for d in self.values() if d._paired]
        return float(np.mean([[*recalls] for recalls in found])) if found else float("nan")

    def to_dict(self, *, details: bool = False, k: Sequence[int] = CUTS) -> dict[str, Any]:
        """Plain values for JSON. The parameters are those of `Direction.to_dict`."""
        directions = [result.to_dict(details=details, k=k) for result in self.values()]
        paired = any("pair_recall" in direction for direction in directions)
        codes = {"n_bits": self.n_bits, "gallery_labels_used": self.gallery_labels_used}
        return {
            "metric": self.metric,
            **(codes if self.n_bits else {}),
            "relevance": "labels" if self._labelled else "pairs",
            "mean_map": None if np.isnan(self.mean_map) else self.mean_map,
            **({"mean_recall": self.mean_recall} if paired else {}),
            "directions": directions,
        }

    def __getitem__(self, key: tuple[int | str, int | str]) -> Direction:
        try:
            query, gallery = key if isinstance(key, tuple) else ()
            names = self.view_names
            return self._results[view_position(query, names), view_position(gallery, names)]
        except (KeyError, ValueError):
            raise KeyError(f"There is no direction {key!r}; there are {list(self)}.") from None

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((result.query, result.gallery) for result in self._results.values())

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        rows = [self._row(result) for result in self.values()]
        if sum(a != b for a, b in self._results) > 1:
            rows.append({"query": "mean", "gallery": "cross-modal", "MAP": f"{self.mean_map:.4f}"})
        header = max(rows, key=len)
        cells = [[row.get(key, "") for key in header] for row in rows]
        alignment = ["left", "left"] + ["right"] * (len(header) - 2)
        table = tabulate(cells, list(header), disable_numparse=True, colalign=alignment)
        if self.n_bits:
            table += f"\n\n{codes_note(self.n_bits, self.gallery_labels_used)}"
        if not any(result._links for result in self.values()):
            return table
        return (
            f"{table}\n\nmR {100 * self.mean_recall:.1f}, the mean of R@1, R@5 and R@10, in "
            "percent.\nEach item is in the gallery once, and any of a query's own pairs is a hit."
        )

    def _row(self, result: Direction) -> dict[str, str]:
        row = {"query": result.query, "gallery": result.gallery}
        row |= {"MAP": f"{result.map:.4f}", "chance": f"{result.chance:.4f}"}
        if result._hashing:
            figures = (value for by_cut in result._hashing.values() for value in by_cut.values())
            row |= zip(hashing_titles(result._cut), map("{:.4f}".format, figures), strict=True)
        if result._shows_pairs:
            pairs = result._pair_summary
            for cut, value in pairs["pair_recall"].items():
                row[f"R@{cut}"] = f"{100 * value:.1f}" if result._links else f"{value:.4f}"
            row["median rank"] = f"{pairs['median_rank']:g}"
        row["queries"] = f"{result.n_queries:,}"
        if any(other.n_skipped for other in self.values()):
            row["nothing relevant"] = f"{result.n_skipped:,}"
        return row


def hashing_titles(cut: int) -> tuple[str, str]:
    """The headings of MAP@k, and of precision within the radius."""
    return f"MAP@{cut}", f"P, radius {RADIUS}"


def codes_note(n_bits: int, labels_used: bool) -> str:
    """How the gallery was coded, in words."""
    if labels_used:
        return f"{n_bits}-bit codes. The gallery's labels were used: it was coded from them."
    return (
        f"{n_bits}-bit codes. The gallery's labels were not used: it was coded from its features."
    )


def _by_cut(cuts: Sequence[int], values: Sequence[float]) -> dict[str, float]:
    return dict(zip(map(str, cuts), values, strict=True))
