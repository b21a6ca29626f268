"""The tables of docs/encoders.md: ``XMODAL_DATA=... python -m bench.encoders agreement|speed``.

The rival is the loop of transformers' own documentation: its processor and its float32 model, on
batches of the same photos, with the same threads.
"""

import os
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import click
import numpy as np
import torch
import transformers as tf
from PIL import Image

import xmodal as xm
from bench import pages
from xmodal.encoders import Encoder, read_captions
from xmodal.encoders._encoder import DEFAULT
from xmodal.encoders._networks import has_bfloat16

DINO, MINILM = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
PLAIN_BATCH = 16


def write_photos(source, folder, count):
    """Folders of UCM's photos as they are, and of mosaics of them, which have detail throughout."""
    files, random = sorted(source.iterdir()), np.random.default_rng(0)
    small, large = folder / "256 × 256", folder / "4,000 × 3,000"
    small.mkdir(), large.mkdir()
    for number in range(count):
        chosen = random.choice(files, 16 * 12)
        (small / f"{number:03}.jpg").write_bytes(chosen[0].read_bytes())
        mosaic = Image.new("RGB", (4000, 3000))
        for place, file in enumerate(chosen):
            mosaic.paste(Image.open(file), (250 * (place % 16), 250 * (place // 16)))
        mosaic.save(large / f"{number:03}.jpg", quality=90)
    return small, large


class Plain:
    """transformers alone."""

    def __init__(self, name):
        self.model = tf.AutoModel.from_pretrained(name, dtype=torch.float32)
        self.processor = tf.AutoProcessor.from_pretrained(name)
        self.name = name

    @torch.inference_mode()
    def images(self, files):
        encode, parts = getattr(self.model, "get_image_features", self.model), []
        for start in range(0, len(files), PLAIN_BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start:][:PLAIN_BATCH]]
            parts.append(encode(**self.processor(images=images, return_tensors="pt")).pooler_output)
        return torch.nn.functional.normalize(torch.cat(parts)).numpy()

    @torch.inference_mode()
    def texts(self, texts):
        if self.name == DEFAULT:
            inputs = self.processor(text=texts, padding="max_length", return_tensors="pt")
            vectors = self.model.get_text_features(**inputs).pooler_output
        else:
            inputs = self.processor(texts, padding=True, return_tensors="pt")
            states = self.model(**inputs).last_hidden_state
            vectors = (states * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(vectors).numpy()


def lowest(ours, theirs):
    return f"{np.floor(1e5 * np.sum(ours * theirs, axis=1, dtype=float).min() + 0.1) / 1e5:.5f}"


def agreement(plain, folders, captions, count):
    files, rows = [sorted(folder.iterdir())[:count] for folder in folders], []
    for title, rivals, encoders in (
        ("SigLIP", (plain, plain), [Encoder(precision=p) for p in ("float32", "bfloat16")]),
        (
            "DINOv2, MiniLM",
            map(Plain, (DINO, MINILM)),
            [Encoder(DINO, MINILM, precision="float32")],
        ),
    ):
        images, texts = rivals
        expected = [*map(images.images, files), texts.texts(captions)]
        for encoder in encoders:
            found = [*map(encoder.encode_images, files), encoder.encode_texts(captions)]
            rows.append([title, encoder.precision, *map(lowest, found, expected)])
            print(*rows[-1], sep=" | ", flush=True)
    header = ["Encoder", "Precision", *(f"Photos of {f.name}" for f in folders), "Captions"]
    return f"{pages.table(rows, header)}\n\nEach is the lowest of {count}."


def speed(plain, folders, runs, clock):
    def index(encoder, folder):
        xm.Collection(mkdtemp(dir=folder.parent), encoder).add(folder)

    precisions = ["float32", *["bfloat16"] * has_bfloat16(torch.device("cpu"))]
    encoders, rows = [Encoder(precision=precision) for precision in precisions], []
    for folder in folders:
        files = sorted(folder.iterdir())
        for encoder in encoders:
            encoder.encode_images(files[:1])
        plain.images(files[:1])
        cases = [partial(plain.images, files), *(partial(index, e, folder) for e in encoders)]
        times = np.zeros((len(cases), runs))
        for run, case in np.ndindex(runs, len(cases)):
            start = clock()
            cases[case]()
            times[case, run] = (clock() - start) / len(files)
        for precision, own in zip(precisions, times[1:], strict=True):
            figures = [pages.seconds(each.mean()) for each in (times[0], own)]
            ratios = times[0] / own
            gain = f"{ratios.mean():.2f} × ({ratios.min():.2f} to {ratios.max():.2f})"
            rows.append([folder.name, precision, *figures, gain])
            print(*rows[-1], sep=" | ", flush=True)
    header = ["JPEGs", "Our precision", "Plain loop, a photo", "`Collection.add`", "Speed (range)"]
    lacking = " This CPU has no bfloat16 instructions, so that speed is not measured."
    kind = "CPU time" if clock is time.process_time else "Elapsed time"
    return (
        f"{pages.table(rows, header)}\n\n{kind}: means of {runs} runs on {len(files)} photos, in "
        f"turn, with torch on {torch.get_num_threads()} of the cores."
        f"{lacking * (len(precisions) == 1)} {pages.machine('torch', 'transformers', 'pillow')}"
    )


@click.command()
@click.argument("part", type=click.Choice(["agreement", "speed"]))
@click.option("--photos", default=16, help="How many of each size.")
@click.option("--runs", default=3, help="Timed runs.")
@click.option("--cpu-time", is_flag=True, help="For a busy machine: one thread, and its CPU time.")
def main(part, photos, runs, cpu_time):
    data, plain = Path(os.environ["XMODAL_DATA"], "ucm"), Plain(DEFAULT)
    if cpu_time:
        torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        folders = write_photos(data / "images", Path(scratch), photos)
        if part == "speed":
            text = speed(plain, folders, runs, time.process_time if cpu_time else time.perf_counter)
        else:
            said = read_captions(data / "captions.csv", data / "images").texts.values()
            captions = [texts[0] for texts in said][:: 2100 // photos][:photos]
            text = agreement(plain, folders, captions, photos)
    pages.fill("encoders.md", part, text)


if __name__ == "__main__":
    main()
