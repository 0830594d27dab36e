"""The arguments of `lionet train`."""

import dataclasses
from functools import cached_property
from pathlib import Path

from lionet import zoo
from lionet._host.errors import ArgumentError
from lionet._inference import models
from lionet._inference.hugging_face import files
from lionet._inference.pixels import PixelFlags
from lionet._tools.train.augmentation import AugmentLevel


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    """The command's arguments beyond the options of `fit`. None means the default."""

    model: str | None
    source: str  # a set's name or a path
    label: str | None
    augment: AugmentLevel | None
    val_fraction: float | None
    balance: bool
    batch_size: int | None
    recipe: str | None
    pretrained: bool
    weights: Path | None
    freeze: bool
    seed: int
    device: str | None
    image_size: int | None
    max_train: int | None
    max_test: int | None
    loader_threads: int | None
    skip_damaged: bool
    split_linears: bool
    sync_bn: bool
    scale: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool

    @cached_property
    def is_imported(self) -> bool:
        """Whether the model is an ONNX or Hugging Face one, which brings its own weights."""
        name = self.model
        return name is not None and name not in zoo.names() and (models.is_onnx(name) or files.is_model(name))

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or self.weights is not None or self.is_imported

    @property
    def pixels(self) -> PixelFlags:
        size = None if self.image_size is None else (self.image_size, self.image_size)
        return PixelFlags(size, scale=self.scale, mean=self.mean, std=self.std, bgr=self.bgr)

    def __post_init__(self) -> None:
        if self.pixels.scales and not self.is_imported:
            raise ArgumentError("--scale, --mean, --std and --bgr are for ONNX and Hugging Face models")
        if self.freeze and not self.fine_tunes:
            raise ArgumentError("--freeze keeps trained weights as they are, so it needs --pretrained or --weights")
        if self.recipe and self.fine_tunes:
            raise ArgumentError("SINGA's recipe has its own initialisation, so it takes no --pretrained or --weights")
        if self.recipe and self.augment not in (None, AugmentLevel.FLIP):
            raise ArgumentError(
                "SINGA's recipe has crops and flips of its own, so it takes no other level of --augment"
            )
        if self.recipe and self.model not in (None, "alexnet"):
            raise ArgumentError(f"SINGA's recipe is for alexnet, not for {self.model}")
