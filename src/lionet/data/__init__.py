"""Data sets, and batches of them."""

from lionet._data.datasets import Dataset, ImageDataset, MissingSplitError
from lionet._data.images import read_image
from lionet._data.layouts.opening import open
from lionet._data.layouts.published import fashion_mnist, fashion_mnist_slice, mnist
from lionet._data.loading.loader import Loader
from lionet.data import records, transforms

__all__ = [
    "Dataset",
    "ImageDataset",
    "Loader",
    "MissingSplitError",
    "fashion_mnist",
    "fashion_mnist_slice",
    "mnist",
    "open",
    "read_image",
    "records",
    "transforms",
]
