"""A data set, written by each library with its ordinary options, comes back or is refused."""

from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import savemat

from tests.datasets.miniatures import dense, write_clip_retrieval
from xmodal.datasets import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N_DRAWS = 16


@dataclass
class Drawn:
    """Photos with their ids, labels and parts, and captions with their owners."""

    random: np.random.Generator
    image: np.ndarray
    text: np.ndarray
    owner: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None
    split: np.ndarray | None

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def shuffled(self, frame):
        return frame.iloc[self.random.permutation(len(frame))]

    @property
    def facts(self):
        found = {"label": self.labels, "split": self.split}
        return {name: values for name, values in found.items() if values is not None}


def draw(seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(9, 30))
    counts = [np.ones(n, int), np.full(n, 5), random.integers(1, 5, n)][random.integers(3)]
    owner = np.repeat(np.arange(n), counts)
    image, text = (random.normal(size=(m, random.integers(2, 7))).round(3) for m in (n, len(owner)))
    drawn = Drawn(random, image, text, owner, np.arange(n), None, None)
    numbers = drawn.pick(np.arange(n), np.arange(1, n + 1), random.choice(900, n, replace=False))
    pattern = drawn.pick(None, None, "{:03}", "p{}.jpg", "é {}")
    drawn.ids = np.array([pattern.format(i) for i in numbers]) if pattern else numbers
    if classes := drawn.pick(None, [0, 1, 2], [3, 7], ["cat", "dog", "sea lion"], ["01", "1", "2"]):
        drawn.labels = np.array(classes, object)[random.permutation(n) % len(classes)]
        drawn.labels[random.choice(n, drawn.pick(0, 0, 2), replace=False)] = None
    if parts := drawn.pick(None, ["train", "train", "test"], ["train", "val", "test"]):
        drawn.split = np.array(parts)[random.permutation(n) % 3]
    return drawn


def columns(drawn, name, matrix, as_lists):
    if as_lists:
        return pd.DataFrame({name: list(matrix)})
    return pd.DataFrame(matrix).add_prefix(f"{name}_")


def typed(drawn, frame):
    """The labels and the split in one of the types that pandas offers."""
    for name in drawn.facts.keys() & set(frame):
        kinds = pd.Series.infer_objects, pd.Series.convert_dtypes, lambda s: s.astype("category")
        frame[name] = kinds[len(drawn.image) % 3](frame[name])
    return frame


def tables(drawn, as_lists):
    """One table with a row a caption, or a table each for the photos, captions and labels."""
    key = drawn.pick("id", "image_id", "name", "file")
    photos = columns(drawn, "image", drawn.image, as_lists)
    photos.insert(drawn.pick(0, photos.shape[1]), key, drawn.ids)
    captions = columns(drawn, "text", drawn.text, as_lists)
    if drawn.pick(True, False):
        beside = photos.assign(**drawn.facts).iloc[drawn.owner].reset_index(drop=True)
        return key, {"pairs": beside.join(captions)}
    found = {"image": photos, "text": captions.assign(**{key: drawn.ids[drawn.owner]})}
    if drawn.labels is not None and drawn.pick(True, False):
        return key, found | {"labels": pd.DataFrame({key: drawn.ids} | drawn.facts)}
    return key, found | {"image": photos.assign(**drawn.facts)}


def indexed(drawn, key, frame):
    """The shuffled frame, and whether its index is to be written."""
    frame = typed(drawn, drawn.pick(drawn.shuffled(frame), drawn.shuffled(frame), frame).copy())
    ways = (frame, False), (frame, True), (frame.reset_index(drop=True), True)
    return drawn.pick(*ways, (frame.set_index(key), True))


def write_csv(drawn, folder):
    key, frames = tables(drawn, as_lists=False)
    options = drawn.pick({}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"quoting": 2})
    options |= {
        "encoding": drawn.pick("utf-8", "utf-8-sig"),
        "lineterminator": drawn.pick("\n", "\r\n"),
    }
    suffix = drawn.pick("csv", "csv", "csv.gz")
    for name, frame in frames.items():
        frame, index = indexed(drawn, key, frame)
        frame.to_csv(folder / f"{name}.{suffix}", index=index, **options)
    return folder


def write_parquet(drawn, folder):
    key, frames = tables(drawn, as_lists=drawn.pick(True, False))
    for name, frame in frames.items():
        frame, index = indexed(drawn, key, frame)
        frame.to_parquet(folder / f"{name}.parquet", index=None if index else False)
    return folder


def write_arrow(drawn, folder):
    for name, frame in tables(drawn, as_lists=True)[1].items():
        table = pa.Table.from_pandas(
            typed(drawn, drawn.shuffled(frame).copy()), preserve_index=False
        )
        table, path = table.replace_schema_metadata(), folder / f"{name}.parquet"
        if drawn.pick(True, False):
            pq.write_table(table, path, row_group_size=4, use_dictionary=drawn.pick(True, False))
        else:
            pq.write_to_dataset(table, path, max_rows_per_file=8, row_group_size=8)
    return folder


def arrays(drawn, start=0):
    """Named arrays. The captions are in order, stacked, or shuffled beside their owners."""
    found = {"image": drawn.image, "text": drawn.text, "ids": drawn.ids} | drawn.facts
    if drawn.labels is not None:
        gap = "" if any(isinstance(label, str) for label in drawn.labels) else np.nan
        found["label"] = np.array([gap if label is None else label for label in drawn.labels])
    n, rows = len(drawn.image), drawn.random.permutation(len(drawn.text))
    if len(rows) in (n, 5 * n) and drawn.pick(True, False):
        return found | {"text": drawn.pick(drawn.text, drawn.text.reshape(n, len(rows) // n, -1))}
    owner = drawn.owner[rows]
    links = {"owner": owner + start}, {"image_ids": found.pop("ids"), "text_ids": drawn.ids[owner]}
    return found | {"text": drawn.text[rows]} | drawn.pick(links[0] | {"ids": drawn.ids}, links[1])


def write_npz(drawn, folder):
    drawn.pick(np.savez, np.savez_compressed)(folder / "a.npz", **arrays(drawn))
    return folder / "a.npz"


def write_matlab(drawn, folder):
    found = arrays(drawn, start=1)
    found["image"] = drawn.pick(np.asarray, sparse.csc_array)(drawn.image)
    options = {"oned_as": drawn.pick("row", "column"), "do_compression": drawn.pick(True, False)}
    savemat(folder / "a.mat", drawn.pick(found, {"data": found}), **options)
    return folder / "a.mat"


def write_hdf5(drawn, folder):
    options = drawn.pick({}, {"chunks": True}, {"compression": "gzip"})
    with h5py.File(folder / "a.h5", "w") as file:
        group = file.require_group(drawn.pick("/", "data"))
        for name, values in arrays(drawn).items():
            values = np.char.encode(values) if values.dtype.kind == "U" else values
            group.create_dataset(name, data=values, **options)
    return folder / "a.h5"


def write_zarr(drawn, folder):
    zarr.save_group(str(folder / "a.zarr"), **arrays(drawn))
    return folder / "a.zarr"


def write_shards(drawn, folder):
    rows = drawn.pick(np.arange(len(drawn.text)), drawn.random.permutation(len(drawn.text)))
    owner, key = drawn.owner[rows], drawn.pick("image_path", "image_id")
    metadata = pd.DataFrame({key: drawn.ids, "width": 64, "height": 48} | drawn.facts).iloc[owner]
    metadata = typed(drawn, metadata.assign(caption=[f"text {row}" for row in rows]))
    n_shards = drawn.pick(1, 3, min(len(rows), 11))
    return write_clip_retrieval(folder, drawn.image[owner], drawn.text[rows], metadata, n_shards)


def write_hub(drawn, folder):
    """A row a pair, or a row a photo with the list of its captions."""
    frame = pd.DataFrame({"id": drawn.ids, "image": list(drawn.image)} | drawn.facts)
    if drawn.pick(True, False):
        frame = frame.iloc[drawn.owner].assign(text=list(drawn.text))
    else:
        frame["text"] = [drawn.text[drawn.owner == row].tolist() for row in range(len(frame))]
    table = pa.Table.from_pandas(typed(drawn, drawn.shuffled(frame).copy()), preserve_index=False)
    (folder / "data").mkdir()
    for number, rows in enumerate(
        np.array_split(np.arange(len(table)), n_pieces := drawn.pick(1, 3))
    ):
        path = folder / f"data/pairs-{number:05}-of-{n_pieces:05}.parquet"
        pq.write_table(table.take(rows), path, row_group_size=4)
    return folder


def write_safetensors(drawn, folder):
    found = arrays(drawn)
    for name in [name for name, values in found.items() if values.dtype.kind == "U"]:
        np.save(folder / name, found.pop(name))
    save_file(
        {name: np.ascontiguousarray(v) for name, v in found.items()}, folder / "a.safetensors"
    )
    return folder


def expected_pairs(drawn):
    """Each caption with its photo's features, id, label and part, in no order."""
    n = len(drawn.image)
    labels = [None] * n if drawn.labels is None else drawn.labels
    parts = ["train"] * n if drawn.split is None else drawn.split.tolist()
    return [
        (*caption, *drawn.image[row], str(drawn.ids[row]).lstrip("0"), labels[row], parts[row])
        for caption, row in zip(drawn.text, drawn.owner, strict=True)
    ]


def found_pairs(data):
    found = []
    for name, part in (("train", data.train), ("val", data.validation), ("test", data.test)):
        views = (
            [dense(part.views[view]).round(9) for view in sorted(part.views.names)] if part else []
        )
        for row, (image, text) in enumerate(zip(*views, strict=True)):
            label = None if part.labels is None else part.labels[row]
            found.append((*text, *image, str(part.ids[row]).lstrip("0"), label, name))
    return found


def check(write, seed, folder):
    """Whether the draw loads. If it does, it is the data that was written, also by its layout."""
    drawn = draw(seed)
    path = write(drawn, folder)
    try:
        data = load(path)
    except ValueError as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return False
    found, expected = found_pairs(data), expected_pairs(drawn)
    assert len(found) == len(expected) and set(found) == set(expected), f"seed {seed}: {data}"
    if len(drawn.text) > len(drawn.image):
        photos = data.train.views[min(data.train.views.names)]
        assert photos.data.shape[0] == len(set(data.train.ids)), f"seed {seed}"
    if seed % 4 == 0:
        assert found_pairs(load(path, layout=str(data.layout))) == found, f"seed {seed}"
    return True


WRITERS = [write_csv, write_parquet, write_arrow, write_npz, write_matlab, write_hdf5, write_zarr]
WRITERS += [write_shards, write_hub, write_safetensors]


@pytest.mark.parametrize("write", WRITERS)
def test_the_data_comes_back_or_is_refused(write, tmp_path_factory):
    n_draws = N_DRAWS // 2 if write is write_zarr else N_DRAWS
    loaded = [check(write, seed, tmp_path_factory.mktemp("draw")) for seed in range(n_draws)]
    assert np.mean(loaded) >= 0.8
