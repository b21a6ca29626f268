"""Fail if a hot path has slowed: ``python -m bench.regression [--save]``.

A machine's speed drifts, so each workload is judged by its ratio to a calibration workload that
runs just before and after it. Ratios still differ between processors, so bench/baseline.json
keeps one set for each.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from cpuinfo import get_cpu_info
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import generated_features, random_labels
from bench.search_data import blended
from xmodal._core.work import SERIAL
from xmodal._solvers.label_similarity import similarity_product

BASELINE = Path(__file__).with_name("baseline.json")
ALLOWED = 1.25
ROUNDS = 7


def calibration():
    """Matrix multiplication, sorting and a pass over memory: what the workloads are made of."""
    random = np.random.default_rng(0)
    square, line = random.random((900, 900), np.float32), random.random(4_000_000, np.float32)
    return lambda: (square @ square.T.copy(), np.sort(line[:1_000_000]), line * line)


def across_views(random):
    """A float16 gallery with clusters and a falling spectrum, and queries that lie far from it."""
    spectrum = np.arange(1, 257, dtype=np.float32) ** -0.5
    topics, queries = random.standard_normal((2, 1500, 256), np.float32) * spectrum
    queries += np.roll(queries, 1, axis=0)[:, ::-1] + 0.3
    return blended(topics, 50_000, random).astype(np.float16), queries


def workloads():
    random = np.random.default_rng(0)
    labels = random_labels(12_000, 8)
    views = generated_features(labels, 300, 400)
    image, one = views["image"], {"n_threads": 1}
    vectors = random.standard_normal((50_000, 100), np.float32)
    points, sums = vectors[:4000, :40] / 10, vectors[:4000]
    atoms = random.standard_normal((128, 300), np.float32) / np.float32(300**0.5)
    index = xm.Index(vectors, "cosine", **one)
    bits = xm.Index(np.sign(vectors), "hamming", **one)
    mpdl = xm.MPDL(32, ridge=1.0, standardize=True, max_iter=8, tol=0, **one)
    published = xm.MDLL.as_published(n_components=30, max_iter=2, **one)
    kernel_map = xm.KernelMap("chi2", 200, random_state=0, **one).fit(image[:1000])
    lists, codes = xm.Index(vectors, approximate=True, **one), np.sign(vectors[:12_000, :64])
    related = [vectors[:6000], vectors[:6000, ::-1] + 2 * vectors[6000:12_000]]
    contrastive = xm.Contrastive(max_iter=2, **one)
    hubs = xm.HubCorrected(xm.baselines.CCA(**one)).fit(related)
    coder = xm.BinaryCodes(xm.baselines.CCA(**one)).fit(related)
    photos, texts = across_views(random)
    built_for = xm.Index(photos, queries=texts[:1000], **one)
    mean_ap = xm.metrics.mean_average_precision
    return {
        "MDLL fit": lambda: xm.MDLL(tol=0, max_iter=4, **one).fit(views, labels),
        "MDLL fit, as published": lambda: published.fit(views[:2000], labels[:2000]),
        "label similarity": lambda: similarity_product(points, sums, SERIAL),
        "MPDL fit": lambda: mpdl.fit(views[:3000]),
        "lasso_codes": lambda: xm.lasso_codes(image, atoms, 6.0, **one),
        "KernelMap": lambda: kernel_map.transform(image[:5000]),
        "full MAP": lambda: mean_ap(
            vectors[:2000], vectors[-12_000:], labels[:2000], labels, **one
        ),
        "top-10, cosine": lambda: index.search(vectors[:800], 10),
        "top-10, one query at a time": lambda: [index.search(query) for query in vectors[:150]],
        "top-10, approximate": lambda: lists.search(vectors[:600], 10),
        "top-10, across views": lambda: built_for.search(texts[1000:], 10),
        "top-10, across views, one at a time": lambda: [built_for.search(q) for q in texts[1000:]],
        "top-10, Hamming": lambda: bits.search(np.sign(vectors[:3000]), 10),
        "Hamming MAP": lambda: mean_ap(
            codes[:3000], codes, labels[:3000], labels, metric="hamming", **one
        ),
        "Contrastive fit": lambda: contrastive.fit(related),
        "hub correction": lambda: hubs.transform(vectors[:10_000], view=0),
        "binary codes": lambda: coder.transform(vectors[:4000], view=0),
    }


def timed(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def ratio(function, reference):
    """The median, over rounds, of the time against that of the calibration on either side."""
    function()
    marks, times = [timed(reference)], []
    for _ in range(ROUNDS):
        times.append(timed(function))
        marks.append(timed(reference))
    return float(np.median(2 * np.array(times) / np.add(marks[:-1], marks[1:])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="make this run the baseline")
    save, processor = parser.parse_args().save, "{brand_raw} {family}.{model}"
    processor = processor.format_map({"family": 0, "model": 0} | get_cpu_info())
    saved = json.loads(BASELINE.read_text()) if BASELINE.exists() else {}
    reference, cases = calibration(), workloads()
    if not save and cases.keys() - saved.get(processor, {}).keys():
        raise SystemExit(f"No baseline for {processor}: run `make bench-baseline` before a change.")

    with threadpool_limits(1):
        if save:
            saved[processor] = {
                name: round(float(np.median([ratio(case, reference) for _ in range(3)])), 3)
                for name, case in cases.items()
            }
            BASELINE.write_text(json.dumps(saved, indent=2) + "\n")
            return
        rows = []
        for name, case in cases.items():
            before, now = saved[processor][name], ratio(case, reference)
            if now > ALLOWED * before:  # a real slowdown shows twice
                now = min(now, ratio(case, reference))
            rows.append([name, before, now, now / before, "SLOWER" * (now > ALLOWED * before)])
    print(tabulate(rows, ["Workload", "Baseline", "Now", "Change", ""], floatfmt=".2f"))
    raise SystemExit(any(row[-1] for row in rows))


if __name__ == "__main__":
    main()
