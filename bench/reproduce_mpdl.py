"""Tables I and II and figures 3, 5 and 6 of the MPDL paper, from the sets in XMODAL_DATA.

python -m bench.reproduce_mpdl [--only METHOD ...]
"""

import warnings

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import xmodal as xm
from bench.data import data_folder, real_split
from bench.reproduction import PAGE, Output, options, panels
from xmodal import baselines

ABLATIONS = {"MPDL, γ = 0": {"gamma": 0}, "MPDL, no pacing": {"pace": None}, "MPDL": {}}
DIRECTIONS = [("image", "image"), ("text", "text"), ("image", "text"), ("text", "image")]
TABLE_I = {
    "Random": (0.118, 0.118, 0.118, 0.118),
    "CFA": (0.157, 0.488, 0.246, 0.195),
    "CCA": (0.161, 0.495, 0.249, 0.196),
    "PLS": (0.158, 0.490, 0.240, 0.163),
    "LCMH": (0.146, 0.359, 0.133, 0.117),
    "CMLSSH": (0.148, 0.318, 0.138, 0.140),
    "CVH": (0.147, 0.153, 0.126, 0.122),
    "MSAE": (0.162, 0.462, 0.182, 0.179),
    "MPDL, γ = 0": (0.171, 0.494, 0.237, 0.185),
    "MPDL, no pacing": (0.181, 0.498, 0.269, 0.191),
    "MPDL": (0.186, 0.512, 0.274, 0.198),
}
TABLE_II = {
    "STM": 81.0,
    "PLS": 93.6,
    "Bilinear": 94.2,
    "CCA": 94.6,
    "SCDL": 95.2,
    "JDL": 95.4,
    "CDL": 97.4,
    "MPDL, γ = 0": 96.5,
    "MPDL, no pacing": 97.3,
    "MPDL": 98.4,
}
SIZES = [3, 5, 7, 10, 15, 20, 30]


def mpdl_forms(n_atoms, **paper):
    """Each ablation, as published and with xmodal's defaults."""
    return {
        name: (
            xm.MPDL.as_published(n_components=n_atoms, **paper | change),
            xm.MPDL(n_components=n_atoms, **change),
        )
        for name, change in ABLATIONS.items()
    }


def wikipedia_models():
    plain = {"n_components": 9, "standardize": True}
    return {
        "CFA": (baselines.CFA(**plain), baselines.CFA()),
        "CCA": (baselines.CCA(ridge=0, weighting=0, **plain), baselines.CCA()),
        "PLS": (baselines.PLS(**plain), baselines.PLS()),
        "LCMH": (baselines.LCMH(n_clusters=300, n_neighbors=3, sigma=1), baselines.LCMH()),
        "CMLSSH": (baselines.CMLSSH(standardize=True), baselines.CMLSSH()),
        "MSAE": (baselines.MSAE(standardize=False), baselines.MSAE()),
        "CVH": (baselines.CVH(ridge=0, **plain), baselines.CVH()),
        **mpdl_forms(7),
    }


def cufs_models():
    raw = {"standardize": False}
    lasso = {"ridge": None, "l2": 0.001, **raw}
    return {
        "STM": (
            baselines.Eigentransform(87, distance="euclidean", **raw),
            baselines.Eigentransform(),
        ),
        "PLS": (baselines.PLS(70, mode="regression", **raw), baselines.PLS()),
        "Bilinear": (baselines.Bilinear(50, coupling=1, **raw), baselines.Bilinear()),
        "CCA": (baselines.CCA(87, ridge=0, weighting=0, **raw), baselines.CCA()),
        "SCDL": (baselines.SCDL(50, gamma=0.01, **lasso), baselines.SCDL(50)),
        "JDL": (baselines.JDL(50, **lasso), baselines.JDL(50)),
        "CDL": (baselines.CDL(50, gamma=0.01, **lasso), baselines.CDL(50)),
        **mpdl_forms(50, gamma=4.5, init="joint"),
    }


def seeded(model, n_seeds):
    """One copy a seed, or one alone if the model draws nothing at random."""
    if "random_state" not in model.get_params():
        return [clone(model)]
    return [clone(model).set_params(random_state=seed) for seed in range(n_seeds)]


def reports(model, split, n_seeds, **settings):
    train, _, *test = split
    return [xm.evaluate(m.fit(train), *test, **settings) for m in seeded(model, n_seeds)]


def mean_maps(runs, directions):
    return np.mean([[report[pair].map for pair in directions] for report in runs], axis=0)


def write_table(output, title, rows):
    """The rows that were not run are those of the page."""
    lines = PAGE.read_text("utf-8").split(f"<!-- {title} -->\n")[1].split("\n\n")[0].splitlines()
    kept = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]
    by_method = {row[0]: row for row in kept + rows}
    output.table(title, ["Method", "Printed", "Published form", "Defaults"], by_method.values())


def table_1(output, split, n_seeds, methods):
    """Returns the reports: by method, form and seed."""
    runs = {
        name: [reports(model, split, n_seeds, include_query=True) for model in forms]
        for name, forms in wikipedia_models().items()
        if name in methods
    }
    ours = {name: [mean_maps(form, DIRECTIONS) for form in forms] for name, forms in runs.items()}
    if "CCA" in runs:
        ours["Random"] = [[runs["CCA"][0][0][pair].chance for pair in DIRECTIONS]] * 2
    rows = [
        [name, *("/".join(f"{x:.3f}" for x in four) for four in (TABLE_I[name], *forms))]
        for name, forms in ours.items()
    ]
    write_table(output, "MPDL table I", rows)
    for name, forms in runs.items():
        if len(forms[0]) > 1:
            maps = [[[report[pair].map for pair in DIRECTIONS] for report in f] for f in forms]
            spreads = np.std(maps, axis=1, ddof=1).max(axis=0).round(3)
            print(f"{name}: the standard deviations over seeds are at most {spreads}")
    return runs


def figure_3(output, runs):
    lines = {name: runs[name][0] for name in ("CFA", "CCA", "PLS", "CVH", "MPDL")}
    lines = {f"{name}, published form": form for name, form in lines.items()}
    lines |= {f"{name}, defaults": runs[name][1] for name in ("CCA", "MPDL")}
    figure, axes = panels([" → ".join(pair) for pair in DIRECTIONS[2:]], "recall", "precision")
    for ax, pair in zip(axes, DIRECTIONS[2:], strict=True):
        for name, form in lines.items():
            precision, recall = np.mean([r[pair].precision_recall_curve() for r in form], axis=0)
            ax.plot(recall, precision, "-" if "defaults" in name else "--", label=name)
    output.figure("mpdl-curves", figure)


def table_2(output, n_seeds, methods):
    """Every image is first given mean 0 and variance 1, for every method."""
    faces = xm.datasets.load(data_folder() / "cufs.npz", views=["photo", "sketch"], split=False)
    views = xm.Views([scale(a.astype(float), axis=1) for a in faces.train.views.arrays])
    splits = [train_test_split(views, test_size=100, random_state=seed) for seed in range(n_seeds)]

    def rate(embed, metric):
        """Percent of sketches whose nearest photo is their own: mean ± deviation."""
        rates = []
        for train, test in splits:
            photos, sketches = embed(train, test)
            rates.append(100 * xm.metrics.pair_recall(sketches, photos, k=1, metric=metric))
        return f"{np.mean(rates):.1f} ± {np.std(rates, ddof=1):.1f}"

    def learned(model):
        return rate(lambda train, test: model.fit(train).transform(test), model.metric)

    def centred(train, test):
        return [new - old.mean(axis=0) for old, new in zip(train.arrays, test.arrays, strict=True)]

    rows = [
        [name, f"{TABLE_II[name]:.1f}", *map(learned, forms)]
        for name, forms in cufs_models().items()
        if name in methods
    ]
    rows.append(["Cosine of centred pixels", "", "", rate(centred, "cosine")])
    write_table(output, "MPDL table II", rows)


def figure_5(output, split, n_seeds):
    cross = DIRECTIONS[2:]
    figure, axes = panels([" → ".join(pair) for pair in cross], "atoms", "MAP")
    for form, (title, line) in enumerate([("published form", "--"), ("defaults", "-")]):
        for name, marks in (("MPDL", "C0o"), ("MPDL, no pacing", "C1s")):
            models = [mpdl_forms(size)[name][form] for size in SIZES]
            maps = [mean_maps(reports(m, split, n_seeds, directions=cross), cross) for m in models]
            for ax, values in zip(axes, np.transpose(maps), strict=True):
                ax.plot(
                    SIZES,
                    values,
                    marks + line,
                    markersize=4,
                    label=f"{name.removeprefix('MPDL, ')}, {title}",
                )
    output.figure("mpdl-atoms", figure)


def figure_6(output, split):
    history = xm.MPDL.as_published(n_components=7, random_state=0).fit(split[0]).history_
    column = {key: np.array([entry[key] for entry in history]) for key in history[0]}
    lines = {
        "objective (eq. 7)": column["objective"],
        "without the μ term, per selected pair": (
            (column["objective"] - column["pacing"]) / column["n_selected"]
        ),
        "pairs selected": column["n_selected"],
    }
    figure, axes = panels(list(lines), "round", "")
    for ax, values in zip(axes, lines.values(), strict=True):
        ax.plot(column["round"], values, ".-", label="MPDL, published form")
    output.figure("mpdl-objective", figure)


def main(argv=None):
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="seeds, and splits of the faces")
    every = list(wikipedia_models() | cufs_models())
    parser.add_argument(
        "--only", nargs="+", choices=every, help="run these rows of the tables, and no figure"
    )
    arguments = parser.parse_args(argv)
    methods = set(arguments.only or every)
    output, split = Output(arguments), real_split("wikipedia")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "n_components=")
        runs = table_1(output, split, arguments.seeds, methods)
        if methods & set(TABLE_II):
            table_2(output, arguments.seeds, methods)
        if not arguments.only:
            figure_3(output, runs)
            figure_5(output, split, min(arguments.seeds, 2))
            figure_6(output, split)


if __name__ == "__main__":
    main()
