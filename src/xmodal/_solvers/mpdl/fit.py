"""A whole fit: whitening, the start, the rounds, and the encoders for new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.mpdl import partition, start, steps, tuning
from xmodal._solvers.mpdl.checkpoint import Checkpoint
from xmodal._solvers.mpdl.features import held_width
from xmodal._solvers.mpdl.rounds import Progress, Trainer
from xmodal._solvers.mpdl.runner import Runner, make_runner
from xmodal._solvers.mpdl.settings import DEFAULT_ATOMS, Settings
from xmodal._solvers.mpdl.space import Space, whiten
from xmodal._solvers.mpdl.tuning import Choice
from xmodal._solvers.mpdl.views import scaled, subset
from xmodal._solvers.summary import Summary

#: The groups that k-means looks for when pacing by loss.
DEFAULT_GROUPS = 10
#: More code values than this are held in float32, whatever the input.
DOUBLE_VALUES = 1 << 24
#: The arrays of codes that are alive at once during the code step.
CODE_COPIES = 6


@dataclass(frozen=True)
class Result:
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
    settings: Settings,
    checkpoint: Checkpoint | None,
    work: Work,
) -> Result:
    """Train. Pairs that pacing by agreement leaves out are then taken out of the data.

    They have shaped the whitening, the ridges and the graph too, so the remaining rounds start
    afresh without them.
    """
    if checkpoint:
        settings = checkpoint.claim(views, groups, settings, work)
    result = _stage(1, views, groups, settings, checkpoint, work)
    if _starts_afresh(result.history, len(views[0]), settings):
        done, kept = result.history, result.selected
        del result
        settings = replace(settings, pace=None, max_iter=settings.max_iter - len(done))
        result = _stage(2, [subset(view, kept) for view in views], None, settings, checkpoint, work)
        later = [entry | {"round": len(done) + entry["round"]} for entry in result.history]
        result = replace(result, selected=kept, history=done + later)
    if checkpoint:
        checkpoint.remove()
    return result


def _starts_afresh(history: list[dict[str, Any]], n_rows: int, settings: Settings) -> bool:
    """Whether pairs were left out for disagreeing, with rounds and enough pairs to go on."""
    return (
        settings.pace == "agreement"
        and len(history) < settings.max_iter
        and (settings.n_components or DEFAULT_ATOMS) < history[-1]["n_selected"] < n_rows
    )


def _stage(
    number: int,
    views: Sequence[Rows],
    groups: np.ndarray | None,
    settings: Settings,
    checkpoint: Checkpoint | None,
    work: Work,
) -> Result:
    n_rows = len(views[0])
    _check_memory(views, settings.n_components or 1)
    choice = _choose(views, settings, work)
    if settings.keep == "auto":
        settings = replace(settings, keep=choice.matched)
    views = scaled(views, choice.standardize, settings)
    summary, views, spaces = whiten(
        views, choice.standardize, choice.ridges, work, cross=settings.init == "spectral"
    )
    runner = make_runner(views, groups, work)
    layout, dictionaries = _begin(runner, views, groups, summary, spaces, settings)
    trainer = Trainer(runner, spaces, n_rows, settings, work)
    sizes = runner.step(partition.prepare, layout)
    progress = checkpoint.restore(number, trainer, sizes) if checkpoint else None
    if progress is None:
        runner.step(partition.connect, sizes, settings)
        progress = Progress(dictionaries, pacing=settings.pace is not None)
    history = progress.history
    with work.bar("Learning", None) as step:
        while len(history) < settings.max_iter and not progress.converged:
            if history and not progress.pacing and _starts_afresh(history, n_rows, settings):
                break
            trainer.advance(progress)
            if checkpoint:
                checkpoint.save(number, trainer, progress)
            step()
    return _result(trainer, progress, summary, choice)


def _choose(views: Sequence[Rows], settings: Settings, work: Work) -> Choice:
    if "auto" not in (settings.standardize, settings.ridge, settings.pace and settings.keep):
        return Choice(settings.standardize, settings.ridge)
    then = partial(tuning.choose, [view.what for view in views], len(views[0]), settings)
    return _on_sample(make_runner(views, None, work), views, tuning.SAMPLE_ROWS, then)


def _on_sample(runner: Runner, views: Sequence[Rows], most: int, then: Callable[..., Any]) -> Any:
    return runner.ask(start.take_sample, start.sample_rows(views, most), then=then)


def _begin(
    runner: Runner,
    views: Sequence[Rows],
    groups: np.ndarray | None,
    summary: Summary,
    spaces: list[Space],
    settings: Settings,
) -> tuple[partition.Layout, list[np.ndarray]]:
    n_rows, ranks = len(views[0]), [len(space.gains) for space in spaces]
    wanted = settings.n_components or min(DEFAULT_ATOMS, sorted(ranks)[-2])
    n_atoms = min(wanted, sum(ranks), n_rows - 1)
    _check_memory(views, n_atoms)
    n_groups = settings.n_groups or (DEFAULT_GROUPS if settings.pace == "loss" else 1)
    centres = None
    if groups is None and settings.pace and n_groups > 1:
        then = partial(start.find_centres, spaces, n_groups, settings.seed)
        centres = _on_sample(runner, views, start.GROUP_ROWS, then)
    layout = partition.Layout(
        spaces=spaces,
        n_held=[held_width(n_rows, rank, n_atoms) for rank in ranks],
        n_atoms=n_atoms,
        dtype=_code_type(views, n_atoms),
        centres=centres,
        n_groups=n_groups if groups is None else int(groups.max()) + 1,
    )
    if settings.init == "spectral":
        return layout, start.spectral_atoms(summary, spaces, n_atoms)
    most = min(start.SAMPLE_ROWS, start.SAMPLE_VALUES // max(ranks))
    learn = partial(start.learned_atoms, spaces, n_atoms, settings)
    return layout, _on_sample(runner, views, most, learn)


def _code_type(views: Sequence[Rows], n_atoms: int) -> np.dtype:
    double = all(view.dtype == np.float64 for view in views)
    small = len(views) * len(views[0]) * n_atoms <= DOUBLE_VALUES
    return np.dtype(np.float64 if double and small else np.float32)


def _check_memory(views: Sequence[Rows], n_atoms: int) -> None:
    n_rows = len(views[0])
    n_atoms = min(n_atoms, n_rows, sum(view.shape[1] for view in views))
    if not any(view.distributed for view in views):
        held = sum(held_width(n_rows, view.shape[1], n_atoms) for view in views)
        values = n_rows * (CODE_COPIES * len(views) * n_atoms + held)
        require_memory(
            values * _code_type(views, n_atoms).itemsize,
            f"MPDL on {n_rows:,} pairs",
            "Use fewer pairs or components, or pass Dask arrays.",
        )


def _result(trainer: Trainer, progress: Progress, summary: Summary, choice: Choice) -> Result:
    settings, dictionaries = trainer.settings, progress.dictionaries
    encoders = trainer.regression(progress) if settings.encoder == "regression" else dictionaries
    parts, zeros = trainer.runner.ask(steps.outcome, dictionaries, settings)
    weights, atoms = [], []
    for i, (view, space) in enumerate(zip(summary.views, trainer.spaces, strict=True)):
        axes, scales = view.axes[1], np.where(view.scales > 0, view.scales, 1)
        weights.append(np.ascontiguousarray(view.lift(axes @ (encoders[i] * space.gains).T)))
        atoms.append(np.ascontiguousarray(view.lift(axes @ dictionaries[i].T).T / scales))
    return Result(
        choice=choice,
        means=[view.mean for view in summary.views],
        weights=weights,
        dictionaries=atoms,
        selected=np.concatenate(parts),
        zero_shares=zeros / progress.history[-1]["n_selected"],
        history=progress.history,
        paced_to_end=not progress.pacing,
    )
