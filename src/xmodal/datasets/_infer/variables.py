"""Variables: arrays with the names that inference and the arguments of `load` use."""

import re
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any, Self

from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.table import Table
from xmodal.datasets._layout import Names
from xmodal.datasets._names import role_of, split_name

#: What may name rows, from the surest: the source of ids=; a column or variable named as ids; any
#: other column of distinct text; an unnamed index, as pandas and R write; one that is not written.
NAMINGS = ("asked", "named", "text", "index", "implied")
#: An array that cannot be read is a reason to refuse its file only if it is named as these.
_NEEDED = ("image", "text", "first", "labels", "either")


@dataclass(frozen=True, eq=False)
class Variable(Array):
    """An array that may be given a role. Two are equal if a layout calls them the same.

    Attributes
    ----------
    name : str
        With "/" between the levels of folders, files, groups and structs.
    source : tuple of str
        What a layout calls it.
    role : str or None
        "view", "labels", "ids", "split", "owner" or "other", where its file leaves no doubt.
    aliases : tuple of str
        Other names by which the user may ask for it.
    title : str
        The name of its view, where other variables tell a better one than its own.
    keys : tuple of Variable
        The vectors that name its rows, the best first.
    naming : str
        What sort of key it is: one of `NAMINGS`.
    joined : tuple of Variable
        Those that stand side by side in it.
    """

    source: Names = ()
    role: str | None = None
    aliases: tuple[str, ...] = ()
    title: str = ""
    table: Table | None = None
    keys: tuple["Variable", ...] = ()
    naming: str = "named"
    joined: tuple["Variable", ...] = ()

    @classmethod
    def of(cls, array: Array, source: Names, **changes: Any) -> Self:
        own = {field.name: getattr(array, field.name) for field in fields(Array)}
        return cls(**own | changes, source=source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    @property
    def stem(self) -> str:
        return split_name(self.name)[0]

    @property
    def part(self) -> str:
        return split_name(self.name)[1] or "all"

    @property
    def heading(self) -> str:
        """Its name within its file, group or struct."""
        return self.name.rpartition("/")[2]

    @property
    def cell(self) -> str | None:
        """The cell array that it is a member of."""
        return found[1] if (found := re.fullmatch(r"(.+)\{\d+\}", self.name)) else None

    @property
    def key(self) -> "Variable | None":
        """The ids of its rows."""
        return next((key for key in self.keys if key.naming not in ("text", "implied")), None)


def variables_of(contents: Contents, file: str) -> list[Variable]:
    """The arrays of a file, or those of a table that are not among its plain columns."""
    content = contents.read(file)
    table, arrays = (content, content.apart) if isinstance(content, Table) else (None, content)
    variables, uses = [], Counter(array.stored for array in arrays if array.stored)
    for array in arrays:
        # The links to one array are one variable, unless they give it different roles or parts.
        links = [a for a in arrays if a.stored == array.stored] if uses[array.stored] > 1 else []
        rivals = [a for a in links if _meaning(a) == _meaning(array)]
        is_link = links and (rivals[0] != array or (rivals != links and not any(_meaning(array))))
        is_other = array.name and array.value is None and role_of(array.name) not in _NEEDED
        role = "other" if is_link or is_other else None
        source = (contents.address(file, array.name),)
        variables.append(Variable.of(array, source, role=role, table=table, aliases=array.also))
    return variables


def _meaning(array: Array) -> tuple[str | None, str | None]:
    return role_of(array.name), split_name(array.name)[1]
