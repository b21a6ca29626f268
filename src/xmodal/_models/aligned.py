"""A warning for models that train from scratch on views that are aligned already."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xmodal._core.groups import item_groups
from xmodal._core.rows import Rows
from xmodal._solvers.alignment import are_aligned, share_found
from xmodal._validation.thresholds import MIN_GROUPS

if TYPE_CHECKING:
    from xmodal._models.base import Model

#: With this many items per feature, a model can learn for itself what the views already share.
ITEMS_A_FEATURE = 10
#: Aligned views that rank a smaller share of a sample's pairs first leave much to be learned.
WELL_FOUND = 0.5


def warn_if_worse(model: "Model", views: Sequence[Rows]) -> None:
    """Say that a fit has too few items to match the plain cosine. It costs a test on a sample.

    A model that needs labels looks for topics, which the cosine of pairs says nothing about.
    """
    if not are_aligned(views):
        return
    groups = item_groups(views)
    n_items = len(views[0]) if groups is None else len(np.unique(groups))
    if n_items >= MIN_GROUPS and (
        model.__sklearn_tags__().target_tags.required
        or n_items >= ITEMS_A_FEATURE * views[0].shape[1]
        or share_found(views) < WELL_FOUND
    ):
        return
    warnings.warn(
        f"The views are aligned already. {type(model).__name__} starts from nothing, and "
        f"{n_items:,} items are too few for it to learn as much. Compare the rows by cosine as "
        "they are, or use Contrastive or AutoModel, which change them only for the better.",
        stacklevel=5,
    )
