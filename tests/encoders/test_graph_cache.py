"""A graph is built once, whatever happens to the process that builds it."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.encoders import tiny
from tests.encoders.tiny import TEXTS
from xmodal.encoders import Encoder, _graphs

#: Says when it has begun to write, and then waits for a line.
SLOW_BUILDER = """
import sys
from xmodal.encoders import Encoder, _graphs
def build(tower, levels, weights, location, build=_graphs.build):
    graph = build(tower, levels, weights, location)
    print("writing", flush=True)
    input()
    return graph
_graphs.build = build
Encoder(sys.argv[1]).encode_texts(["a"])
"""


@pytest.fixture
def built(monkeypatch):
    calls, build = [], _graphs.build
    monkeypatch.setattr(_graphs, "build", lambda *a: calls.append(a[0].kind) or build(*a))
    return calls


def vectors(folder):
    return Encoder(folder).encode_texts(TEXTS)


def test_a_graph_is_built_once_and_again_for_other_weights(joint, tmp_path, built):
    folder = shutil.copytree(joint, tmp_path / "model")
    first = vectors(folder)
    assert np.array_equal(vectors(joint), first) and built == ["text"]
    assert not np.allclose(vectors(tiny.joint(folder, seed=1)), first) and len(built) == 2


@pytest.mark.parametrize("name", ["graph.onnx", "weights.bin"])
@pytest.mark.parametrize("lost", [False, True])
def test_a_damaged_graph_is_built_again(joint, cache, name, lost, capfd):
    first = vectors(joint)
    (file,) = cache.glob(f"graphs/*/{name}")
    content = file.read_bytes()
    file.unlink()
    if not lost:
        file.write_bytes(content[: len(content) // 2])
    assert np.array_equal(vectors(joint), first) and file.read_bytes() == content
    assert capfd.readouterr() == ("", "")


def test_a_cache_that_cannot_be_written_is_done_without(joint, cache, monkeypatch):
    first = vectors(joint)
    (cache / "file").touch()
    monkeypatch.setenv("XMODAL_CACHE", str(cache / "file"))
    assert np.array_equal(vectors(joint), first)


@pytest.mark.parametrize("killed", [False, True])
def test_a_second_process_waits_for_the_first_or_takes_over(joint, cache, built, killed):
    from concurrent.futures import ThreadPoolExecutor, wait

    command, pipe = [sys.executable, "-c", SLOW_BUILDER, joint], subprocess.PIPE
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as first,
    ):
        assert first.stdout.readline() == "writing\n"
        second = pool.submit(vectors, joint)
        assert not wait([second], 0.3).done
        if killed:
            first.kill()
        else:
            first.communicate("\n")
            assert first.returncode == 0
        assert second.result().shape == (3, 32)
    assert built == ["text"] * killed and not list(cache.glob("graphs/*.part"))
