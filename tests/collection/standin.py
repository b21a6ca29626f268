"""A stand-in encoder that needs no torch, and photos for it."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from xmodal._core.pictures import PictureError, open_picture
from xmodal.encoders import Encoder
from xmodal.encoders._encoder import Batch

COLOURS = ("red", "lime", "blue", "yellow", "magenta", "cyan", "black", "white")
#: Words that the encoder does not know, so that only learning ties them to the colours.
FOREIGN = ("rot", "gruen", "blau", "gelb", "lila", "tuerkis", "schwarz", "weiss")


class StandIn(Encoder):
    """A photo is its 2 × 2 colours; a text, the sum of its words. It knows the colours' names."""

    #: Everything that any instance encoded, and "loaded" whenever a real one would load.
    log: list = []  # noqa: RUF012

    def __init__(self, name="stand-in", text=None, *, revision="1", text_revision=None, **options):
        text = None if text == name else text
        super().__init__(name, text, **{"batch_size": 8, **options})
        self.names, self.revision = (str(name), str(text or name)), revision

    @property
    def identity(self):
        named = zip(("image", "text"), self.names, strict=True)
        return {kind: {"name": name, "revision": self.revision} for kind, name in named}

    def _image_batches(self, images):
        self.log += ["loaded"] * bool(images)
        for start in range(0, len(images), self.batch_size):
            rows, skipped = {}, {}
            for row in range(len(images))[start : start + self.batch_size]:
                try:
                    rows[row] = pixels(open_picture(images[row]))
                    self.log.append(images[row])
                except PictureError as error:
                    skipped[row] = error.reason
            yield Batch(list(rows), np.array(list(rows.values()), np.float32), skipped)

    def _text_vectors(self, texts, step):
        self.log += texts
        return np.array([unit(sum(map(_word, text.split()))) for text in texts], np.float32), 0


def unit(vector):
    return vector / np.linalg.norm(vector)


def pixels(image):
    return unit(np.asarray(image.resize((2, 2), Image.Resampling.BOX), float).ravel() - 127.3)


def _word(word):
    if word in COLOURS:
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
