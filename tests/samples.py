"""Small generated data for tests."""

import numpy as np

import xmodal as xm


def paired(n_rows=120, widths=(12, 9), n_labels=4, *, multilabel=False, noise=0.5, seed=0):
    """Views that share their labels and a few hidden factors, and the 0/1 label matrix."""
    random = np.random.default_rng(seed)
    labels = np.eye(n_labels, dtype=int)[random.permutation(n_rows) % n_labels]
    if multilabel:
        labels |= random.random(labels.shape) < 0.25
    hidden = np.hstack([2 * labels, 0.5 * random.standard_normal((n_rows, 3))])
    arrays = [
        hidden @ random.standard_normal((hidden.shape[1], width))
        + noise * random.standard_normal((n_rows, width))
        for width in widths
    ]
    return xm.Views(dict(zip(("image", "text", "sound"), arrays, strict=False))), labels


def captioned(n_photos=40, widths=(10, 8), *, noise=1.0, seed=0):
    """Photos, one to six captions of each in a shuffled order, and each caption's photo."""
    random = np.random.default_rng(seed)
    owner = random.permutation(np.repeat(np.arange(n_photos), random.integers(1, 7, n_photos)))
    photos = random.standard_normal((n_photos, widths[0]))
    captions = photos[owner, : widths[1]] + noise * random.standard_normal((len(owner), widths[1]))
    return photos, captions, owner
