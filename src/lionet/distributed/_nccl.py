"""Averaging gradients from GPU to GPU. Where that cannot be done, they go through the host and MPI like any others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._array.shapes import concat
from lionet._engine.core import dtypes
from lionet._engine.core.context import changed
from lionet._engine.core.device import Device
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Spec
from lionet._engine.devices.gpu.collectives import Collectives, QueuedAction
from lionet._host.errors import DeviceError
from lionet.distributed._actions import Packing, on_host
from lionet.distributed._buckets import Round
from lionet.distributed._exchanges import GradientExchange
from lionet.distributed._world import link

if TYPE_CHECKING:
    from lionet._engine.devices.gpu.device import GpuDevice

TRIAL_SIZE = 100_003  # elements


def round_for(exchange: GradientExchange, bucket_size: int, weights: Mapping[str, Tensor]) -> Round:
    """The round that suits the device of the weights."""
    devices = {weight.device for weight in weights.values()}
    if len(devices) == 1 and exchange.name == "plain" and link().size > 1:
        collectives = _collectives_of(devices.pop())
        if collectives is not None:
            return DirectRound(exchange, bucket_size, collectives)
    return Round(exchange, bucket_size)


@functools.cache
def _collectives_of(device: Device) -> Collectives | None:
    """What sums between this device and the other ranks', if there is such a thing and it has passed its trial."""
    from lionet._engine.devices.gpu.device import GpuDevice  # only now, since it loads all the GPU's kernels

    if not isinstance(device, GpuDevice) or device.driver.collectives is None:
        return None
    return device.driver.collectives if _join(device, device.driver.collectives) else None


class DirectRound(Round):
    """The ranks still agree on each bucket over MPI, so one that is missing or out of step is an error and no hang."""

    def __init__(self, exchange: GradientExchange, bucket_size: int, collectives: Collectives) -> None:
        super().__init__(exchange, bucket_size)
        self._collectives = collectives
        self._share: Tensor | None = None

    def _post(self, gradients: dict[str, Tensor]) -> None:
        packing, index = Packing(gradients), len(self._collectors)
        with changed(taping=False):
            flat = concat([cast(each, packing.dtype).flatten() for each in Packing.inputs(gradients)])
            if self._share is None:
                self._share = on_host(self._agree_on_share, [], Spec((), dtypes.float64), flat.device)
            share = cast(self._share, packing.dtype)
            mean = QueuedAction(functools.partial(self._sum, index, packing))(where(share == 0, 0, flat * share))
        self._collectors.append(lambda: packing.unpack(mean))

    # At each run of the step

    def _agree_on_share(self) -> Array:
        own, doing = link(), f"exchanges the gradients of step {self._exchange._steps + 1}"
        weight = own.run(f"{doing}\nby {self._collectives.name}", lambda: own.weights[own.rank], self._weight())
        self._exchange.conclude({})
        return np.asarray(weight / own.size)

    def _sum(self, index: int, packing: Packing, source: int, target: int) -> None:
        own, doing = link(), f"exchanges the gradients of step {self._exchange._steps}"
        own.run(f"{doing}\nbucket {index}{self._terms}\n{packing.description}", lambda: None)
        self._collectives.all_reduce(source, target, packing.spec)
        own.bytes_sent += 2 * packing.spec.nbytes * (own.size - 1) // own.size


def _join(device: GpuDevice, collectives: Collectives) -> bool:
    """Connect the ranks' devices, and compare a sum with MPI's. All ranks come to the same answer."""
    own, name, token = link(), collectives.name, b""
    if not all(own.gather(f"looks for {name}", device.vendors.is_enabled(name) and collectives.is_installed())):
        return False
    numbers = np.random.default_rng(own.rank).integers(-1000, 1000, TRIAL_SIZE).astype(np.float32)  # exact in any order
    source, target = device.upload(numbers), device.upload(np.full_like(numbers, np.nan))
    own.run(f"tries {name}", lambda: own.reduce(numbers))

    def make_token() -> None:
        nonlocal token
        token = collectives.new_unique_id() if own.rank == 0 else b""

    def join() -> None:
        collectives.join(own.broadcast(f"connects by {name}", token), own.rank, own.size)

    def compare() -> None:
        with device.lock:
            collectives.all_reduce(source.data.address, target.data.address, source)
        if not np.array_equal(device.download(target), numbers):
            raise DeviceError("its sum differs from MPI's")

    for stage in (make_token, join, compare):
        if faults := [fault for fault in own.gather(f"tries {name}", _fault_of(stage)) if fault]:
            device.vendors.disable(name, faults[0])
            return False
    device.vendors.verified.add(name)
    return True


def _fault_of(stage: Callable[[], None]) -> str:
    try:
        stage()
    except DeviceError as error:
        return f"on rank {link().rank}, {error.message}"
    return ""
