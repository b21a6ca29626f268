"""Local group-based consistent feature learning."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from xmodal._core.blocks import sum_blocks
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_int
from xmodal._core.rows import Matrix, block_rows
from xmodal._solvers.linalg import Scaling, label_vectors, project
from xmodal._solvers.ridges import Penalty, check_each, check_penalty, for_each_view
from xmodal._solvers.summary import Summary
from xmodal.baselines._group_lasso import start_regressions
from xmodal.baselines._supervised import SummaryWithRows, SupervisedLinearModel

#: The mean of the relaxed labels, and each view's covariance with them.
Targets = tuple[np.ndarray, list[np.ndarray]]


class LGCFL(SupervisedLinearModel):
    """Local group-based consistent feature learning, after the outline of Kang et al. (2015).

    Supervised, for two or more views. Each view X is regressed on relaxed labels T, which may
    rise where an item has a label and fall below 0 where it has not. An item is embedded
    as XW, its centred predictions. W, b and T lower::

        Σ_views (‖XW + b − T‖² / 2n + alpha Σ_groups ‖W[group]‖)

    Parameters
    ----------
    alpha : "auto", float or one float per view, default "auto"
        Selects groups. "auto" matches the ridge that generalised cross-validation prefers.
    group_size : int or one int per view, default 1
        This many consecutive features form a group, such as those of one block of an image. A view
        of over 5,000 features is reduced first. Selection is then among the reduced coordinates,
        and this must be 1.
    slack : {"sets", "rows"}, default "sets"
        Whether rows with the same label set share their relaxed labels. "rows" is the authors'
        form. It reads the rows in every round, and so has no `partial_fit`.
    max_iter : int, default 5
        Rounds, from a ridge regression.
    unit_labels, standardize, n_threads, verbose
        As in `MLCCA`.

    Attributes
    ----------
    alphas_ : array of shape (n_views,)
        The penalty that was used for each view.
    """

    _saved = "alphas_"
    _needs_cross = False
    _selects_features = _predicts_labels = True

    def __init__(
        self,
        *,
        alpha: Penalty = "auto",
        group_size: int | Sequence[int] = 1,
        slack: Literal["sets", "rows"] = "sets",
        max_iter: int = 5,
        unit_labels: bool = True,
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.group_size = group_size
        self.slack = slack
        self.max_iter = max_iter
        self.unit_labels = unit_labels
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def _rereading_setting(self) -> str | None:
        return "slack='rows'" if self.slack == "rows" else None

    def _check_params(self) -> None:
        super()._check_params()
        check_penalty("alpha", self.alpha, positive=True)
        check_each("group_size", self.group_size, check_int)
        check_choice("slack", self.slack, ("sets", "rows"))
        check_int("max_iter", self.max_iter)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        for size, summarized in zip(
            for_each_view("group_size", self.group_size, summary), summary.views, strict=True
        ):
            if size > 1 and len(summarized.covariance) != len(summarized.mean):
                raise ValueError(
                    f"A view of {len(summarized.mean):,} features is too wide to keep them "
                    "apart, so they cannot be grouped. Use group_size=1."
                )
        labels = label_vectors(summary.sets, unit=self.unit_labels)
        views = start_regressions(summary, labels, self.alpha, self.group_size)
        intercept = labels.T @ summary.counts / summary.count
        relax = self._relax_sets if self.slack == "sets" else self._relax_rows
        with self._work.bar("LGCFL", self.max_iter) as advance:
            for _ in range(self.max_iter):
                shares = [view.weights / len(views) for view in views]
                intercept, targets = relax(summary, shares, intercept)
                for view, target in zip(views, targets, strict=True):
                    view.step(target)
                advance()
        self.alphas_ = np.array([view.alpha for view in views])
        return [view.weights for view in views]

    def _relax_sets(self, summary: Summary, weights: list[np.ndarray], bias: np.ndarray) -> Targets:
        totals = sum(view.sums.times(w) for view, w in zip(summary.views, weights, strict=True))
        predictions = totals / summary.counts[:, None] + bias
        relaxed = _relaxed(predictions, summary.sets, self.unit_labels) / summary.count
        return summary.counts @ relaxed, [view.sums.combined(relaxed).T for view in summary.views]

    def _relax_rows(self, summary: Summary, weights: list[np.ndarray], bias: np.ndarray) -> Targets:
        assert isinstance(summary, SummaryWithRows)
        views, rows, n, unit = summary.views, summary.rows, summary.count, self.unit_labels
        means = [view.mean for view in views]
        raw = [view.lift(w) for view, w in zip(views, weights, strict=True)]

        def terms(blocks: list[Matrix], labels: Labels | None) -> list[np.ndarray]:
            assert labels is not None
            predictions = sum(map(project, blocks, means, raw)) + bias
            relaxed = _relaxed(predictions, labels.matrix(), unit) / n
            relaxed[labels.index < 0] = 0
            total = relaxed.sum(axis=0)
            return [total] + [
                block.T @ relaxed - np.outer(mean, total)
                if sparse.issparse(block)
                else (block - mean).T @ relaxed
                for block, mean in zip(blocks, means, strict=True)
            ]

        size = block_rows(max(len(bias), *(1 if v.sparse else v.shape[1] for v in rows)))
        total, *products = sum_blocks(terms, rows, summary.labels, self._work, size=size)
        return total, [
            view.lift(np.eye(len(view.covariance))).T @ product
            for view, product in zip(views, products, strict=True)
        ]


def _relaxed(predictions: np.ndarray, sets: Any, unit: bool) -> np.ndarray:
    """The labels, moved to the predictions wherever those err on the safe side."""
    labels = label_vectors(sets, unit=unit).toarray()
    return np.where(labels > 0, np.maximum(predictions, labels), np.minimum(predictions, 0))
