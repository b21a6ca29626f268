"""Fitting the winner on all the rows."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from xmodal._core.groups import item_groups
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._models.auto.candidates import Recipe
from xmodal._models.auto.sample import landmarks_for, values_a_row
from xmodal._models.pipeline import ViewPipeline
from xmodal._solvers.contrastive.algorithm import USUAL_STRENGTH
from xmodal._solvers.scaling import Columns

MIN_LANDMARKS = 256
#: The landmarks of all views together, where CCA solves for more than two at once.
JOINT_LANDMARKS = 3072
#: Landmarks are halved while a map would take more arithmetic than this, down to 512, or while
#: they would hold more values.
MAX_OPERATIONS, MAX_VALUES = 3e12, 1 << 24


def refit(
    recipe: Recipe,
    views: Mapping[str, Rows],
    columns: Sequence[Columns],
    labels: Labels | None,
    most_landmarks: int,
    seed: int,
    work: Work,
) -> ViewPipeline:
    """The recipe as a fitted pipeline. Large views are mapped block by block, never whole."""
    if recipe.model == "CCA" and len(views) > 2:
        most_landmarks = min(most_landmarks, max(JOINT_LANDMARKS // len(views), MIN_LANDMARKS // 2))
    maps: dict[str | int, object] = {}
    widths = []
    for i, (view, stats) in enumerate(zip(views.values(), columns, strict=True)):
        items = view.distinct()[0]
        count = min(_affordable(items, stats, most_landmarks), len(items))
        maps[i] = recipe.features[i].build(count, seed, work)
        linear = recipe.features[i].kernel == "linear"
        widths.append(int(np.count_nonzero(stats.variances)) if linear else count)
    groups = item_groups(list(views.values()), labels)
    n_groups = len(view) if groups is None else groups.max() + 1
    pipeline = ViewPipeline(maps, recipe.build(n_groups, widths, seed, work))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "n_components=.* is more than the rank")
        pipeline.fit(views, labels)
    _narrow(pipeline)
    return pipeline


def fit_contrastive(
    recipe: Recipe, views: Mapping[str, Rows], seed: int, work: Work
) -> tuple[ViewPipeline, list[Any]]:
    """The recipe as a fitted pipeline, and the folds on which it validated itself."""
    pipeline = ViewPipeline({}, recipe.build(0, (), seed, work))
    # Its passes are judged with hubs corrected, though the correction is left to the final.
    model = clone(pipeline.model).set_params(hubs=USUAL_STRENGTH, bank_size=1)
    with pipeline._fitting(views, None), model._fitting(views, None) as (rows, _):
        folds = model._fit_validated(rows, None)
        model.hubs_, model._hubs_ = 0.0, None
        pipeline.transformers_, pipeline.model_ = (
            {},
            model.set_params(**pipeline.model.get_params()),
        )
    return pipeline, folds


def _affordable(view: Rows, columns: Columns, most: int) -> int:
    count, values = landmarks_for(view, most), values_a_row(view, columns)
    while count > 512 and len(view) * count * (3 * count + 10 * values) > MAX_OPERATIONS:
        count //= 2
    return min(count, max(int(MAX_VALUES / values), MIN_LANDMARKS))


def _narrow(pipeline: ViewPipeline) -> None:
    """Keep only the directions of each map that the model reads.

    The embeddings stay the same, but need no landmarks × landmarks matrix to store or multiply by.
    """
    model = pipeline.model_
    for i, name in enumerate(pipeline.view_names_):
        kernel_map = pipeline.transformers_[name]
        if kernel_map.kernel_ == "linear":
            continue
        basis, model.weights_[i] = np.linalg.qr(model.weights_[i])
        model.means_[i] = model.means_[i] @ basis
        kernel_map._mixing_ = kernel_map._mixing_ @ basis
        kernel_map.n_components_ = basis.shape[1]
        model.n_features_ = tuple(len(weights) for weights in model.weights_)
