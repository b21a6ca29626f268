"""xmodal fit."""

import time
from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import data, models, options, scheduler
from xmodal._cli.console import examples, note, show, show_json
from xmodal._cli.outputs import check_outputs
from xmodal._core.contract import capabilities_of
from xmodal._models import settings, source


@click.command(
    epilog=examples(
        "xmodal fit photos.npz -o best.xmodal",
        "xmodal fit wikipedia --model mdll -o wiki.xmodal",
        "xmodal fit wikipedia --model cca -p n_components=9 -o cca.xmodal",
        "xmodal fit wikipedia --model semantic --bits 16 --labelled-gallery -o codes.xmodal",
        "xmodal fit photos.npz --views gist,tags --split 0.25 --model mdll -o photos.xmodal",
        "xmodal fit features --model mdll --scheduler tcp://host:8786 -o large.xmodal",
        "xmodal fit photos.npz --update photos.xmodal --split 0.25 -o updated.xmodal",
    )
)
@options.data_path
@click.option(
    "-m",
    "--model",
    "name",
    metavar="NAME",
    help=f"One of {', '.join(models.NAMES)}. The default, auto, chooses by validation.",
)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The model file to write.")
@click.option(
    "--update",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="MODEL",
    help="Fit this model again, on old and new rows, so that its earlier embeddings stay valid.",
)
@click.option("--bits", type=options.COUNT, metavar="N", help="Give binary codes of N bits.")
@options.labelled_gallery
@options.parameters
@options.reading
@options.common
@scheduler.option
def fit(
    path: Path,
    name: str | None,
    output: Path,
    update: Path | None,
    bits: int | None,
    labelled_gallery: bool,
    params: tuple[str, ...],
    as_json: bool,
    threads: int | None,
    client: Any,
    **reading: Any,
) -> None:
    """Train a model on paired features, and save it.

    DATA is a file or folder with a feature matrix for each view (kind of data), such as image and
    text. The model learns to put the views in one space, where they can be compared. It is trained
    on DATA's training rows, or on all rows if there is no split.

    The model remembers --views, --split and the other reading options, so later commands on the
    same DATA don't need them. To improve a collection's search, use 'learn'.
    """
    from xmodal.datasets._dataset import Part
    from xmodal.datasets._splits import repeated_views

    check_outputs([output], [path])
    if update and (name or bits or labelled_gallery or params):
        raise click.UsageError(
            "--update keeps the model as it is set: drop --model, --bits and -p."
        )
    if update:
        model = models.open_model(update, threads)
        title = type(model).__name__
    else:
        title, model = models.new_model(name or "auto")
        models.for_this_run(model, threads, reading["seed"])
        model = _configured(model, title, params, bits, labelled_gallery, reading["seed"])
    remembered = data.options_for(path, reading, model if update else None)
    scheduler.require_visible(client, path)
    distributed = client is not None
    dataset = data.read(
        path, reading, model if update else None, lazy=True, distributed=distributed
    )
    train = dataset.train
    if train.labels is None and capabilities_of(model).labels == "required":
        who, way = title, "use --model auto or mpdl"
        if labelled_gallery:
            who, way = "--labelled-gallery", "drop that option"
        raise ValueError(
            f"{who} needs labels, and none were read from {path}. "
            f"Name them with --labels, or {way}."
        )
    views = xm.Views(settings.usable_views(train.views, [model]))

    note(f"{'Updating' if update else 'Fitting'} {title} on {len(views):,} pairs")
    start, train = time.perf_counter(), Part(views, train.labels, train.ids)
    pairs = data.placed(train, client)
    (model.update if update else model.fit)(pairs.views, pairs.labels)
    seconds = time.perf_counter() - start
    repeated = repeated_views(train, distributed)
    source.remember(model, dataset.path, remembered, dataset._columns, views, repeated)
    summary = {
        "model": title,
        "n_pairs": len(views),
        "views": dict(zip(model.view_names_, model.n_features_, strict=True)),
        "n_unlabelled": int(getattr(model, "n_unlabelled_", 0)),
        "n_incomplete": int(getattr(model, "n_incomplete_", 0)),
        "updated": bool(update),
        "n_components": model.transform(views[:1])[0].shape[1],
        "metric": model.metric,
        "fit_seconds": seconds,
        "output": str(output),
    }
    xm.save(settings.set_throughout(model, n_threads=None, verbose=None), output)

    model = model.model_ if isinstance(model, xm.BinaryCodes) else model
    if as_json:
        show_json(summary | {"leaderboard": getattr(model, "leaderboard_", None)})
    else:
        if hasattr(model, "leaderboard"):
            show(f"{model.leaderboard()}\n\n")
        show(_sentences(summary))


def _configured(
    model: Any, title: str, params: tuple[str, ...], bits: int | None, labelled: bool, seed: Any
) -> Any:
    from xmodal._models.binary_codes import with_bits

    settings.set_checked(model, given := models.parse_params(params))
    model = models.for_gallery(model, labelled, bits)
    model = with_bits(model, bits) if bits else model
    if bits and isinstance(model, xm.BinaryCodes):
        model.set_params(random_state=seed or 0)
    elif bits and "n_components" in given:
        raise ValueError(f"--bits and n_components both set the length of {title}'s codes.")
    return model


def _sentences(summary: dict[str, Any]) -> str:
    views = ", ".join(f"{name} ({width:,})" for name, width in summary["views"].items())
    lacking = {"no label": summary["n_unlabelled"], "a view missing": summary["n_incomplete"]}
    counts = ", ".join(f"{count:,} with {what}" for what, count in lacking.items() if count)
    left_out = f" ({counts})" * bool(counts)
    shape = f"Embeddings have {summary['n_components']} components"
    if summary["metric"] == "hamming":
        shape = f"It gives {summary['n_components']}-bit codes"
    verb = "Updated" if summary["updated"] else "Fitted"
    return (
        f"{verb} {summary['model']} on {summary['n_pairs']:,} pairs{left_out} of {views} in "
        f"{summary['fit_seconds']:.2f} s.\n{shape}, compared by {summary['metric']}. "
        f"Saved to {summary['output']}."
    )
