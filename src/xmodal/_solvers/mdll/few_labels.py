"""MDLL where many pairs have no label. ψ is then a weighted sum of three terms.

- **Pairs.** Every pair is similar to itself, labelled or not. Alone, this term gives ridge CCA.
- **Shared labels.** The two layers run on the labelled items' embeddings in that CCA space. Few
  labels are enough there, because CCA on all the pairs has removed most of the noise.
- **Direct labels.** The two layers run on the labelled items' features, as with full labels.

The weights are chosen by validation on the labelled pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from xmodal._core.copies import first_rows
from xmodal._core.groups import complete
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL, Work
from xmodal._solvers.linalg import Scaling, fix_signs, principal_axes
from xmodal._solvers.mdll.balance import HeldTerms, choose_weights
from xmodal._solvers.mdll.sample import LabelledSample
from xmodal._solvers.moments import Moments, accumulate
from xmodal._solvers.ridges import pair_ridges
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary, from_moments, from_totals, reduced
from xmodal._solvers.totals import Totals
from xmodal._solvers.wide import Reduction
from xmodal._validation.balance import other_examples
from xmodal._validation.folds import make_folds

#: The pairs' term has the components and the weighting of the default CCA.
PAIR_COMPONENTS, PAIR_WEIGHTING = 64, 1.5
#: If the validation sample is less than this share of the pairs, one CCA serves all the folds.
SMALL_SAMPLE = 0.1

#: For each view, the weights that act on its centred rows.
Term = list[np.ndarray]


@dataclass
class FewLabels:
    """The three terms of ψ, computed from sums over the rows and in those sums' coordinates.

    Attributes
    ----------
    totals : Totals
        With unlabelled pairs, and the products between the views of the labelled ones.
    sample : LabelledSample
    subjects, scalings : one per view
    """

    totals: Totals
    sample: LabelledSample
    subjects: Sequence[str]
    scalings: Sequence[Scaling]

    def __post_init__(self) -> None:
        assert self.totals.unlabelled is not None
        self.pairs = self.totals.unlabelled + self.totals.pairs
        self.everything = [self.totals.unlabelled.only(i) + self.totals.view(i) for i in range(2)]

    def labelled(self, totals: Totals) -> Summary:
        """The summary of the labelled rows."""
        return from_totals(totals, self.subjects, standardize=self.scalings)

    def solve(
        self, layers: Callable[[Summary], Term], direct: Term, pair_weight: float | None, width: int
    ) -> tuple[Term, np.ndarray]:
        """Each view's projection, with at most `width` columns, and the three terms' weights.

        `layers` gives MDLL's directions for a summary, and `direct` is its term for all the labels.
        """
        of_pairs = self._pair_term(self.pairs)
        terms = [of_pairs, self._shared_term(layers, self.totals, of_pairs), self._unit(direct)]
        labelled, independent = self.totals.completed()
        assert labelled.labels is not None and self.totals.unlabelled is not None
        rows = labelled.labels[np.repeat(labelled.labels.index, labelled.counts)]
        # A photo's five captions are one example.
        examples = (other_examples(rows) + 1) * min(independent) / labelled.count - 1
        share = labelled.count / (labelled.count + self.totals.unlabelled.count)
        weights = choose_weights(self._held_terms(layers), examples, share, pair_weight)
        joined = [
            np.hstack([root * term[i] for root, term in zip(np.sqrt(weights), terms, strict=True)])
            for i in range(2)
        ]
        # The terms overlap. Rotating both views alike packs them into fewer columns, and changes
        # no similarity.
        scatter = sum(self._covariance(i, columns) for i, columns in enumerate(joined))
        axes = principal_axes(np.asarray(scatter), 1e-8)[1][:, :width]
        return fix_signs(*(columns @ axes for columns in joined)), weights

    def _held_terms(self, layers: Callable[[Summary], Term]) -> list[HeldTerms]:
        """For each fold, its held-out pairs' embeddings under terms fitted without them."""
        found, of_pairs = [], None
        folds = make_folds(self.sample.keys, 0)
        if folds and len(self.sample.keys) < SMALL_SAMPLE * self.pairs.count:
            of_pairs = self._pair_term(self.pairs.without(self._moments(slice(None))))
        for fold in folds:
            held = self._moments(fold.held)
            totals = replace(self.totals, pairs=self.totals.pairs.without(held))
            try:
                space = of_pairs or self._pair_term(self.pairs.without(held))
                direct = self._unit(lifted(summary := self.labelled(totals), layers(summary)))
                terms = [space, self._shared_term(layers, totals, space), direct]
            except ValueError:  # the rows that are left teach nothing, as when all have one label
                continue
            first = fold.held[first_rows(self.sample.keys[fold.held])]
            rows = [self.sample.views[i][first] - self.pairs.means[i] for i in range(2)]
            embeddings = [[rows[i] @ term[i] for i in range(2)] for term in terms]
            found.append(HeldTerms(embeddings, self.sample.labels[first]))
        return found

    def _moments(self, rows: slice | np.ndarray) -> Moments:
        views = [Rows(view[rows], "The sample") for view in self.sample.views]
        return accumulate(views, self.sample.labels[rows], SERIAL, cross=True)

    def _pair_term(self, pairs: Moments) -> Term:
        summary = from_moments(pairs, self.subjects, standardize=self.scalings)
        ridges = pair_ridges("auto", summary)
        directions, correlations = canonical_directions(summary, ridges, PAIR_COMPONENTS)
        weighted = [columns * correlations**PAIR_WEIGHTING for columns in directions]
        return self._unit(lifted(summary, weighted))

    def _shared_term(self, layers: Callable[[Summary], Term], totals: Totals, space: Term) -> Term:
        """The shared-labels term. Each item is the mean of its views' CCA embeddings."""
        places = totals.pairs.embedded([columns / 2 for columns in space], self.pairs.means)
        for alone, columns, mean in zip(totals.unpaired, space, self.pairs.means, strict=False):
            places += alone.embedded([columns], [mean])
        summary = from_moments(places, ["The space of the pairs"], standardize=False)
        directions = layers(replace(summary, views=summary.views * 2))[0]
        return self._unit([columns @ directions for columns in space])

    def _covariance(self, position: int, weights: np.ndarray) -> np.ndarray:
        moments = self.everything[position]
        return weights.T @ (moments.products[0, 0] @ weights) / moments.count

    def _unit(self, term: Term) -> Term:
        """Scaled so that each view's embeddings have a mean squared length of 1."""
        return [w / np.sqrt(np.trace(self._covariance(i, w)) or 1) for i, w in enumerate(term)]


@dataclass
class FewLabelsSummary(Summary):
    """The summary of all the rows, labelled or not, with their `FewLabels` problem."""

    problem: FewLabels = field(kw_only=True)
    reduced: Sequence[bool] = ()

    @classmethod
    def read(
        cls, views: Sequence[Rows], labels: Labels, work: Work, standardize: Scaling
    ) -> "FewLabelsSummary":
        """From the rows. A wide view is reduced to coordinates that serve all of them."""
        labels = labels.local()
        n_sets, n_labels = labels.sets.shape
        sets = sparse.vstack([labels.sets, sparse.csr_array((1, n_labels), dtype=bool)], "csr")
        every = replace(labels, sets=sets, index=np.where(labels.index < 0, n_sets, labels.index))
        paired = bool(complete(views).all())
        rows, reductions = reduced(views, every, work, standardize, by_pairs=paired)
        projections = [r.projection if r else None for r in reductions]
        totals = Totals.of(rows, labels, work, cross=True, unlabelled=True, projections=projections)
        sample = LabelledSample.of(rows, labels, projections)
        scalings = [False if r else standardize for r in reductions]
        return cls.of(FewLabels(totals, sample, [v.what for v in views], scalings), reductions)

    @classmethod
    def of(
        cls, problem: FewLabels, reductions: Sequence[Reduction | None] = (None, None)
    ) -> "FewLabelsSummary":
        """From the totals."""
        views = []
        for i, (moments, reduction) in enumerate(zip(problem.everything, reductions, strict=True)):
            scaling, subject = problem.scalings[i], problem.subjects[i]
            views += from_moments(
                moments, [subject], standardize=scaling, reductions=[reduction]
            ).views
            if not reduction:
                views[i].mean = problem.pairs.means[i]
        labelled = problem.totals.pairs
        return cls(
            views,
            count=problem.pairs.count,
            skipped=labelled.skipped,
            cross={},
            single=labelled.single,
            counts=labelled.counts,
            problem=problem,
            reduced=[reduction is not None for reduction in reductions],
        )

    def directions(self, weights: Term) -> list[np.ndarray]:
        """The problem's weights, in this summary's coordinates."""
        views = zip(self.views, weights, self.reduced, strict=True)
        return [
            columns if rotated else view.directions(columns) for view, columns, rotated in views
        ]


def lifted(summary: Summary, directions: Term) -> Term:
    """Convert directions in a summary's coordinates to weights on each view's centred rows."""
    return [view.lift(columns) for view, columns in zip(summary.views, directions, strict=True)]
