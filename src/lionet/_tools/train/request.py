"""The arguments of `lionet train`."""

import dataclasses
from pathlib import Path

from lionet._host.errors import ArgumentError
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

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or self.weights is not None

    def __post_init__(self) -> None:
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
