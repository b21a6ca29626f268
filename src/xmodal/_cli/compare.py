"""xmodal compare."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xmodal as xm
from xmodal._cli import data, models, options
from xmodal._cli.console import examples, note, notes, show, show_json
from xmodal._cli.outputs import check_outputs, write_texts
from xmodal._core.contract import capabilities_of
from xmodal._models import settings

if TYPE_CHECKING:
    from xmodal._models.base import Model

DEFAULT = ("mdll", "mpdl", "semantic", "cca", "pls", "cfa", "mlcca", "scm")


@click.command(
    epilog=examples(
        "xmodal compare wikipedia --models mdll,cca,pls --repeats 2 --candidates 3",
        "xmodal compare photos.npz -m mdll,cfa -p mdll.sigma=1 --csv table.csv --latex table.tex",
        "xmodal compare photos.npz -m cca,cfa --candidates 1 --report comparison.html",
        "xmodal compare wikipedia -m cca,cmlssh --bits 8,16 --gallery train --candidates 1",
    )
)
@options.data_path
@click.option(
    "-m",
    "--models",
    "--model",
    "names",
    multiple=True,
    metavar="NAMES",
    help=f"Names as for fit, with commas, or 'all'. Default: {', '.join(DEFAULT)}.",
)
@click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="[MODEL.]NAME=VALUE",
    help="Fix a parameter, in one model or in all that have it.",
)
@click.option("--repeats", type=options.COUNT, default=5, metavar="N", help="Splits or seeds (5).")
@click.option(
    "--candidates",
    type=options.COUNT,
    default=8,
    metavar="N",
    help="Settings tried for each model, inside the training rows (8). 1: no tuning.",
)
@click.option(
    "--test-size",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="The test rows of each random split, for data without a split (0.25).",
)
@click.option("--bits", multiple=True, metavar="N,N", help="Compare binary codes of these lengths.")
@options.labelled_gallery
@click.option(
    "--gallery",
    type=options.PART,
    help="The items searched. Default: the data's own gallery, or else the test rows; with "
    "--labelled-gallery, the training rows.",
)
@click.option("-k", type=options.COUNT, metavar="K", help="Also show MAP@k. Codes always do (50).")
@click.option("--csv", type=options.OUTPUT, help="Also write the table as CSV.")
@click.option("--latex", type=options.OUTPUT, help="Also write the table as LaTeX.")
@click.option("--report", "page", type=options.OUTPUT, help="Also write an HTML page with plots.")
@options.reading
@options.common
def compare(
    path: Path,
    names: tuple[str, ...],
    params: tuple[str, ...],
    repeats: int,
    candidates: int,
    test_size: float | None,
    bits: tuple[str, ...],
    labelled_gallery: bool,
    gallery: str | None,
    k: int | None,
    csv: Path | None,
    latex: Path | None,
    page: Path | None,
    as_json: bool,
    threads: int | None,
    **reading: Any,
) -> None:
    """Train and score several models on the same data.

    Every model gets the same splits and the same amount of tuning. If DATA has a split, each repeat
    keeps it and changes the seed. Otherwise, or with --split none, each repeat draws a random
    split. A model that fails is listed with its error.
    """
    from xmodal import _report

    check_outputs([csv, latex, page], [path])
    if page:
        _report.require_libraries()
    typed = _words(names)
    chosen = dict(map(models.new_model, models.NAMES if typed == ["all"] else typed or DEFAULT))
    _fix(chosen, models.parse_params(params))
    lengths = list(map(options.COUNT, _words(bits)))
    chosen = {name: models.for_gallery(m, labelled_gallery, lengths) for name, m in chosen.items()}
    dataset = data.read(path, reading)
    train = dataset.train
    gallery = _searched(dataset, gallery, labelled_gallery)
    if train.labels is None and typed in ([], ["all"]):
        note("There are no labels, so the supervised models are left out.")
        chosen = {name: m for name, m in chosen.items() if capabilities_of(m).labels != "required"}

    views = xm.Views(settings.usable_views(train.views, chosen.values()))
    protocol = _protocol(dataset, views.names, test_size, gallery)
    note(f"Comparing {', '.join(chosen)}")
    comparison = xm.compare(
        chosen,
        views,
        train.labels,
        n_bits=lengths or None,
        k=k,
        n_repeats=repeats,
        n_candidates=candidates,
        allow_leak=bool(reading.get("allow_leak")),
        random_state=reading["seed"] or 0,
        n_threads=threads,
        verbose=notes().verbose,
        **protocol,
    )
    if all(result.error for result in comparison.results):
        first = comparison.results[0]
        raise ValueError(f"No model could be fitted. {first.name}: {first.error}")

    texts = {csv: comparison.to_csv()} if csv else {}
    texts |= {latex: comparison.to_latex()} if latex else {}
    texts |= {page: _report.comparison_page(comparison, dataset)} if page else {}
    write_texts(texts)
    if as_json:
        show_json(comparison.to_dict())
    else:
        show(comparison)


def _words(items: tuple[str, ...]) -> list[str]:
    return [word for item in items for word in item.split(",")]


def _fix(chosen: dict[str, "Model"], params: dict[str, Any]) -> None:
    for key, value in params.items():
        owner, _, name = key.rpartition(".")
        if owner:
            titles = [title for title in chosen if title == models.new_model(owner)[0]]
        else:
            titles = [title for title, model in chosen.items() if name in model.get_params()]
        if not titles:
            raise ValueError(f"The parameter {key!r} belongs to none of {', '.join(chosen)}.")
        for title in titles:
            settings.set_checked(chosen[title], {name: value})


def _searched(dataset: Any, gallery: str | None, labelled: bool) -> str | None:
    """The part that the test rows search, or None for the default."""
    if dataset.train.labels is None and (labelled or gallery not in (None, "test")):
        option = "--labelled-gallery" if labelled else f"--gallery {gallery}"
        raise ValueError(
            f"{option} needs labels, and none were read from {dataset.path}. "
            "Name them with --labels."
        )
    return "train" if labelled and not gallery and dataset.gallery is None else gallery


def _protocol(
    dataset: Any, names: tuple[str, ...], test_size: float | None, searched: str | None
) -> dict[str, Any]:
    """The keywords of `xmodal.compare` that say what is tested."""
    if searched == "train":
        return _protocol(dataset, names, test_size, "test") | {"gallery": "train"}
    if dataset.test is None:
        if searched not in (None, "test"):
            raise ValueError(f"{dataset.path} has no split, so --gallery is train or test.")
        return {} if test_size is None else {"test_size": test_size}
    if test_size is not None:
        raise ValueError(f"{dataset.path} has a split. For random splits, add --split none.")
    parts = {"test": dataset.test}
    gallery = data.gallery_of(dataset, searched, ("test", dataset.test))[1]
    if gallery is not dataset.test:
        parts["gallery"] = gallery
    views = {key: xm.Views({n: part.views[n] for n in names}) for key, part in parts.items()}
    return views | {f"{key}_labels": part.labels for key, part in parts.items()}
