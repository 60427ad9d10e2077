"""Small seeded images on disk."""

import numpy as np
from PIL import Image


def picture(seed=0, width=24, height=20):
    """Smooth, so that lossy formats keep it, and with no symmetry."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    return Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR)


def write_pictures(folder, names, seeds=None):
    for seed, name in zip(seeds or range(len(names)), names, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(folder / name)
    return folder
