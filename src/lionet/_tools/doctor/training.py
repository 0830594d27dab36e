"""A few compiled training steps on a device, compared with the same steps on the reference device."""

from collections.abc import Callable

import numpy as np

from lionet import losses, nn, optim
from lionet._array import streams
from lionet._array.creation import tensor
from lionet._compile.function import compile
from lionet._engine.core import Array, Device, Tensor, get_device
from lionet._host.errors import BoundsError

STEPS = 6  # enough for a GPU to record its launches and replay them
TOLERANCE = 1e-3
_CLASSES, _BATCH = 10, 16


def check(device: Device) -> str:
    """What went wrong, if anything. A step with a bad label comes in between, and must change nothing."""
    got, expected = _losses(device), _losses(get_device("reference"))
    if len(got) > len(expected):
        return "a label that is out of range was accepted"
    if not np.allclose(got, expected, rtol=TOLERANCE):
        return f"its losses are {np.round(got, 4).tolist()}, and the reference's {np.round(expected, 4).tolist()}"
    return ""


def _losses(device: Device) -> list[float]:
    rng, found = np.random.default_rng(0), []
    images, labels = rng.standard_normal((_BATCH, 3, 12, 12), np.float32), rng.integers(0, _CLASSES, _BATCH)
    with streams.own_stream(0):
        step = _new_step(device)
        for count in range(STEPS):
            try:
                found.append(step(images, labels + _CLASSES * (count == STEPS - 2)).item())
            except BoundsError:
                continue
    return found


def _new_step(device: Device) -> Callable[[Array, Array], Tensor]:
    """The middle layers are just large enough for cuDNN and cuBLAS, so that these are checked within a CUDA graph."""
    stem = nn.Conv2d(32, 3, padding=1, bias=False), nn.BatchNorm2d(), nn.ReLU(), nn.MaxPool2d(2)
    middle = nn.Conv2d(64, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(256), nn.Tanh()
    net = nn.Sequential(*stem, *middle, nn.Dropout(0.2), nn.Linear(_CLASSES))
    sgd = optim.SGD(net.to(device), lr=0.02, momentum=0.9)

    @compile
    def step(images: Tensor, labels: Tensor) -> Tensor:
        loss = losses.cross_entropy(net(images), labels)
        sgd.minimize(loss)
        return loss

    return lambda images, labels: step(tensor(images, device=device), tensor(labels, device=device))
