"""Well-known networks by name, and their published weights."""

from lionet._zoo.factory import create, preprocessing
from lionet._zoo.hub import imagenet_classes
from lionet._zoo.registry import names

__all__ = ["create", "imagenet_classes", "names", "preprocessing"]
