"""Data sets, and batches of them."""

from lionet.data import records, transforms
from lionet.data._datasets import Dataset, ImageDataset, MissingSplitError
from lionet.data._images import read_image
from lionet.data._layouts.opening import open
from lionet.data._layouts.published import fashion_mnist, fashion_mnist_slice, mnist
from lionet.data._loading.loader import Loader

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
