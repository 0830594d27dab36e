"""IDX files, written without Lionet's help."""

import gzip
import struct

import numpy as np

USUAL_NAMES = {
    ("train", "images"): "train-images-idx3-ubyte",
    ("train", "labels"): "train-labels-idx1-ubyte",
    ("test", "images"): "t10k-images-idx3-ubyte",
    ("test", "labels"): "t10k-labels-idx1-ubyte",
}


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + b"".join(struct.pack(">I", size) for size in array.shape) + array.tobytes()


def easy_set(train=24, test=9, size=(6, 5), classes=3, seed=0):
    """Noisy images in which the label says which row is bright, by (split, part)."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for split, count in (("train", train), ("test", test)):
        labels = rng.permutation(count) % classes
        images = rng.integers(0, 60, (count, *size), np.uint8)
        images[np.arange(count), labels * (size[0] // classes)] = 255
        arrays[split, "images"], arrays[split, "labels"] = images, labels.astype(np.uint8)
    return arrays


def write_set(folder, arrays, rename=str, packed=False):
    for key, array in arrays.items():
        path = folder / rename(USUAL_NAMES[key])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(idx_bytes(array)) if packed else idx_bytes(array))
    return folder
