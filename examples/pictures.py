"""What the examples that make pictures share."""

from pathlib import Path

import numpy as np
from PIL import Image


def save_grid(path, images, columns=10):
    """Save grey images (count, height, width), from 0 to 1, in rows of `columns`."""
    images = np.asarray(images).clip(0, 1)
    tiles = np.pad(images, [(0, -len(images) % columns), (1, 1), (1, 1)], constant_values=0.5)
    grid = np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * grid).round().astype(np.uint8)).save(path)
    print(f"saved {path}")
