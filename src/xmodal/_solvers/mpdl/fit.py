"""Algorithm 1 of the paper. All that is here sees statistics only, never rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.mpdl import partition, start, tuning
from xmodal._solvers.mpdl.features import N_LEADING, Space, is_held
from xmodal._solvers.mpdl.pace import threshold
from xmodal._solvers.mpdl.runner import Runner, make_runner
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.summary import summarize

#: The most atoms when their number is not given.
DEFAULT_ATOMS = 32
#: The groups that k-means looks for when pacing by loss.
DEFAULT_GROUPS = 10
#: The scores that each of several partitions reports for setting μ.
SKETCH_POINTS = 1024


@dataclass
class Progress:
    dictionaries: list[np.ndarray]
    mu: float = 0.0
    pacing: bool = True
    history: list[dict[str, Any]] = field(default_factory=list)


def fit(views: Sequence[Rows], groups: np.ndarray | None, settings: Settings, work: Work) -> Any:
    n = len(views[0])
    sample = start.sample_rows(views)
    standardize, ridges = settings.standardize, settings.ridge
    if standardize == "auto" or ridges == "auto":
        choose = partial(tuning.choose, [view.what for view in views], n, settings)
        standardize, ridges = make_runner(views, None, work).ask(
            start.take_sample, sample, then=choose
        )
    views = tuning.scaled_views(views, standardize, settings)
    summary = summarize(
        views, None, work, cross=settings.init == "spectral", standardize=standardize
    )
    spaces = [Space.of(view, ridge) for view, ridge in zip(summary.views, ridges, strict=True)]
    ranks = [len(space.gains) for space in spaces]
    n_atoms = min(settings.n_components or min(DEFAULT_ATOMS, sorted(ranks)[-2]), sum(ranks), n - 1)
    dtype = min((view.dtype for view in views), key=lambda dtype: dtype.itemsize)
    runner = make_runner(views, groups, work)
    n_groups = settings.n_groups or (DEFAULT_GROUPS if settings.pace == "loss" else 1)
    if groups is not None or settings.pace is None:
        n_groups = 1
    begin = partial(start.from_sample, spaces, n_atoms, n_groups, settings)
    dictionaries, centres = runner.ask(start.take_sample, sample, then=begin)
    dictionaries = dictionaries or start.spectral_atoms(summary, spaces, n_atoms)
    held = [is_held(n, rank, n_atoms) for rank in ranks]
    n_groups = n_groups if groups is None else groups.max() + 1
    sizes = runner.step(partition.prepare, spaces, held, n_atoms, dtype, centres, n_groups)
    runner.step(partition.connect, sizes, settings)
    progress = Progress(dictionaries, pacing=settings.pace is not None)
    points = SKETCH_POINTS if runner.n_partitions > 1 else n
    history = progress.history
    for round_ in range(settings.max_iter):
        if progress.pacing:
            sketches = runner.step(partition.judge, dictionaries, settings, points)
            progress.mu, final = threshold(round_, progress.mu, sketches, settings)
        totals, *products = runner.step(partition.learn, dictionaries, progress.mu, settings)
        l1, graph, coupling, squares, share, count, changed, steps = totals.tolist()
        grams, crosses = products[::2], products[1::2]
        updates = [update_dictionary(*a) for a in zip(dictionaries, grams, crosses, strict=True)]
        dictionaries = [d for d, _ in updates]
        error = squares + sum(
            np.vdot(d, g @ d - 2 * c) for d, g, c in zip(dictionaries, grams, crosses)
        )
        unused = np.flatnonzero(np.any([u for _, u in updates], axis=0))
        if len(unused):
            worst = runner.ask(partition.propose_atoms, dictionaries, len(unused))
            dictionaries = [d.copy() for d in dictionaries]
            for d, (_, idle), atoms in zip(dictionaries, updates, worst.atoms):
                places = unused[: len(atoms)]
                d[places[idle[places]]] = atoms[idle[places]]
        terms = dict(
            reconstruction=float(error),
            sparsity=settings.alpha * l1,
            graph=settings.beta * graph,
            coupling=settings.gamma * coupling,
            pacing=-progress.mu * share,
        )
        history.append(
            dict(
                round=round_ + 1,
                objective=sum(terms.values()),
                **terms,
                mu=progress.mu,
                n_selected=int(count),
                changed=changed,
                steps=steps,
            )
        )
        if progress.pacing:
            progress.pacing = not (
                final and (settings.keep == 1 or round_ >= settings.pace_rounds + EXTRA)
            )
        elif round_ and history[-2]["objective"] - history[-1]["objective"] <= settings.tol * (
            history[-1]["objective"] - terms["pacing"]
        ):
            break
    selected, zeros = runner.ask(partition.outcome)
    selected = np.concatenate(selected)
    if settings.encoder == "regression":
        maps = []
        for space, product in zip(spaces, runner.ask(partition.encoder_products)):
            r = len(space.gains)
            maps.append(
                np.linalg.solve(
                    product[:r] + np.diag(RR * selected.sum() * (space.penalty + 1e-9)),
                    product[r:].T,
                )
            )
    else:
        maps = [d.T for d in dictionaries]
    return dict(
        spaces=spaces,
        maps=maps,
        dictionaries=dictionaries,
        history=history,
        selected=selected,
        zeros=zeros,
        standardize=standardize,
        ridges=ridges,
        summary=summary,
        normalized=[tuning.normalizes(v.shape[1], standardize, settings) for v in views],
    )


EXTRA = 3
RR = 1
