"""Draws docs/images/overview.png from real data: python -m bench.readme_figure

It needs XMODAL_DATA for the Wikipedia set. The digits come with scikit-learn.
"""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits

import xmodal as xm
from bench.data import real_split

OUTPUT = Path(__file__).parent.parent / "docs" / "images" / "overview.png"
#: The ink of the half of a digit that the model is not shown.
PALE = 0.2


def digit_searches(ax):
    digits = load_digits()
    top = (np.arange(8) < 4)[:, None]
    ink = {"top": np.where(top, 1, PALE), "bottom": np.where(top, PALE, 1)}
    views = xm.Views(top=digits.data[:, :32], bottom=digits.data[:, 32:])
    train, test = slice(1200), slice(1200, None)
    model = xm.MDLL().fit(views[train], digits.target[train])
    images = {name: 16 - digits.images[test] * shade for name, shade in ink.items()}
    xm.plot.top_results(model, views[test], digits.target[test], images=images, k=5, ax=ax)
    ax.set_title("MDLL: top halves find bottom halves (pale is unseen)")


def wikipedia_curves(ax):
    train, train_labels, test, test_labels = real_split("wikipedia")
    models = {
        "AutoModel, labels": xm.AutoModel(time_limit=None),
        "MDLL, labels": xm.MDLL(),
        "CCA, no labels": xm.baselines.CCA(),
        "MPDL, no labels": xm.MPDL(),
    }
    reports = {
        name: xm.evaluate(model.fit(train, train_labels), test, test_labels, directions="cross")
        for name, model in models.items()
    }
    xm.plot.precision_recall(reports, ("text", "image"), ax=ax)
    ax.set_title("Wikipedia: texts find images")


def main():
    figure = Figure((10.5, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    digit_searches(left)
    wikipedia_curves(right)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    Image.open(png).convert("RGB").quantize(255).save(OUTPUT, optimize=True)


if __name__ == "__main__":
    main()
