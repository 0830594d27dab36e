"""Data sets, and batches of them."""

from lionet.data._datasets import Dataset
from lionet.data._layouts import open
from lionet.data._loader import Loader
from lionet.data._published import fashion_mnist, fashion_mnist_slice, mnist

__all__ = ["Dataset", "Loader", "fashion_mnist", "fashion_mnist_slice", "mnist", "open"]
