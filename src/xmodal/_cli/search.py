"""xmodal search."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xmodal as xm
from xmodal._cli import data, models, options, outside_rows
from xmodal._cli.console import examples, note, printable, show_json, show_table
from xmodal._cli.outputs import check_outputs
from xmodal._core.contract import capabilities_of

if TYPE_CHECKING:
    from xmodal._models.base import Model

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
@click.option(
    "-k", type=options.COUNT, default=10, metavar="K", help="Results for each query (10)."
)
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
@click.option(
    "--queries", "outside", type=options.INPUT, help="New queries: a matrix, an image or a folder."
)
@click.option(
    "--approximate",
    is_flag=True,
    help="Build an approximate index first. Faster from about 10,000 queries.",
)
@click.option(
    "--target-recall",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="The share of the exact results to find (0.95). Implies --approximate.",
)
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
    approximate: bool,
    target_recall: float | None,
    part: str | None,
    gallery: str | None,
    output: Path | None,
    as_json: bool,
    threads: int | None,
    **reading: Any,
) -> None:
    """Search feature files with a saved model.

    Rows of one view are the queries, and rows of another are ranked. Items without ids are shown by
    their row number in their part, from 0. A photo with several captions is one item. A higher
    score is better for cosine and dot, and a lower one for euclidean and hamming.

    With --queries, DATA may be a folder of images alone. To search a collection, use 'find'.
    """
    check_outputs([output], [model_file, path, outside])
    model = models.open_model(model_file, threads)
    is_told = bool(source or target)
    source, target = _direction(model, source, target)
    if files := outside_rows.files_in(path):
        if not (outside and is_told) or data.given(reading):
            raise ValueError(
                f"{path} holds images alone, so it takes --queries, and --from or --to with one of "
                f"{', '.join(model.view_names_)}; and no options for reading a data set."
            )
        dataset = outside_rows.lone_gallery(path, files, model, target)
    else:
        dataset = data.read(path, reading, model)
    part, asked = data.part_of(dataset, part)
    gallery, searched = data.gallery_of(dataset, gallery, (part, asked))
    # With several pairs an item, ids alone don't show which results are the query's own.
    by_pairs = searched is asked and not outside and data.counted(asked) and source != target
    if outside:
        asked = outside_rows.new_queries(outside, reading["encoding"], model, source, dataset)
    queries, items = data.listing(asked, source, dataset), data.listing(searched, target, dataset)

    ids = data.ids_of(queries)
    chosen = _chosen(ids, wanted, rows)
    if limit is None and not any((as_json, output, wanted, rows)) and len(chosen) > SHOWN:
        note(f"Showing {SHOWN} of {len(chosen):,} queries. For more, use --limit, -o or --json.")
        limit = SHOWN
    chosen = chosen[:limit]
    note(f"Searching the {target} of {len(items):,} items ({gallery}) by {source}")
    features = xm.Views({source: queries.features})
    features = features if chosen == list(range(len(ids))) else features[chosen]
    embedded = model.transform(features[source], view=source)
    known = {}
    if capabilities_of(model).labelled_gallery and searched is not asked:
        known = {"labels": data.labels_of(searched, target)}
    settings = _index_settings(model, queries.features, source, approximate, target_recall)
    embeddings = model.transform(items.features, target, **known)
    index = xm.Index(embeddings, model.metric, n_threads=threads, **settings)
    scores, places = index.search(embedded, k)

    results = partial(_results, queries, items, chosen, scores, places, bool(by_pairs))
    if output:
        _write(output, results())
        note(f"Wrote {places.size:,} results to {output}")
    if as_json:
        show_json({"from": source, "to": target, "metric": model.metric, "queries": [*results()]})
    elif not output:
        _show(results())


def _index_settings(
    model: "Model", features: Any, view: str, approximate: bool, target_recall: float | None
) -> dict[str, Any]:
    """An approximate index is built for a sample of all the queries, whichever were chosen."""
    from xmodal._search.inputs import MOST_SAMPLE

    if not (approximate or target_recall):
        return {}
    views = xm.Views({view: features})
    sample = model.transform(views[:: -(-len(views) // MOST_SAMPLE)][view], view=view)
    return {"queries": sample} | ({"target_recall": target_recall} if target_recall else {})


def _write(output: Path, results: Iterator[dict[str, Any]]) -> None:
    from xmodal._core.files import atomic_write
    from xmodal._core.text import write_csv

    with atomic_write(output, text=True) as file:
        write_csv(file, [_COLUMNS])
        write_csv(file, (line for query in results for line in _lines(query)))


def _direction(model: "Model", source: str | None, target: str | None) -> tuple[str, str]:
    names = model.view_names_
    source, target = (view and names[models.position_of(view, model)] for view in (source, target))
    source = source or next(name for name in names if name != target)
    return source, target or next(name for name in names if name != source)


def _chosen(ids: list[Any], wanted: tuple[str, ...], rows: tuple[int, ...]) -> list[int]:
    """The query rows: those that were asked for, or else all."""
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


def _results(
    queries: Any, items: Any, chosen: list[int], scores: Any, places: Any, by_pairs: bool
) -> Iterator[dict[str, Any]]:
    """Each query with its hits. Relevance is by label or, with `by_pairs`, by pairing."""
    ids, item_ids = data.ids_of(queries), data.ids_of(items)
    for row, values, found in zip(chosen, scores, places, strict=True):
        own, hits = queries.labels[row] if queries.labels else None, []
        pairs = queries.paired(row, items) if by_pairs and own is None else None
        for value, place in zip(values.tolist(), found.tolist(), strict=True):
            labels = items.labels[place] if items.labels else None
            relevant = None if pairs is None else place in pairs
            if own is not None:
                relevant = not set(own).isdisjoint(labels or ())
            hit = {"id": item_ids[place], "score": value, "labels": labels, "relevant": relevant}
            hits.append(hit)
        yield {"id": ids[row], "labels": own, "results": hits}


def _lines(query: dict[str, Any]) -> Iterator[list[Any]]:
    """A query's results as rows under `_COLUMNS`."""
    start = query["id"], ", ".join(query["labels"] or ())
    for rank, hit in enumerate(query["results"], 1):
        relevant = {True: "yes", False: "no", None: ""}[hit["relevant"]]
        yield [*start, rank, hit["id"], hit["score"], ", ".join(hit["labels"] or ()), relevant]


def _show(results: Iterator[dict[str, Any]]) -> None:
    for number, query in enumerate(results):
        first = query["results"][0]
        shown = [i for i, key in enumerate(_COLUMNS) if key == "rank" or first.get(key) is not None]
        lines = [[line[i] for i in shown] for line in _lines(query)]
        labels = f" ({', '.join(query['labels'])})" if query["labels"] else ""
        click.echo("\n" * bool(number) + printable(f"Query {query['id']}{labels}"))
        show_table([_COLUMNS[i] for i in shown], lines)
