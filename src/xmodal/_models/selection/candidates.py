"""What `AutoModel` chooses among, as plain descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from xmodal._core.contract import Estimator
from xmodal._core.work import Work
from xmodal._models.cca import CCA
from xmodal._models.contrastive import Contrastive
from xmodal._models.kernel_map import KernelMap
from xmodal._models.mdll import MDLL
from xmodal._models.semantic_matching import SemanticMatching
from xmodal._solvers.scaling import ColumnStatistics

#: The ridge of a broad CCA's anchor view, as a share of its total variance.
ANCHOR_RIDGE = 0.3
CCA_COMPONENTS = 128
MAX_LANDMARKS = 2048
#: The bank with which hub corrections are tried. `Contrastive` needs no larger one of its own,
#: since `AutoModel` corrects the hubs of the whole winner.
SMALL_BANK = 1024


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


def feature_options(columns: ColumnStatistics) -> list[Features]:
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
        The ridges of CCA, in units of a view's total variance over the number of rows, so that they
        carry over to more rows and more landmarks.
    weighting : float
        The weighting of CCA.
    anchor : int or None
        The view that a "broad" CCA barely whitens, so that only its main directions count.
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
        """The length power, which `xmodal._solvers.blends` defines."""
        if self.model == "SemanticMatching":
            return 0.0
        return 1.0 if self.anchor is None else 0.5

    def cca_ridges(self, n_rows: int, widths: Sequence[int]) -> list[float]:
        """The ridges in mean eigenvalues, for views with these numbers of varying columns."""
        return [
            float(width * (ANCHOR_RIDGE if i == self.anchor else ridge / n_rows))
            for i, (ridge, width) in enumerate(zip(self.ridges, widths, strict=True))
        ]

    def build(self, n_rows: int, widths: Sequence[int], seed: int, work: Work) -> Estimator | None:
        """The unfitted model that follows the maps, if there is one."""
        shared: dict[str, Any] = {"standardize": False, **vars(work)}
        if self.model == "SemanticMatching":
            return SemanticMatching(label_share=1.0, random_state=seed, **shared)
        if self.model == "MDLL":
            return MDLL(**shared)
        if self.model == "Contrastive":
            return Contrastive(
                hidden=self.hidden, bank_size=SMALL_BANK, random_state=seed, **vars(work)
            )
        if self.model == "CCA":
            ridges = self.cca_ridges(n_rows, widths)
            return CCA(CCA_COMPONENTS, ridge=ridges, weighting=self.weighting, **shared)
        return None


@dataclass(frozen=True)
class Candidate:
    """Recipes that each have a share of the similarity, and the strength of a hub correction."""

    recipes: tuple[Recipe, ...]
    shares: tuple[float, ...] = (1.0,)
    hubs: float = 0.0

    @classmethod
    def of(cls, recipe: Recipe) -> "Candidate":
        """One recipe alone."""
        return cls((recipe,))

    def mixed(self, other: "Candidate", share: float) -> "Candidate":
        """This candidate, blended with another that takes a share. Hubs are left uncorrected."""
        if share == 1 or other == self:
            return other
        shares = dict.fromkeys((*self.recipes, *other.recipes), 0.0)
        for candidate, part in ((self, 1 - share), (other, share)):
            for recipe, own in zip(candidate.recipes, candidate.shares, strict=True):
                shares[recipe] += part * own
        return Candidate(tuple(shares), tuple(shares.values()))

    @property
    def length_powers(self) -> list[float]:
        """The length power of each recipe."""
        return [recipe.length_power for recipe in self.recipes]

    def describe(self) -> dict[str, str]:
        """The models and the features, in words."""
        shares: dict[str, float] = {}
        for recipe, share in zip(self.recipes, self.shares, strict=True):
            shares[str(recipe)] = shares.get(str(recipe), 0) + share
        models = [f"{w:.2g} {name}" if len(shares) > 1 else name for name, w in shares.items()]
        by_view = zip(*(recipe.features for recipe in self.recipes), strict=True)
        features = (" + ".join(map(str, dict.fromkeys(maps))) for maps in by_view)
        hubs = f", less {self.hubs:g} hubs" if self.hubs else ""
        return {"model": " + ".join(models) + hubs, "features": " | ".join(features)}
