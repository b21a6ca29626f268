"""A page from sections of tables and figures."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xmodal import __version__
from xmodal._core.extras import import_extra

_STYLE = {
    "svg.hashsalt": "xmodal",
    "svg.fonttype": "none",
    "axes.titlesize": "medium",
    "image.composite_image": False,
}


@dataclass(frozen=True)
class PageTable:
    """Rows under a header. The first `n_names` columns are text and the others figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    n_names: int = 1
    #: A table with a title is folded under it.
    title: str | None = None


@dataclass(frozen=True)
class Picture:
    """A figure as a data URL, which a browser treats as an image and never as markup."""

    address: str
    caption: str
    wide: bool


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[PageTable] = ()


def require_libraries() -> None:
    """Fail now, rather than after the work, if a page cannot be made."""
    for module in ("matplotlib", "jinja2"):
        import_extra(module, "plot", "An HTML report")


def picture(
    draw: Callable[..., Any], caption: str, height: float = 4.0, *, wide: bool = False
) -> Picture:
    """What ``draw(ax=ax)`` draws, as SVG. It needs no display, and ignores matplotlibrc."""
    from matplotlib import style
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure((9.0 if wide else 5.4, height), layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Picture(address, caption, wide)


def render(title: str, headlines: Sequence[tuple[str, str]], sections: Sequence[Section]) -> str:
    """The page, with `headlines` of (figure, meaning) at its top. All text is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xmodal._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=title, headlines=headlines, sections=sections, version=__version__
    )
