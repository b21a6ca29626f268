import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity

import xmodal as xm
from tests.samples import paired

Figure = pytest.importorskip("matplotlib.figure").Figure
VIEWS, LABELS = paired(60, multilabel=True, noise=2)
NAMES = dict(enumerate(["_a", r"$\bad{$", "<b>", "d"]))


@pytest.fixture
def ax():
    """Axes that must also render."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")


@pytest.fixture(scope="module")
def model():
    return xm.MDLL().fit(VIEWS, LABELS)


@pytest.fixture(scope="module")
def report(model):
    return xm.evaluate(model, VIEWS, LABELS)


def texts(artists):
    return [artist.get_text().strip().replace(r"\$", "$") for artist in artists]


def test_precision_recall_draws_the_reports_curves(report, ax):
    assert xm.plot.precision_recall(report, ax=ax) is ax
    *curves, chance = ax.lines
    for line, direction in zip(curves, [report[0, 1], report[1, 0]], strict=True):
        assert_allclose(line.get_data()[::-1], direction.precision_recall_curve())
    assert chance.get_ydata()[0] == report[0, 1].chance


def test_precision_recall_of_several_models_on_a_new_figure(report):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = xm.plot.precision_recall({"_one": report, "two": report}, ("text", 0))
    pyplot.close(ax.figure)
    assert ax.get_title() == "text → image"
    assert texts(ax.get_legend().texts)[0] == f"_one (MAP {report[1, 0].map:.3f})"


def test_map_by_label_puts_each_score_beside_its_name(report, ax):
    xm.plot.map_by_label(report, (0, 1), label_names=NAMES, max_labels=2, ax=ax)
    scores = {NAMES[label]: score for label, score in report[0, 1].map_by_label().items()}
    ends = max(scores, key=scores.get), min(scores, key=scores.get)
    drawn = zip(texts(ax.get_yticklabels()), ax.lines[0].get_xdata(), strict=True)
    assert list(drawn) == [(name, scores[name]) for name in ends]


def test_convergence_looks_inside_a_pipeline(ax):
    pipeline = xm.ViewPipeline({}, xm.MDLL()).fit(VIEWS, LABELS)
    xm.plot.convergence(pipeline, ax=ax)
    assert list(ax.lines[0].get_ydata()) == [entry["change"] for entry in pipeline.model_.history_]


def test_pacing_and_the_terms_of_mpdl(ax):
    model = xm.MPDL(3, keep=0.5).fit(VIEWS)
    shares = xm.plot.pacing(model, ax=ax).lines[0].get_ydata()
    assert shares[0] < shares[-1] == pytest.approx(100 * model.selected_.mean())
    ax.clear()
    drawn = xm.plot.convergence(model, ax=ax).lines
    assert len(drawn) > 1
    for line in drawn:
        costs = [entry[line.get_label()] / entry["n_selected"] for entry in model.history_]
        assert list(line.get_ydata()) == costs


def test_contrastive_shows_its_validation_and_the_pass_that_it_kept(ax):
    model = xm.Contrastive(keep=0.8, init="random", max_iter=3).fit(VIEWS)
    scores, kept = xm.plot.convergence(model, ax=ax).lines
    assert list(scores.get_ydata()) == [entry["validation"] for entry in model.history_]
    assert list(kept.get_xdata()) == [model.n_iter_]
    ax.clear()
    assert xm.plot.pacing(model, ax=ax).lines[0].get_ydata()[-1] == pytest.approx(80)


@pytest.mark.parametrize("method", ["tsne", "pca"])
def test_the_map_keeps_classes_together_across_views(method, ax):
    views, labels = paired(60, noise=0.05)
    model = xm.MDLL().fit(views, labels)
    xm.plot.shared_space(
        model, views, labels, label_names=NAMES, method=method, max_points=80, ax=ax
    )
    images, words = ax.collections
    gaps = np.linalg.norm(images.get_offsets()[:, None] - words.get_offsets(), axis=2)
    same = (images.get_facecolors()[:, None] == words.get_facecolors()).all(axis=2)
    assert gaps.shape == (40, 40) and gaps[same].mean() < gaps[~same].mean() / 2
    assert texts(ax.get_legend().texts) == [*NAMES.values(), "image", "text"]


def test_label_similarity_is_the_cosine_of_the_projections_rows(model, ax):
    xm.plot.label_similarity(model, label_names=NAMES, ax=ax)
    order = [list(NAMES.values()).index(name) for name in texts(ax.get_yticklabels())]
    assert_allclose(
        ax.images[0].get_array().data, cosine_similarity(model.label_projection_[order])
    )


def test_the_grid_shows_the_index_results_and_marks_the_relevant(model, ax):
    pixels = np.arange(60.0)[:, None, None] + np.eye(2)
    options = {"direction": ("text", "image"), "rows": [3, 9], "k": 20, "images": {"image": pixels}}
    xm.plot.top_results(model, VIEWS, LABELS, **options, label_names=NAMES, ax=ax)
    images, words = model.transform(VIEWS)
    _, found = xm.Index(images).search(words[[3, 9]], k=20)
    assert [image.get_array()[0, 1] for image in ax.images] == found.ravel().tolist()
    marks = [text[0] == "✓" for text in texts(ax.texts) if text.startswith(("✓", "✗"))]
    assert marks == (LABELS[found] & LABELS[[3, 9], None]).any(axis=2).ravel().tolist()


def test_what_cannot_be_drawn_says_why(model, ax):
    cca = xm.baselines.CCA().fit(VIEWS)
    for draw, cause in [
        (lambda: xm.plot.convergence(cca, ax=ax), "no history_"),
        (lambda: xm.plot.convergence(model, ["cost"], ax=ax), "terms must be among"),
        (lambda: xm.plot.pacing(model, ax=ax), "needs a fitted MPDL"),
        (lambda: xm.plot.label_similarity(cca, ax=ax), "needs a fitted MDLL"),
        (lambda: xm.plot.map_by_label(xm.evaluate(cca, VIEWS), ax=ax), "made with labels"),
        (lambda: xm.plot.top_results(model, VIEWS, rows=[60], ax=ax), "from 0 to 59"),
        (lambda: xm.plot.top_results(model, VIEWS, ids=["a"], ax=ax), "1 entries for 60"),
    ]:
        with pytest.raises(ValueError, match=cause):
            draw()
