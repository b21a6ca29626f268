"""What `Collection.learn` reports."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

#: With fewer training photos than this, even a real gain is often within chance.
FEW = 300


class Suspect(NamedTuple):
    """A caption that looks wrong: `beaten_by` is the share of photos that fit it better."""

    id: str
    caption: str | None
    beaten_by: float


@dataclass(frozen=True)
class Check:
    """One kind of query, scored from 0 to 1 before learning and with the new model.

    `outcome` is "better" or "worse" if the difference is clear, and otherwise "within chance".
    """

    name: str
    n: int
    before: float
    after: float
    outcome: str


@dataclass
class Learned:
    """What `Collection.learn` did. It prints as a short report.

    Attributes
    ----------
    kept : bool
        Whether search now uses the new model.
    method : str
        The kind of model that was fitted.
    checks : list
        One for each kind of query, with its `name`, its number of queries `n`, its score `before`
        and `after`, and an `outcome`: "better", "worse" or "within chance".
    measure : str
        "mR" of whole captions or, where there are only labels, "MAP" of those.
    before, candidate, untrained : float
        That measure on the held-out photos: for the search that was in use, for the new model, and
        with no learning.
    after : float
        The same for search from now on: `candidate` if the model was kept, or else `before`.
    n_train, n_held_out : int
        Numbers of photos.
    held_out : str
        How the held-out photos were chosen.
    labels : str or None
        The column that was learned from.
    suspects : list
        What `Collection.suspects` returns.
    notes : list of str
        Anything else to know, such as how the labels were read.
    """

    before: float
    after: float
    candidate: float
    untrained: float
    kept: bool
    n_train: int
    n_held_out: int
    held_out: str
    suspects: list[Suspect] = field(default_factory=list, repr=False)
    measure: str = "mR"
    labels: str | None = None
    method: str = ""
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """The reverse of `record`. Unknown keys are ignored."""
        known = {name: value for name, value in record.items() if name in cls.__annotations__}
        known["checks"] = [Check(**check) for check in record.get("checks", ())]
        return cls(**known)

    def record(self) -> dict[str, Any]:
        """The report as a dict that JSON can hold, without the suspects."""
        return {name: value for name, value in asdict(self).items() if name != "suspects"}

    def __str__(self) -> str:
        method = f" by {self.method}" if self.method else ""
        opening = (
            f"Learned from {self.n_train:,} photos{method}, and checked on {self.n_held_out:,} "
            f"others ({self.held_out})."
        )
        lines = [textwrap.fill(text, 100) for text in (self._conclusion(), opening, *self.notes)]
        if self.checks:
            width = max(len(check.name) for check in self.checks)
            lines += ["", f"{'Checked':{width}}  Queries  Before  After"]
            lines += [
                f"{c.name:{width}}  {c.n:7,}  {c.before:6.2f}  {c.after:5.2f}  {c.outcome}"
                for c in self.checks
            ]
            lines += ["A score is 1 if the right photos always come first.", ""]
        if self.measure == "mR":
            lines.append(
                f"Mean recall (mR) of whole captions: {100 * self.before:.1f} before, "
                f"{100 * self.candidate:.1f} with the new model."
            )
        return "\n".join(lines).rstrip()

    def _conclusion(self) -> str:
        if self.kept:
            return "Search now uses the new model."
        if worse := [check.name.lower() for check in self.checks if check.outcome == "worse"]:
            return f"The new model is worse on {worse[0]}, so nothing changed."
        few = " With more captioned or labelled photos a gain may show." * (self.n_train < FEW)
        return f"The new model is no better, or within chance, so nothing changed.{few}"
