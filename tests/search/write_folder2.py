"""Wrote the index in shards in `folder2`, from generated data. It is never to be written again."""

from pathlib import Path

import dask.array as da
import numpy as np

import xmodal as xm
from xmodal._search import shards

FOLDER = Path(__file__).with_name("folder2")

if __name__ == "__main__":
    shards.FEWEST_ROWS = 1
    random = np.random.default_rng(0)
    values = random.standard_normal((430, 10)).astype(np.float16)
    ids, queries = np.array([f"é{number}" for number in range(400)]), values[410:] + np.float32(1)
    gallery = da.from_array(values[:400], 200)
    index = xm.Index(gallery, ids=ids, queries=queries, target_recall=0.8, path=FOLDER / "index")
    index.remove(ids[::50]).update(values[400:410], ids[201:211])
    (FOLDER / "index" / "index.lock").unlink(missing_ok=True)
    scores, found = index.search(queries, 5)
    np.savez_compressed(
        FOLDER / "index.npz", scores=scores, found=found, ids=index.ids, queries=queries
    )
