"""A stand-in encoder that needs no torch, and photos for it."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from xmodal._core.pictures import open_picture
from xmodal.encoders._identity import name_of

COLOURS = ("red", "lime", "blue", "yellow", "magenta", "cyan", "black", "white")
#: Words that the encoder does not know, so that only learning ties them to the colours.
FOREIGN = ("rot", "gruen", "blau", "gelb", "lila", "tuerkis", "schwarz", "weiss")


class StandIn:
    """A photo is its 2 × 2 colours; a text, the sum of its words. It knows the colours' names."""

    #: Everything that any instance encoded.
    log: list = []  # noqa: RUF012

    def __init__(self, name="stand-in", text=None, *, revision="1", **options):
        self.name = " + ".join(dict.fromkeys(f"{each}@{revision}" for each in (name, text or name)))
        self.shared_space = text in (None, name)

    @classmethod
    def from_identity(cls, identity, **options):
        encoder = cls()
        encoder.name = name_of(identity)
        encoder.shared_space = " + " not in encoder.name
        return encoder

    def encode_images(self, paths):
        rows = [pixels(open_picture(path)) for path in paths]
        self.log += map(str, paths)
        return np.array(rows, np.float32)

    def encode_texts(self, texts):
        self.log += texts
        return np.array([unit(sum(map(_word, text.split()))) for text in texts], np.float32)


def unit(vector):
    return vector / np.linalg.norm(vector)


def pixels(image):
    return unit(np.asarray(image.resize((2, 2), Image.Resampling.BOX), float).ravel() - 127.3)


def _word(word):
    if word.lower() in COLOURS:
        return unit(np.tile(ImageColor.getrgb(word), 4) - 127.3)
    return 0.3 * unit(np.random.default_rng(zlib.crc32(word.encode())).normal(size=12))


def draw(path, *colours, side=32):
    """A picture of one colour, or of one in each quarter."""
    cells = [ImageColor.getrgb(c) if isinstance(c, str) else c for c in colours * 4][:4]
    image = Image.fromarray(np.array(cells, np.uint8).reshape(2, 2, 3))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.resize((side, side), Image.Resampling.NEAREST).save(path)


def draw_many(folder, n, seed=0):
    """Different pictures of four colours each. Returns their captions, in unknown words."""
    captions = {}
    for row, code in enumerate(np.random.default_rng(seed).choice(8**4, n, replace=False)):
        cells = np.unravel_index(code, (8,) * 4)
        draw(Path(folder, name := f"{seed}-{row:03}.png"), *(COLOURS[cell] for cell in cells))
        words = [f"{FOREIGN[cell]}{place}" for place, cell in enumerate(cells)]
        captions[name] = [" ".join(words), " ".join(words[1:])]
    return captions


def foreign_features(n, width=24, seed=0):
    """Photos' features, and two captions' for each, in spaces that only learning relates."""
    random = np.random.default_rng(seed)
    image, owner = random.normal(size=(n, width)), np.repeat(np.arange(n), 2)
    text = image[owner] @ random.normal(size=(width, width)) / width**0.5
    return image, text + 0.5 * random.normal(size=text.shape), owner
