"""Tables of docs/measurements/collections.md: ``python -m bench.encoders agreement|index|find``.

The photos come from XMODAL_DATA.

`agreement` compares vectors with transformers' own. `index` and `find` time this version and 0.2 in
turn; `--released` is the src folder of a built checkout of commit b31e5e3.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from PIL import Image

from bench import pages
from bench.encoders_accuracy import LANGUAGES, MODELS, QUERIES
from xmodal._core.cache import cache_folder
from xmodal.encoders import Encoder

HERE = Path(__file__).parent
LARGE = "4,000 × 3,000, no captions"
TEXTS = [
    'A RED Bus, "No. 73" (London) — it’s 5/5 <b>late</b>!',
    "ΟΔΟΣ İstanbul ﬁne ＡＢＣ！ مرحبا नमस्ते 🎉",
    *QUERIES.loc[7, LANGUAGES],
]
work = click.option(
    "--work", type=Path, default=cache_folder() / "bench", help="Where inputs are made and kept."
)
released = click.option("--released", type=click.Path(exists=True), required=True)
runs = click.option("--runs", default=3, help="Timed runs. With 0, only the inputs are made.")


def photo_folders(work):
    """A folder to warm up on, then the three that are timed. Captions lie beside their photos."""
    data = Path(os.environ["XMODAL_DATA"])
    corel = pd.read_csv(data / "corel5k/tags.csv").dropna().sample(25, random_state=0)
    tagged = {data / "corel5k/images" / row.image: [row.tags] for row in corel.itertuples()}
    lines = (data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    described = {
        path: [line.split("\t")[1] for line in lines if line.startswith(f"{path.name}#")]
        for path in sorted((data / "flickr8k/images").iterdir())[:12]
    }
    sets = {
        "warm": dict([tagged.popitem()]),
        "Corel5k, one line of tags each": tagged,
        "Flickr8k, five captions each": described,
    }
    for title, photos in sets.items():
        (work / title).mkdir(parents=True, exist_ok=True)
        for path, texts in photos.items():
            Path(shutil.copyfile(path, work / title / path.name)).with_suffix(".txt").write_text(
                "\n".join(texts)
            )
    if not (work / LARGE).exists():
        write_mosaics(sorted((data / "ucm/images").iterdir()), work / LARGE, 12)
    return [work / title for title in (*sets, LARGE)]


def write_mosaics(files, folder, count):
    """Large photos with detail down to single pixels."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        mosaic = Image.new("RGB", (4000, 3000))
        for place, file in enumerate(random.choice(files, 16 * 12)):
            mosaic.paste(Image.open(file), (250 * (place % 16), 250 * (place // 16)))
        mosaic.save(folder / f"{number:03}.jpg", quality=90)


def photos_in(folder):
    return sorted(folder.glob("*.jp*g"))


def python(source, *arguments):
    """Run Python on one version's source, and return what it printed."""
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-P", "-W", "ignore", *map(str, arguments)]
    return subprocess.check_output(command, env=environment, text=True)


def compared(before, now):
    ratios = np.divide(before, now)
    gain = f"{ratios.mean():.2f} × ({ratios.min():.2f} to {ratios.max():.2f})"
    return [pages.seconds(np.mean(before)), pages.seconds(np.mean(now)), gain]


def publish(name, rows, header, note):
    print(text := f"{pages.table(rows, header)}\n\n{note}")
    pages.fill("measurements/collections.md", name, text)


@click.group()
def main():
    pass


@main.command()
@work
def agreement(work):
    import torch
    import transformers as tf

    def lowest(ours, theirs):
        cosines = np.sum(ours * theirs.numpy(), axis=1, dtype=float)
        return f"{np.floor(1e5 * cosines.min() + 0.1) / 1e5:.5f}"

    _, small, _, large = (photos_in(folder)[:3] for folder in photo_folders(work))
    rows = []
    for title, name in MODELS.items():
        inputs = tf.AutoProcessor.from_pretrained(name)(
            text=[text.lower() for text in TEXTS],
            images=[Image.open(path).convert("RGB") for path in small + large],
            **{"padding": "max_length", "max_length": 64, "return_tensors": "pt"},
        )
        with torch.inference_mode():
            expected = tf.AutoModel.from_pretrained(name, dtype=torch.float32)(**inputs)
        theirs = [*expected.image_embeds.split(len(small)), expected.text_embeds]
        for precision in "float32", "auto":
            encoder = Encoder(name, precision=precision)
            found = [*map(encoder.encode_images, (small, large)), encoder.encode_texts(TEXTS)]
            rows.append([title, precision, *map(lowest, found, theirs)])
    header = ["Encoder", "Precision", "Small photos", "Photos of 4,000 × 3,000", "Texts"]
    note = f"Each is the lowest of {len(small)} photos, or of {len(TEXTS)} texts."
    publish("agreement", rows, header, note)


@main.command()
@work
@released
@runs
def index(work, released, runs):
    folders, sources = photo_folders(work), (released, HERE.parent / "src")
    job = [HERE / "encoders_jobs.py", "index", *folders]
    if times := [[json.loads(python(source, *job)) for source in sources] for _ in range(runs)]:
        counts = [len(photos_in(folder)) for folder in folders[1:]]
        rows = [
            [f"{folder.name} ({count})", *compared(*each / count)]
            for folder, count, each in zip(folders[1:], counts, np.transpose(times), strict=True)
        ]
        machine = pages.machine("onnxruntime", "torch", "transformers", "pillow")
        header = ["Photos", "0.2, a photo", "Now", "Speed (range)"]
        publish("index", rows, header, f"Elapsed time, means of {runs} runs in turn. {machine}")


@main.command()
@work
@released
@runs
def find(work, released, runs):
    cases = [(released, "0.2", MODELS["SigLIP"])]
    cases += [(HERE.parent / "src", title, name) for title, name in MODELS.items()]
    work.mkdir(parents=True, exist_ok=True)
    times = np.zeros((len(cases), runs + 1))  # the first run fills the system's file cache
    for run, case in np.ndindex(runs + 1, len(cases)):
        source, title, name = cases[case]
        if not (work / title).exists():
            python(source, HERE / "encoders_jobs.py", "fill", work / title, name)
        start = time.perf_counter()
        python(source, "-m", "xmodal", "find", work / title, "boats in a harbour")
        times[case, run] = time.perf_counter() - start
    if runs:
        rows = [
            [t, *compared(times[0, 1:], own[1:])] for t, own in zip(MODELS, times[1:], strict=True)
        ]
        header = ["Encoder", "0.2, with SigLIP", "Now", "Speed (range)"]
        publish("find", rows, header, f"Elapsed time, means of {runs} runs in turn.")


if __name__ == "__main__":
    main()
