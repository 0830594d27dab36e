"""A classic parameter's name, initialiser and optimiser settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lionet._host.errors import DTypeError

Specs: TypeAlias = Mapping[str, Any] | None

_FILLER_KEYS = {"init": "type", "value": "value", "mean": "mean", "std": "std", "low": "min", "high": "max"}


@dataclass
class Filler:
    type: str = "constant"
    value: float = 0.0
    min: float = 0.0
    max: float = 1.0
    mean: float = 0.0
    std: float = 1.0


@dataclass
class RegularizerConf:
    coefficient: float | None = None


@dataclass
class ConstraintConf:
    threshold: float | None = None


@dataclass
class ParamSpec:
    name: str
    filler: Filler = field(default_factory=Filler)
    lr_mult: float = 1.0
    decay_mult: float = 1.0
    regularizer: RegularizerConf = field(default_factory=RegularizerConf)
    constraint: ConstraintConf = field(default_factory=ConstraintConf)


def as_spec(specs: Specs, name: str, init: str = "constant") -> ParamSpec:
    """From the dict that a script gave, which may override the parameter's `name` and its filler `init`."""
    if not isinstance(specs, Mapping | None):
        raise DTypeError(f"the specs of {name} are a dict such as {{'init': 'gaussian', 'std': 0.01}}, not {specs!r}")
    given = {"name": name, "init": init, **(specs or {})}
    filler = Filler(**{attribute: given[key] for key, attribute in _FILLER_KEYS.items() if key in given})
    filler.type = str(filler.type).lower()
    multipliers = given.get("lr_mult", 1.0), given.get("decay_mult", 1.0)
    limits = RegularizerConf(given.get("regularizer")), ConstraintConf(given.get("constraint"))
    return ParamSpec(given["name"], filler, *multipliers, *limits)


def weight_and_bias_specs(layer: str, weight: Specs, bias: Specs, use_bias: bool) -> list[ParamSpec]:
    specs = [as_spec(weight, f"{layer}/weight", "xavier"), as_spec(bias, f"{layer}/bias")]
    return specs if use_bias else specs[:1]
