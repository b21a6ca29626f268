"""Write the table and chart of docs/measurements/speed.md from a run of the benchmarks."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from bench import pages

TWO_THREADS = "xmodal, 2 threads"


def races(path):
    """For each work, each contestant's best time."""
    times = defaultdict(dict)
    for case in json.loads(Path(path).read_text())["benchmarks"]:
        facts = case["extra_info"]
        times[case["group"]][facts["who"]] = case["stats"]["min"] / facts.get("share", 1)
    return times


def rows(times):
    for work, race in times.items():
        ours = {
            who: t for who, t in race.items() if who.startswith("xmodal") and who != TWO_THREADS
        }
        rivals = {who: t for who, t in race.items() if not who.startswith("xmodal")}
        for who, elapsed in ours.items():
            threads = race.get(TWO_THREADS) if who == "xmodal" else None
            yield work + who.removeprefix("xmodal"), elapsed, rivals, threads


def factor(value):
    return (
        f"{value:,.0f} ×" if value >= 20 else f"{value:.1f} ×" if value >= 3 else f"{value:.2f} ×"
    )


def chart(table):
    """Each work against the quickest that stands beside it."""
    bars = []
    for work, ours, rivals, _ in table:
        if who := min(rivals.keys() - {"memory traffic"}, key=rivals.get, default=None):
            bars.append((f"{work.replace('`', '')}\nagainst {who}", rivals[who] / ours))
    figure = Figure((9, 0.3 * len(bars) + 0.8), layout="constrained")
    axes = figure.subplots()
    names, ratios = zip(*bars, strict=True)
    colours = ["#1f6fb2" if ratio >= 1 else "#b0b0b0" for ratio in ratios]
    drawn = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for bar, ratio in zip(drawn, ratios, strict=True):
        place = (max(ratio, 1) * 1.06, bar.get_center()[1])
        axes.annotate(factor(ratio), place, va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Rival's time / xmodal's time", ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlim(min(*ratios, 1) / 1.3, max(ratios) * 2.5)
    axes.tick_params(axis="y", labelsize=7.5, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(pages.DOCS / "images" / "performance.png", dpi=100)


def main(path, name="table"):
    table = list(rows(races(path)))
    cells = [
        [
            work,
            pages.seconds(ours),
            "<br>".join(f"{who}: {pages.seconds(theirs)}" for who, theirs in rivals.items()),
            "<br>".join(factor(theirs / ours) for theirs in rivals.values()),
            factor(ours / threads) if threads else "",
        ]
        for work, ours, rivals, threads in table
    ]
    headers = ["Work", "xmodal", "Compared with", "Their time / ours", "Gain from 2 threads"]
    machine = json.loads(Path(path).read_text())["machine_info"]["summary"]
    pages.fill("measurements/speed.md", name, f"{pages.table(cells, headers)}\n\n{machine}")
    if name == "table":
        chart(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
