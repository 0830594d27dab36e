"""Collating samples of any structure into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import DataError


def stack(samples: Sequence[Any], numbers: Sequence[int]) -> Any:
    """One batch with the structure of a sample: tuples and dicts stay, and all else is stacked into arrays."""
    if all(isinstance(sample, np.number) for sample in samples):  # labels, which need none of the checks below
        return np.array(samples)
    samples = [sample if isinstance(sample, tuple | Mapping) else _as_part(sample) for sample in samples]
    first = samples[0]
    expected = _structure(first)
    for sample, number in zip(samples, numbers, strict=True):
        if _structure(sample) != expected:
            raise DataError(
                f"samples cannot share a batch: sample {numbers[0]} has {expected} "
                f"where sample {number} has {_structure(sample)}. Let the data set pad or cut them to one shape."
            )
    if isinstance(first, Mapping):
        return {key: stack([sample[key] for sample in samples], numbers) for key in first}
    if isinstance(first, tuple):
        return tuple(stack(parts, numbers) for parts in zip(*samples, strict=True))
    if first.dtype == object:
        raise DataError(f"sample {numbers[0]} holds {first.tolist()!r:.60}, which is not a number or an array")
    return np.stack(samples)


def _as_part(sample: object) -> Array | tuple[Any, ...]:
    try:
        return np.asarray(sample)
    except ValueError:
        if isinstance(sample, list):  # such as [image, label]
            return tuple(sample)
        raise


def _structure(sample: Any) -> str:
    if isinstance(sample, Mapping):
        return f"the keys {sorted(map(str, sample))}"
    if isinstance(sample, tuple):
        return f"{len(sample)} parts"
    return f"shape {sample.shape}" if sample.dtype != object else "something that is not an array"
