"""A picture is read as a viewer shows it, by everything that reads pictures."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import xmodal as xm
from tests.samples import paired
from xmodal._core.pictures import PictureError, grey_pixels, list_pictures, open_picture, thumbnail

#: Black and grey strokes on white, unlike itself when turned or flipped.
SHOWN = np.full((32, 48), 255, np.uint8)
SHOWN[:16, :8], SHOWN[24:, 16:40] = 0, 128
GREY = Image.fromarray(SHOWN)
DEEP = SHOWN.astype(np.uint16) * 257


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def cut_out(mode):
    """The white is transparent black."""
    bands = [np.where(SHOWN == 255, 0, SHOWN)] * (len(mode) - 1) + [(SHOWN < 255) * 255]
    return Image.fromarray(np.dstack(bands).astype(np.uint8))


FILES = {
    "turned.jpg": (GREY.rotate(90, expand=True), {"exif": exif(6), "quality": 100}),
    "turned.tif": (GREY.rotate(90, expand=True), {"exif": exif(6)}),
    "mirrored.png": (Image.fromarray(SHOWN[:, ::-1]), {"exif": exif(2)}),
    "transparent.png": (cut_out("RGBA"), {}),
    "transparent-grey.png": (cut_out("LA"), {}),
    "transparent.webp": (cut_out("RGBA"), {"lossless": True}),
    "keyed.png": (GREY.point(lambda v: 7 if v == 255 else v).convert("P"), {"transparency": 7}),
    "cmyk.jpg": (GREY.convert("CMYK"), {"quality": 100}),
    "cmyk-odd-profile.jpg": (GREY.convert("CMYK"), {"quality": 100, "icc_profile": b"junk"}),
    "animated.gif": (GREY, {"save_all": True, "append_images": [GREY.rotate(180)]}),
    "deep.png": (Image.fromarray(DEEP), {}),
    "deep.pgm": (Image.fromarray(DEEP.astype(np.int32)), {}),
    "deep-keyed.png": (Image.fromarray(np.where(SHOWN == 255, 7, DEEP)), {"transparency": 7}),
    "float.tif": (Image.fromarray(SHOWN.astype(np.float32) / 255), {}),
}


def saved(name, folder):
    image, options = FILES[name]
    image.save(folder / name, **options)
    return folder / name


@pytest.mark.parametrize("name", FILES)
def test_as_a_viewer_shows_it(name, tmp_path):
    path, expected = saved(name, tmp_path), np.dstack([SHOWN] * 3).astype(int)
    content = path.read_bytes()
    for source in path, content, io.BytesIO(content), Image.open(io.BytesIO(content)):
        np.testing.assert_allclose(open_picture(source), expected, atol=2)
    assert thumbnail(path, 24).size == (24, 16)
    scale = {"deep": 257, "floa": 1 / 255}.get(name[:4], 1)
    np.testing.assert_allclose(grey_pixels(path) / scale, SHOWN, atol=2)


@pytest.mark.parametrize("name", ["turned.jpg", "transparent.png", "deep.png"])
def test_plots_show_the_same(name, tmp_path):
    from matplotlib.figure import Figure

    views, _ = paired(20)
    images = {"image": [saved(name, tmp_path)] * 20}
    model, ax = xm.baselines.CCA(2).fit(views), Figure().subplots()
    xm.plot.top_results(model, views, rows=[0], k=1, images=images, ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array()[..., 0].astype(int), SHOWN, atol=2)


def test_a_large_jpeg_is_decoded_small_but_never_too_small(tmp_path):
    GREY.resize((1600, 1200)).save(tmp_path / "large.jpg", exif=exif(6))
    assert open_picture(tmp_path / "large.jpg").size == (1200, 1600)
    assert open_picture(tmp_path / "large.jpg", 150).size == (300, 400)
    assert open_picture(tmp_path / "large.jpg", 151).size == (600, 800)


def encoded(kind):
    GREY.save(file := io.BytesIO(), kind)
    return file.getvalue()


def claiming(kind, width, height):
    """A small file whose header claims this size."""
    content = encoded(kind)
    if kind == "JPEG":
        return content.replace(
            struct.pack(">BHH", 8, 32, 48), struct.pack(">BHH", 8, height, width)
        )
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (b"<html>Not found</html>", "another kind of file"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "another kind of file"),
        (encoded("JPEG")[:-30], "truncated"),
        (claiming("PNG", 20_000, 20_000), "limit of 178,956,970 pixels"),
        (claiming("JPEG", 20_000, 20_000), "limit of 250,000,000 pixels"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_the_cause(content, reason, tmp_path):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(
        PictureError, match=f"a.jpg cannot be read as an image: .*{reason}"
    ) as error:
        open_picture(tmp_path / "a.jpg")
    assert "a.jpg" not in error.value.reason


def test_a_phones_200_megapixels_are_within_the_limit():
    assert open_picture(claiming("JPEG", 16_320, 12_240), 224).size == (2040, 1530)


def test_heic_without_its_decoder_says_what_to_install():
    code = (
        "import sys; sys.modules['pillow_heif'] = None; from xmodal._core import pictures; "
        r"pictures.open_picture(b'\0\0\0\x18ftypheic' + bytes(99))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pip install pillow-heif" in said.splitlines()[-1]


def test_listing_a_folder(tmp_path):
    photos = ["a.heic", "blue.JPG", "day 1/é.png", "red.jpg"]
    junk = ["._red.jpg", "Thumbs.db", "a.txt", ".cache/a.jpg", "__MACOSX/a.jpg", "@eaDir/a.jpg"]
    for path in (tmp_path / name for name in photos + junk):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    (tmp_path / "folder.jpg").mkdir()
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "day 1/up").symlink_to(tmp_path)
    (tmp_path / "was-here.jpg").symlink_to("gone")
    assert list_pictures(tmp_path) == [*photos, "was-here.jpg"]
    with pytest.raises(FileNotFoundError):
        list_pictures(tmp_path / "unmounted")
