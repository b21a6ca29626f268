"""Cutting a picture into an image tower's patches, as the model's own processor does."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from xmodal._core.pictures import open_picture
from xmodal.encoders._sources import settings

#: Scaling a thinner strip by its short side would fill the memory, only to crop it afterwards.
_MAX_ASPECT = 50
#: Models are sensitive to JPEG scaling, so pictures are decoded this much larger than for display.
_MARGIN = 1.5
#: In exact mode, a JPEG is decoded at a reduced size only if both sides are several times this.
_EXACT_SIDE = 2048

# The defaults of transformers' processors, for settings that a model's file leaves out.
_SIGLIP: dict[str, Any] = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    "size": {"height": 224, "width": 224},
    "resample": Image.Resampling.BICUBIC,
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CLIP = _SIGLIP | {
    "size": 224,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_NAFLEX = _SIGLIP | {"resample": Image.Resampling.BILINEAR, "max_num_patches": 256}
_PROCESSORS = {"Siglip": _SIGLIP, "Siglip2": _NAFLEX, "CLIP": _CLIP}


def processor_settings(folder: Path) -> dict[str, Any] | None:
    """The model's steps, under transformers' names. None if it needs any that `patches` lacks."""
    given = settings(folder, "processor_config.json").get("image_processor")
    given = given or settings(folder, "preprocessor_config.json")
    kind = given.get("image_processor_type") or given.get("feature_extractor_type") or ""
    family = kind.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    if family not in _PROCESSORS or given.get("do_pad") or given.get("use_square_size"):
        return None
    steps = _PROCESSORS[family] | {key: value for key, value in given.items() if value is not None}
    for key, sides in ("size", ["shortest_edge"]), ("crop_size", ["height", "width"]):
        if isinstance(size := steps.get(key, {}), int):
            size = dict.fromkeys(sides, size)
        steps[key] = {side: length for side, length in size.items() if length}
    known = set(steps["size"]) in ({"height", "width"}, {"shortest_edge"})
    cropped = "height" in steps["size"] or steps.get("do_center_crop")
    return steps if known and cropped and steps["do_resize"] else None


def open_for(source: Any, size: dict[str, int], exact: bool) -> Image.Image:
    """Decode a picture at no higher resolution than the processor's `size` needs."""
    needed = int(_MARGIN * max(filter(None, size.values()), default=0))
    image = open_picture(source, max(needed, _EXACT_SIDE) if exact else needed)
    if size.get("shortest_edge") and max(image.size) > (most := _MAX_ASPECT * min(image.size)):
        left, top = (max(side - most, 0) // 2 for side in image.size)
        image = image.crop((left, top, image.width - left, image.height - top))
    return image


def patches(source: Any, steps: dict[str, Any], side: int, exact: bool) -> np.ndarray:
    """A grid of square patches, each flattened from rows × columns × colours."""
    if most := steps.get("max_num_patches"):
        image = open_for(source, {"height": side * math.isqrt(most)}, exact)
        size = _size_within(image.size, side, most)
    else:
        image = open_for(source, steps["size"], exact)
        size = _scaled_size(image.size, steps["size"])
    image = image.resize(size, resample=steps["resample"])
    if steps.get("do_center_crop"):
        width, height = steps["crop_size"]["width"], steps["crop_size"]["height"]
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    pixels = np.asarray(image, np.float32)
    if steps["do_rescale"]:
        pixels = pixels * steps["rescale_factor"]
    if steps["do_normalize"]:
        pixels = (pixels - np.float32(steps["image_mean"])) / np.float32(steps["image_std"])
    rows, columns = image.height // side, image.width // side
    grid = pixels[: rows * side, : columns * side].reshape(rows, side, columns, -1)
    return grid.swapaxes(1, 2).reshape(rows, columns, -1)


def stretched(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Position embeddings of a square grid, interpolated to another, as NaFlex needs them."""
    side = math.isqrt(len(positions))
    down, across = (  # resizing the identity gives the weights of Pillow's bilinear filter
        np.asarray(
            Image.fromarray(np.eye(side, dtype=np.float32)).resize(
                (side, count), Image.Resampling.BILINEAR
            )
        )
        for count in (rows, columns)
    )
    grid = np.einsum("ri,ijw->rjw", down, positions.reshape(side, side, -1))
    return np.einsum("cj,rjw->rcw", across, grid).reshape(rows * columns, -1)


def _scaled_size(own: tuple[int, int], size: dict[str, int]) -> tuple[int, int]:
    if "shortest_edge" not in size:
        return size["width"], size["height"]
    width, height = (size["shortest_edge"] * side // min(own) for side in own)
    return width, height


def _size_within(own: tuple[int, int], side: int, most: int) -> tuple[int, int]:
    """The largest size in whole patches, `most` at most, that keeps the picture's proportions.

    The bounds and the tolerance of the bisection are transformers', so that ties fall alike.
    """

    def counts(scale: float) -> list[int]:
        return [math.ceil(length * scale / side) for length in own]

    low, high = 1e-6, 100.0
    while high - low >= 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if math.prod(counts(middle)) <= most else (low, middle)
    columns, rows = counts(low)
    return columns * side, rows * side
