"""Gradient averaging, exact or compressed. It runs on the communication thread, one bucket at a time."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from lionet._distributed.host_ops import FlatLayout
from lionet._distributed.process_group import ProcessGroup
from lionet._engine.core import Array
from lionet._host.errors import ShapeError

_SAMPLE_STRIDE = 61


class Exchange:
    """How ranks keep their replicas in step. Its state is this rank's own; a step commits changes only if it succeeds.

    The attributes are private, so that no compiled function takes their changes for a reason to capture again.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._steps = 0
        self._memory: dict[str, Array] = {}

    def state(self) -> dict[str, Array]:
        return dict(self._memory)

    def load(self, state: Mapping[str, Array]) -> None:
        self._memory = dict(state)

    def _stored(self, key: str, shape: tuple[int, ...]) -> Array | None:
        kept = self._memory.get(key)
        if kept is not None and kept.shape != shape:
            raise ShapeError(f"the loaded exchange:{key} has shape {kept.shape} where {shape} is needed")
        return kept


class HasExchange:
    """The base of `DistOpt`, through which `ln.fit` finds its exchange."""

    _exchange: Exchange


def exchange_of(optimizer: object) -> Exchange | None:
    return optimizer._exchange if isinstance(optimizer, HasExchange) else None


class GradientExchange(Exchange):
    """The exact mean, by one all-reduce."""

    def average(self, group: ProcessGroup, flat: Array, layout: FlatLayout, changes: dict[str, Array]) -> Array:
        """The mean of the ranks' `flat`, which may be overwritten. New state goes into `changes`."""
        group.all_reduce(flat)
        flat *= 1 / group.size
        return flat

    def commit(self, changes: dict[str, Array]) -> None:
        self._steps += 1
        self._memory |= changes

    def _add_residuals(self, flat: Array, layout: FlatLayout, changes: dict[str, Array]) -> None:
        """Error feedback: add what earlier steps held back. What is left in `flat` is the next residual."""
        for name, span in layout.spans.items():
            if (residual := self._stored(f"{name}.residual", flat[span].shape)) is not None:
                flat[span] += residual
            changes[f"{name}.residual"] = flat[span]


class Half(GradientExchange):
    """A reduce-scatter and an all-gather in float16, scaled against overflow. The sums are in full precision."""

    def average(self, group: ProcessGroup, flat: Array, layout: FlatLayout, changes: dict[str, Array]) -> Array:
        slices = np.array_split(flat, group.size)
        total = np.zeros_like(slices[group.rank])
        for halves, unit in group.all_to_all([_to_float16(part) for part in slices]):
            total += np.multiply(halves, unit / group.size, dtype=flat.dtype)
        for part, (halves, unit) in zip(slices, group.all_to_all([_to_float16(total)] * group.size), strict=True):
            np.multiply(halves, unit, out=part, dtype=flat.dtype)
        return flat


def _to_float16(array: Array) -> tuple[Array, float]:
    """The array in float16, in units of a power of two that puts its largest element near the top of the range."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    unit = 2.0 ** max(math.frexp(largest)[1] - 15, -100)
    scaled = array * (1 / unit)
    scaled *= np.abs(scaled) >= np.finfo(np.float16).smallest_normal  # NumPy converts the others 15 times as slowly
    return scaled.astype(np.float16), unit


class Sparse(GradientExchange):
    """Each rank sends a few elements with their indices, and with `feedback` keeps the rest for later steps."""

    def __init__(
        self, name: str, setting: float, feedback: bool = True, residuals: dict[str, Array] | None = None
    ) -> None:
        """`residuals` is updated in place, so several exchanges can share it."""
        super().__init__(name)
        self._setting, self._feedback = setting, feedback
        if residuals is not None:
            self._memory = residuals

    def _select(self, sizes: Array) -> Array:
        """The indices of the elements to send. NaN must be among them, or the other ranks would never see it."""
        raise NotImplementedError

    def average(self, group: ProcessGroup, flat: Array, layout: FlatLayout, changes: dict[str, Array]) -> Array:
        if self._feedback:
            self._add_residuals(flat, layout, changes)
        chosen = self._select(np.abs(flat)).astype(np.min_scalar_type(flat.size))
        message: tuple[Array | None, Array] = chosen, flat[chosen]
        if chosen.size * (chosen.itemsize + flat.itemsize) > flat.nbytes:  # it is shorter with its zeros
            message = None, np.zeros_like(flat)
            message[1][chosen] = flat[chosen]
        flat[chosen] = 0
        mean = np.zeros_like(flat)
        for indices, values in group.all_to_all([message] * group.size):
            mean[... if indices is None else indices] += values / group.size
        return mean


class SparseTopK(Sparse):
    def _select(self, sizes: Array) -> Array:
        """Selecting among all elements is slow, so a sample first gives a bound that a few more than enough pass."""
        wanted = math.ceil(round(self._setting * sizes.size, 6))
        sample = np.sort(sizes[::_SAMPLE_STRIDE])
        bounds = sample[: -math.ceil(2 * self._setting * sample.size) - 8][-1:]
        for bound in (*bounds[np.isfinite(bounds)], 0):  # zeros need not be sent
            candidates = np.flatnonzero(~(sizes <= bound))
            if (surplus := candidates.size - wanted) > 0:
                return candidates[np.argpartition(sizes[candidates], surplus)[surplus:]]
        return candidates


class SparseThreshold(Sparse):
    def _select(self, sizes: Array) -> Array:
        return np.flatnonzero(~(sizes < self._setting))


class PowerSGD(GradientExchange):
    """Each matrix becomes two low-rank factors, by one power iteration from the last step's (Vogels et al., 2019)."""

    def __init__(self, name: str, rank: float) -> None:
        super().__init__(name)
        self._rank = int(rank)

    def average(self, group: ProcessGroup, flat: Array, layout: FlatLayout, changes: dict[str, Array]) -> Array:
        self._add_residuals(flat, layout, changes)
        mean = np.empty_like(flat)
        whole, matrices = {}, {}
        for name, shape in layout.shapes.items():
            part = flat[layout.spans[name]]
            rows = math.prod(shape[:3] if len(shape) == 4 else shape[:1])  # a filter's outputs are its last axis here
            if (rows + part.size // max(rows, 1)) * self._rank < part.size:
                matrices[name] = part.reshape(rows, -1)
            else:
                whole[name] = part

        lefts = {name: matrix @ self._factor(name, matrix) for name, matrix in matrices.items()}
        averaged = _averaged(group, whole | lefts)
        for name, part in whole.items():
            mean[layout.spans[name]], part[...] = averaged[name], 0
        bases = {name: np.linalg.qr(averaged[name]).Q for name in matrices}
        rights = _averaged(group, {name: matrix.T @ bases[name] for name, matrix in matrices.items()})
        for name, matrix in matrices.items():
            matrix -= np.matmul(bases[name], rights[name].T, out=mean[layout.spans[name]].reshape(matrix.shape))
            if rights[name].any(axis=0).all():  # an iteration that starts from zeros would stay there
                changes[f"{name}.factor"] = rights[name]
        return mean

    def _factor(self, name: str, matrix: Array) -> Array:
        shape = matrix.shape[1], self._rank
        factor = self._stored(f"{name}.factor", shape)
        if factor is None:
            factor = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
        return np.asarray(factor / np.abs(factor).max(axis=0), matrix.dtype)


def _averaged(group: ProcessGroup, arrays: dict[str, Array]) -> dict[str, Array]:
    """The means of several arrays, in one message."""
    if not arrays:
        return {}
    flat = np.concatenate([array.ravel() for array in arrays.values()]) / group.size
    group.all_reduce(flat)
    parts = np.split(flat, np.cumsum([array.size for array in arrays.values()])[:-1])
    return {name: part.reshape(array.shape) for (name, array), part in zip(arrays.items(), parts, strict=True)}
