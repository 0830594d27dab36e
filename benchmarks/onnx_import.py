"""ResNet-50 as PyTorch exports it, beside the zoo's with the same weights. Both are compiled, and timed alternately.

python benchmarks/onnx_import.py [ROUNDS]
"""

import io
import sys
import time
import warnings

import numpy as np
import torch

import lionet as ln
from lionet._tools.bench import torch_models
from lionet._tools.bench.timing import Quartiles

SAMPLE = (3, 224, 224)


def imported(torch_model, *, folded):
    """With `folded`, the exporter merges each batch norm into its convolution, as it does by default."""
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "do_constant_folding": folded, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(torch_model, (torch.zeros(1, *SAMPLE),), file, **options)
    return ln.onnx.load(file.getvalue())


def inference(net):
    return ln.compile(ln.no_grad()(lambda x, _: net(x)))


def training(net):
    sgd = ln.optim.SGD(net.train(), lr=1e-4, momentum=0.9)

    @ln.compile
    def step(x, y):
        loss = ln.losses.cross_entropy(net(x), y)
        sgd.minimize(loss)
        return loss

    return step


def compare(title, steps, batch, repeats):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((batch, *SAMPLE), np.float32), rng.integers(1000, size=batch)
    own, other = (step(x, y).numpy() for step in steps)
    np.testing.assert_allclose(other, own, atol=1e-3 * np.abs(own).max())
    times = [[], []]
    for turn in range(-1, rounds):
        for side in (0, 1) if turn % 2 else (1, 0):
            start = time.perf_counter()
            for _ in range(repeats):
                steps[side](x, y)
            times[side].append((time.perf_counter() - start) / repeats)
    ratio = Quartiles.of_ratios(times[1][1:], times[0][1:])
    print(
        f"{title}, batch {batch}: the zoo's takes {np.median(times[0]) * 1e3:,.0f} ms, and the imported one "
        f"{ratio.median:.2f}x that ({ratio.lower_quartile:.2f} to {ratio.upper_quartile:.2f})"
    )


rounds = int(sys.argv[1]) if sys.argv[1:] else 9
torch_model = torch_models.create("resnet50", 1000, SAMPLE).eval()
from_zoo = ln.zoo.create("resnet50", num_classes=1000).eval()
from_zoo.load_state_dict({name: value.numpy() for name, value in torch_model.state_dict().items()})
for_inference = [inference(net) for net in (from_zoo, imported(torch_model, folded=True))]
compare("inference", for_inference, batch=1, repeats=5)
compare("inference", for_inference, batch=16, repeats=1)
compare("training", [training(net) for net in (from_zoo, imported(torch_model, folded=False))], batch=16, repeats=1)
