"""Pictures of how a fit went, round by round."""

from collections.abc import Sequence
from typing import Any

from xmodal.plot._style import COLOURS, FAINT, axes, holder, legend, literal

#: The pacing term, and so the whole objective, moves with μ: it says nothing of convergence.
_MPDL_TERMS = ("reconstruction", "sparsity", "graph", "coupling")


def convergence(model: Any, terms: Sequence[str] | None = None, *, ax: Any = None) -> Any:
    """A fit's `history_`, round by round.

    Parameters
    ----------
    model : MDLL, MPDL or Contrastive, or a pipeline, search or AutoModel that holds one
    terms : list of str, optional
        Keys of the history. By default, how far MDLL's label projection moved in each round;
        the terms of MPDL's objective for each selected pair, as their totals grow with the pace;
        or Contrastive's score on held-out items, with the pass that it kept.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    history = history_of(model)
    if not history:
        raise ValueError(
            f"This {type(model).__name__} has no history_: it is not fitted in rounds."
        )
    known = [key for key in history[0] if key != "round"]
    if terms is None and "validation" in known:
        return _validation(holder(model, "history_"), ax)
    per_pair = terms is None and "n_selected" in known
    if terms is None:
        terms = _MPDL_TERMS if per_pair else ["change"] if "change" in known else known
    terms = [terms] if isinstance(terms, str) else list(terms)
    if not terms or set(terms) - set(known):
        raise ValueError(f"terms must be among {known}, not {terms}.")
    return _terms(history, terms, per_pair, ax)


def pacing(model: Any, *, ax: Any = None) -> Any:
    """How many pairs MPDL or Contrastive learned from in each round.

    Parameters
    ----------
    model : MPDL or Contrastive, or a pipeline, search or AutoModel that holds one
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    paced = holder(model, "selected_")
    if paced is None or not paced.history_:
        raise ValueError(
            "Pacing needs a fitted MPDL, or a Contrastive that made passes, and this "
            f"{type(model).__name__} has none."
        )
    n_pairs = len(paced.selected_)
    rounds = [entry["round"] for entry in paced.history_]
    shares = [100 * entry["n_selected"] / n_pairs for entry in paced.history_]
    ax = _by_round(ax, f"Pacing: {paced.history_[-1]['n_selected']:,} of {n_pairs:,} pairs kept")
    ax.fill_between(rounds, shares, color=COLOURS[0], alpha=0.12, lw=0)
    ax.plot(rounds, shares, ".-", color=COLOURS[0], lw=1.5)
    ax.set(ylabel="Pairs selected (%)", ylim=(0, 104))
    return ax


def history_of(model: Any) -> list[dict[str, Any]]:
    """The rounds of the model, or of the one inside it."""
    return list(getattr(holder(model, "history_"), "history_", []))


def _terms(history: list[dict[str, Any]], terms: list[str], per_pair: bool, ax: Any) -> Any:
    ax = _by_round(ax, "Convergence")
    rounds = [entry["round"] for entry in history]
    for term, colour in zip(terms, COLOURS, strict=False):
        values = [entry[term] / (entry["n_selected"] if per_pair else 1) for entry in history]
        ax.plot(rounds, values, ".-", color=colour, lw=1.5, label=literal(term))
    if terms == ["change"]:
        moved = all(entry["change"] > 0 for entry in history)
        ax.set(ylabel="Change of the label projection", yscale="log" if moved else "linear")
    else:
        ax.set_ylabel("Cost for each selected pair" if per_pair else "Value")
        legend(ax)
    return ax


def _validation(model: Any, ax: Any) -> Any:
    scores, kept = [entry["validation"] for entry in model.history_], model.n_iter_
    ax = _by_round(ax, "Convergence")
    ax.plot(scores, ".-", color=COLOURS[0], lw=1.5)
    ax.plot(kept, scores[kept], "o", color=COLOURS[1], label="Kept" if kept else "Kept: the start")
    ax.set(xlabel="Pass", ylabel="Score on held-out items")
    legend(ax)
    return ax


def _by_round(ax: Any, title: str) -> Any:
    ax = axes(ax)
    ax.set(xlabel="Round", title=title)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(color=FAINT)
    return ax
