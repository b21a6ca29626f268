"""What became of everything that was found: each variable has a role, or is listed as ignored."""

from pathlib import Path

import pandas as pd

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, bare_name, lineage, listing, warn
from xmodal.datasets._guess.groups import Group
from xmodal.datasets._guess.names import part_of, role_of, split_name
from xmodal.datasets._guess.roles import names_parts
from xmodal.datasets._guess.selection import Selection
from xmodal.datasets._guess.sources import holds_data

_MOST_LISTED = 200


def account(
    variables: list[Variable], selection: Selection, linking: set[Variable], request: Request
) -> list[str]:
    """A line for each role and one for the rest, with a warning for what may be missed."""
    titled = [(f"view {view.name}", view) for view in selection.views]
    others = {"labels": selection.labels, "ids": selection.ids}
    others |= {"label names": selection.label_names, "split": selection.split}
    titled += [(title, group) for title, group in others.items() if group]
    lines, used = [], lineage([*linking, *selection.view_names])
    for title, group in titled:
        members = list(group.members.values())
        members = members if group is selection.split else group.at(selection.parts) or members
        used |= lineage(members)
        lines.append(
            f"{title}: {listing(members)}{', transposed' * selection.turned.get(group, 0)}"
        )
    if selection.view_names:
        lines.append(f"view names: {listing(selection.view_names)}")
    # Columns that were picked by a pattern are also a variable under their common prefix.
    shown = {str(variable) for variable in used}
    ignored = [variable for variable in variables if str(variable) not in shown]
    for variable in variables:
        if (
            variable.doubt
            and variable not in linking
            and (variable in used or variable.role == "ids")
        ):
            warn(variable.doubt)
    _Doubts(variables, selection, request).warn_of(ignored)
    return lines + [f"ignored: {listing(ignored, _MOST_LISTED)}"] * bool(ignored)


def account_for_files(folder: Path, unread: list[Path], request: Request) -> list[str]:
    """The same for the files and subfolders that were not read."""
    names = {path: path.relative_to(folder).as_posix() for path in unread}
    unsettled = {"labels": request.labels is None, "split": request.split is None}
    missed = [
        name
        for path, name in names.items()
        if unsettled.get(role_of(bare_name(path)) or "", not request.views and holds_data(path))
    ]
    if missed:
        warn(
            f"Not read in {folder}: {listing(missed)}. To use a file, name it by its path in "
            "views=, labels= or split=, or convert it if it is of a kind that is not read."
        )
    return [f"not read: {listing(names.values(), _MOST_LISTED)}"] * bool(unread)


class _Doubts:
    """Which of the ignored variables may be a view, the labels or the split."""

    def __init__(self, variables: list[Variable], selection: Selection, request: Request) -> None:
        self.variables, self.selection, self.request = variables, selection, request
        counts = selection.lengths()
        self.lengths = {n for found in counts for n in (*found.values(), sum(found.values()))}
        members = [member for view in selection.views for member in view.at(selection.parts)]
        self.least = min((member.size for member in members), default=0)

    def warn_of(self, ignored: list[Variable]) -> None:
        found: dict[str, list[Variable]] = {"split": [], "labels": [], "views": []}
        for variable in ignored:
            if variable.value is None and variable.problem and self._may_want(variable):
                warn(f"{variable.problem} It is ignored.")
            elif variable.role != "spare" and not self._is_explained(variable):
                found.get(self._looks_like(variable), []).append(variable)
        for argument, what in (("split", "a split"), ("labels", "labels")):
            if found[argument]:
                name = self._name(found[argument][0])
                lists = {part_of(variable): variable.name for variable in found["split"]}
                if argument == "split" and {"train", "test"} <= lists.keys():
                    name = f"{lists['train']},{lists['test']}"
                warn(
                    f"Ignored, though it looks like {what}: {listing(found[argument])}. Pass "
                    f"{argument}={name!r} to use it, or {argument}=False to go without."
                )
        if found["views"]:
            names = [self._name(view.main, view) for view in self.selection.views]
            faults = "".join(f" {v.problem}" for v in found["views"][:1] if v.problem)
            warn(
                f"Ignored, though as large as a view: {listing(found['views'])}.{faults} Name the "
                f"views that are meant, as in views={[*names, self._name(found['views'][0])]}."
            )

    def _may_want(self, variable: Variable) -> bool:
        is_labels = role_of(variable.name) in ("labels", "either")
        return self.request.labels is None if is_labels else not self.request.views

    def _is_explained(self, variable: Variable) -> bool:
        """Faulty validation rows, all the rows beside their parts, or a copy of a cell."""
        validation = [view.members.get("validation") for view in self.selection.views]
        if variable in validation and all(validation):
            return True  # it has had its own warning
        for view in self.selection.views:
            if variable in view.members.values() and part_of(variable) != "validation":
                whole = view.members.get("all")
                parts = [member.size for member in view.members.values() if member is not whole]
                return whole is not None and whole.size in (sum(parts), sum(parts[1:]))
        titles = {view.main.title for view in self.selection.views if view.main.cell}
        return variable.name in titles

    def _looks_like(self, variable: Variable) -> str:
        role = (
            variable.role if variable.role in ("ids", "split", "labels") else role_of(variable.name)
        )
        if self._is_split(variable, role):
            unsplit = len(self.selection.parts) == 1 and not self.selection.split
            return "split" if unsplit and self.request.split is None else ""
        if role in ("labels", "either") or (
            role not in ("ids", "owner") and self._holds_classes(variable)
        ):
            wanted = not self.selection.labels and self.request.labels is None
            if wanted or variable.is_vector or role == "labels":
                return "labels" if wanted else ""
        return "views" if self._is_large(variable) and not self.request.views else ""

    def _is_split(self, variable: Variable, role: str | None) -> bool:
        if not variable.is_vector or variable.size < 2:
            return False
        if role in ("split", "rows", "ids") and part_of(variable) in ("train", "test"):
            return part_of(variable) not in self.selection.parts
        fits = variable.size in self.lengths
        return fits and (role == "split" or variable.value.dtype == bool or names_parts(variable))

    def _holds_classes(self, variable: Variable) -> bool:
        """A few words or whole numbers, or sets of them, one for each row."""
        if not variable.is_vector or variable.size not in self.lengths or variable.problem:
            return False
        values = variable.array()
        if variable.lists or values.dtype.kind not in "biufUSO":
            return bool(variable.lists)
        classes = pd.Series(values if values.dtype.kind in "USO" else values.astype(float))
        classes = classes.dropna().unique()
        if not 1 < len(classes) <= len(values) / 2:
            return False
        return bool((classes % 1 == 0).all()) if variable.numeric else True

    def _is_large(self, variable: Variable) -> bool:
        if variable.is_vector and not variable.value.dtype.names:
            return False
        return variable.size >= max(self.least, 2) or bool(self.lengths & set(variable.shape[:1]))

    def _name(self, variable: Variable, view: Group | None = None) -> str:
        """The shortest source that finds the variable, with its other parts."""
        if view and not variable.cell:
            return view.stem or variable.name
        last = variable.name.rpartition("/")[2]
        alike = [other for other in self.variables if other.name.rpartition("/")[2] == last]
        name = last if len(alike) == 1 else variable.name
        return split_name(name)[0] or name
