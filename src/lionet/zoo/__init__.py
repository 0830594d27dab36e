"""Well-known networks by name, and their published weights."""

from lionet.zoo._catalogue import names
from lionet.zoo._creating import create, preprocessing
from lionet.zoo._hub import imagenet_classes

__all__ = ["create", "imagenet_classes", "names", "preprocessing"]
