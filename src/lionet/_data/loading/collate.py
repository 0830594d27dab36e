"""Collating samples of any structure into a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lionet._data.transforms.base import parameters_of
from lionet._engine.core import Array
from lionet._host.errors import DataError


def default_collate(samples: Sequence[Any]) -> Any:
    """The batch that a loader makes without a `collate_fn`: tuples and dicts stay, and all else is stacked."""
    if not len(samples):
        raise DataError("there are no samples to collate")
    return stack(samples, range(len(samples)))


def custom_collate(collate_fn: Callable[..., Any], seeds: Sequence[int]) -> Callable[[list[Any], list[int]], Any]:
    """A user's function in the place of `stack`. If it has a parameter named `rng`, it gets a seeded generator."""
    options = {"rng": np.random.default_rng(seeds)} if "rng" in parameters_of(collate_fn) else {}

    def collate(samples: list[Any], numbers: list[int]) -> Any:
        if (batch := collate_fn(samples, **options)) is None:
            raise DataError(f"collate_fn returned None for the batch that starts with sample {numbers[0]}")
        return batch

    return collate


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
                f"where sample {number} has {_structure(sample)}. Let the data set pad or cut them to one shape, "
                "or give the loader a collate_fn that does."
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
