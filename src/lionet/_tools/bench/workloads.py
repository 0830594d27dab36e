"""What is measured."""

from dataclasses import dataclass, replace

from lionet._host.errors import ArgumentError

# Low enough for repeated steps on one batch to stay finite, and for rounding differences to grow slowly.
LEARNING_RATE = 1e-3
MOMENTUM = 0.9

# Of the language models
WIDTH = 256
HEADS = 4
LSTM_LAYERS = 2
TRANSFORMER_LAYERS = 4


@dataclass(frozen=True)
class Workload:
    """A step of a model in float32: forward, backward and update, or with `training` off the forward pass."""

    name: str
    model: str
    batch_size: int
    channels: int
    image_size: int
    classes: int
    training: bool = True
    flat: bool = False  # whether a sample is one row
    has_dropout: bool = False
    tokens: int = 0  # in a sample, if it is a text and not an image; `classes` is then the vocabulary

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.tokens:
            return self.batch_size, self.tokens
        if self.flat:
            return self.batch_size, self.channels * self.image_size**2
        return self.batch_size, self.channels, self.image_size, self.image_size

    def resized(self, batch_size: int | None, image_size: int | None) -> "Workload":
        return replace(self, batch_size=batch_size or self.batch_size, image_size=image_size or self.image_size)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", "mlp", 64, 1, 28, 10, flat=True),
        Workload("cnn", "cnn", 64, 1, 28, 10),
        Workload("resnet18-cifar", "resnet18-cifar", 64, 3, 32, 10),
        Workload("alexnet", "alexnet", 64, 3, 227, 1000, has_dropout=True),
        Workload("mobilenet", "mobilenet", 32, 3, 224, 1000),
        Workload("resnet50", "resnet50", 32, 3, 224, 1000),
        Workload("densenet121", "densenet121", 16, 3, 224, 1000),
        Workload("vgg16", "vgg16", 8, 3, 224, 1000, has_dropout=True),
        Workload("lstm", "lstm", 32, 0, 0, 256, flat=True, tokens=64),
        Workload("transformer", "transformer", 16, 0, 0, 256, flat=True, tokens=128),
        Workload("resnet50-infer", "resnet50", 1, 3, 224, 1000, training=False),
        Workload("resnet18-infer", "resnet18", 16, 3, 224, 1000, training=False),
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
