"""A linear model on embeddings in shards, against the same rows in one .npy file a view.

The rows are generated. Each fit runs in a process of its own, and its time includes `load`.

    python -m bench.shards FOLDER [--gigabytes 8] [--forms npy,clip,hub]
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WIDTH, SHARD_ROWS = 512, 100_000


def _shards(n_rows):
    """Float32 pairs, with a name each. One block of noise is shifted for each shard."""
    random = np.random.default_rng(0)
    image, noise = random.standard_normal((2, SHARD_ROWS, WIDTH), np.float32)
    for number, start in enumerate(range(0, n_rows, SHARD_ROWS)):
        rows = np.arange(start, min(start + SHARD_ROWS, n_rows))
        block = (
            image[: len(rows)] + np.float32(0.5) * np.roll(noise, number + 1, axis=1)[: len(rows)]
        )
        yield number, [f"{row:09}.jpg" for row in rows], block, block + noise[: len(rows)]


def write(folder, form, n_rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    n_shards = -(-n_rows // SHARD_ROWS)
    for name in {"npy": [""], "clip": ["img_emb", "text_emb", "metadata"], "hub": ["data"]}[form]:
        (folder / name).mkdir(parents=True)
    for number, names, *views in _shards(n_rows):
        views = dict(zip(("img_emb", "text_emb"), views, strict=True))
        metadata = {"image_path": names, "caption": [f"the caption of {name}" for name in names]}
        if form == "hub":
            offsets = np.arange(len(names) + 1, dtype=np.int32) * WIDTH
            lists = {k: pa.ListArray.from_arrays(offsets, v.ravel()) for k, v in views.items()}
            path = folder / f"data/train-{number:05}-of-{n_shards:05}.parquet"
            pq.write_table(pa.table(metadata | lists), path, row_group_size=25_000)
        elif form == "clip":
            pq.write_table(pa.table(metadata), folder / f"metadata/metadata_{number}.parquet")
            for name, values in views.items():
                np.save(folder / name / f"{name}_{number}.npy", values)
        else:
            for name, values in views.items():
                with (folder / f"{name}.npy").open("ab") as file:
                    header = {"descr": "<f4", "fortran_order": False, "shape": (n_rows, WIDTH)}
                    if not number:
                        np.lib.format.write_array_header_1_0(file, header)
                    values.tofile(file)


def fit(folder):
    import xmodal as xm

    model = xm.baselines.CCA(n_components=64, verbose=False)
    start = time.perf_counter()
    views = xm.datasets.load(folder).train.views
    loaded = time.perf_counter()
    model.fit(views)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"load": loaded - start, "seconds": time.perf_counter() - start, "peak": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--forms", default="npy,clip,hub")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        return print(json.dumps(fit(options.folder)))
    for form in options.forms.split(","):
        if not (folder := options.folder / form).exists():
            write(folder, form, int(options.gigabytes * 1e9 / (8 * WIDTH)))
        command = [sys.executable, "-m", "bench.shards", str(folder), "--fit"]
        for _ in range(options.repeats):
            run = json.loads(subprocess.check_output(command))
            times = f"{run['seconds']:.1f} s, of which {run['load']:.1f} s to load"
            print(f"{form}: {times}; peak {run['peak'] / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
