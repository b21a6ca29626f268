"""A whole fit: whitening, the start, Algorithm 1, and the encoders for new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xmodal._core.copies import numbered
from xmodal._core.groups import distinct_pairs
from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.mpdl import pacing
from xmodal._solvers.mpdl.algorithm import Progress, learn, starts_afresh
from xmodal._solvers.mpdl.checkpoint import Checkpoint
from xmodal._solvers.mpdl.coordinates import Coordinates, WhitenedRows, held_width
from xmodal._solvers.mpdl.dictionaries import first_dictionaries
from xmodal._solvers.mpdl.encoders import choose_tie, regression_encoders, tied
from xmodal._solvers.mpdl.graph import neighbour_graph, no_graph, stack
from xmodal._solvers.mpdl.pairs import Partition, PartitionInput, TrainingPairs
from xmodal._solvers.mpdl.ridges import Choice, choose
from xmodal._solvers.mpdl.settings import DEFAULT_ATOMS, MPDLSettings
from xmodal._solvers.mpdl.whitening import WhitenedSpace, normalize, whiten
from xmodal._solvers.summary import Summary

#: The groups that k-means looks for when pacing by loss.
DEFAULT_GROUPS = 10
#: More code values than this are held in float32, whatever the input.
DOUBLE_VALUES = 1 << 24
#: The arrays of codes that every partition keeps, and those that one has during its code step.
KEPT_COPIES, STEP_COPIES = 2, 6


@dataclass(frozen=True)
class Solution:
    """A fitted model, on the axes of the features.

    A row's ``(x − mean) @ weights`` is its predicted code, or for the lasso encoder its products
    with the atoms. `zero_shares` is the share of all-zero codes in each view.
    """

    choice: Choice
    means: list[np.ndarray]
    weights: list[np.ndarray]
    dictionaries: list[np.ndarray]
    selected: np.ndarray
    zero_shares: np.ndarray
    history: list[dict[str, Any]]
    paced_to_end: bool


def fit(
    views: Sequence[Rows],
    groups: np.ndarray | None,
    settings: MPDLSettings,
    checkpoint: Checkpoint,
    work: Work,
) -> Solution:
    """Train on each distinct pair once. A copy is selected if its original is."""
    settings = checkpoint.claim(views, groups, settings, work)
    if settings.version == 1:
        views = [view.with_index(None) for view in views]
    if (kept := distinct_pairs(views)) is None:
        found = _stages(views, groups, settings, checkpoint, work)
    else:
        distinct = [_ready(view.take(kept)) for view in views]
        found = _stages(
            distinct, groups if groups is None else groups[kept], settings, checkpoint, work
        )
        originals = numbered(*(np.asarray(view.index) for view in views))
        found = replace(found, selected=found.selected[originals])
    checkpoint.remove()
    return found


def _stages(
    views: Sequence[Rows],
    groups: np.ndarray | None,
    settings: MPDLSettings,
    checkpoint: Checkpoint,
    work: Work,
) -> Solution:
    """Pairs that pacing by agreement leaves out are then taken out of the data.

    They have shaped the whitening, the ridges and the graph too, so the remaining rounds start
    afresh without them.
    """
    found = _stage(TrainingPairs(views, groups, settings, work), checkpoint)
    if starts_afresh(found.history, len(views[0]), settings):
        done, kept = found.history, found.selected
        del found
        settings = replace(settings, pace=None, max_iter=settings.max_iter - len(done))
        views = [_ready(view.where(kept)) for view in views]
        found = _stage(TrainingPairs(views, None, settings, work), checkpoint)
        later = [entry | {"round": len(done) + entry["round"]} for entry in found.history]
        found = replace(found, selected=kept, history=done + later)
    return found


def _stage(raw: TrainingPairs, checkpoint: Checkpoint) -> Solution:
    settings, work = raw.settings, raw.work
    check_memory(raw.views, settings.n_components or 1)
    choice = replace(choose(raw), tie=choose_tie(raw.views, settings))
    if settings.keep == "auto":
        settings = replace(settings, keep=choice.matched)
    views = [
        _ready(v.map(normalize, sparse=v.sparse))
        if settings.normalizes(v.shape[1], choice.standardize)
        else v
        for v in raw.views
    ]
    summary, views, spaces = whiten(
        views, choice.standardize, choice.ridges, work, cross=settings.init == "spectral"
    )
    pairs = TrainingPairs(views, raw.groups, settings, work)
    ranks = [len(space.gains) for space in spaces]
    # Few pairs of aligned views lose more by every direction that is left out.
    usual = 2 * DEFAULT_ATOMS if choice.tie else DEFAULT_ATOMS
    wanted = settings.n_components or min(usual, sorted(ranks)[-2])
    n_atoms = min(wanted, sum(ranks), pairs.n_rows - 1)
    dtype, copies = _code_type(pairs, n_atoms), KEPT_COPIES + STEP_COPIES // pairs.n_partitions
    check_memory(views, n_atoms, dtype.itemsize, min(copies, STEP_COPIES))
    dictionaries = first_dictionaries(pairs, summary, spaces, n_atoms)
    pairs.coordinates = [Coordinates(*both, n_atoms) for both in zip(views, spaces, strict=True)]
    pairs.step(_whiten, pairs.coordinates, n_atoms, dtype, title="Whitening")
    sizes = _find_groups(pairs)
    progress = checkpoint.restore(pairs)
    linked = progress is not None or not settings.beta
    pairs.step(_connect, sizes, None if linked else settings, title="Finding neighbours")
    progress = progress or Progress(dictionaries, pacing=settings.pace is not None)
    with work.bar("Learning", None) as step:

        def after_round() -> None:
            checkpoint.save(pairs, progress)
            step()

        learn(pairs, progress, after_round)
    return _solution(pairs, progress, summary, spaces, choice)


def _ready(view: Rows) -> Rows:
    """Sparse rows are small, and slow to make again in each round."""
    return view.held() if view.sparse else view


def _whiten(
    source: PartitionInput, coordinates: list[Coordinates], n_atoms: int, dtype: Any, work: Work
) -> tuple[Partition, int]:
    """A partition with no pair selected, no edges and codes of zeros."""
    n_views, n = len(source.views), len(source.views[0])
    each = zip(source.views, coordinates, strict=True)
    state = Partition(
        offset=source.offset,
        features=[WhitenedRows(view, own, dtype, work) for view, own in each],
        groups=np.zeros(n, np.int32) if source.groups is None else source.groups,
        sizes=np.ones(n),
        items=source.items,
        graph=no_graph(n_views * n, dtype),
        selected=np.zeros(n, np.uint8),
        codes=np.zeros((n_views, n, n_atoms), dtype),
    )
    return state, 0


def _find_groups(pairs: TrainingPairs) -> np.ndarray:
    """Put the pairs in groups, unless they came with some. Returns the groups' sizes."""
    settings, centres = pairs.settings, None
    count = settings.n_groups or (DEFAULT_GROUPS if settings.pace == "loss" else 1)
    if pairs.groups is not None:
        count = int(pairs.groups.max()) + 1
    elif settings.pace and count > 1:
        centres = pacing.find_centres(pairs, count)

    def assign(state: Partition, work: Work) -> tuple[Partition, np.ndarray]:
        if centres is not None:
            state = replace(state, groups=pacing.nearest_centres(state, centres, work))
        return state, np.bincount(state.groups, minlength=count)

    return pairs.step(assign)


def _connect(
    state: Partition, sizes: np.ndarray, settings: MPDLSettings | None, work: Work
) -> tuple[Partition, int]:
    """Note the groups' sizes. With `settings`, link each row to its neighbours in the partition."""
    if settings:
        k, method = settings.n_neighbors, settings.neighbors
        graphs = [neighbour_graph(f.leading, k, method, work, state.items) for f in state.features]
        state = replace(state, graph=stack(graphs, state.codes.dtype))
    features = [each.trimmed() for each in state.features]
    return replace(state, features=features, sizes=sizes[state.groups].astype(np.float64)), 0


def _code_type(pairs: TrainingPairs, n_atoms: int) -> np.dtype:
    double = all(view.dtype == np.float64 for view in pairs.views)
    small = len(pairs.views) * pairs.n_rows * n_atoms <= DOUBLE_VALUES
    return np.dtype(np.float64 if double and small else np.float32)


def check_memory(
    views: Sequence[Rows], n_atoms: int, itemsize: int = 4, copies: int = KEPT_COPIES
) -> None:
    """Refuse a fit in this process whose codes and whitened rows cannot be held."""
    if any(view.distributed for view in views):
        return
    n_rows = len(views[0])
    n_atoms = min(n_atoms, n_rows, sum(view.shape[1] for view in views))
    held = sum(held_width(n_rows, view.shape[1], n_atoms) for view in views)
    require_memory(
        n_rows * (copies * len(views) * n_atoms + held) * itemsize,
        f"MPDL on {n_rows:,} pairs",
        "Use fewer pairs or components, or pass Dask arrays.",
    )


def _solution(
    pairs: TrainingPairs,
    progress: Progress,
    summary: Summary,
    spaces: list[WhitenedSpace],
    choice: Choice,
) -> Solution:
    settings, dictionaries = pairs.settings, progress.dictionaries
    encoders = regression_encoders(pairs) if settings.encoder == "regression" else dictionaries
    zeros = pairs.ask(_count_zero_codes, dictionaries, settings)
    weights, atoms = [], []
    for i, (view, space) in enumerate(zip(summary.views, spaces, strict=True)):
        axes, scales = view.axes[1], np.where(view.scales > 0, view.scales, 1)
        weights.append(np.ascontiguousarray(view.lift(axes @ (encoders[i] * space.gains).T)))
        atoms.append(np.ascontiguousarray(view.lift(axes @ dictionaries[i].T).T / scales))
    return Solution(
        choice=choice,
        means=[view.mean for view in summary.views],
        weights=tied(weights, summary, choice.tie),
        dictionaries=atoms,
        selected=np.concatenate(pairs.ask(lambda state, work: [state.selected.astype(bool)])),
        zero_shares=zeros / progress.history[-1]["n_selected"],
        history=progress.history,
        paced_to_end=not progress.pacing,
    )


def _count_zero_codes(
    state: Partition, dictionaries: list[np.ndarray], settings: MPDLSettings, work: Work
) -> np.ndarray:
    if settings.encoder == "lasso":
        zero = np.abs(state.project(dictionaries, work)).max(axis=2) <= settings.alpha / 2
    else:
        zero = ~state.codes.any(axis=2)
    return (zero & state.selected.astype(bool)).sum(axis=1)
