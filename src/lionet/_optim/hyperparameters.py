"""The default hyperparameters that a zoo model carries for `ln.fit`."""

from typing import NamedTuple


class TrainingDefaults(NamedTuple):
    optimizer: str = "adam"
    rate_factor: float = 1.0  # on the default learning rate of every optimiser but SGD
    sgd_rate: float = 0.05
    sgd_decay: float = 0.0


def set_training_defaults(model: object, defaults: TrainingDefaults) -> None:
    vars(model)["_training_defaults"] = defaults


def training_defaults_of(model: object) -> TrainingDefaults:
    return getattr(model, "_training_defaults", TrainingDefaults())
