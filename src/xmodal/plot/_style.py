"""What the pictures share: axes, colours, and users' text."""

from collections.abc import Sequence
from typing import Any

from xmodal._core.extras import import_extra

#: The first six are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#5d3a9b", "#8c510a", "#9aab00", "#222222"),
)
GREY, FAINT = "#767676", "#e6e6e6"
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")


def axes(ax: Any, width: float = 6.0, height: float = 4.0) -> Any:
    """The axes given, or those of a new figure of this size in inches."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot", "xmodal.plot")
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def literal(text: Any, limit: int = 32) -> str:
    """A user's text on one short line, and never taken for a formula."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    if len(line) > limit:  # ids often differ only at the end
        line = f"{line[: limit // 2]}…{line[-((limit - 1) // 2) :]}"
    return line.replace("$", r"\$")


def arrow(direction: tuple[str, str]) -> str:
    """The name of a (query view, gallery view)."""
    return " → ".join(literal(view, 16) for view in direction)


def legend(ax: Any, handles: Sequence[Any] | None = None, **options: Any) -> None:
    """A legend of everything labelled, even if a user's label starts with an underscore."""
    handles = ax.get_lines() if handles is None else handles
    handles = [handle for handle in handles if not handle.get_label().startswith("_child")]
    labels = [handle.get_label() for handle in handles]
    labels = [f" {label}" if label.startswith("_") else label for label in labels]
    ax.legend(handles, labels, edgecolor="none", framealpha=0.85, fontsize="small", **options)


def holder(model: Any, attribute: str) -> Any:
    """The model with this fitted attribute, looking inside searches and pipelines; or None."""
    if model is None or hasattr(model, attribute):
        return model
    inner = [getattr(model, name, None) for name in ("best_estimator_", "model_", "embedding_")]
    found = (holder(part, attribute) for part in [*inner, *getattr(model, "models_", ())])
    return next((part for part in found if part is not None), None)
