"""What the library asks of any model, a user's included. Nothing here imports NumPy."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

#: The kernels know a metric by its position here, so the order is fixed.
METRICS = ("cosine", "dot", "euclidean", "hamming")


class Estimator(Protocol):
    """A scikit-learn estimator that embeds each view in one shared space."""

    @property
    def metric(self) -> str: ...
    def fit(self, views: Any, y: Any = None) -> Self: ...
    def transform(self, X: Any, view: int | str | None = None) -> Any: ...
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...
    def set_params(self, **params: Any) -> Self: ...


@dataclass(frozen=True)
class Capabilities:
    """All that other code may know about a model. A wrapper forwards its model's record.

    Attributes
    ----------
    labels : {"required", "optional", "ignored"}
    unlabelled_rows : bool
        Though it requires labels, it also learns from the pairs that have none.
    missing_views : bool
        It is given views that some items lack. Otherwise it gets only the complete pairs.
    two_views : bool
        It takes exactly two views, rather than two or more.
    hub_columns : int
        The last columns of its embeddings that hold a hub correction.
    labelled_gallery : bool
        Its `transform` takes `labels`, and codes a gallery from them.
    keeps_alignment : bool
        Its fit has checked that views which were aligned already are no worse for it.
    """

    labels: Literal["required", "optional", "ignored"] = "optional"
    unlabelled_rows: bool = False
    missing_views: bool = False
    two_views: bool = False
    hub_columns: int = 0
    labelled_gallery: bool = False
    keeps_alignment: bool = False


def capabilities_of(model: object) -> Capabilities:
    """A model's own record. For another library's estimator, what scikit-learn's tags say."""
    if isinstance(declared := getattr(model, "capabilities", None), Capabilities):
        return declared
    tags = getattr(model, "__sklearn_tags__", None)
    return Capabilities("required" if tags and tags().target_tags.required else "optional")


def check_estimator(model: object, what: str = "model") -> None:
    """Refuse an object that does not follow the model contract, and say what it lacks."""
    needed = ("fit", "transform", "metric", "get_params", "set_params")
    missing = [name for name in needed if not hasattr(model, name)]
    if isinstance(model, type):
        cause = f"Call it, as in {model.__name__}()."
    elif missing:
        cause = f"It lacks {', '.join(missing)}. To write a model of your own, see xmodal.Model."
    elif (metric := getattr(model, "metric", None)) not in METRICS:
        cause = f"Its metric is {metric!r}, and not one of {', '.join(METRICS)}."
    else:
        return
    raise ValueError(f"{what} must be a model such as MDLL(), not {model!r:.80}. {cause}")
