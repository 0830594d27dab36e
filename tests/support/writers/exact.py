"""Programs that mix all types, and NaN and infinity, and must still agree to the last bit.

Their numbers are small and whole, so that no order of summing rounds. What does round, such as a softmax or a
gradient, is returned as it is, and nothing is computed from it.
"""

import functools

import numpy as np
from support.writers.odd import OddWriter

import lionet as ln
from lionet._engine.core import dtypes

UNARY = (
    *(f"ln.{name}({{}})" for name in ("abs", "negative", "sign", "relu", "square", "isnan", "isinf", "isfinite")),
    *(f"ln.{name}({{}} / 2)" for name in ("floor", "ceil", "trunc", "round")),
    *("ln.logical_not({})", "ln.bitwise_invert({})", "ln.nan_to_num({}, 1, 2, -3)", "ln.clip({}, 0, 2)"),
    *(f"ln.astype({{}}, ln.{dtype})" for dtype in dtypes.ALL * 2),
)
BINARY = (
    *(f"ln.{name}({{}}, {{}})" for name in ("add", "subtract", "multiply", "maximum", "minimum") * 3),
    *(f"ln.{name}({{}}, {{}})" for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")),
    *(f"ln.{name}({{}}, {{}})" for name in ("logical_and", "logical_or", "logical_xor", "isclose", "remainder")),
    *(f"ln.bitwise_{name}({{0}}.astype(ln.int32), {{1}}.astype(ln.uint8))" for name in ("and", "or", "xor")),
    *(f"ln.bitwise_{name}_shift({{0}}.astype(ln.int64), {{1}}.astype(ln.int32))" for name in ("left", "right")),
    *("ln.floor_divide({0}, abs({1}))", "ln.divide({0}, abs({1})).round()"),  # -0.0 and 0.0 are taken as equal
    *("ln.pow({0}.astype(ln.int32), {1}.astype(ln.int32) % 4)", "ln.where({0} > 0, {1}, {0})", "ln.where({1}, {0}, 2)"),
)
ROUNDING = (
    *("ln.mean({0}, {1})", "ln.var({0}, {1})", "ln.softmax({0}, {1})", "ln.log_softmax({0}, {1})"),
    *("ln.logsumexp({0}, {1})", "ln.vector_norm({0}, {1})", "F.layer_norm({0}, eps=0.1)", "F.gelu({0})"),
    *("F.batch_norm({0}, None, None, training=True, eps=0.1)", "F.group_norm({0}, 1, eps=0.1)", "F.avg_pool2d({0}, 2)"),
    *("F.local_response_norm({0}, 3)", "F.scaled_dot_product_attention({0} / 8, {0} / 8, {0})"),
    *(f"ln.{name}({{0}})" for name in ("tanh", "sigmoid", "exp", "log", "log1p", "sqrt", "erf", "sin", "atan")),
)
CARRIES = ("(h @ w + e) % 5", "ln.maximum(h, e)", "c", "h", "e", "ln.flip(c) * b % 3", "ln.where(e > 0, h, c)")
OUTPUTS = ("h", "e", "b", "(h * c).sum()", "(c > e).T", "ln.concat([h[None], e[None]])", "h.astype(ln.int32)")


def whole_numbers(rng, shape, *, specials):
    array = np.asarray(rng.integers(-3, 4, shape), np.float32)
    if specials and array.size > 1:
        array.flat[rng.integers(array.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf, 0], 2)
    return array


class ExactWriter(OddWriter):
    unary, binary, carries, outputs = UNARY, BINARY, CARRIES, OUTPUTS

    def __init__(self, seed):
        super().__init__(seed)
        self.has_specials = self.chance(0.4)
        self.program.draw = functools.partial(whole_numbers, specials=self.has_specials)
        self.favourite = self.pick(dtypes.ALL)
        self.rounded = []  # the names of the results that need not be exact

    def declare(self, name, array):
        types = dtypes.FLOATS if name in self.program.weights else dtypes.ALL
        self.program.types[name] = self.favourite if self.favourite in types and self.chance(0.6) else self.pick(types)
        super().declare(name, array)

    def initial(self, shape, scale):
        return whole_numbers(self.rng, shape, specials=False)

    def tamed(self, name, greatest):
        return f"{name} % 7"

    def reduction(self):
        x = self.with_axes()
        axis, axes, keeps = self.axis(x), self.axes(x), f"keepdims={self.chance(0.5)}"
        self.let_any(
            *(f"ln.{name}({x}, {axes}, {keeps})" for name in ("sum", "max", "min", "any", "all", "count_nonzero")),
            *(f"ln.{name}({x}, {self.pick([axis, None])}, {keeps})" for name in ("argmax", "argmin")),
            *(f"{x} - ln.{name}({x}, {axes}, keepdims=True)" for name in ("sum", "max")),
            *(f"ln.{name}({x}, {axis})" for name in ("cumsum", "sort", "argsort")),
            f"ln.prod(ln.sign({x}), {axes}, {keeps})",
            f"ln.topk({x}, 1, {axis})[{self.number(0, 1)}]",
        )

    def product(self):
        x = self.with_axes()
        depth = self.shape(x)[-1]
        other = self.some(lambda shape: len(shape) == 2 and shape[1] == depth and shape[0] <= 70)
        right = f"{other}.T" if other and self.chance(0.5) else self.weight((depth, self.pick(self.lengths)))
        self.let(f"{x} @ {right}{self.pick(['', f'.astype({x}.dtype)'])}")

    def float_images(self):
        return self.let(f"ln.nan_to_num({self.images()}, 1, 2, 3).astype(ln.{self.pick(dtypes.FLOATS)})")

    def convolution(self):
        """Winograd's algorithm rounds."""
        x = self.float_images()
        _, channels, *image = self.shape(x)
        window, groups = self.window(image, 3, dilate=True), self.pick([1, 1, channels])
        weight = self.weight((groups * self.number(1, 4), channels // groups, *window.size))
        self.let(f"(conv.Conv({window}, {groups})({x}, {weight}.astype({x}.dtype))).round()")

    transposed_convolution = convolution

    def pooling(self):
        x = self.images()
        self.let(f"pool.MaxPool({self.window(self.shape(x)[2:], 3, dilate=False)})({x} * 1.0)")

    def stateful(self):
        x = self.some()
        shape = self.shape(x)
        first, second = self.state(shape), self.state(shape)
        self.let(f"ln.maximum({x}, {first}.T.T)")
        lines = [
            f"{first}.assign({x}.detach())",
            f"{first}.assign(({first} + {x}.detach()) % 5)",
            f"held = {first}.detach(); {first}.assign({second}); {second}.assign(held)",
            f"{first}.assign(ln.flip({first}))",
            f"{first}[{first} > 1] = 1",
            f"{first}[{self.region(shape) or '...'}] = 1",
        ]
        self.run(self.pick(lines))
        self.let(f"{self.pick([first, second])}.copy()")

    def rounding(self):
        x, name = self.with_axes(), f"r{len(self.lines)}"
        self.run(f"{name} = {self.pick(ROUNDING).format(x, self.axis(x))}")
        self.rounded.append(name)

    def own_kinds(self):
        return [self.rounding] * 4 + [self.reduction] * 2

    def end(self):
        ends, words = self.loose_ends(), self.words()
        taped = [name for name in ends if self.scope[name].requires_grad]
        weights = [name for name in self.program.weights if name in words]
        if taped and weights:
            loss = " + ".join(f"({name}.astype(ln.float32) * {place}).sum()" for place, name in enumerate(taped, 1))
            self.run(f"grads = ln.grad({loss}, [{', '.join(weights)}])")
            self.rounded += [f"grads[{place}]" for place in range(len(weights))]
        has_halves = any(isinstance(x, ln.Tensor) and x.dtype in dtypes.HALVES for x in self.scope.values())
        self.program.tolerances = [3e-2 if has_halves else 1e-4] * len(self.rounded)
        return [*self.rounded, *ends, self.pick([*self.values, *self.program.state])]
