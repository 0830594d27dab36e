"""Two ops of your own, each with a hand-written gradient, in a compiled training step.

An op is a function of tensors. `ln.compile` fuses it into generated kernels, so there is no native code to write.
"""

import numpy as np

import lionet as ln
from lionet import losses, nn, optim


@ln.custom_grad
def snake(x, frequency):
    """x + sin(frequency * x) ** 2 / frequency, an activation for periodic data, with a frequency for each feature."""
    wave = ln.sin(frequency * x).square() / frequency

    def backward(dy):
        slope = ln.sin(2 * frequency * x)
        return dy * (1 + slope), (dy * (x * slope - wave) / frequency).sum(0)

    return x + wave, backward


@ln.custom_grad
def quantize(x, levels):
    """Round to multiples of 1 / levels. The true gradient is zero, so use the straight-through estimator."""
    return (x * levels).round() / levels, lambda dy: dy


class Snake(nn.Layer):
    def initialize(self, x):
        self.frequency = nn.Parameter(ln.full(x.shape[1], 2.0))

    def forward(self, x):
        return snake(x, self.frequency)


def gradient_error(function, *arrays, step=1e-6):
    """How far the gradient lies from a central difference along a random direction, in float64."""
    xs = [ln.tensor(array, ln.float64, requires_grad=True) for array in arrays]
    directions = [ln.random.normal(x.shape, dtype=ln.float64) for x in xs]
    weights = ln.random.normal(function(*xs).shape, dtype=ln.float64)

    def moved(distance):
        return (function(*(x + distance * way for x, way in zip(xs, directions, strict=True))) * weights).sum()

    claimed = sum((grad * way).sum() for grad, way in zip(ln.grad(moved(0), xs), directions, strict=True))
    return abs(claimed - (moved(step) - moved(-step)) / (2 * step)).item()


def main():
    ln.seed(0)
    print(f"snake's gradient is off by {gradient_error(snake, ln.random.normal((5, 3)), [0.5, 1, 2]):.1e}")

    net = nn.Sequential(nn.Linear(32), Snake(), lambda x: quantize(x, 16), nn.Linear(1))
    adam = optim.Adam(net, lr=optim.CosineDecay(0.02, steps=1000))

    @ln.compile
    def step(x, y):
        loss = losses.mse(net(x), y)
        adam.minimize(loss)
        return loss

    x = np.linspace(-3, 3, 256)[:, None]
    for number in range(1000):
        loss = step(x, np.sin(3 * x))
        if number in (0, 999):
            print(f"step {number + 1}: loss {loss:.4f}")
    print(ln.profile(step, x, np.sin(3 * x)).table(rows=5))


if __name__ == "__main__":
    main()
