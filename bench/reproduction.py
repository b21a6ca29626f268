"""What the two reproduction scripts share: their options, tables and figures."""

import argparse
import re
from pathlib import Path

from matplotlib.figure import Figure

from bench import pages

PAGE = pages.DOCS / "measurements" / "papers.md"


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default="build/reproduction", help="folder for figures")
    parser.add_argument("--update", action="store_true", help=f"rewrite the docs' {PAGE.name}")
    return parser


class Output:
    """Prints tables and saves figures; with --update, into the documentation."""

    def __init__(self, arguments):
        self.update = arguments.update
        self.folder = PAGE.parents[1] / "images" if self.update else arguments.out
        self.folder.mkdir(parents=True, exist_ok=True)

    def table(self, name, header, rows):
        text = pages.table(rows, header)
        print(f"{name}\n\n{text}\n", flush=True)
        if self.update:
            place = re.compile(rf"(?<=<!-- {re.escape(name)} -->\n)(\|.*\n)*")
            page, found = place.subn(lambda _: text + "\n", PAGE.read_text("utf-8"))
            if not found:
                raise ValueError(f"{PAGE} has no place marked <!-- {name} -->.")
            PAGE.write_text(page, "utf-8")

    def figure(self, name, figure):
        """Save it, with the first panel's lines as the legend of all."""
        handles, names = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(self.folder / f"{name}.png", dpi=80)
        print(f"Wrote {self.folder / name}.png\n", flush=True)


def panels(titles, x_label, y_label, n_rows=1):
    """A figure and its axes, one a title, row by row."""
    n_columns = len(titles) // n_rows
    size = max(9, 3.1 * n_columns), 0.8 + 2.7 * n_rows
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False)
    for ax, title in zip(axes.flat, titles, strict=True):
        ax.set_title(title, fontsize=10)
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[-1]:
        ax.set_xlabel(x_label)
    for ax in axes[:, 0]:
        ax.set_ylabel(y_label)
    return figure, list(axes.flat)
