"""xmodal search."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import xmodal as xm
from xmodal._cli import data, models, options
from xmodal._cli.console import examples, note, printable, show_json, show_table
from xmodal._cli.outputs import check_outputs
from xmodal._models.source import checked_view

#: The queries of a table, unless --limit or --query chooses.
SHOWN = 5
_COLUMNS = ("query", "query_labels", "rank", "id", "score", "labels", "relevant")


@click.command(
    epilog=examples(
        "xmodal search wiki.xmodal wikipedia --from text --to image",
        "xmodal search wiki.xmodal wikipedia --row 0 --row 7 -k 3 --json",
        "xmodal search wiki.xmodal wikipedia --gallery train -o hits.csv",
        "xmodal search wiki.xmodal wikipedia --from image --queries images.npy",
    )
)
@options.model_file
@options.data_path
@click.option("--from", "source", metavar="VIEW", help="The queries' view. Default: the first.")
@click.option("--to", "target", metavar="VIEW", help="The view searched. Default: the other.")
@click.option("-k", type=options.COUNT, default=10, metavar="K", help="Results a query (10).")
@click.option("--query", "wanted", multiple=True, metavar="ID", help="Query with this item.")
@click.option(
    "--row", "rows", type=int, multiple=True, metavar="N", help="Query with this row, from 0."
)
@click.option(
    "--limit",
    type=options.COUNT,
    metavar="N",
    help=f"Only the first N queries. Default: {SHOWN} in a table, all in JSON or CSV.",
)
@click.option("--queries", "outside", type=options.INPUT, help="A matrix of new queries.")
@options.parts
@click.option("-o", "--output", type=options.OUTPUT, help="Write the results as CSV.")
@options.reading
@options.common
def search(
    model_file: Path,
    path: Path,
    source: str | None,
    target: str | None,
    k: int,
    wanted: tuple[str, ...],
    rows: tuple[int, ...],
    limit: int | None,
    outside: Path | None,
    part: str | None,
    gallery: str | None,
    output: Path | None,
    as_json: bool,
    threads: int | None,
    **reading: Any,
) -> None:
    """Query one view against another: ids, scores and labels.

    Items without ids are known by their row number in their part, from 0. Scores are similarities
    for cosine and dot, and distances for euclidean and hamming.
    """
    from xmodal._core.files import atomic_write
    from xmodal._core.text import label_lists, write_csv
    from xmodal.datasets._load import read_matrix

    check_outputs([output], [model_file, path, outside])
    model = models.open_model(model_file, threads)
    source, target = _direction(model, source, target)
    dataset = data.read(path, reading, model)
    part, queries = data.part_of(dataset, part)
    gallery, items = data.gallery_of(dataset, gallery, (part, queries))
    if outside:
        matrix, ids, columns = read_matrix(outside)
        checked_view(model, matrix, model.view_names_.index(source), columns)
        queries = xm.datasets.Part(xm.Views({source: matrix}), ids=ids)

    ids, labels = data.ids_of(queries), label_lists(queries.labels, dataset.label_names)
    chosen = _chosen(ids, wanted, rows)
    if limit is None and not (as_json or output or wanted or rows) and len(chosen) > SHOWN:
        note(f"Showing {SHOWN} of {len(chosen):,} queries. For more, use --limit, -o or --json.")
        limit = SHOWN
    chosen = chosen[:limit]
    note(f"Searching the {target} of {len(items):,} items ({gallery}) by {source}")
    features = xm.Views({source: queries.views[source]})
    features = features if chosen == list(range(len(ids))) else features[chosen]
    embedded = model.transform(features[source], view=source)
    index = xm.Index(
        model.transform(items.views[target], view=target), model.metric, n_threads=threads
    )
    scores, places = index.search(embedded, k)

    item_ids, item_labels = data.ids_of(items), label_lists(items.labels, dataset.label_names)

    def results() -> Iterator[dict[str, Any]]:
        for row, values, found in zip(chosen, scores, places, strict=True):
            own = labels[row] if labels else None
            hits = [
                _hit(item_ids[place], value, item_labels[place] if item_labels else None, own)
                for value, place in zip(values.tolist(), found.tolist(), strict=True)
            ]
            yield {"id": ids[row], "labels": own, "results": hits}

    if output:
        with atomic_write(output, text=True) as file:
            write_csv(file, [_COLUMNS])
            write_csv(file, (line for query in results() for line in _lines(query)))
        note(f"Wrote {places.size:,} results to {output}")
    if as_json:
        show_json({"from": source, "to": target, "metric": model.metric, "queries": [*results()]})
    elif not output:
        _show(results())


def _direction(model: Any, source: str | None, target: str | None) -> tuple[str, str]:
    names = model.view_names_
    source, target = (view and names[models.position_of(view, model)] for view in (source, target))
    source = source or next(name for name in names if name != target)
    return source, target or next(name for name in names if name != source)


def _chosen(ids: list[Any], wanted: tuple[str, ...], rows: tuple[int, ...]) -> list[int]:
    """The rows that query: those asked for, or else all."""
    if not ids:
        raise ValueError("There are no queries.")
    if outside := [row for row in rows if not 0 <= row < len(ids)]:
        raise ValueError(f"There is no row {outside[0]}: the queries are 0 to {len(ids) - 1}.")
    places: dict[str, list[int]] = {name: [] for name in wanted}
    for row, name in enumerate(map(str, ids) if wanted else ()):
        if name in places:
            places[name].append(row)
    if absent := [name for name, found in places.items() if not found]:
        raise ValueError(
            f"No query has the id {absent[0]!r}. The first has {str(ids[0])!r}; --part chooses "
            "other queries."
        )
    return [*(row for found in places.values() for row in found), *rows] or list(range(len(ids)))


def _hit(name: Any, score: float, labels: Any, query_labels: Any) -> dict[str, Any]:
    relevant = None if query_labels is None else not set(query_labels).isdisjoint(labels)
    return {"id": name, "score": score, "labels": labels, "relevant": relevant}


def _lines(query: dict[str, Any]) -> Iterator[list[Any]]:
    """A query's results as rows under `_COLUMNS`."""
    start = query["id"], ", ".join(query["labels"] or ())
    for rank, hit in enumerate(query["results"], 1):
        relevant = {True: "yes", False: "no", None: ""}[hit["relevant"]]
        yield [*start, rank, hit["id"], hit["score"], ", ".join(hit["labels"] or ()), relevant]


def _show(results: Iterator[dict[str, Any]]) -> None:
    for number, query in enumerate(results):
        lines = [line[2:] for line in _lines(query)]
        width = 3 + (query["results"][0]["labels"] is not None) + (query["labels"] is not None)
        labels = f" ({', '.join(query['labels'])})" if query["labels"] else ""
        click.echo("\n" * bool(number) + printable(f"Query {query['id']}{labels}"))
        show_table(_COLUMNS[2 : 2 + width], [line[:width] for line in lines])
