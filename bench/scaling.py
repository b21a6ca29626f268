"""Measure the table of docs/measurements/scale.md: ``python -m bench.scaling``. Linux only.

Each case runs in a process of its own, on NUS-WIDE's real labels with generated features. Give
words to run only the cases that mention them; the page is then left as it is.
"""

import multiprocessing
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

import xmodal as xm
from bench import pages
from bench.data import generated_features, nuswide_labels

ALL, TENTH, N_TRAIN = 269_648, 26_965, 161_789
CAP, COPIES = 1_000_000_000, 8


def read(folder, n_rows):
    image = np.load(folder / "image.npy")[:n_rows]
    views = xm.Views(image=image, text=sparse.load_npz(folder / "text.npz")[:n_rows])
    return views, np.load(folder / "labels.npy")[:n_rows]


def mdll(folder, n_rows, threads):
    views, labels = read(folder, n_rows)
    model = xm.MDLL(n_threads=threads)
    n_sets = len(np.unique(np.packbits(labels[labels.any(axis=1)], axis=1), axis=0))
    yield
    model.fit(views, labels)
    error = model.similarity_error_
    yield f"{n_sets:,} label sets, {model.n_iter_} rounds" + (
        f", error {error:.2g}" if error else ""
    )


def mpdl(folder, n_rows, threads):
    views, _ = read(folder, n_rows)
    model = xm.MPDL(64, n_threads=threads)
    xm.MPDL(4, max_iter=2).fit(views[:200])
    yield
    yield f"{len(model.fit(views).history_)} rounds"


def lasso_codes(folder, n_rows, threads):
    image = read(folder, n_rows)[0]["image"]
    atoms = image[:64] - image[:2000].mean(axis=0)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    code = xm.lasso_codes
    yield
    codes = code(image, atoms, 6.0, n_threads=threads)
    yield f"{np.count_nonzero(codes) / n_rows:.0f} non-zeros a row"


def kernel_map(folder, n_rows, threads):
    image = read(folder, n_rows)[0]["image"]
    model = xm.KernelMap("chi2", 256, random_state=0, n_threads=threads)
    yield
    yield f"output of {model.fit_transform(image).nbytes / 1e6:.0f} MB included"


def exact_map(folder, n_rows, threads):
    labels, (images, texts) = np.load(folder / "labels.npy"), np.load(folder / "embeddings.npy")
    measure = xm.metrics.mean_average_precision
    measure(images[:50], texts[:500], labels[:50], labels[:500])
    yield
    train, test = slice(N_TRAIN), slice(N_TRAIN, None)
    measure(images[test], texts[train], labels[test], labels[train], n_threads=threads)
    yield "one direction"


def from_disk(folder, n_rows, threads):
    """Each copy of the tags is scaled a little, or the fit would count it once."""
    import h5py

    text = sparse.vstack(
        [sparse.load_npz(folder / "text.npz") * (1 + c / 64) for c in range(COPIES)]
    )
    labels = np.tile(np.load(folder / "labels.npy")[:, :10], (COPIES, 1))
    model = xm.MDLL(n_threads=threads)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    with h5py.File(folder / "image.h5") as file:
        yield
        model.fit([file["image"], text], labels)
        yield f"{file['image'].nbytes / 1e9:.1f} GB read, process capped at {CAP / 1e9:.0f} GB"


def contrastive(folder, n_rows, threads):
    """Pairs of 768 + 768 float32 values in HDF5, with 64 hidden factors. Two passes."""
    import h5py

    model = xm.Contrastive(max_iter=2, n_threads=threads)
    with h5py.File(folder / f"pairs-{n_rows}.h5") as file:
        yield
        model.fit([file["image"], file["text"]])
        yield f"{2 * file['image'].nbytes / 1e9:.1f} GB on disk, {len(model.history_) - 1} passes"


def write_pairs(path, n_rows, size=25_000):
    import h5py

    random = np.random.default_rng(0)
    mixings = random.standard_normal((2, 64, 768), np.float32) / 8
    with h5py.File(path, "w") as file:
        views = [file.create_dataset(name, (n_rows, 768), "f4") for name in ("image", "text")]
        for start in range(0, n_rows, size):
            hidden = random.standard_normal((size, 64), np.float32)
            for view, mixing in zip(views, mixings, strict=True):
                noise = random.random((size, 768), np.float32)
                view[start : start + size] = hidden @ mixing + 10 * noise


CASES = [
    ("MDLL, 81 labels", mdll, ALL, 2),
    ("MDLL, 10 labels, from HDF5", from_disk, COPIES * ALL, 2),
    ("`Contrastive`, 768 + 768 features in HDF5", contrastive, 100_000, 2),
    ("`Contrastive`, 768 + 768 features in HDF5", contrastive, 1_000_000, 2),
    ("MPDL, 64 atoms", mpdl, ALL, 2),
    ("`lasso_codes`, 64 atoms", lasso_codes, TENTH, 2),
    ("`lasso_codes`, 64 atoms", lasso_codes, ALL, 2),
    ("`lasso_codes`, 64 atoms", lasso_codes, ALL, 1),
    ("`KernelMap`, χ², 256 components", kernel_map, TENTH, 2),
    ("`KernelMap`, χ², 256 components", kernel_map, ALL, 2),
    ("`KernelMap`, χ², 256 components", kernel_map, ALL, 1),
    ("Exact MAP, 107,859 × 161,789 × 100", exact_map, ALL, 2),
]


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(case, folder, n_rows, threads):
    """A case sets itself up, yields, does its work, and yields a remark."""
    steps = case(folder, n_rows, threads)
    next(steps)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    remark = next(steps)
    result = time.perf_counter() - start, resident("VmHWM") - before, remark
    steps.close()
    return result


def prepare(folder, cases):
    labels = np.random.default_rng(0).permutation(nuswide_labels())
    views = generated_features(labels)
    np.save(folder / "labels.npy", labels)
    np.save(folder / "image.npy", views["image"])
    sparse.save_npz(folder / "text.npz", views["text"], compressed=False)
    for _, case, n_rows, _ in cases:
        if case is contrastive:
            write_pairs(folder / f"pairs-{n_rows}.h5", n_rows)
    cases = [case[1] for case in cases]
    if exact_map in cases:
        model = xm.MDLL(100).fit(views[:TENTH], labels[:TENTH])
        np.save(folder / "embeddings.npy", model.transform(views))
    if from_disk in cases:
        import h5py

        with h5py.File(folder / "image.h5", "w") as file:
            image = file.create_dataset("image", (COPIES * ALL, 500), np.float32)
            for copy in range(COPIES):
                image[copy * ALL : (copy + 1) * ALL] = views["image"]


def main(words):
    cases = [case for case in CASES if not words or any(word in case[0] for word in words)]
    rows = []
    with TemporaryDirectory() as folder:
        prepare(Path(folder), cases)
        for title, case, n_rows, threads in cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(measure, case, Path(folder), n_rows, threads)
                elapsed, peak, remark = job.result()
            figures = [f"{n_rows:,}", threads, pages.seconds(elapsed), f"{peak / 1e6:,.0f} MB"]
            rows.append([title, *figures, remark])
            print(*rows[-1], sep=" | ", flush=True)
    if not words:
        headers = ["Work", "Rows", "Threads", "Time", "Peak memory beyond the input", "Remarks"]
        pages.fill(
            "measurements/scale.md", "table", f"{pages.table(rows, headers)}\n\n{pages.machine()}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
