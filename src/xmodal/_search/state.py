"""An index as arrays and plain values, for files, pickles and folders; and the way back.

The kernels trust the shapes and numbers in these arrays, so all are checked on the way back.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._search import inputs, spaces
from xmodal._search.contents import NO_ROWS, IndexContents
from xmodal._search.ivf import calibration, codebooks
from xmodal._search.ivf.calibration import RecallCalibration
from xmodal._search.ivf.inverted_file import InvertedFile
from xmodal._search.ivf.kmeans import Centres
from xmodal._search.ivf.quantizer import MOST_LISTS, MULTIPLE, Quantizer, item_bytes
from xmodal._search.ivf.segment import BLOCK, NO_ROW, Segment
from xmodal._search.ivf.space import QuerySpace
from xmodal._search.snapshot import Snapshot
from xmodal._search.storage import MEMORY

State = dict[str, Any]


def of_folder(snapshot: Snapshot) -> State:
    """Everything as it is stored, dead rows included."""
    return {"contents": fields_of(snapshot.contents), "inverted_file": _lists_state(snapshot.lists)}


def from_folder(state: State) -> Snapshot:
    """The reverse of `of_folder`. It reads none of the large arrays."""
    contents = IndexContents(**state["contents"])
    check_choice("metric", contents.metric, METRICS)
    n_rows, width = len(contents.rows), check_int("width", contents.width)
    if contents.metric == "hamming":
        _expect(contents.rows, "rows", ("u8",), n_rows, -(-width // 64))
    else:
        _expect(contents.rows, "rows", ("f2", "f4", "f8"), n_rows, width)
    _check_numbers(contents)
    return Snapshot(contents, _restored_lists(state["inverted_file"], contents))


def of_file(snapshot: Snapshot) -> State:
    """The items, without the rows of removed ones. Hamming codes stay packed."""
    contents, lists = snapshot.contents, snapshot.lists
    if contents.order is not None:
        contents, lists = (
            _without_dead(contents, lists) if lists else (contents.compacted(MEMORY), None)
        )
    renumbered = contents.n_added != len(contents.rows) or len(contents.moved)
    return {
        "metric": contents.metric,
        "width": contents.width,
        "gallery": contents.rows.view(np.uint8) if contents.metric == "hamming" else contents.rows,
        "ids": contents.ids,
        "numbering": [contents.numbers, contents.n_added, contents.moved] if renumbered else None,
        "n_clustered": lists.n_trained if lists else None,
        "inverted_file": _lists_state(lists),
    }


def from_file(state: State, work: Work) -> Snapshot:
    """The reverse of `of_file`, with the rows checked like any other input.

    The approximate indexes of versions 0.1 and 0.2 have no inverted file, and get one here.
    """
    metric, gallery, width = state["metric"], state["gallery"], check_int("width", state["width"])
    check_choice("metric", metric, METRICS)
    if metric == "hamming":
        gallery = inputs.unpacked(np.asarray(gallery), width)
    rows, approximate = Rows(gallery, "gallery"), state["n_clustered"] is not None
    spaces.check_width(rows, width)
    ids = None if state["ids"] is None else inputs.read_ids(state["ids"], len(rows))
    contents = IndexContents.empty(metric, width, inputs.no_rows(rows, metric, approximate), ids)
    contents = contents.added(rows, ids, MEMORY)
    if numbering := state.get("numbering"):
        numbers, n_added, moved = numbering
        # Copies, or an index and its `copy.copy` would append to the same memory.
        contents = replace(contents, numbers=numbers.copy(), n_added=n_added, moved=moved.copy())
        _check_numbers(contents)
    else:
        spaces.check_gallery(rows)
    if lists := _restored_lists(state.get("inverted_file"), contents):
        return Snapshot(contents, lists)
    no_sample = contents.read(NO_ROWS) if approximate else None
    return Snapshot.built(contents.compacted(MEMORY), no_sample, MEMORY, work)


def _without_dead(
    contents: IndexContents, lists: InvertedFile
) -> tuple[IndexContents, InvertedFile]:
    """Rows keep their order, so the segments need only new row numbers."""
    alive = np.ones(len(contents.rows), bool)
    alive[contents.dead] = False
    before = np.append(0, np.cumsum(alive))
    new_rows = np.append(np.where(alive, before[:-1], NO_ROW), NO_ROW).astype(np.uint32)
    segments = tuple(
        replace(one, stop=int(before[one.stop]), rows=new_rows[np.minimum(one.rows, len(alive))])
        for one in lists.segments
    )
    living = replace(
        contents,
        rows=contents.rows[alive],
        numbers=contents.numbers[alive],
        ids=None if contents.ids is None else contents.ids[alive],
        dead=NO_ROWS,
        moved=before[contents.moved[alive[contents.moved]]],
    )
    return living, replace(lists, segments=segments)


def fields_of(record: Any) -> State:
    """Those of a dataclass, from which it can be made again."""
    return {field.name: getattr(record, field.name) for field in fields(record) if field.init}


def _lists_state(lists: InvertedFile | None) -> State | None:
    if lists is None:
        return None
    state = fields_of(lists)
    parts = {
        name: fields_of(state[name]) for name in ("space", "centres", "quantizer", "calibration")
    }
    return state | parts | {"segments": [fields_of(segment) for segment in lists.segments]}


def _restored_lists(state: State | None, contents: IndexContents) -> InvertedFile | None:
    if state is None:
        return None
    lists = InvertedFile(
        state["sample"],
        check_int("n_trained", state["n_trained"]),
        QuerySpace(**state["space"]),
        Centres(**state["centres"]),
        Quantizer(**state["quantizer"]),
        tuple(Segment(**segment) for segment in state["segments"]),
        RecallCalibration(**state["calibration"]),
    )
    sample_types = ("u8",) if contents.metric == "hamming" else ("f4", "f8")
    _expect(lists.sample, "sample", sample_types, len(lists.sample), contents.rows.shape[1])
    check_int("n_rows", lists.calibration.n_rows)
    grid = 2, len(calibration.DEPTHS), len(calibration.MISSES)
    _expect(lists.calibration.table, "calibration", ("f8",), *grid, within=(0, np.inf))
    _check_model(lists.space, lists.centres, lists.quantizer, contents.width)
    _check_segments(lists, len(contents.rows))
    return lists


def _check_numbers(contents: IndexContents) -> None:
    n_rows = len(contents.rows)
    check_int("n_added", contents.n_added)
    _expect(contents.numbers, "numbers", ("i8",), n_rows)
    if contents.ids is not None:
        kinds = (contents.ids.dtype.str[1:],) if contents.ids.dtype.kind in "iuU" else ()
        _expect(contents.ids, "ids", kinds, n_rows)
    for name, rows in (("dead rows", contents.dead), ("moved rows", contents.moved)):
        _expect(rows, name, ("i8",), len(np.unique(rows)), within=(0, n_rows))


def _check_model(space: QuerySpace, centres: Centres, quantizer: Quantizer, width: int) -> None:
    n_lists, n_axes = quantizer.centroids.shape
    n_subspaces, (n_centres, n_clustered) = len(quantizer.subspaces), centres.centres.shape
    fitting = n_centres <= n_lists <= MOST_LISTS and 1 < n_clustered <= n_axes + 1
    if not fitting or n_lists % MULTIPLE or n_axes % MULTIPLE:
        raise ValueError(f"{n_lists:,} lists on {n_axes:,} axes are not those of an index.")
    if n_subspaces not in [2 * size for size in codebooks.SIZES]:
        raise ValueError(f"{n_subspaces:,} subspaces are not those of an index.")
    check_float("unit", space.unit, positive=True)
    for name in ("dropped_residual", "dropped_error", "bias_weight"):
        check_float(name, getattr(quantizer, name))
    finite, padded = (-np.finfo(float).max, np.inf), -(-width // MULTIPLE) * MULTIPLE
    book = n_subspaces, codebooks.SUB_WIDTH, codebooks.CODEWORDS
    _expect(space.origin, "origin", ("f8",), width, within=finite)
    _expect(space.direction, "direction", ("f8",), width, within=finite)
    _expect(space.basis, "basis", ("f4",), width, n_axes, within=finite)
    _expect(space.gains, "gains", ("f4",), width, space.gains.shape[1], within=finite)
    _expect(centres.centres, "centres", ("f4",), n_centres, n_clustered, within=finite)
    _expect(centres.groups, "groups", ("f4",), len(centres.groups), n_clustered, within=finite)
    _expect_starts(centres.starts, len(centres.groups), n_centres, least=1)
    _expect(quantizer.projection, "projection", ("i2",), n_axes, padded)
    _expect(quantizer.weights, "weights", ("f4",), 3, n_axes, within=(0, np.inf))
    _expect(quantizer.centroids, "centroids", ("i1",), n_lists, n_axes)
    _expect(quantizer.list_terms, "list terms", ("f4",), 4, n_lists, within=finite)
    _expect(quantizer.subspaces, "subspaces", ("i4",), *book[:2], within=(0, n_axes))
    _expect(quantizer.codebooks, "codebooks", ("f4",), *book, within=finite)


def _check_segments(lists: InvertedFile, n_rows: int) -> None:
    stops = [check_int("stop", segment.stop, 0) for segment in lists.segments]
    if not stops or stops != sorted(stops) or stops[-1] > n_rows:
        raise ValueError(f"the lists of the index do not fit its {n_rows:,} rows.")
    n_lists, size = len(lists.quantizer.centroids), BLOCK * item_bytes(lists.quantizer)
    for segment in lists.segments:
        n_blocks = max(len(segment.blocks), 1)
        _expect(segment.blocks, "codes", ("u1",), n_blocks, size)
        _expect(segment.rows, "row numbers", ("u4",), BLOCK * n_blocks)
        _expect(segment.moments, "moments", ("f4",), 4, n_lists)
        _expect_starts(segment.starts, n_lists, n_blocks, least=0)


def _expect_starts(starts: np.ndarray, count: int, end: int, least: int) -> None:
    _expect(starts, "starts", ("i8",), count + 1, within=(0, end + 1))
    if starts[0] or starts[-1] != end or np.diff(starts).min() < least:
        raise ValueError("the starts of the index do not fit its other parts.")


def _expect(
    array: Any,
    name: str,
    types: tuple[str, ...],
    *shape: int,
    within: tuple[float, float] | None = None,
) -> None:
    """Refuse all but a C-ordered array of a type and a shape, with values from one to below two."""
    fits = isinstance(array, np.ndarray) and array.shape == shape and array.flags.c_contiguous
    fits = fits and array.dtype.isnative and array.dtype.str[1:] in types
    if fits and within and array.size:
        fits = within[0] <= float(array.min()) and float(array.max()) < within[1]
    if not fits:
        raise ValueError(f"the {name} of the index do not fit its other parts.")
