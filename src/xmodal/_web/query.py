"""A search as URL parameters, so that a link repeats it."""

from dataclasses import dataclass, field
from typing import Any

from werkzeug.datastructures import MultiDict

MAX_LETTERS = 2000
#: Results come a page at a time, up to a limit. A listing then goes on from `start`.
PAGE, MAX_RESULTS = 24, 480
MODES = ("both", "visual", "keywords")
#: A form's field cannot put a column before its value. So min.year=2020 stands for year>=2020.
FIELDS = {"min": ">=", "max": "<=", "is": "="}


@dataclass(frozen=True)
class Query:
    """A search. Its fields have the names of the URL parameters."""

    q: list[str] = field(default_factory=list)
    minus: list[str] = field(default_factory=list)
    like: list[str] = field(default_factory=list)
    dropped: str = ""
    where: list[str] = field(default_factory=list)
    mode: str = "both"
    sort: str = ""
    model: str = ""
    k: int = PAGE
    start: int = 0

    @classmethod
    def read(cls, given: MultiDict[str, str]) -> "Query":
        """Read the parameters unchecked, so that the page can show them beside an error."""
        where = given.getlist("where")
        for name, value in given.items(multi=True):
            kind, _, column = name.partition(".")
            if kind in FIELDS and column and value.strip():
                where.append(typed_filter(column, value.strip(), FIELDS[kind]))
        return cls(
            q=[text.strip() for text in given.getlist("q") if text.strip()],
            minus=[text.strip() for text in given.getlist("minus") if text.strip()],
            like=list(filter(None, given.getlist("like"))),
            dropped=given.get("dropped", ""),
            where=list(dict.fromkeys(filter(None, where))),
            mode=given.get("mode") or "both",
            sort=given.get("sort", ""),
            model=given.get("model", ""),
            k=_whole(given.get("k", str(PAGE))),
            start=_whole(given.get("start", "0")),
        )

    def check(self) -> None:
        if not 1 <= self.k <= MAX_RESULTS:
            raise ValueError(f"k must be a whole number from 1 to {MAX_RESULTS}.")
        if self.start < 0 or (self.start and not self.is_listing):
            raise ValueError("start must be a whole number, and goes only with no query.")
        if sum(map(len, self.q + self.minus)) > MAX_LETTERS:
            raise ValueError(f"A query may have {MAX_LETTERS:,} letters at most.")
        if self.mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}.")

    @property
    def is_listing(self) -> bool:
        return not (self.q or self.minus or self.like or self.dropped)

    @property
    def judged(self) -> str | None:
        """The words that a verdict on these results is stored under, if it can be."""
        return self.q[0] if len(self.q) == 1 and not (self.like or self.dropped) else None

    def without(self, filters: list[str]) -> list[str]:
        dropped = set(filters)
        return [each for each in self.where if each not in dropped]

    def parts(self, **changes: Any) -> dict[str, Any]:
        """The URL parameters, with some replaced. By default they lead to the first page."""
        parts, usual = vars(self) | {"k": PAGE, "start": 0} | changes, vars(Query())
        return {name: value for name, value in parts.items() if value != usual[name]}


def typed_filter(column: str, value: str, operator: str = "=") -> str:
    """A filter as `read_where` takes it. A value such as "<5" must not join the operator."""
    doubled = operator == "=" and value.startswith(("<", ">", "="))
    return column + ("==" if doubled else operator) + value


def _whole(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else -1
