"""One pass over paired rows, reduced to statistics that can be added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from xmodal._core.blocks import reduce_partitions
from xmodal._core.copies import MATERIAL
from xmodal._core.groups import item_groups, shuffled
from xmodal._core.labels import Labels, concatenate
from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows
from xmodal._core.threads import resolve_threads, split
from xmodal._core.work import Work
from xmodal._solvers.block_reader import SAFE_SQUARES, Factor, PairReader, Projection
from xmodal._solvers.set_sums import RunningSums, SetSums, add_product

#: Where the rows of an item lie far apart, its spread is estimated from this many values a view.
SAMPLE_VALUES = 1 << 24


@dataclass
class Moments:
    """Centred first and second moments of some rows, in float64. ``a + b`` has the rows of both.

    With labels, only labelled rows count.

    Attributes
    ----------
    count, skipped : int
        The rows that count, and those left out for having no label.
    means : list of arrays, one a view
    products : dict
        ``products[i, j]`` is XᵢᵀXⱼ for centred views, with i = j and, if asked for, i < j.
    labels : Labels or None
        The distinct label sets, as labels of one row each.
    counts : array of shape (G,)
        The rows with each set.
    sums : list of SetSums, one a view
    single : bool
        Some products were taken in float32.
    repeats : int
        The rows that count, less their groups.
    within : dict
        The part of `products` that lies within groups. A missing entry is zero.
    """

    count: int
    skipped: int
    means: list[np.ndarray]
    products: dict[tuple[int, int], np.ndarray]
    labels: Labels | None
    counts: np.ndarray
    sums: list[SetSums]
    single: bool
    repeats: int = 0
    within: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = other.count / max(count, 1)
        gaps = [b - a for a, b in zip(self.means, other.means, strict=True)]
        products = {}
        for i, j in (key for key in self.products if key in other.products):
            products[i, j] = np.add(self.products[i, j], other.products[i, j], dtype=np.float64)
            products[i, j] = _plus_outer(products[i, j], self.count * share * gaps[i], gaps[j])
        total = replace(
            self,
            count=count,
            skipped=self.skipped + other.skipped,
            means=[mean + share * gap for mean, gap in zip(self.means, gaps, strict=True)],
            products=products,
            single=self.single or other.single,
            repeats=self.repeats + other.repeats,
            within=self.within | {k: v + self.within.get(k, 0) for k, v in other.within.items()},
        )
        if self.labels is None or other.labels is None:
            return total
        labels = concatenate([self.labels, other.labels])
        n_sets = labels.sets.shape[0]
        total.labels = replace(labels, index=np.arange(n_sets, dtype=np.int32))
        total.counts = np.zeros(n_sets, np.int64)
        places = np.split(labels.index, [len(self.labels)])
        total.counts[places[0]] += self.counts
        total.counts[places[1]] += other.counts
        both = zip(self.sums, other.sums, strict=True)
        total.sums = [SetSums.merged(parts, places, total.counts) for parts in both]
        return total

    def compact(self) -> "Moments":
        """To be sent to another process: sums in float32, if the products have no more digits."""
        sums = []
        for i, by_set in enumerate(self.sums):
            squares = np.diag(self.products[i, i]) + self.count * self.means[i] ** 2
            safe = (squares == 0) | ((squares > SAFE_SQUARES[0]) & (squares < SAFE_SQUARES[1]))
            sums.append(by_set.astype(np.float32) if self.single and safe.all() else by_set)
        return replace(self, sums=sums)

    def without(self, other: "Moments") -> "Moments":
        """The moments once some of the rows, those of `other`, are taken away."""
        negative = replace(
            other,
            count=-other.count,
            products={key: -product for key, product in other.products.items()},
            counts=-other.counts,
            sums=[-sums for sums in other.sums],
        )
        rest = self + negative
        share = rest.count / self.count
        rest.repeats = int(share * self.repeats)
        rest.within = {key: share * product for key, product in self.within.items()}
        for i in range(len(rest.means)):
            # What is left of a column that varied only in those rows is rounding error.
            gone = np.diag(rest.products[i, i]) < 1e-5 * np.diag(self.products[i, i])
            rest.products[i, i][gone] = rest.products[i, i][:, gone] = 0
        if rest.labels is not None:
            used = np.flatnonzero(rest.counts)
            rest.labels, rest.counts = rest.labels[used], rest.counts[used]
            rest.sums = [sums[used] for sums in rest.sums]
        return rest

    def only(self, position: int) -> "Moments":
        """The moments of one view."""
        key = position, position
        return replace(
            self,
            means=[self.means[position]],
            products={(0, 0): self.products[key]},
            sums=[self.sums[position]],
            within={(0, 0): self.within[key]} if key in self.within else {},
        )

    def embedded(self, weights: Sequence[np.ndarray], centres: Sequence[np.ndarray]) -> "Moments":
        """The moments of one view: the sum over these of ``(row − centre) @ weights``."""

        def joined(products: dict[tuple[int, int], np.ndarray]) -> dict[tuple[int, int], Any]:
            parts = {(i, j): weights[i].T @ p @ weights[j] for (i, j), p in products.items()}
            terms = [part if i == j else part + part.T for (i, j), part in parts.items()]
            return {(0, 0): sum(terms)} if terms else {}

        views = range(len(weights))
        mean = np.sum([(self.means[i] - centres[i]) @ weights[i] for i in views], axis=0)
        sums = np.sum([self.sums[i].times(weights[i]) for i in views], axis=0)
        return replace(
            self,
            means=[mean],
            products=joined(self.products),
            sums=[SetSums(sums, self.counts, mean)],
            within=joined(self.within),
        )

    def state(self) -> dict[str, Any]:
        """Plain values that can be saved."""
        return vars(self) | {
            "products": [[i, j, product] for (i, j), product in self.products.items()],
            "within": [[i, j, product] for (i, j), product in self.within.items()],
            "labels": None if self.labels is None else dict(vars(self.labels)),
            "sums": [sums.state() for sums in self.sums],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Moments":
        """The reverse of `state`. Other entries are passed over."""
        known = {each.name: state[each.name] for each in fields(cls) if each.name in state}
        for name in ("products", "within"):
            known[name] = {(i, j): product for i, j, product in state.get(name, ())}
        known["labels"] = state["labels"] and Labels(**state["labels"])
        # Before version 0.3, the sums were saved as one centred array.
        known["sums"] = [
            SetSums(counts=state["counts"], **saved)
            if isinstance(saved, dict)
            else SetSums(saved, state["counts"], mean)
            for saved, mean in zip(state["sums"], state["means"], strict=True)
        ]
        return cls(**known)

    def fits(self, widths: Sequence[int]) -> bool:
        """Every part has the type and shape that views of these widths give."""
        expected: list[tuple[Any, tuple[int, ...]]] = []
        expected += [(mean, (n,)) for mean, n in zip(self.means, widths, strict=True)]
        products = [*self.products.items(), *self.within.items()]
        expected += [(p, (widths[i], widths[j])) for (i, j), p in products]
        if (labels := self.labels) is not None:
            n_sets = len(labels)
            expected += [
                (self.counts, (n_sets,)),
                (labels.index, (n_sets,)),
                (labels.sets, (n_sets, len(labels.names))),
            ]
            for sums, n in zip(self.sums, widths, strict=True):
                expected += [(sums.values, (n_sets, n)), (sums.origin, (n,))]
        return (
            isinstance(self.single, bool)
            and all(type(n) is int and n >= 0 for n in (self.count, self.skipped, self.repeats))
            and all((i, i) in self.products for i in range(len(widths)))
            and all(a.shape == shape and a.dtype.kind in "bif" for a, shape in expected)
            and (labels is None or (labels.names.ndim == 1 and sparse.issparse(labels.sets)))
        )


def accumulate(
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    cross: bool,
    projections: Sequence[Projection | None] | None = None,
) -> Moments:
    """Read the rows once. `cross` asks for the products between views.

    A repeated item is read and multiplied once, with the mean of the rows that it stands beside.
    """
    projections = projections or [None] * len(views)
    function = partial(_accumulate, cross=cross, projections=projections)
    if not len(views[0]):
        empty = [Rows(np.zeros(view.shape), view.what) for view in views]
        return function(empty, labels, work)
    distributed = any(view.distributed for view in views)
    each_partition = partial(_compact, function) if distributed else function
    groups = item_groups(views, labels)
    if groups is None or groups.max() + 1 > (1 - MATERIAL) * len(groups):
        return reduce_partitions(each_partition, views, labels, work)
    if labels is not None:  # a group has one label set
        groups = np.unique(groups * (len(labels) + 1) + labels.index + 1, return_inverse=True)[1]

    def by_group(views: Sequence[Rows], order: np.ndarray) -> Moments:
        return function(
            views, None if labels is None else labels[order], work, groups=groups[order]
        )

    if not distributed:
        order = np.argsort(groups, kind="stable")
        together = [view.take(order) for view in views]
        if not any(view.scattered for view in together):
            return by_group(together, order)

    moments = reduce_partitions(each_partition, views, labels, work)
    counted = np.arange(len(groups)) if labels is None else np.flatnonzero(labels.index >= 0)
    size = SAMPLE_VALUES // max(256 if view.sparse else view.shape[1] for view in views)
    order = shuffled(counted, groups, np.random.default_rng(0))[: max(size, 2)]
    if len(order) and (part := by_group([_fetched(view, order) for view in views], order)).repeats:
        moments.repeats = len(counted) - len(np.unique(groups[counted]))
        moments.within = {k: v * (moments.repeats / part.repeats) for k, v in part.within.items()}
    return moments


def _compact(function: Callable[..., Moments], *args: Any) -> Moments:
    return function(*args).compact()


def _fetched(view: Rows, order: np.ndarray) -> Rows:
    """Some rows, read in the order in which they are stored and held here."""
    stored = view.take(np.sort(order)).by_item(Rows.load)
    return stored.take(order.argsort().argsort())


def _accumulate(
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    cross: bool,
    projections: Sequence[Projection | None],
    groups: np.ndarray | None = None,
) -> Moments:
    """If there are `groups`, the rows of each are together."""
    n_rows = len(views[0])
    reader = PairReader(views, projections, labels, groups)
    widths = [each.width for each in reader.views]
    pairs = [(i, i) for i in range(len(views))]
    pairs += combinations(range(len(views)), 2) if cross else []
    counts = np.zeros(0, np.int64) if labels is None else labels.counts
    _check_memory(widths, pairs, len(counts), work)
    products = {(i, j): np.zeros((widths[i], widths[j])) for i, j in pairs}
    within = {key: np.zeros_like(products[key]) for key in pairs if reader.vary(*key)}
    running = [RunningSums(reader.n_sets, width) for width in widths]

    def block_terms(rows: slice) -> list[Callable[[], Any]]:
        blocks, deviations, member = reader.read(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            factors = [Factor.of(block) for block in blocks]
            adders = [_adder(products[i, j], factors[i], factors[j]) for i, j in pairs]
            spreads = {i: Factor.of(part) for i, part in enumerate(deviations) if part is not None}
            for i, j in within if spreads else ():
                adders.append(_adder(within[i, j], spreads[i], spreads[j]))
        for sums, factor in zip(running, factors, strict=True):
            adders.append(partial(sums.add, member, factor.in_units(factor.values)))
        return adders

    def add(adders: list[Callable[[], Any]]) -> None:
        for adder in adders:
            adder()

    size = min(each.block_rows for each in reader.views)
    work.each(block_terms, split(n_rows, size), add, "Reading rows")

    count = n_rows if labels is None else int(counts.sum())
    sizes = np.array([count]) if labels is None else counts
    sums = [
        SetSums(by_set.result(), sizes, each.shift.astype(np.float64))
        for by_set, each in zip(running, reader.views, strict=True)
    ]
    gaps = [by_set.offset for by_set in sums]
    for key, product in within.items():
        products[key] += product
    _centre(products, gaps, count, views)
    return Moments(
        count=count,
        skipped=n_rows - count,
        means=[each.shift + gap for each, gap in zip(reader.views, gaps, strict=True)],
        products=products,
        labels=None
        if labels is None
        else replace(labels, index=np.arange(len(counts), dtype=np.int32)),
        counts=counts,
        sums=[by_set[:0] for by_set in sums] if labels is None else sums,
        single=any(each.dtype == np.float32 for each in reader.views),
        repeats=reader.repeats,
        within=within,
    )


def _centre(
    products: dict[tuple[int, int], np.ndarray],
    gaps: list[np.ndarray],
    count: int,
    views: Sequence[Rows],
) -> None:
    for (i, j), product in products.items():
        if not np.isfinite(product).all():
            raise ValueError(f"{views[i].what} has values whose squares overflow: rescale it.")
        products[i, j] = _plus_outer(product, -count * gaps[i], gaps[j])
    for i, gap in enumerate(gaps):
        # What centring leaves of a constant column that could not be shifted is rounding error.
        constant = np.diag(products[i, i]) < 5e-13 * count * gap**2
        products[i, i][constant] = products[i, i][:, constant] = 0


def _plus_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``matrix + outer(left, right)``, written over the matrix."""
    return dger(1.0, right, left, a=matrix.T, overwrite_a=True).T


def _adder(total: np.ndarray, a: Factor, b: Factor) -> Callable[[], Any]:
    """``total += aᵀ b``, made ready to call: one thread does all the adding."""
    if sparse.issparse(a.values) and sparse.issparse(b.values):
        return partial(add_product, total, a.values, b.values)
    return partial(np.add, total, a.times(b), total)


def _check_memory(widths: list[int], pairs: list[tuple[int, int]], n_sets: int, work: Work) -> None:
    copies = 3 + min(resolve_threads(work.n_threads), 8)
    values = copies * sum(widths[i] * widths[j] for i, j in pairs) + 2 * n_sets * sum(widths)
    require_memory(
        8 * values,
        f"Fitting on {' + '.join(f'{width:,}' for width in widths)} features"
        + (f" and {n_sets:,} distinct label sets" if n_sets else ""),
        "Use fewer features or labels.",
    )
