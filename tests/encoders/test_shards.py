"""`xmodal encode` into a folder of shards: from tars and folders, resumed, and on Dask."""

import gzip
import io
import json
import os
import shutil
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from tests.cli.conftest import xmodal as xmodal
from tests.encoders import tiny
from xmodal._cli import main
from xmodal._core import on_disk
from xmodal.encoders import Encoder, _runtime


def picture(number, kind="JPEG"):
    colour = (number * 37 % 256, number * 91 % 256, number * 53 % 256)
    tiny.drawn(colour, size=(32, 32)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def write_tar(path, members):
    (path := Path(path)).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members:
            data = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5  # a fraction, which takes a header of its own
            archive.addfile(info, io.BytesIO(data))


def sample(number, caption=None, **fields):
    """The three files that img2dataset writes for a photo."""
    key, caption = f"{number:09}", f"photo {number}" if caption is None else caption
    fields |= {"caption": caption, "key": key, "status": "success", "width": 32}
    texts = [(f"{key}.json", json.dumps(fields, indent=4)), (f"{key}.txt", str(caption))]
    return [(f"{key}.jpg", picture(number)), *texts]


def write_download(n_tars=3, each=3):
    for shard in range(n_tars):
        numbers = range(shard * each, (shard + 1) * each)
        write_tar(f"tars/{shard:05}.tar", [file for n in numbers for file in sample(n)])
        Path(f"tars/{shard:05}_stats.json").write_text(json.dumps({"successes": each}))
        Path(f"tars/{shard:05}.parquet").write_bytes(b"PAR1")


def contents(folder):
    part = xm.datasets.load(folder).train
    return [part.ids, *map(np.asarray, part.views.arrays)]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs)


def failure(command):
    """All that a failing command says, warnings included."""
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 1 and "Unexpected" not in result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    return tmp_path_factory.mktemp("graphs")


@pytest.fixture
def encode(xmodal, joint, graphs, cache, monkeypatch):
    """The start of a command. The tiny model's graphs are built once for this file."""
    monkeypatch.setenv("XMODAL_CACHE", str(graphs))
    return f"encode --encoder {joint.as_posix()} --threads 1"


@pytest.fixture
def encoder(encode, joint):
    return Encoder(joint, n_threads=1)


def test_a_download_by_its_folder_a_pattern_or_one_tar(xmodal, encode, encoder):
    write_download()
    summary = xmodal.json(f"{encode} tars -o features")
    assert (summary["n_photos"], summary["n_captions"], summary["n_shards"]) == (9, 9, 3)
    ids, images, texts = contents("features")
    assert ids.tolist() == [f"{n // 3:05}/{n:09}" for n in range(9)]
    assert_array_equal(images, encoder.encode_images(map(picture, range(9))))
    assert_allclose(texts, encoder.encode_texts(f"photo {n}" for n in range(9)), atol=1e-5)

    for typed in "'tars/*.tar'", "'tars/*'", "tars/00002.tar tars/00000.tar tars/00001.tar":
        assert xmodal.json(f"{encode} {typed} -o features")["n_shards_kept"] == 3
    Path("00001.tar.gz").write_bytes(gzip.compress(Path("tars/00001.tar").read_bytes()))
    xmodal(f"{encode} 00001.tar.gz -o one")
    assert_same(contents("one"), [ids[3:6], images[3:6], texts[3:6]])


def test_a_second_run_claims_only_what_it_encoded(xmodal, encode):
    write_download()
    first = xmodal(f"{encode} tars/00000.tar -o features").stdout
    assert first.startswith("Encoded 3 photos and 3 captions in ")
    second = xmodal(f"{encode} tars -o features").stdout
    assert second.startswith("Encoded 2 shards in ")
    assert "kept 1 from an earlier run. features has 9 photos and 9 captions." in second


def test_pairs_ids_labels_and_splits_stay_aligned(xmodal, encode, encoder):
    """Both tars use the keys 0 to 2, for different photos."""
    first = [
        *sample(0, "one caption\nof two lines", label="cat"),
        *sample(1, ["first", "second"], label="dog"),
        *sample(2, ""),
        ("000000003.jpg", b"\xff\xd8\xff broken"),
        ("000000003.txt", "of a broken photo"),
        ("000000004.txt", "of no photo"),
        *sample(5),
        *sample(5, "the same key again"),
        ("._000000000.jpg", b"left by macOS"),
    ]
    unsorted = [
        ("./000000001.txt", "\ufeffa line\r\n\r\nanother, caf\xe9\r\n"),
        ("./000000000.png", picture(10, "PNG")),
        ("./000000002.JPG", picture(12)),
        ("./000000001.jpg", picture(11)),
        ("./000000000.json", json.dumps({"Caption": "only in JSON", "split": "train"})),
        ("./000000001.cls", "dog\n"),
    ]
    write_tar("tars/a-train.tar", first), write_tar("tars/b-test.tar", unsorted)
    write_tar("tars/c-test.tar", [("0.jpg", b"")])
    said = xmodal(f"{encode} tars -o features").stderr
    assert "Skipped 1 (a-train/000000003)" in said and "no photo in" in said
    assert "(a-train/000000005): its key stands for several" in said
    assert "Photos with no caption: 2." in said

    data = xm.datasets.load("features")
    photos = {"a-train/000000000": picture(0), "a-train/000000001": picture(1)}
    photos |= {"b-test/000000000": picture(10, "PNG"), "b-test/000000001": picture(11)}
    train = ["one caption\nof two lines", "first", "second", "only in JSON"]
    for part, rows, captions, labels in (
        (data.train, [0, 1, 1, 2], train, ["cat", "dog", "dog", None]),
        (data.test, [3, 3], ["a line", "another, caf\xe9"], ["dog", "dog"]),
    ):
        assert part.ids.tolist() == [[*photos][row] for row in rows]
        assert part.labels.tolist() == labels and isinstance(part.views["image"], xm.Repeated)
        assert_array_equal(part.views["image"], encoder.encode_images(map(photos.get, part.ids)))
        assert_allclose(part.views["text"], encoder.encode_texts(captions), atol=1e-5)
    assert len(xm.datasets.load("features", partial=True, split=False).train) == 8
    turned = xm.datasets.load("features", views=["text", "image"]).test
    assert_array_equal(turned.views["image"], data.test.views["image"])
    again = xm.datasets.load("features", layout=data.layout).train
    assert_array_equal(again.ids, data.train.ids)


def test_names_give_a_split_only_if_all_do(xmodal, encode):
    for number, name in enumerate(["bus", "test", "train"]):
        write_tar(f"tars/{name}.tar", sample(number))
    xmodal(f"{encode} tars -o features")
    assert len(xm.datasets.load("features").train) == 3


def test_a_folder_gives_what_one_file_gives_and_follows_changes(xmodal, encode):
    Path("photos").mkdir()
    lines = ["image,caption,label,split"]
    for n in range(24):
        Path(f"photos/{n}.jpg").write_bytes(picture(n) if n != 7 else b"")
        part = "test" if n % 4 == 0 else "train"
        lines += [f"{n}.jpg,photo {n} {i},{'ab'[n % 2]},{part}" for i in range(n % 3)]
    Path("c.csv").write_text("\n".join(lines))
    command = f"{encode} photos --captions c.csv --shard-size 4"

    def compare(*options):
        summary = xmodal.json(f"{command} -o features {' '.join(options)}")
        xmodal(f"{command} -o features.npz")
        ours, theirs = map(xm.datasets.load, ("features", "features.npz"))
        for a, b in (ours.train, theirs.train), (ours.test, theirs.test):
            assert_same([a.ids, a.labels, a.views["image"]], [b.ids, b.labels, b.views["image"]])
            assert_allclose(a.views["text"], b.views["text"], atol=1e-5)
        return summary["n_shards"] - summary["n_shards_kept"]

    assert compare() > 3
    Path("photos/10.jpg").write_bytes(picture(99))
    assert compare() == 1
    Path("c.csv").write_text("\n".join([*lines, "1.jpg,one more,b,train"]))
    Path("photos/20.jpg").touch()  # a new time, and the same bytes
    assert compare() == 1
    Path("photos/0a.jpg").write_bytes(picture(98))
    assert compare() == 1
    Path("photos/13.jpg").unlink()
    assert "not given now: 1 (13.jpg)" in xmodal.error(f"{command} -o features")
    assert compare("--prune") == 1


def test_photos_without_a_caption_are_left_out_of_pairs_but_embedded(xmodal, encode, monkeypatch):
    write_tar("0.tar", [f for n in range(12) for f in sample(n, "" if n in (0, 5) else None)])
    xmodal(f"{encode} 0.tar -o features")
    xmodal(f"{encode} 0.tar --caption-column none -o gallery")
    ids, images, _ = contents("features")
    names, everything = contents("gallery")
    kept = [n for n in range(12) if n not in (0, 5)]
    assert_same([ids, images], [names[kept], everything[kept]])

    monkeypatch.setattr(on_disk, "IN_MEMORY", 0)  # the ids too stay on disk
    xmodal("fit features -m cca -p n_components=2 --split 3 -o m")
    xmodal("embed m gallery --view image -o all.csv")
    xmodal("embed m features --view image -o test")
    assert np.loadtxt("all.csv", str, delimiter=",")[1:, 0].tolist() == names.tolist()
    test, written = xm.datasets.load("features", split=3).test, contents("test")
    assert_same(written, [test.ids, xm.load("m").transform(test.views["image"], view="image")])


def test_a_kill_at_any_moment_loses_no_finished_shard(xmodal, encode, monkeypatch):
    """The folder is copied before and after each rename, which are all the states there are."""
    write_download(2, 2)
    states, rename = [], os.replace

    def copying(source, target):
        if "features" in Path(target).parts:
            for step in lambda: None, lambda: rename(source, target):
                step()
                copy = f"killed{len(states)}"
                states.append(shutil.copytree("features", copy, ignore=lambda *_: [".lock"]))
        else:
            rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        xmodal(f"{encode} tars -o features")
    expected, files = contents("features"), sorted(os.listdir("features/shards"))
    kept = []
    for state in states[:-1]:
        with pytest.raises((ValueError, FileNotFoundError), match=r"not finished|no data files"):
            xm.datasets.load(state)
        kept.append(xmodal.json(f"{encode} tars -o {state}")["n_shards_kept"])
        assert_same(contents(state), expected)
        assert sorted(os.listdir(f"{state}/shards")) == files
    assert kept == sorted(kept) and set(kept) == {0, 1, 2}


def test_other_encoders_options_and_inputs_are_never_mixed(xmodal, encode, joint, encoder):
    write_download()
    xmodal(command := f"{encode} tars -o features")
    expected = contents("features")
    tiny.edit_config(shutil.copytree(joint, Path("other")), comment="another model")
    assert "cannot be mixed" in xmodal.error(f"{command} --encoder other")
    assert "made with --precision auto" in xmodal.error(f"{command} --precision float32")
    assert "2 (00001, 00002)" in xmodal.error(f"{encode} tars/00000.tar -o features")
    with FileLock("features/.lock"):
        assert "Another 'xmodal encode'" in xmodal.error(command)
    assert_same(contents("features"), expected)

    shutil.copytree("tars", "copied", copy_function=shutil.copy)
    assert xmodal.json(f"{encode} copied -o features")["n_shards_kept"] == 3
    write_tar("tars/00001.tar", [file for n in (3, 4, 50) for file in sample(n)])
    assert xmodal.json(command)["n_shards_kept"] == 2
    assert_array_equal(contents("features")[1][5], encoder.encode_images([picture(50)])[0])
    assert xmodal.json(f"{command} --caption-column status")["n_shards_kept"] == 0
    assert_allclose(contents("features")[2], encoder.encode_texts(["success"] * 9), atol=1e-5)
    assert len(os.listdir("features/shards")) == 3 * 4

    lost = next(Path("features/shards").glob("*.text.npy"))
    lost.write_bytes(lost.read_bytes()[:200])
    with pytest.raises(ValueError, match="missing or truncated"):
        xm.datasets.load("features")
    assert xmodal.json(f"{command} --caption-column status")["n_shards_kept"] == 2


def test_a_tar_that_changes_while_it_is_read(xmodal, encode, monkeypatch):
    write_download(1)
    monkeypatch.setattr(
        "xmodal.encoders._shard.skip_notes", lambda _: os.utime("tars/00000.tar", (1, 1)) or []
    )
    assert "changed while it was being read" in failure(f"{encode} tars -o features")
    assert not os.listdir("features/shards")


@pytest.mark.parametrize("where", ["picture", "between samples", "header", "overwritten", "gzip"])
def test_a_damaged_tar_is_refused_and_the_others_are_kept(xmodal, encode, where):
    write_download(2)
    whole = (tar := Path("tars/00000.tar")).read_bytes()
    with tarfile.open(tar) as archive:
        third = archive.getmember("000000002.jpg")
    damaged = {
        "picture": whole[: third.offset_data + 100],
        "between samples": whole[: third.offset],
        "header": whole[: third.offset + 100],
        "overwritten": whole[: third.offset] + b"x" * 512 + whole[third.offset + 512 :],
        "gzip": gzip.compress(whole, 0)[: third.offset_data],
    }
    tar.write_bytes(damaged[where])
    *_, error = failure(command := f"{encode} tars -o features").splitlines()
    assert "00000.tar cannot be read whole" in error and "--allow-damaged" in error
    assert "not finished" in xmodal.error("fit features -o m")

    summary = xmodal.json(f"{command} --allow-damaged")
    assert (summary["n_photos"], summary["n_captions"], summary["n_shards_kept"]) == (5, 5, 1)
    tar.write_bytes(whole)
    assert xmodal.json(command)["n_photos"] == 6


def test_mistakes_are_named(xmodal, encode):
    write_download(1)
    assert "does not exist" in xmodal.error(f"{encode} 'nothing/*.tar' -o f")
    assert "not a tar file" in xmodal.error(f"{encode} tars/00000.parquet -o f")
    assert "need a folder" in xmodal.error(f"{encode} tars -o f.npz")
    assert "their own captions" in xmodal.error(f"{encode} tars --image-column x -o f")
    assert "holds other files" in xmodal.error(f"{encode} tars -o tars")
    assert "has the field 'alt'" in xmodal.error(f"{encode} tars --caption-column alt -o f")

    write_tar("tars/00000.tar", [("0.jpg", picture(0)), ("0.txt", "café".encode("cp1252"))])
    assert "0.txt is not UTF-8. Give its encoding, as in --encoding" in failure(
        f"{encode} tars -o f"
    )
    said = xmodal(f"{encode} tars --encoding cp1252 -o f")
    assert "1 caption " in said.stdout and "00000_stats.json counts 3" in said.stderr
    Path("tars/preview.jpg").write_bytes(picture(0))
    assert "its tar files are not read" in xmodal(f"{encode} tars -o g").stderr


def test_a_tars_pictures_are_not_held_in_memory(xmodal, encode):
    large = picture(0) + bytes(400_000)
    write_tar("0.tar", [(f"{n}.jpg", large) for n in range(80)])
    write_download(1), xmodal(f"{encode} tars -o warm")
    tracemalloc.start()
    try:
        assert xmodal.json(f"{encode} 0.tar --batch-size 1 -o features")["n_photos"] == 80
        assert tracemalloc.get_traced_memory()[1] < 80 * len(large) / 4
    finally:
        tracemalloc.stop()


def test_on_a_cluster_a_worker_loads_the_encoder_once(xmodal, encode, monkeypatch):
    from distributed import LocalCluster

    write_download(6, 2)
    xmodal(f"{encode} tars -o here")
    loads, load = [], _runtime.image_tower
    monkeypatch.setattr(_runtime, "image_tower", lambda *args: loads.append(1) or load(*args))
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **local) as cluster:
        command = f"{encode} tars --scheduler {cluster.scheduler_address} -o there"
        assert xmodal.json(command)["n_shards_kept"] == 0
        assert cluster.scheduler.task_prefixes["encode_on_worker"].state_counts["memory"] == 6
    assert_same(contents("there"), contents("here"))
    assert len(loads) == 1
