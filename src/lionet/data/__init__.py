"""Data sets, and batches of them."""

from lionet._data.datasets import Dataset, ImageDataset, MissingSplitError
from lionet._data.images import read_image
from lionet._data.layouts.opening import open
from lionet._data.layouts.published import fashion_mnist, fashion_mnist_slice, mnist
from lionet._data.loading.collate import default_collate
from lionet._data.loading.loader import Loader
from lionet._data.loading.samplers import (
    BatchSampler,
    BucketBatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from lionet._data.subsets import ConcatDataset, Subset, random_split
from lionet.data import records, transforms

__all__ = [
    "BatchSampler",
    "BucketBatchSampler",
    "ConcatDataset",
    "Dataset",
    "ImageDataset",
    "Loader",
    "MissingSplitError",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
    "default_collate",
    "fashion_mnist",
    "fashion_mnist_slice",
    "mnist",
    "open",
    "random_split",
    "read_image",
    "records",
    "transforms",
]
