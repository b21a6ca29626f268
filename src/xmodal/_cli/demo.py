"""xmodal demo."""

import time
from typing import Any

import click

import xmodal as xm
from xmodal._cli import models, options
from xmodal._cli.console import examples, show, show_json, show_table
from xmodal._core.contract import capabilities_of

CONCEPTS = ("beach", "city", "dog", "forest", "night", "people", "snow", "sunset")
TAGS_EACH, N_HITS = 15, 5


@click.command(epilog=examples("xmodal demo", "xmodal demo --json"))
@options.common
def demo(as_json: bool, threads: int | None) -> None:
    """Train, search and score on built-in data, with no download.

    It runs on two data sets. One is real: the top and bottom halves of scikit-learn's handwritten
    digits. The other is generated: image features and tags, with several labels for each item.
    """
    results = []
    for title, make in (
        ("Halves of scikit-learn's handwritten digits (real data)", _digits),
        ("Images and tags with several labels each (generated data)", _images_and_tags),
    ):
        results.append({"data": title, **_run(*make(), threads)})
        if not as_json:
            _show(results[-1])
    if as_json:
        show_json(results)
    else:
        show("On your own files: xmodal fit DATA -o MODEL, then xmodal evaluate MODEL DATA.")


def _digits() -> tuple[Any, Any]:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    return xm.Views(top=pixels[:, :32], bottom=pixels[:, 32:]), digits


def _images_and_tags(n_items: int = 2000) -> tuple[Any, Any]:
    """Each concept shifts the image features, and makes its own tags likelier."""
    import numpy as np
    from scipy import sparse

    random = np.random.default_rng(0)
    present = random.random((n_items, len(CONCEPTS))) < 0.08
    present[np.arange(n_items), random.integers(len(CONCEPTS), size=n_items)] = True
    images = present @ random.normal(size=(len(CONCEPTS), 64)) + random.normal(0, 3, (n_items, 64))
    rates = 0.015 + 0.15 * np.repeat(present, TAGS_EACH, axis=1)
    tags = sparse.csr_array(random.random(rates.shape) < rates)
    labels = [{CONCEPTS[column] for column in np.flatnonzero(row)} for row in present]
    return xm.Views(image=images, tags=tags), labels


def _run(views: Any, labels: Any, threads: int | None) -> dict[str, Any]:
    from sklearn.model_selection import train_test_split

    from xmodal._core.text import label_lists

    train, test, known, truth = train_test_split(views, labels, test_size=0.3, random_state=0)
    names = label_lists(truth, None)
    runs = []
    for model in (xm.MDLL(), xm.MPDL()):
        start = time.perf_counter()
        models.for_this_run(model, threads).fit(train, known)
        seconds = time.perf_counter() - start
        report = xm.evaluate(model, test, truth, directions="cross")
        queries, gallery = model.transform(test)
        _, found = xm.Index(gallery, model.metric, n_threads=threads).search(queries[0], N_HITS)
        runs.append(
            {
                "model": type(model).__name__,
                "uses_labels": capabilities_of(model).labels != "ignored",
                "fit_seconds": seconds,
                "search": {"query": names[0], "results": [names[row] for row in found[0]]},
                **report.to_dict(),
            }
        )
    return {"n_train": len(train), "n_test": len(test), "models": runs}


def _show(result: dict[str, Any]) -> None:
    runs = result["models"]
    directions = runs[0]["directions"]
    show(f"{result['data']}\n{result['n_train']:,} pairs to fit, {result['n_test']:,} to test")
    click.echo()
    show_table(
        ["model", "labels", *(f"MAP {d['query']} → {d['gallery']}" for d in directions), "chance"],
        [
            [
                run["model"],
                "used" if run["uses_labels"] else "not used",
                *(direction["map"] for direction in run["directions"]),
                directions[0]["chance"],
            ]
            for run in runs
        ],
    )
    query, gallery = directions[0]["query"], directions[0]["gallery"]
    asked = "+".join(runs[0]["search"]["query"])
    click.echo(f"\nSearch, {query} → {gallery}: the {N_HITS} best results for a query of {asked}")
    for run in runs:
        show(f"  {run['model']}: {', '.join('+'.join(hit) for hit in run['search']['results'])}")
    click.echo()
