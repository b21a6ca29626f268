"""MDLL's ratios, each measured side by side: ``python -m bench.mdll_speed [WORD...]``.

The words choose among "concepts", "threads", "batches" and "accuracy". By default all are run.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.io import loadmat

import xmodal as xm
from bench import pages
from bench.data import data_folder, generated_features, nuswide_labels
from xmodal._core.work import Work


def race(title, first, second, repeats):
    """Time two calls in turn, and print their medians and the quartiles of their ratio."""
    first()
    times = np.zeros((repeats, 2))
    for pair in times:
        for i, call in enumerate((first, second)):
            start = time.perf_counter()
            call()
            pair[i] = time.perf_counter() - start
    low, middle, high = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
    medians = " / ".join(map(pages.seconds, np.median(times, axis=0)))
    print(f"{title}: {medians} = {middle:.2f} ({low:.2f} to {high:.2f})", flush=True)


def nuswide():
    labels = np.random.default_rng(0).permutation(nuswide_labels())
    return generated_features(labels), labels


def fit(views, labels, n_threads, n_components=None):
    return partial(xm.MDLL(n_components, n_threads=n_threads).fit, views, labels)


def concepts():
    views, labels = nuswide()
    ten = np.ascontiguousarray(labels[:, :10])
    race("81 labels / 10, 269,648 pairs", fit(views, labels, 2), fit(views, ten, 2), 5)


def threads():
    labels = nuswide_labels(10)
    labels = np.random.default_rng(0).permutation(labels[labels.any(axis=1)])[:40_834]
    image, text = generated_features(labels).arrays
    dense = [image.astype(np.float64), text.toarray().astype(np.float64)]
    for name, views in {"dense float64": dense, "float32 and sparse": [image, text]}.items():
        one, two = (fit(views, labels, n_threads, 200) for n_threads in (1, 2))
        race(f"1 thread / 2, 40,834 pairs, {name}", one, two, 11)
    # The most that this machine's second core gives.
    blocks = np.array_split(dense[0], 10)
    one, two = (partial(Work(n).map, lambda block: block.T @ block, blocks) for n in (1, 2))
    race("1 thread / 2, matrix products alone", one, two, 11)


def batches():
    views, labels = nuswide()
    views, labels = views[:100_000], np.ascontiguousarray(labels[:100_000, :10])

    def in_batches(size):
        model = xm.MDLL(n_threads=1)
        for start in range(0, len(labels), size):
            model.partial_fit(views[start : start + size], labels[start : start + size])
        return model.weights_

    race(
        "10 batches / one fit, 100,000 pairs", partial(in_batches, 10_000), fit(views, labels, 1), 5
    )


def many_label_sets():
    """Each problem's name, views and labels. Only NUS-WIDE's features are generated."""
    folder = data_folder()
    tags = loadmat(folder / "mirflickr-25k/mirflickr25k-yall.mat")["YAll"].astype(np.float32)
    labels = loadmat(folder / "mirflickr-25k/mirflickr25k-lall.mat")["LAll"] > 0
    tags = tags[:, np.argsort(-tags.sum(axis=0), kind="stable")]
    yield "MIRFlickr-25K, two halves of the tags", [tags[:, ::2], tags[:, 1::2]], labels
    views = [tags[:, 100:], labels.astype(np.float32)]
    yield "MIRFlickr-25K, 100 tags as labels", views, tags[:, :100] > 0
    corel = np.load(folder / "corel5k/siglip.npz")
    yield "Corel5k, tags as labels", [corel["image"], corel["tags"]], corel["tags"] > 0
    views, labels = nuswide()
    yield "NUS-WIDE, a tenth", views[:26_965].arrays, labels[:26_965]
    yield "NUS-WIDE", views.arrays, labels


def accuracy():
    """The default against the exact similarity, on a held-out tenth of up to 5,000 pairs."""
    for name, arrays, labels in many_label_sets():
        order = np.random.default_rng(0).permutation(len(labels))
        test, train = map(np.sort, np.split(order, [min(len(labels) // 10, 5000)]))
        views = xm.Views(list(arrays))
        for sigma in (3,) if name == "NUS-WIDE" else (0.3, 3, 30):
            model = xm.MDLL(sigma=sigma).fit(views[train], labels[train])
            found = model.score(views[test], labels[test])
            line = f"{name}, sigma={sigma}: MAP {found:.5f}"
            if (error := model.similarity_error_) is None:
                print(f"{line}, exact", flush=True)
                continue
            model.set_params(n_landmarks=None).fit(views[train], labels[train])
            gap = found - model.score(views[test], labels[test])
            print(f"{line}, {gap:+.5f} from exact, error {error:.1e}", flush=True)


if __name__ == "__main__":
    for part in (concepts, threads, batches, accuracy):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
    print(pages.cpu())
