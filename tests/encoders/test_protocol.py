"""A user's own encoder object, as a collection calls it."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.encoders.tiny import drawn
from xmodal._core.work import SERIAL
from xmodal.encoders import Encoder
from xmodal.encoders._identity import name_of
from xmodal.encoders._protocol import (
    as_encoder,
    check_identity,
    identity_of,
    image_batches,
    query_vector,
    text_vectors,
)


class Own:
    name, shared_space = "corner-1", False

    def encode_images(self, paths):
        assert all(isinstance(path, Path) for path in paths)
        return [Image.open(path).getpixel((0, 0)) for path in paths]

    def encode_texts(self, texts):
        return [[len(text), 1] for text in texts]


def own(**changes):
    return type("Changed", (Own,), changes)()


def test_damaged_files_are_skipped_and_shift_no_others(tmp_path):
    paths = [tmp_path / f"{n}.png" for n in range(20)]
    for n, path in enumerate(paths):
        drawn("red", background=(n, 0, 0)).save(path)
    for n in 3, 16, 17, 18, 19:
        paths[n].write_bytes(b"")
    first, second = image_batches(Own(), paths, SERIAL)
    assert first.vectors[:, 0].tolist() == first.rows == [0, 1, 2, *range(4, 16)]
    assert first.skipped == {3: "it is empty"}
    assert (second.rows, list(second.skipped)) == ([], [16, 17, 18, 19])
    with pytest.raises(ZeroDivisionError):
        next(image_batches(own(encode_images=lambda *_: 1 / 0), paths[:2], SERIAL))


def test_a_query_in_memory_reaches_it_as_a_file():
    (picture := drawn("red", background=(1, 2, 3))).save(file := io.BytesIO(), "PNG")
    for query in picture, file.getvalue(), np.array(picture):
        assert query_vector(Own(), "image", query).tolist() == [1, 2, 3]
    assert query_vector(Own(), "text", "four").tolist() == [4, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1.0]], r"shape \(1, 1\)"), ([1, 2], r"shape \(2,\)"), ([[1], [1e60]], "finite.*'b'")],
)
def test_wrong_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        text_vectors(own(encode_texts=lambda *_: rows), ["a", "b"], lambda: None)


def test_what_is_no_encoder_is_refused():
    for given, message in (
        (own(encode_texts=None), "lacks encode_texts"),
        (own(name=3), "name is a string"),
        (own(shared_space=lambda _: False), "True or False"),
    ):
        with pytest.raises(TypeError, match=message):
            as_encoder(given)
    assert as_encoder("some/model", batch_size=3).batch_size == 3


def test_the_name_alone_says_whose_vectors_they_are():
    identity = identity_of(Own())
    check_identity(Own(), identity)
    with pytest.raises(ValueError, match=r"made by corner-1, and .* of corner-2\."):
        check_identity(own(name="corner-2"), identity)
    with pytest.raises(ValueError, match="encoder object named 'corner-1'"):
        Encoder.from_identity(identity)

    stored = {kind: {"name": "some/model", "revision": "abc"} for kind in ("image", "text")}
    check_identity(own(name="some/model@abc"), stored)  # as a wrapper of an Encoder would be named
    assert name_of(stored | {"text": {"name": "/a", "revision": "sha256:1"}}) == (
        "some/model@abc + sha256:1"
    )
