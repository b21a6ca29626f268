"""What the search chooses among, as plain descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xmodal._core.work import Work
from xmodal._models.cca import CCA
from xmodal._models.contrastive import Contrastive
from xmodal._models.kernel_map import KernelMap
from xmodal._models.mdll import MDLL
from xmodal._models.semantic_matching import SemanticMatching
from xmodal._solvers.scaling import Columns, damp_lengths

#: The ridge of a broad model's anchor view, as a share of its total variance.
ANCHOR_RIDGE = 0.3
CCA_COMPONENTS = 128
MAX_LANDMARKS = 2048


@dataclass(frozen=True)
class Features:
    """The parameters of one view's `KernelMap`."""

    kernel: str
    scaling: str | None = None
    gamma: float = 1.0

    def __str__(self) -> str:
        name = {"auto": "chi2"}.get(self.kernel, self.kernel)
        name += "" if self.kernel == "linear" else f"({self.gamma:g})"
        return f"{self.scaling} {name}" if self.scaling else name

    def build(self, n_landmarks: int, seed: int, work: Work) -> KernelMap:
        """The unfitted map."""
        return KernelMap(n_components=n_landmarks, random_state=seed, **vars(self), **vars(work))


LINEAR, AS_GIVEN = Features("linear", "soft"), Features("linear")


def feature_options(columns: Columns) -> list[Features]:
    """The maps that suit a view, the most promising first."""
    if columns.sparse:
        options = [Features("linear", "unit"), LINEAR, Features("linear", "tfidf")]
        # Landmarks lose every word that they don't contain, so they must be all the rows.
        kernels = [Features("rbf", "unit"), Features("rbf", "tfidf")]
        return options + kernels if columns.n_rows <= MAX_LANDMARKS else options
    options = [Features("rbf", "soft"), LINEAR]
    # A few columns lose too much of their meaning on the unit sphere.
    options.insert(0 if len(columns.mean) >= 32 else 2, Features("rbf", "unit"))
    if columns.counts:
        options.insert(0, Features("auto", gamma=2))
    else:
        options.append(Features("rbf"))
    if len(columns.mean) > 1000:
        options.append(Features("linear", "pearson"))
    return options


@dataclass(frozen=True)
class Recipe:
    """A map for each view, and the model behind them.

    Attributes
    ----------
    ridges : tuple of float
        CCA's, in units of a view's total variance over the number of rows, so that they carry over
        to more rows and more landmarks.
    weighting : float
        CCA's.
    anchor : int or None
        The view that CCA barely whitens, so that only its broad directions count.
    hidden : int
        The hidden units of `Contrastive`.
    """

    model: Literal["SemanticMatching", "MDLL", "CCA", "Contrastive", "no training"]
    features: tuple[Features, ...]
    ridges: tuple[float, ...] = ()
    weighting: float = 0.0
    anchor: int | None = None
    hidden: int = 0

    def __str__(self) -> str:
        if self.hidden:
            return f"Contrastive(hidden={self.hidden})"
        if self.model != "CCA":
            return self.model
        ridges = ("broad" if i == self.anchor else f"{r:.2g}" for i, r in enumerate(self.ridges))
        return f"CCA(ridges {' / '.join(ridges)}, weighting {self.weighting:g})"

    @property
    def length_power(self) -> float:
        """Embeddings are divided by their length to this power: 1 gives the cosine."""
        if self.model == "SemanticMatching":
            return 0.0
        return 1.0 if self.anchor is None else 0.5

    def build(self, n_rows: int, widths: Sequence[int], seed: int, work: Work) -> Any:
        """The unfitted model, for mapped views with these numbers of varying columns."""
        shared: dict[str, Any] = {"standardize": False, **vars(work)}
        if self.model == "SemanticMatching":
            return SemanticMatching(random_state=seed, **shared)
        if self.model == "MDLL":
            return MDLL(**shared)
        if self.model == "Contrastive":
            return Contrastive(hidden=self.hidden, hubs=0.0, random_state=seed, **vars(work))
        if self.model == "no training":
            return "passthrough"
        ridges = [
            float(width * (ANCHOR_RIDGE if i == self.anchor else ridge / n_rows))
            for i, (ridge, width) in enumerate(zip(self.ridges, widths, strict=True))
        ]
        return CCA(CCA_COMPONENTS, ridge=ridges, weighting=self.weighting, **shared)


@dataclass(frozen=True)
class Candidate:
    """Recipes whose similarities are added, each with a weight, less a share of the hubs."""

    recipes: tuple[Recipe, ...]
    weights: tuple[float, ...] = (1.0,)
    hubs: float = 0.0

    def with_share(self, recipe: Recipe, share: float) -> "Candidate":
        """This candidate and one more recipe, which takes a share of the weight."""
        weights = (*(weight * (1 - share) for weight in self.weights), share)
        return Candidate((*self.recipes, recipe), weights)

    @property
    def length_powers(self) -> list[float]:
        """That of each recipe."""
        return [recipe.length_power for recipe in self.recipes]

    def describe(self) -> dict[str, str]:
        """The models and the features, in words."""
        shares: dict[str, float] = {}
        for recipe, weight in zip(self.recipes, self.weights, strict=True):
            shares[str(recipe)] = shares.get(str(recipe), 0) + weight
        models = [f"{w:.2g} {name}" if len(shares) > 1 else name for name, w in shares.items()]
        by_view = zip(*(recipe.features for recipe in self.recipes), strict=True)
        features = (" + ".join(map(str, dict.fromkeys(maps))) for maps in by_view)
        hubs = f", less {self.hubs:g} hubs" if self.hubs else ""
        return {"model": " + ".join(models) + hubs, "features": " | ".join(features)}


def blend(
    embeddings: Sequence[np.ndarray], weights: Sequence[float], length_powers: Sequence[float]
) -> np.ndarray:
    """One embedding whose dot products are the weighted similarities of several.

    Posteriors, which have the power 0 and share their columns, are averaged. The rest are joined.
    """
    posteriors, parts = [], []
    for rows, weight, power in zip(embeddings, weights, length_powers, strict=True):
        if power:
            parts.append(weight**0.5 * damp_lengths(rows, power))
        else:
            posteriors.append((weight, rows))
    if posteriors:
        total = sum(weight for weight, _ in posteriors)
        parts.insert(0, sum(weight / total**0.5 * rows for weight, rows in posteriors))
    return np.hstack(parts)
