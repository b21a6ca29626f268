"""Galleries of photos, with a sample of text queries and other queries to measure by."""

import os
from pathlib import Path

import numpy as np

from bench.data import data_folder

N_QUERIES, N_SAMPLE = 600, 1048


def siglip(width):
    """Photos, and the captions that search them, along their main directions."""
    arrays = np.load(data_folder() / "flickr8k" / "siglip.npz")
    photos, captions = (arrays[view].astype(np.float32) for view in ("image", "text"))
    axes = np.linalg.svd(np.vstack([photos, captions[::5]]), full_matrices=False)[2][:width].T
    return photos @ axes, captions @ axes


def blended(real, n_rows, random):
    """Rows with the mean, covariance and rough clusters of the real ones."""
    mean = real.mean(axis=0)
    real = real - mean
    _, sizes, axes = np.linalg.svd(real, full_matrices=False)
    noise = 0.3 * sizes[:, None] * axes / np.float32(len(real) ** 0.5)
    out = np.empty((n_rows, real.shape[1]), np.float32)
    for rows in np.array_split(out, n_rows // 4096 + 1):
        weights = random.dirichlet([0.5] * 3, len(rows)).astype(np.float32)
        weights *= 0.95 / np.linalg.norm(weights, axis=1, keepdims=True)
        picked = real[random.integers(len(real), size=weights.shape)]
        rows[:] = mean + np.einsum("ij,ijk->ik", weights, picked)
        rows += random.standard_normal(rows.shape, np.float32) @ noise
    return out


def clip_set():
    """171,731 real CLIP ViT-B/32 embeddings of video frames, and 1,648 of class prompts.

    XMODAL_CLIP names a folder with clones of two GitHub repositories: ducquan19/aic-2025 at
    ab7b11c (HCMC AI Challenge 2025) and facebookresearch/Detic at 436cda2 (Zhou et al. 2022).
    """
    folder = Path(os.environ["XMODAL_CLIP"])
    frames, prompts = (
        np.concatenate([np.load(path) for path in sorted(folder.glob(pattern))])
        for pattern in ("aic-2025/data/features/*.npy", "Detic/datasets/metadata/*.npy")
    )
    keys = frames.view(f"V{frames[0].nbytes}").ravel()
    frames = frames[np.sort(np.unique(keys, return_index=True)[1])]
    prompts = prompts.astype(np.float32)
    keys = prompts.view(f"V{prompts[0].nbytes}").ravel()
    prompts = unit(prompts[np.sort(np.unique(keys, return_index=True)[1])])
    prompts = prompts[np.random.default_rng(0).permutation(len(prompts))]
    prompts = prompts[np.triu(prompts @ prompts.T, 1).max(axis=0) < 0.9999]  # copies, but rounded
    return frames, prompts[N_QUERIES:], prompts[:N_QUERIES]


def siglip_set(n_rows=1_000_000):
    """Generated from Flickr8k's SigLIP embeddings, with real captions of different photos."""
    (photos, captions), random = siglip(256), np.random.default_rng(0)
    captions = unit(captions[::5][random.permutation(len(captions) // 5)])
    gallery = unit(blended(photos, n_rows, random)).astype(np.float16)
    return gallery, captions[N_QUERIES : N_QUERIES + N_SAMPLE], captions[:N_QUERIES]


def unit(rows):
    """Rows of length 1, in float32. Those that were so are changed in place."""
    rows = rows.astype(np.float32, copy=False)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


SETS = {"clip": clip_set, "siglip": siglip_set}
