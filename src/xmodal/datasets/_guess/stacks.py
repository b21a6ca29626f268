"""Views of n × k × d, which may hold k captions for each of n photos."""

from dataclasses import replace

import numpy as np

from xmodal.datasets._formats.on_disk import unstack
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, warn
from xmodal.datasets._guess.groups import Group
from xmodal.datasets._guess.names import side_of

#: A longer middle axis holds tokens or lines of pixels, not captions.
_MOST_STACKED = 20
USUAL_CAPTIONS = 5


def unstack_captions(views: list[Group], asked: list[Group], request: Request) -> None:
    """Give an n × k × d view a row for each caption, if it is named as text or by owner=."""
    named = [view for view in views if any(view.main in group.members.values() for group in asked)]
    for view in named or views if len(views) > 1 and request.owner is not False else ():
        others = [other.main.shape for other in views if other is not view]
        if len(view.main.shape) == 3 and (named or _holds_captions(view, others, request)):
            view.members = {part: _unstacked(member) for part, member in view.members.items()}
            return


def _holds_captions(view: Group, others: list[tuple[int, ...]], request: Request) -> bool:
    n_photos, each, _ = view.main.shape
    if not 1 < each <= _MOST_STACKED or all(shape[:1] != (n_photos,) for shape in others):
        return False
    if side := side_of(view.name or view.main.title or view.stem):
        return side == "text"
    if (
        request.owner != "order"
        and each == USUAL_CAPTIONS
        and all(len(shape) < 3 for shape in others)
    ):
        warn(
            f"{view.main} is flattened to one row an item. If it holds {USUAL_CAPTIONS} captions "
            f"an item, pass owner={view.stem!r}; if not, owner=False."
        )
    return request.owner == "order"


def _unstacked(variable: Variable) -> Variable:
    if len(variable.shape) != 3 or variable.problem:
        return variable
    runs = np.full(variable.shape[0], variable.shape[1])
    return replace(variable, value=unstack(variable.value), runs=runs, sources=[variable])
