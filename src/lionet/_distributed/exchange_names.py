"""The exchanges by name."""

import math
from collections.abc import Callable
from typing import NamedTuple

from lionet._distributed.exchanges import Exchange, GradientExchange, Half, PowerSGD, SparseThreshold, SparseTopK
from lionet._distributed.weight_averaging import Downpour, Hogwild, Partial
from lionet._host.errors import ArgumentError


class _Setting(NamedTuple):
    default: float
    description: str
    accepts: Callable[[float], bool]


def _is_count(number: float) -> bool:
    return number >= 1 and number.is_integer()


_EXCHANGES: dict[str, tuple[Callable[..., Exchange], _Setting | None]] = {
    "plain": (GradientExchange, None),
    "half": (Half, None),
    "partial": (Partial, None),
    "topk": (SparseTopK, _Setting(0.01, "the fraction to send, above 0 and at most 1", lambda part: 0 < part <= 1)),
    "threshold": (SparseThreshold, _Setting(0.05, "the least size to send, 0 or more", lambda x: 0 <= x < math.inf)),
    "powersgd": (PowerSGD, _Setting(2, "the rank of the factors, a whole number from 1", _is_count)),
    "downpour": (Downpour, _Setting(1, "the steps between exchanges, a whole number from 1", _is_count)),
    "hogwild": (Hogwild, None),
}
NAMES = tuple(_EXCHANGES)


def parse(text: object) -> tuple[str, float | None]:
    """The name and the setting in a text like "half" or "topk:0.05"."""
    name, colon, given = text.strip().lower().partition(":") if isinstance(text, str) else ("", "", "")
    if name not in _EXCHANGES:
        raise ArgumentError(f"there is no exchange {text!r}; choose from {', '.join(NAMES)}")
    setting = _EXCHANGES[name][1]
    if setting is None:
        if colon:
            raise ArgumentError(f"the exchange {name} has no setting, but got {text!r}")
        return name, None
    try:
        number = float(given if colon else setting.default)
    except ValueError:
        number = math.nan
    if not setting.accepts(number):
        raise ArgumentError(f"after '{name}:' comes {setting.description}, not {given!r}")
    return name, number


def create(text: object) -> Exchange:
    name, number = parse(text)
    make = _EXCHANGES[name][0]
    return make(name) if number is None else make(f"{name}:{number:g}", number)
