"""The base class of Caffe's layer types, and their registry."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from lionet._caffe.schema import choice
from lionet._engine.core import Array, Shape, Tensor

MANY = 1 << 30


class Blob(NamedTuple):
    """A tensor that a layer keeps."""

    shape: Shape
    filler: Any
    is_trained: bool = True


class LayerType:
    """One layer of a definition. It holds no tensors: `run` is given those that `blobs` describes, by name."""

    bottoms: ClassVar[tuple[int, int]] = (1, 1)  # the least and the most
    tops: ClassVar[tuple[int, int]] = (1, 1)

    run: Callable[..., Tensor | Sequence[Tensor]]

    def __init__(self, layer: Any, training: bool) -> None:
        self.layer = layer
        self.training = choice(layer, "phase") == "TRAIN" if layer.HasField("phase") else training

    def blob_names(self) -> list[str]:
        """In Caffe's order."""
        return []

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        """One for each name, and perhaps more, which are left out. Only the shapes of `bottoms` may be used."""
        return []

    def from_file(self, arrays: list[Array]) -> list[Array]:
        """A caffemodel's blobs in the form that `blobs` describes."""
        return [array.reshape(without_ones(array.shape)) for array in arrays]


def without_ones(shape: Shape) -> Shape:
    """How vectors are kept, since files pad their shapes with ones in many ways."""
    return tuple(length for length in shape if length != 1) or (1,)


LAYER_TYPES: dict[str, type[LayerType]] = {}

_LayerClass = TypeVar("_LayerClass", bound=type[LayerType])
_Function = TypeVar("_Function", bound=Callable[..., Tensor | Sequence[Tensor]])


def layer_type(*types: str) -> Callable[[_LayerClass], _LayerClass]:
    def register(cls: _LayerClass) -> _LayerClass:
        LAYER_TYPES.update(dict.fromkeys(types, cls))
        return cls

    return register


def stateless(name: str, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a layer type that is a function of the layer's message and its bottoms."""

    def register(function: _Function) -> _Function:
        members = {"run": lambda self, *bottoms: function(self.layer, *bottoms), **traits}
        LAYER_TYPES[name] = type(name, (LayerType,), members)
        return function

    return register
