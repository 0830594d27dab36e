"""Convolutions of awkward shapes and less common kinds compared with PyTorch, to catch performance cliffs.

    python benchmarks/convolutions.py [PART OF A NAME]

Each step is a convolution and both its gradients. Timing is interleaved, and PyTorch gets its faster layout.
"""

from functools import partial

import interleaved
import numpy as np

import lionet as ln

# name: batch, input channels, image size, output channels, kernel size, settings
CASES = {
    "3x3": (32, 64, 28, 64, 3, {}),
    "3x3, 50 channels, 27 images": (27, 50, 27, 50, 3, {}),
    "3x3, 12 channels": (32, 12, 48, 12, 3, {}),
    "3x3, one image": (1, 96, 61, 72, 3, {}),
    "3x3, 2x2 pixels": (64, 384, 2, 384, 3, {}),
    "1x1": (32, 256, 14, 256, 1, {}),
    "1x1, 50 and 300 channels": (27, 50, 27, 300, 1, {}),
    "5x5": (27, 50, 21, 70, 5, {}),
    "7x7": (16, 32, 28, 32, 7, {}),
    "stride 2": (27, 50, 37, 100, 3, {"stride": 2}),
    "stem 7x7, stride 2": (8, 3, 161, 48, 7, {"stride": 2}),
    "patches 16x16": (8, 3, 224, 192, 16, {"stride": 16, "padding": 0}),
    "dilation 2": (32, 64, 28, 64, 3, {"dilation": 2}),
    "2 groups": (32, 96, 27, 128, 3, {"groups": 2}),
    "groups of 8": (32, 256, 14, 256, 3, {"groups": 32}),
    "groups of 4": (32, 128, 28, 128, 3, {"groups": 32}),
    "depthwise 3x3, 50 channels": (27, 50, 45, 50, 3, {"groups": 50}),
    "depthwise 7x7": (32, 96, 28, 96, 7, {"groups": 96}),
    "depthwise, doubling": (32, 48, 28, 96, 3, {"groups": 48}),
    "transposed 4x4, stride 2": (32, 128, 14, 64, 4, {"stride": 2, "padding": 1, "transposed": True}),
    "transposed 2x2, stride 2": (16, 128, 28, 64, 2, {"stride": 2, "padding": 0, "transposed": True}),
}


def lionet_step(x, weight, transposed, settings):
    convolve = ln.nn.functional.conv_transpose2d if transposed else ln.nn.functional.conv2d

    @ln.compile
    def step(x, weight):
        x = x.transpose(0, 3, 1, 2)  # channels last, as it is within a network
        y = convolve(x, weight, **settings)
        return ln.grad(y.square().sum(), [x, weight])

    tensors = (ln.tensor(array, requires_grad=True) for array in (x.transpose(0, 2, 3, 1), weight))
    return partial(step, *tensors)


def torch_step(x, weight, transposed, settings, layout):
    convolve = torch.nn.functional.conv_transpose2d if transposed else torch.nn.functional.conv2d
    inputs = [torch.from_numpy(array).contiguous(memory_format=layout).requires_grad_() for array in (x, weight)]

    def step():
        y = convolve(*inputs, **settings)
        return torch.autograd.grad(y, inputs, 2 * y.detach())

    return step


def steps_for(batch, inputs, size, outputs, kernel, settings):
    settings = {"padding": kernel // 2} | settings
    transposed, groups = settings.pop("transposed", False), settings.get("groups", 1)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, inputs, size, size), np.float32)
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    weight = rng.standard_normal((*channels, kernel, kernel), np.float32)

    steps = [lionet_step(x, weight, transposed, settings)]
    steps += [torch_step(x, weight, transposed, settings, f) for f in (torch.contiguous_format, torch.channels_last)]
    return steps


if __name__ == "__main__":
    interleaved.keep_freed_memory()
    import torch

    interleaved.print_table(CASES, steps_for)
