"""Data sets, and batches of them."""

from lionet.data import transforms
from lionet.data._datasets import Dataset
from lionet.data._images import read_image
from lionet.data._layouts import open
from lionet.data._loader import Loader
from lionet.data._published import fashion_mnist, fashion_mnist_slice, mnist

__all__ = ["Dataset", "Loader", "fashion_mnist", "fashion_mnist_slice", "mnist", "open", "read_image", "transforms"]
