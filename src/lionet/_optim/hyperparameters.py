"""How a network is usually trained."""

from typing import NamedTuple


class TrainingDefaults(NamedTuple):
    """The zoo leaves these on its models as `_training_defaults`, where `fit` finds its defaults."""

    optimizer: str = "adam"
    rate_factor: float = 1.0  # on the usual rate of every optimiser but SGD
    sgd_rate: float = 0.05
    sgd_decay: float = 0.0


def training_defaults_of(model: object) -> TrainingDefaults:
    return getattr(model, "_training_defaults", TrainingDefaults())
