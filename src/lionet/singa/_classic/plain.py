"""The classic layers with one input and one output, other than convolutions and pooling."""

import math

import lionet as ln
from lionet._checks import as_choice, as_count, as_fraction, as_non_negative
from lionet._engine.core import Shape
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn import functional
from lionet.singa._classic.base import AutodiffLayer, SampleShape, uses_cudnn_numerics
from lionet.singa._classic.specs import Specs, as_spec, weight_and_bias_specs
from lionet.singa._types import Native

_ACTIVATIONS = {"relu": ln.relu, "sigmoid": ln.sigmoid, "tanh": ln.tanh}


class Dense(AutodiffLayer):
    """The weight is (in, num_output), or with `W_transpose` the other way round."""

    def __init__(
        self,
        name: str,
        num_output: int,
        use_bias: bool = True,
        W_specs: Specs = None,
        b_specs: Specs = None,
        W_transpose: bool = False,
        input_sample_shape: SampleShape = None,
    ) -> None:
        self.num_output, self.W_transpose = as_count(num_output, "num_output"), bool(W_transpose)
        self._specs = weight_and_bias_specs(name, W_specs, b_specs, use_bias)
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        if len(sample) != 1:
            raise ShapeError(f"it needs flat samples, not {sample}; put a Flatten before it")
        weight = (self.num_output, *sample) if self.W_transpose else (*sample, self.num_output)
        return (self.num_output,), [weight, (self.num_output,)]

    def _compute(self, training: bool, x: Native, weight: Native, *bias: Native) -> Native:
        return functional.linear(x, weight if self.W_transpose else weight.T, *bias)


class BatchNormalization(AutodiffLayer):
    """The running mean and variance count as parameters, with empty gradients. `momentum` weights the new batch."""

    def __init__(
        self,
        name: str,
        momentum: float = 0.9,
        beta_specs: Specs = None,
        gamma_specs: Specs = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        self.momentum, self._epsilon = as_fraction(momentum, "momentum"), 1e-5 if uses_cudnn_numerics() else 1e-6
        learned = [as_spec(gamma_specs, f"{name}/gamma", "xavier"), as_spec(beta_specs, f"{name}/beta", "xavier")]
        running = [as_spec(None, f"{name}/mean"), as_spec({"value": 1.0}, f"{name}/var")]
        self._specs = learned + running
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        return sample, [sample[:1]] * 4

    def _compute(self, training: bool, x: Native, gamma: Native, beta: Native, *running: Native) -> Native:
        mean, var = (statistic.detach() for statistic in running)
        y = functional.batch_norm(
            x, mean, var, gamma, beta, training=training, momentum=self.momentum, eps=self._epsilon
        )
        if training:
            self._values[2].data._write(mean)
            self._values[3].data._write(var)
        return y


class LRN(AutodiffLayer):
    """x / (k + alpha / size * the sum of squares over `size` channels) ** beta."""

    def __init__(
        self,
        name: str,
        size: int = 5,
        alpha: float = 1,
        beta: float = 0.75,
        mode: str = "cross_channel",
        k: float = 1,
        input_sample_shape: SampleShape = None,
    ) -> None:
        as_choice(mode, "mode", ("cross_channel",))
        if as_count(size, "size") % 2 == 0:
            raise ArgumentError(f"the size of an LRN must be odd, not {size}")
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k
        super().__init__(name, input_sample_shape)

    def _compute(self, training: bool, x: Native) -> Native:
        return functional.local_response_norm(x, self.size, alpha=self.alpha, beta=self.beta, k=self.k)


class Activation(AutodiffLayer):
    def __init__(self, name: str, mode: str = "relu", input_sample_shape: SampleShape = None) -> None:
        self._function = _ACTIVATIONS[as_choice(str(mode).lower(), "mode", tuple(_ACTIVATIONS))]
        super().__init__(name, input_sample_shape)

    def _compute(self, training: bool, x: Native) -> Native:
        return self._function(x)


class Dropout(AutodiffLayer):
    def __init__(self, name: str, p: float = 0.5, input_sample_shape: SampleShape = None) -> None:
        self.p = as_fraction(p, "the probability p")
        super().__init__(name, input_sample_shape)

    def _compute(self, training: bool, x: Native) -> Native:
        return functional.dropout(x, self.p, training=training)


class Softmax(AutodiffLayer):
    """Over each row, whatever `axis` says."""

    def __init__(self, name: str, axis: int = 1, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name, input_sample_shape)

    def _compute(self, training: bool, x: Native) -> Native:
        return x.softmax(min(x.ndim - 1, 1))


class Flatten(AutodiffLayer):
    """To a matrix, whose rows start at `axis`."""

    def __init__(self, name: str, axis: int = 1, input_sample_shape: SampleShape = None) -> None:
        self.axis = as_count(axis, "axis")
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        return (math.prod(sample[self.axis - 1 :]),), []

    def _compute(self, training: bool, x: Native) -> Native:
        return x.reshape(-1, math.prod(x.shape[self.axis :]))


class Dummy(AutodiffLayer):
    def _compute(self, training: bool, x: Native) -> Native:
        return x


class L2Norm(AutodiffLayer):
    """Divides each row by the root of `epsilon` plus its sum of squares."""

    def __init__(self, name: str, input_sample_shape: SampleShape = None, epsilon: float = 1e-8) -> None:
        self.epsilon = as_non_negative(epsilon, "epsilon")
        super().__init__(name, input_sample_shape)

    def _compute(self, training: bool, x: Native) -> Native:
        return x / ((x * x).sum(tuple(range(1, x.ndim)), keepdims=True) + self.epsilon).sqrt()
