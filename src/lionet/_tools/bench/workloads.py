"""The benchmark's workloads."""

import math
from dataclasses import dataclass, replace

from lionet._engine.core import Shape
from lionet._host.errors import ArgumentError

# Low enough for repeated steps on one batch to stay finite, and for rounding differences to grow slowly.
LEARNING_RATE = 1e-3
MOMENTUM = 0.9

PRECISIONS = ("float32", "bfloat16")

VARYING_STEPS = 60  # of a workload whose lengths vary

LSTM_WIDTH = 256
LSTM_LAYERS = 2


@dataclass(frozen=True)
class TransformerConfig:
    """Pre-norm blocks with GELU, a hidden width of four times `width`, and no dropout."""

    blocks: int
    width: int
    heads: int
    is_causal: bool


TRANSFORMERS = {
    "transformer": TransformerConfig(blocks=4, width=256, heads=4, is_causal=True),
    "encoder": TransformerConfig(blocks=3, width=768, heads=12, is_causal=False),
}


@dataclass(frozen=True)
class Workload:
    """A step of a model: forward, backward and update, or with `training` off the forward pass."""

    name: str
    model: str
    batch_size: int
    sample: Shape  # (channels, height, width) of an image, or (tokens,) of a text
    classes: int  # for texts, the vocabulary
    training: bool = True
    flat: bool = False  # whether an image comes as one row
    has_dropout: bool = False
    shortest: int | None = None  # if given, each batch of texts is cut to a random length from this to the sample's

    @property
    def is_text(self) -> bool:
        return len(self.sample) == 1

    @property
    def input_shape(self) -> Shape:
        return (self.batch_size, math.prod(self.sample)) if self.flat else (self.batch_size, *self.sample)

    def resized(self, batch_size: int | None, image_size: int | None) -> "Workload":
        sample = self.sample if self.is_text or image_size is None else (self.sample[0], image_size, image_size)
        return replace(self, batch_size=batch_size or self.batch_size, sample=sample)

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "input_shape": self.input_shape, "training": self.training}


_DIGIT, _PHOTO = (1, 28, 28), (3, 224, 224)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", "mlp", 64, _DIGIT, 10, flat=True),
        Workload("cnn", "cnn", 64, _DIGIT, 10),
        Workload("resnet18-cifar", "resnet18-cifar", 64, (3, 32, 32), 10),
        Workload("alexnet", "alexnet", 64, (3, 227, 227), 1000, has_dropout=True),
        Workload("mobilenet", "mobilenet", 32, _PHOTO, 1000),
        Workload("resnet50", "resnet50", 32, _PHOTO, 1000),
        Workload("densenet121", "densenet121", 16, _PHOTO, 1000),
        Workload("vgg16", "vgg16", 8, _PHOTO, 1000, has_dropout=True),
        Workload("lstm", "lstm", 32, (64,), 256),
        Workload("transformer", "transformer", 16, (128,), 256),
        Workload("long", "transformer", 1, (4096,), 256),
        Workload("lengths", "transformer", 16, (200,), 256, shortest=20),
        Workload("encoder", "encoder", 8, (128,), 256),
        Workload("resnet50-infer", "resnet50", 1, _PHOTO, 1000, training=False),
        Workload("resnet18-infer", "resnet18", 16, _PHOTO, 1000, training=False),
    )
}


def choose(names: tuple[str, ...], peer: str | None) -> list[Workload]:
    """The workloads with those names; with no names, all that the peer can run."""
    possible = [name for name, workload in WORKLOADS.items() if peer != "onnxruntime" or not workload.training]
    for name in names:
        if name not in WORKLOADS:
            raise ArgumentError(f"there is no workload {name!r}; choose from {', '.join(possible)}")
        if name not in possible:
            raise ArgumentError(f"{peer} does not train, so it cannot run {name}; choose from {', '.join(possible)}")
    return [WORKLOADS[name] for name in names or possible]
