"""Changes to images, for `data.Loader(transform=...)` or to call on one image of shape (height, width, channels)."""

from lionet._data.transforms.affine import RandomAffine
from lionet._data.transforms.base import Compose
from lionet._data.transforms.colours import ColorJitter, ColorMode, Normalize, SubtractMean
from lionet._data.transforms.config import from_config, to_config
from lionet._data.transforms.crops import CenterCrop, RandomCrop, RandomFlip, TenCrop
from lionet._data.transforms.degrading import GaussianBlur, RandomErasing
from lionet._data.transforms.mixing import CutMix, MixUp
from lionet._data.transforms.rand_augment import RandAugment
from lionet._data.transforms.resampling import RandomResizedCrop, RandomRotation, Resize

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "ColorMode",
    "Compose",
    "CutMix",
    "GaussianBlur",
    "MixUp",
    "Normalize",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "Resize",
    "SubtractMean",
    "TenCrop",
    "from_config",
    "to_config",
]
