"""Programs in every smooth function that there is, with loops and second gradients."""

import numpy as np
from support.writers import plain
from support.writers.odd import OddWriter

from lionet._array import functions
from lionet._engine.ops.functions import MathFunction

MATH_FUNCTIONS = [op for op in MathFunction.__subclasses__() if op.__name__.lower() in functions.__all__]


def within_its_domain(op):
    (sample,) = op.samples[0].inputs
    middle, half = (sample.low + sample.high) / 2, (sample.high - sample.low) / 2
    return f"ln.{op.__name__.lower()}({{}}.tanh() * {half:.3g} + {middle:.3g})"


UNARY = (
    *plain.UNARY,
    *map(within_its_domain, MATH_FUNCTIONS),
    *(f"ln.{name}(ln.square({{}}) + 1.5)" for name in ("log2", "log10", "reciprocal")),
    "ln.positive({})",
    *(f"F.{name}({{}})" for name in ("gelu", "silu", "elu", "softplus", "hardswish", "hardsigmoid", "dropout")),
    *("F.leaky_relu({} - 0.013)", "F.selu({} - 0.013)", "F.relu6({} * 3 - 0.013)", "halved_gradient({})"),
    *("{0}.astype(ln.float64).tanh().astype({0}.dtype)", "({0}.square() + 1) ** -0.3", "{0}.tanh() ** 3"),
    "{0} + ln.random.normal({0}.shape, dtype={0}.dtype, device={0}.device)",
    "{0} * ln.random.uniform({0}.shape[-1:], dtype={0}.dtype, device={0}.device)",
)
BINARY = (
    *plain.BINARY,
    *("ln.atan2({0}, {1}.square() + 1)", "ln.hypot({0}, {1}.square() + 1)", "ln.logaddexp({0}, {1})"),
    *("ln.minimum({0}, {1} + 0.013)", "ln.power({0}.square() + 1, {1}.tanh())", "ln.copysign({0} + 9, {1} - 0.0137)"),
)
CARRIES = ("(h @ w + e).tanh()", "h * 0.5 + e * b.tanh()", "c", "h", "e", "ln.flip(c) - h.mean()", "(e @ w.T) * 0.5")
OUTPUTS = ("h", "e", "b", "(h * c).sum()", "(c + e).T.relu()", "ln.concat([h[None], e[None] * 2])", "b * 2 + 1")


class WideWriter(OddWriter):
    unary, binary, carries, outputs = UNARY, BINARY, CARRIES, OUTPUTS

    def is_welcome(self, value):
        return super().is_welcome(value) and np.isfinite(value.numpy()).all()

    def tamed(self, name, greatest):
        return f"{name} * {2 / greatest:.2g}"

    def statistic(self):
        x = self.with_axes()
        axis, axes, keeps = self.axis(x), self.axes(x), f"keepdims={self.chance(0.5)}"
        apart = f"({x} + ln.random.normal({x}.shape, {self.like(x)}))"  # free of ties
        self.let_any(
            f"ln.std({apart}, {axes}, ddof={self.number(0, 1)}, {keeps})",
            f"ln.prod(1 + {x}.tanh() / 50, {axes}, {keeps})",
            f"ln.cumprod(1 + {x}.tanh() / 50, {axis})",
            f"ln.vector_norm({apart}, {axes}, ord={self.pick([1, 2, 3, 'ln.inf'])}, {keeps})",
            f"ln.logsumexp({x}, {axes}, {keeps})",
            f"ln.var({x}, {axes}, {keeps})",
            f"ln.sort({apart}[..., :19], descending={self.chance(0.5)})",
            f"ln.topk({apart}, 1, {axis})[0]",
            f"ln.{self.pick(['softmax', 'log_softmax'])}({x}, {axis})",
        )

    def row_norm(self):
        x = self.with_axes(2)
        shape, start = self.shape(x), self.pick([-1, -1, -2])
        groups = self.pick([d for d in range(1, 9) if shape[1] % d == 0])
        self.let_any(
            f"F.layer_norm({x}, {self.weight(shape[start:])}, {self.weight(shape[start:])}, start={start}, eps=0.1)",
            f"F.layer_norm({x}, eps=0.1)",
            f"F.group_norm({x}, {groups}, {self.weight(shape[1:2])}, {self.weight(shape[1:2])}, eps=0.1)",
            f"F.cosine_similarity({x}.tanh() + 2, {self.some(lambda each: each == shape)}.tanh() - 2)",
            f"F.prelu({x} - 0.013, {self.weight(shape[1:2])})",
        )

    def attention(self):
        q = self.some(lambda shape: len(shape) >= 2 and shape[-2] <= 140) or self.argument((2, 70, 3))
        *batch, queries, depth = self.shape(q)
        keys = self.pick([queries, queries, 1, 5, 19])
        k, v = (
            self.some(lambda shape: shape == (*batch, keys, depth))
            or self.weight((*self.pick([batch, []]), keys, depth))
            for _ in range(2)
        )
        allowed = f"ln.random.bernoulli(({queries}, {keys}), device=x0.device)"
        mask = self.pick(["None", "None", allowed, self.weight((self.pick([queries, 1]), keys))])
        options = f"is_causal={self.chance(0.5)}, dropout_p={self.pick([0, 0, 0.3])}"
        self.let(f"F.scaled_dot_product_attention({q}.tanh(), {k}, {v}, {mask}, {options})")

    def recurrence(self):
        fresh = (self.number(1, 5), self.number(1, 9), self.pick(plain.LENGTHS))
        x = self.some(lambda shape: len(shape) == 3 and shape[0] <= 8) or self.argument(fresh)
        steps, batch, width = self.shape(x)
        cell, gates = self.pick([("tanh", 1), ("relu", 1), ("lstm", 4), ("gru", 3)])
        hidden, states = self.pick(plain.LENGTHS), 1 + (cell == "lstm")
        rows = gates * hidden
        inputs = [x, self.weight((rows, width), width), self.weight((rows, hidden), hidden)]
        inputs += [self.weight((rows,)), self.weight((rows,))]
        inputs += [self.pick([self.weight, self.state])((batch, hidden)) for _ in range(states)]
        inputs += [self.indices((batch,), steps + 1)] if self.chance(0.4) else []
        name = f"loop{len(self.lines)}"
        self.run(f"{name} = apply(Recurrent({cell!r}, {self.chance(0.3)}), {', '.join(inputs)})")
        for place in self.rng.permutation(1 + states)[: self.number(1, 2)]:
            self.let(f"{name}[{place}]")

    def resizing(self):
        x = self.images()
        size, kernel = tuple(self.numbers(1, 9, 2)), tuple(self.numbers(1, 4, 2))
        mode = self.pick(["nearest", "bilinear", "bicubic"])
        self.let_any(
            f"F.interpolate({x}, {size}, mode={mode!r})",
            f"F.adaptive_{self.pick(['avg', 'max'])}_pool2d({x}, {size})",
            f"F.{self.pick(['avg', 'max'])}_pool2d({x}, {kernel}, stride={self.number(1, 3)}, ceil_mode=True)",
            f"F.pad({x}, {self.numbers(-1, 2, 4)}, {self.pick(['constant', 'reflect', 'replicate', 'circular'])!r})",
        )

    def scoring(self):
        x = self.with_axes(2)
        shape = self.shape(x)
        same, labels = self.some(lambda each: each == shape), self.indices((shape[0], *shape[2:]), shape[1])
        reduction = f"reduction={self.pick(['mean', 'none'])!r}"
        self.let_any(
            f"ln.losses.cross_entropy({x}, {labels}, {reduction})",
            f"ln.losses.{self.pick(['mse', 'huber'])}({x}, {same} * 0.5, {reduction})",
            f"ln.losses.binary_cross_entropy_with_logits({x}, {same}.sigmoid(), {reduction})",
            f"F.embedding({labels}, {self.weight((shape[1], 5))})",
        )

    def inner_gradient(self):
        """A gradient that is differentiated in its turn, and perhaps an update in the middle of the step."""
        words = self.words()
        names = [name for name in (*self.values, *self.program.weights) if name in words]
        if targets := [name for name in names if self.scope[name].requires_grad]:
            target = self.pick(targets)
            slope = self.let(f"ln.grad(ln.sin({self.values[-1]}).sum(), {target}, create_graph=True)")
            if target in self.program.weights and self.shape(slope) == self.shape(target) and self.chance(0.3):
                self.run(f"{target}.assign({target} - 0.01 * {slope})")

    def own_kinds(self):
        kinds = [self.statistic, self.row_norm, self.attention, self.recurrence, self.normalisation] * 2
        return [*kinds, self.softmax, self.resizing, self.scoring, *[self.inner_gradient] * 4]

    def end(self):
        return [*super().end(), *(self.pick(self.values) for _ in range(self.number(0, 3)))]
