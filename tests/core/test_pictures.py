"""A picture is read as a viewer shows it, by everything that reads pictures."""

import io
import os
import struct
import subprocess
import sys
import zlib
from contextlib import nullcontext
from datetime import datetime

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import xmodal as xm
from tests.samples import paired
from tests.systems import needs_links
from xmodal._core.pictures import (
    PictureError,
    date_taken,
    grey_pixels,
    list_pictures,
    location,
    open_picture,
    scan_folder,
    thumbnail,
)

#: Black and grey strokes on white, unlike itself when turned or flipped.
SHOWN = np.full((32, 48), 255, np.uint8)
SHOWN[:16, :8], SHOWN[24:, 16:40] = 0, 128
GREY = Image.fromarray(SHOWN)
DEEP = SHOWN.astype(np.uint16) * 257


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def directory(order, entries):
    """A TIFF header and one directory, from each tag to its type and one value."""
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(entries))
    for tag, (kind, value) in sorted(entries.items()):
        start += struct.pack(f"{order}HHI", tag, kind, 1)
        start += struct.pack(order + {2: "4s", 3: "H2x", 4: "I"}[kind], value)
    return start + bytes(4)


#: Turned, with a resolution that is text where a fraction belongs.
MISTYPED = b"Exif\0\0" + directory("<", {0x0112: (3, 6), 0x011A: (2, b"x")})
(LONG_XMP := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 1_200_000, zip=True)


def cut_out(mode):
    """The white is transparent black."""
    bands = [np.where(SHOWN == 255, 0, SHOWN)] * (len(mode) - 1) + [(SHOWN < 255) * 255]
    return Image.fromarray(np.dstack(bands).astype(np.uint8))


FILES = {
    "turned.jpg": (GREY.rotate(90, expand=True), {"exif": exif(6), "quality": 100}),
    "mistyped-tag.jpg": (GREY.rotate(90, expand=True), {"exif": MISTYPED, "quality": 100}),
    "junk-exif.webp": (GREY, {"exif": b"Exif\0\0junk", "lossless": True}),
    "stereo.mpo": (GREY, {"save_all": True, "append_images": [GREY.rotate(180)], "quality": 100}),
    "scan.jp2": (GREY, {}),
    "long-xmp.png": (GREY, {"pnginfo": LONG_XMP}),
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
    for source in path, content, io.BytesIO(content):
        np.testing.assert_allclose(open_picture(source), expected, atol=2)
    np.testing.assert_allclose(open_picture(Image.open(io.BytesIO(content))), expected, atol=2)
    small = thumbnail(path, 24)
    np.testing.assert_allclose(small, GREY.resize((24, 16)).convert("RGB"), atol=24)
    assert not small.info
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


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", ["12 bits", "12 bits in 16", "white is zero"])
def test_deep_tiffs(kind, order):
    twelve = np.rint(SHOWN * (4095 / 255)).astype(">u2")
    tags = {256: 48, 257: 32, 258: 16, 259: 1, 262: 1, 278: 32}
    if kind == "12 bits":
        data = np.packbits(np.unpackbits(twelve.view(np.uint8)).reshape(-1, 16)[:, 4:]).tobytes()
        tags[258] = 12
    elif kind == "12 bits in 16":
        data, tags[281] = twelve.astype(f"{order}u2").tobytes(), 4095
    else:
        data, tags[262] = (65535 - DEEP).astype(f"{order}u2").tobytes(), 0
    entries = {tag: (3, value) for tag, value in tags.items()}
    header = directory(order, entries | {273: (4, 256), 279: (4, len(data))})
    for shown in open_picture(content := header.ljust(256, b"\0") + data), thumbnail(content, 48):
        np.testing.assert_allclose(np.asarray(shown)[..., 0], SHOWN, atol=1)


#: From linear ProPhoto RGB and sRGB to XYZ under D50 (ISO 22028-2, and the ICC's sRGB profile).
PROPHOTO = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8249]])
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])


def prophoto_profile():
    def xyz(values):
        return b"XYZ " + bytes(4) + np.rint(65536 * np.array(values)).astype(">i4").tobytes()

    gamma = b"curv" + struct.pack(">IIH2x", 0, 1, round(1.8 * 256))
    tags = {b"wtpt": xyz(PROPHOTO.sum(axis=1))}
    for channel, primary in zip((b"r", b"g", b"b"), PROPHOTO.T, strict=True):
        tags |= {channel + b"XYZ": xyz(primary), channel + b"TRC": gamma}
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(data), len(content))
        data += content
    header = struct.pack(">I4xI12s12x4s", start + len(data), 0x02100000, b"mntrRGB XYZ ", b"acsp")
    return (header.ljust(68, b"\0") + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + data


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_a_wide_profile_is_converted_and_srgb_is_left_alone(mode, kind):
    colour = np.array([200, 60, 40])
    linear = ((colour / 255 + 0.055) / 1.055) ** 2.4
    stored = np.rint(255 * np.linalg.solve(PROPHOTO, SRGB @ linear) ** (1 / 1.8)).astype(int)
    image = Image.new("RGB", (16, 16), tuple(stored))
    image = image.convert(mode, palette=Image.Palette.ADAPTIVE)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile, expected in (prophoto_profile(), colour), (srgb, stored):
        image.save(file := io.BytesIO(), kind, icc_profile=profile, quality=100)
        for shown in open_picture(file), thumbnail(file, 8):
            np.testing.assert_allclose(shown.getpixel((3, 3)), expected, atol=3)
    assert np.abs(stored - colour).max() > 40


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", progressive=progressive)
    whole = file.getvalue()
    for lost in 1, 2:
        assert open_picture(whole[:-lost]) == open_picture(whole)
    with pytest.raises(PictureError, match="truncated"):
        open_picture(whole[:-200])


def test_when_and_where_a_photo_was_taken(tmp_path):
    def photo(suffix=".jpg", **directories):
        tags = Image.Exif()
        tags[0x0132] = "2024:01:01 00:00:00"
        for name, values in directories.items():
            tags[{"camera": 0x8769, "gps": 0x8825}[name]] = values
        GREY.save(path := tmp_path / f"a{suffix}", exif=tags.tobytes())
        return path

    for suffix in ".jpg", ".png", ".webp":
        taken = date_taken(photo(suffix, camera={0x9003: "1999:12:31 23:59:58"}))
        assert taken == datetime(1999, 12, 31, 23, 59, 58)
    for unset in "0000:00:00 00:00:00", "    :  :     :  :  ":
        assert date_taken(photo(camera={0x9003: unset})) == datetime(2024, 1, 1)
    assert location(photo()) is None
    gps = {1: "S", 2: (33.0, 51.0, 36.0), 3: "E", 4: (151.0, 12.0, 0.0)}
    assert location(photo(gps=gps)) == pytest.approx((-33.86, 151.2))
    for source in encoded("PNG"), b"junk", tmp_path / "gone.jpg":
        assert date_taken(source) is None and location(source) is None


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


def touch(folder, *names):
    for path in (folder / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_listing_a_folder(tmp_path):
    photos = ["a.heic", "blue.JPG", "day 1/é.png", "red.jpg", "stereo.MPO"]
    systems = (".cache", "__MACOSX", "@eaDir", "@Recycle", "#snapshot", "$Recycle.Bin")
    touch(top := tmp_path / "top", *photos, "._red.jpg", "Thumbs.db", "a.txt", "../outside.jpg")
    touch(top, *(f"{folder}/a.jpg" for folder in systems), "a.CR2", "day 1/a.dng", "a.jxl")
    (top / "folder.jpg").mkdir()
    if hasattr(os, "mkfifo"):
        os.mkfifo(top / "pipe.jpg")
    listing = scan_folder(top)
    assert listing.pictures == list_pictures(top) == photos
    assert sorted(listing.unsupported) == ["a.CR2", "a.jxl", "day 1/a.dng"]
    with pytest.raises(FileNotFoundError):
        scan_folder(tmp_path / "unmounted")


@needs_links
def test_links_that_lead_up_are_left_and_dead_ones_are_listed(tmp_path):
    touch(top := tmp_path / "top", "day 1/a.png", "../outside.jpg")
    links = {"day 1/up": top, "above": "..", "self": "self", "was.jpg": "gone", "z.jpg": "z.jpg"}
    for name, target in links.items():
        (top / name).symlink_to(target)
    assert list_pictures(top) == ["day 1/a.png", "was.jpg", "z.jpg"]


@needs_links
@pytest.mark.parametrize("as_junctions", [False, True])
def test_each_folder_is_listed_once_under_its_real_name(tmp_path, monkeypatch, as_junctions):
    class Junction(type(tmp_path)):
        def is_symlink(self):
            return False

    if as_junctions:
        monkeypatch.setattr(os, "scandir", lambda path: nullcontext(Junction(path).iterdir()))
    touch(top := tmp_path / "top", *(names := [f"d{n}/a.jpg" for n in range(7)]), "../far/b.jpg")
    for here in range(7):
        for there in range(7):
            (top / f"d{here}/to{there}").symlink_to(top / f"d{there}")
    (top / "a-link").symlink_to("d6")
    (top / "z-link").symlink_to("d0")
    (top / "share").symlink_to("../far")
    assert list_pictures(top) == [*names, "share/b.jpg"]


def test_an_unreadable_subfolder_is_named_and_the_rest_is_listed(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions do not stop a test that runs as root
        if str(path).endswith("nas"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    touch(tmp_path, "a.jpg", "old/nas/b.jpg", "z/c.jpg")
    monkeypatch.setattr(os, "scandir", scandir)
    listing = scan_folder(tmp_path)
    assert listing.pictures == ["a.jpg", "z/c.jpg"]
    assert listing.unreadable == {"old/nas": "Permission denied"}
    with pytest.raises(OSError, match="nas cannot be read"):
        list_pictures(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("drafts/", ["drafts/a.jpg", "x/drafts/b.png"]),
        ("./x/Drafts", ["x/drafts/b.png"]),
        ("*.PNG", ["x/drafts/b.png"]),
        ("drafts/*", ["drafts/a.jpg"]),
        ("[old]", ["[old]/a.jpg"]),
        ("draft", []),
    ],
)
def test_excluded_patterns(tmp_path, pattern, left_out):
    touch(tmp_path, *(names := ["[old]/a.jpg", "a.jpg", "drafts/a.jpg", "x/drafts/b.png"]))
    assert sorted(set(names) - set(scan_folder(tmp_path, [pattern]).pictures)) == left_out
