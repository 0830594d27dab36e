"""Single layers compared with PyTorch's, to catch performance cliffs.

    python benchmarks/layers.py [PART OF A NAME]

Each step is a layer and all its gradients. Timing is interleaved, and PyTorch gets its faster layout.
"""

from functools import partial

import interleaved
import numpy as np

import lionet as ln
from lionet import nn

IMAGES, SIGNALS, TEXTS = (32, 64, 56, 56), (32, 128, 512), (128, 32, 256)


def cases(theirs):
    """By name: the input's shape, our layer and PyTorch's."""
    both_ways = {"num_layers": 2, "bidirectional": True}
    return {
        "Conv1d": (SIGNALS, nn.Conv1d(128, 5, padding=2), theirs.Conv1d(128, 128, 5, padding=2)),
        "ConvTranspose1d": (SIGNALS, nn.ConvTranspose1d(64, 4, stride=2), theirs.ConvTranspose1d(128, 64, 4, 2)),
        "MaxPool1d": (SIGNALS, nn.MaxPool1d(2), theirs.MaxPool1d(2)),
        "AvgPool2d": (IMAGES, nn.AvgPool2d(3, stride=1, padding=1), theirs.AvgPool2d(3, 1, 1)),
        "AdaptiveAvgPool2d, uneven": (IMAGES, nn.AdaptiveAvgPool2d(6), theirs.AdaptiveAvgPool2d(6)),
        "AdaptiveMaxPool2d, uneven": (IMAGES, nn.AdaptiveMaxPool2d(6), theirs.AdaptiveMaxPool2d(6)),
        "Upsample, nearest": (IMAGES, nn.Upsample(scale_factor=2), theirs.Upsample(scale_factor=2)),
        "Upsample, bilinear": (IMAGES, *(each.Upsample(scale_factor=2, mode="bilinear") for each in (nn, theirs))),
        "LayerNorm": (TEXTS, nn.LayerNorm(), theirs.LayerNorm(256)),
        "GroupNorm, 32 groups": (IMAGES, nn.GroupNorm(32), theirs.GroupNorm(32, 64)),
        "GroupNorm, 4 groups": (IMAGES, nn.GroupNorm(4), theirs.GroupNorm(4, 64)),
        "PReLU": (IMAGES, nn.PReLU(per_channel=True), theirs.PReLU(64)),
        "GELU": (TEXTS, nn.GELU(), theirs.GELU()),
        "Softmax": (TEXTS, nn.Softmax(-1), theirs.Softmax(-1)),
        "TransformerBlock, 512 tokens": (
            (512, 4, 256),
            nn.TransformerBlock(8, 1024, dropout=0),
            theirs.TransformerEncoderLayer(256, 8, 1024, dropout=0),
        ),
        "RNN": (TEXTS, nn.RNN(256), theirs.RNN(256, 256)),
        "GRU": (TEXTS, nn.GRU(256), theirs.GRU(256, 256)),
        "LSTM, small and both ways": ((100, 20, 50), nn.LSTM(100, **both_ways), theirs.LSTM(50, 100, **both_ways)),
        "LSTM, one sequence": ((200, 1, 128), nn.LSTM(128), theirs.LSTM(128, 128)),
    }


def first(result):
    return result[0] if isinstance(result, tuple) else result


def lionet_step(x, layer, names, weights):
    @ln.compile
    def step(x, weights):
        x = ln.moveaxis(x, -1, 1) if is_convolved else x
        parameters = layer.parameters()
        y = first(layer(x))
        loss = (y * (ln.moveaxis(weights, -1, 1) if is_convolved else weights)).sum()
        results = [y, *ln.grad(loss, [x, *map(parameters.get, names)])]  # without y, its kernels could be dropped
        return [ln.moveaxis(each, 1, -1) if is_convolved and place < 2 else each for place, each in enumerate(results)]

    is_convolved = x.shape in (IMAGES, SIGNALS)  # then channels lie last, as they do within a network
    x, weights = (np.moveaxis(each, 1, -1) if is_convolved else each for each in (x, weights))
    return partial(step, ln.tensor(x, requires_grad=True), ln.tensor(weights))


def torch_step(x, layer, weights, layout):
    x, weights = (torch.from_numpy(each).contiguous(memory_format=layout) for each in (x, weights))
    x.requires_grad_()

    def step():
        y = first(layer(x))
        results = [y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], weights)]
        return [each.movedim(1, -1) if is_convolved and place < 2 else each for place, each in enumerate(results)]

    is_convolved = x.shape in (IMAGES, SIGNALS)
    return step


def steps_for(shape, ours, theirs):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    weights = rng.standard_normal(first(ours(x)).shape, np.float32)
    layouts = [torch.contiguous_format, torch.channels_last][: 1 + (len(shape) == 4)]
    names = [name for name, _ in theirs.named_parameters()]
    return [lionet_step(x, ours, names, weights), *(torch_step(x, theirs, weights, layout) for layout in layouts)]


if __name__ == "__main__":
    interleaved.keep_freed_memory()
    import torch

    interleaved.print_table(cases(torch.nn), steps_for)
