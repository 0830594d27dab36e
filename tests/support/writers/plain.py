"""Programs like the steps that people train with: smooth functions of one type, and many convolutions."""

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import lionet as ln
from lionet._engine.core.dispatch import apply
from lionet._engine.ops import conv, matmul, norms, pool
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.scan import scan
from lionet._engine.ops.window import Window

LENGTHS = (1, 2, 3, 4, 5, 7, 8, 16, 19, 33)
MOST_ELEMENTS = 40_000
POISON = 201
NAMES = {"ln": ln, "F": ln.nn.functional, "conv": conv, "matmul": matmul, "norms": norms, "pool": pool}
NAMES |= {"apply": apply, "scan": scan, "Fused": Fused, "Recurrent": Recurrent, "Window": Window}
NAMES["halved_gradient"] = ln.custom_grad(lambda x: (x.tanh(), lambda dy: dy * 0.5))

UNARY = (
    *("{}.relu()", "{}.tanh()", "{}.sigmoid()", "-{}", "abs({})", "ln.sin({})", "ln.erf({})", "{} * 0.5 + 1"),
    *("({}.square() + 1).log()", "({}.square() + 1).sqrt()", "{}.tanh().exp()", "{}.clip(-0.7, 0.9)", "{}.detach()"),
)
BINARY = (
    *("{0} + {1}", "{0} + {1}", "{0} - {1}", "{0} * {1}.tanh()", "{0} * {1}.sigmoid()", "{0} / ({1}.square() + 1)"),
    *("ln.maximum({0}, {1} - 0.013)", "ln.where({0} > 0.137, {1}, {0})", "({0} + {1}).relu()"),
)


@dataclass
class Program:
    source: str = ""  # defines step(), which takes the arguments and uses the weights and the state as globals
    arguments: dict = field(default_factory=dict)  # shapes by name
    weights: dict = field(default_factory=dict)  # arrays by name
    state: dict = field(default_factory=dict)
    types: dict = field(default_factory=dict)  # of those tensors that do not take the type that the program is run in
    draw: Callable = np.random.Generator.standard_normal  # the elements of an argument, from a generator and a shape
    tolerances: list | None = None  # for the first results, if all the others must be exact
    checks_x0: bool = False  # whether an x0 full of POISON makes an index that is out of range

    def __str__(self):
        shapes = {**self.arguments, **{name: x.shape for name, x in (self.weights | self.state).items()}}
        heads = (f"# {name}: {shape} {self.types.get(name, '')}\n" for name, shape in shapes.items())
        return "".join(heads) + self.source

    def tensor(self, name, array, dtype, device):
        dtype = self.types.get(name, dtype)
        if dtype in (ln.uint8, ln.int32, ln.int64):
            array = np.nan_to_num(array, posinf=1, neginf=1)
        converted = ln.tensor(array, device="reference").astype(dtype)
        return ln.tensor(converted.numpy(), converted.dtype, device, requires_grad=name in self.weights)

    def load(self, device, dtype):
        """The step function, and the tensors that it updates by name."""
        tensors = {name: self.tensor(name, array, dtype, device) for name, array in (self.weights | self.state).items()}
        namespace = NAMES | tensors
        exec(self.source, namespace)
        return namespace["step"], tensors


class PlainWriter:
    """Writes a program line by line, and runs each line to learn the shapes."""

    lengths = LENGTHS
    refusals = ()  # the errors that only mean that a line does not suit its operands, and is left out

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.program = Program()
        self.lines = []
        self.scope = dict(NAMES)
        self.values = []  # the names that later lines may use

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def number(self, low, high):
        return int(self.rng.integers(low, max(low, high) + 1))

    def numbers(self, low, high, count):
        return self.rng.integers(low, max(low, high) + 1, count).tolist()

    def shape(self, name):
        return self.scope[name].shape

    def some(self, fits=lambda shape: True):
        """An earlier value whose shape fits, most often a recent one; None if there is none."""
        names = [name for name in self.values if fits(self.shape(name))]
        return self.pick(names[-2:] if self.chance(0.7) else names) if names else None

    def argument(self, shape):
        name = f"x{len(self.program.arguments)}"
        self.program.arguments[name] = shape
        self.declare(name, self.program.draw(np.random.default_rng(0), shape))
        self.values.append(name)
        return name

    def declare(self, name, array):
        self.scope[name] = self.program.tensor(name, array, ln.float32, "reference")

    def initial(self, shape, scale):
        return np.asarray(self.rng.standard_normal(shape) * scale)

    def stored(self, prefix, arrays, shape, scale):
        """A weight or a piece of state; often one that is used elsewhere too."""
        shared = [name for name, array in arrays.items() if array.shape == shape]
        if shared and self.chance(0.5):
            return self.pick(shared)
        name = f"{prefix}{len(arrays)}"
        arrays[name] = self.initial(shape, scale)
        self.declare(name, arrays[name])
        return name

    def weight(self, shape, fan_in=1):
        return self.stored("w", self.program.weights, tuple(shape), max(fan_in, 1) ** -0.5)

    def state(self, shape):
        return self.stored("s", self.program.state, tuple(shape), 1)

    def run(self, line):
        exec(line, self.scope)
        self.lines.append(line)

    def let(self, expression):
        """Name a new value, unless it is too large."""
        value, name = eval(expression, self.scope), f"v{len(self.lines)}"
        if self.is_welcome(value):
            self.scope[name] = value
            self.lines.append(f"{name} = {expression}")
            self.values.append(name)
        return self.values[-1]

    def is_welcome(self, value):
        return value.size <= MOST_ELEMENTS

    def with_axes(self, least=1):
        return self.some(lambda shape: len(shape) >= least) or self.argument((self.pick(LENGTHS), self.pick(LENGTHS)))

    def images(self):
        shape = (self.number(1, 3), self.pick(LENGTHS), self.number(3, 12), self.number(3, 12))
        return self.some(lambda shape: len(shape) == 4 and 0 < shape[1] <= 64) or self.argument(shape)

    def partner(self, shape):
        """Something that broadcasts to `shape`."""

        def fits(other):
            return len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))

        if self.chance(0.6) and (name := self.some(fits)):
            return name
        return self.weight([1 if self.chance(0.4) else length for length in shape[self.number(0, len(shape)) :]])

    def region(self, shape):
        parts = []
        for length in shape:
            start = self.number(0, length - 1)
            parts.append(
                self.pick([":", ":", ":", "::-1", "::2", f"{start}:", f":{start + 1}", f"{start}::-2", f"{start}"])
            )
        return ", ".join(parts)

    def window(self, image, largest, dilate):
        if self.chance(0.35):
            return Window((3, 3), (self.pick([1, 1, 2]),) * 2, (1, 1), (1, 1))
        axes = []
        for length in image:
            size = self.number(1, min(largest, length))
            dilation = 2 if dilate and 2 * size - 1 <= length and self.chance(0.2) else 1
            axes.append((size, self.pick([1, 1, 2, 3]), self.number(0, size // 2), self.number(0, size // 2), dilation))
        return Window(*zip(*axes, strict=True))

    # The kinds of line

    def elementwise(self):
        for _ in range(self.number(1, 3)):
            x = self.some()
            self.let(
                self.pick(UNARY).format(x)
                if self.chance(0.4)
                else self.pick(BINARY).format(x, self.partner(self.shape(x)))
            )

    def view(self):
        x = self.with_axes()
        shape = self.shape(x)
        size, axis = math.prod(shape), self.number(0, len(shape) - 1)
        divisor = self.pick([d for d in range(1, 40) if size % d == 0])
        choices = [f"{x}.transpose({self.rng.permutation(len(shape)).tolist()})", f"{x}[{self.region(shape)}]"] * 2
        choices += [f"{x}.reshape({divisor}, -1)", f"{x}.flatten({axis})", f"ln.flip({x}, {axis})"]
        if len(shape) < 4:
            choices += [f"ln.expand_dims({x}, {axis})", f"ln.broadcast_to({x}, {(self.number(1, 3), *shape)})"]
        self.let(self.pick(choices))

    def join(self):
        x = self.with_axes()
        shape = self.shape(x)
        axis = self.number(0, len(shape) - 1)
        other = self.some(
            lambda s: len(s) == len(shape) and (s[:axis], s[axis + 1 :]) == (shape[:axis], shape[axis + 1 :])
        )
        widths = [(self.number(0, 1), self.number(0, 2)) for _ in shape]
        joined = [f"ln.concat([{x}, {other}], {axis})", f"ln.concat([{other}.relu(), {x} * 2, {other}], {axis})"]
        self.let(self.pick([*joined, f"ln.pad({x}, {widths})", f"ln.roll({x}, {self.number(1, 3)}, {axis})"]))

    def growth(self):
        """Join a tensor with something made from it."""
        x = self.with_axes()
        self.pick([self.elementwise, self.normalisation, self.softmax, self.lookup, self.product])()
        shape, new = self.shape(x), self.values[-1]
        if len(self.shape(new)) == len(shape):
            differing = [axis for axis, length in enumerate(self.shape(new)) if length != shape[axis]]
            if len(differing) < 2:
                self.let(f"ln.concat([{x}, {new}], {self.pick(differing or range(len(shape)))})")

    def reduction(self):
        x = self.with_axes()
        shape = self.shape(x)
        axes = tuple(sorted(self.rng.permutation(len(shape))[: self.number(1, len(shape))].tolist()))
        kind = self.pick(["sum", "mean", "mean", "max", "min", "var", "logsumexp"])
        scale = f" / {math.prod(shape[axis] for axis in axes)}" if kind == "sum" else ""
        if self.chance(0.4):
            self.let(f"{x} - ln.{kind}({x}, {axes}, keepdims=True){scale}")
        elif self.chance(0.9):
            self.let(f"ln.{kind}({x}, {axes}, keepdims={self.chance(0.5)}){scale}")
        else:
            self.let(f"{x}.cumsum({axes[0]}) / {shape[axes[0]]}")

    def product(self):
        x = self.with_axes()
        shape = self.shape(x)
        depth, width = shape[-1], self.pick([*LENGTHS, min(shape[-1], 64)])
        other = self.some(lambda s: len(s) >= 2 and s[-1] == depth and s[:-2] in ((), shape[:-2]))
        if other and self.chance(0.3):
            self.let(f"{x} @ {other}.mT.tanh() / {depth}")
        elif self.chance(0.5):
            self.let(f"{x} @ {self.weight((depth, width), depth)}")
        else:
            self.let(f"matmul.Linear()({x}, {self.weight((width, depth), depth)}, {self.weight((width,))})")

    def convolution(self):
        x = self.images()
        _, channels, *image = self.shape(x)
        window = self.window(image, self.pick([1, 3, 5]), dilate=True)
        groups = self.pick([1, 1, 1, channels, self.pick([d for d in range(1, channels + 1) if channels % d == 0])])
        outs = self.pick([channels, self.pick(LENGTHS) if groups == 1 else groups * self.number(1, 2)])
        weight = self.weight((outs, channels // groups, *window.size), channels // groups * window.taps)
        op = f"conv.Conv({window}, {groups})"
        y = self.let(
            self.pick([f"{op}({x}, {weight})", f"conv.BiasedConv({op})({x}, {weight}, {self.weight((outs,))})"])
        )
        if self.chance(0.4):
            self.normalisation()
            y = self.values[-1]
        if self.chance(0.5):
            self.let(f"({y} + {x}).relu()" if self.shape(y) == self.shape(x) else f"{y}.relu()")

    def pooling(self):
        x = self.images()
        window = self.window(self.shape(x)[2:], 3, dilate=False)
        counted = self.pick([((0, 0), (0, 0)), (window.before, window.after)])
        self.let(self.pick([f"pool.MaxPool({window})({x})", f"pool.AvgPool({window}, {counted})({x})"]))

    def normalisation(self):
        x = self.with_axes(2)
        channels = self.shape(x)[1:2]
        vectors = f"{self.weight(channels)}, {self.weight(channels)}"
        mean, variance = self.state(channels), self.state(channels)
        if self.chance(0.7):
            y = f"v{len(self.lines)}"
            self.run(f"{y}, mean, variance = apply(norms.BatchNorm(0.1), {x}, {vectors})")
            self.values.append(y)
            self.run(f"{mean}.assign(0.9 * {mean} + 0.1 * mean); {variance}.assign(0.9 * {variance} + 0.1 * variance)")
        elif self.chance(0.6):
            self.let(f"norms.BatchNormInference(0.1)({x}, {vectors}, {mean}, abs({variance}))")
        else:
            self.let(f"norms.LocalResponseNorm({self.number(2, 5)}, 0.3, 0.75, 1.0)({x})")

    def softmax(self):
        x = self.with_axes()
        self.let(f"{x}.{self.pick(['softmax', 'log_softmax'])}({self.number(0, len(self.shape(x)) - 1)})")

    def lookup(self):
        x = self.with_axes()
        shape = self.shape(x)
        axis = self.number(0, len(shape) - 1)
        if self.chance(0.5):
            self.let(f"ln.take({x}, {self.numbers(-shape[axis], shape[axis] - 1, self.number(1, 6))}, {axis})")
        else:  # indices that change from step to step
            self.let(f"ln.take({x}, (x0.flatten()[:5] * 8).astype(ln.int64) % {shape[axis]}, {axis})")

    def write(self):
        x = self.let(f"{self.with_axes()}.copy()") if self.chance(0.8) else self.with_axes()
        if x == "x0":
            return
        shape = self.shape(x)
        key = self.pick([self.region(shape), str(self.numbers(0, shape[0] - 1, 3))])
        value = self.partner(eval(f"{x}[{key}]", self.scope).shape)
        lines = [f"{x}[{key}] = {value}", f"{x}[{key}] += {value}", f"{x} -= {self.partner(shape)}"]
        self.run(self.pick([*lines, f"{x}[{x} > 0.437] = 0.25"]))

    def stateful(self):
        x = self.some()
        shape = self.shape(x)
        first, second = self.state(shape), self.state(shape)
        self.let(f"{x} + {first}")
        lines = [
            f"{first}.assign({x}.detach())",
            f"{first}.assign(0.5 * {first} + 0.5 * {x}.detach())",
            f"held = {first}.detach(); {first}.assign({second}); {second}.assign(held)",
            f"{second}.assign({first}); {first}.assign({first} * 0.5 + 1)",
            f"{first}.assign(ln.flip({first}))",
            f"{first}.assign({first}.T.reshape({shape}))",
            f"{first}.assign(0.5)",
        ]
        if shape:
            lines += [f"{first}[0] = {first}[-1] * 0.5", f"{first}[{self.region(shape)}] *= -1"]
        if self.chance(0.5):
            self.let(f"{first}.T")  # a view that must keep the old elements
        self.run(self.pick(lines))
        self.let(f"{self.values[-2]}.mean() - {self.pick([first, second])}")

    def words(self):
        return re.findall(r"\w+", " ".join(self.lines))

    def loose_ends(self):
        """The last value, and most of those that no line uses."""
        words = self.words()
        unused = [name for name in self.values if words.count(name) <= 1 and self.chance(0.9)]
        return list(dict.fromkeys([self.values[-1], *unused]))

    def summary(self, name):
        return f"ln.sin({name}).{'mean' if self.scope[name].size else 'sum'}()"

    def train(self):
        words = self.words()
        self.run("loss = " + " + ".join(map(self.summary, self.loose_ends())))
        weights = [name for name in self.program.weights if self.chance(0.95 if name in words else 0.1)]
        if not (weights and self.scope["loss"].requires_grad and self.chance(0.85)):
            return
        self.run(f"grads = ln.grad(loss, [{', '.join(weights)}])")
        for place, name in enumerate(weights):
            if self.chance(0.5):
                velocity = self.state(self.shape(name))
                self.run(
                    f"{velocity}.assign(0.1 * {velocity} + grads[{place}]); {name}.assign({name} - 0.1 * {velocity})"
                )
            else:
                self.run(f"{name}.assign({name} - 0.1 * grads[{place}])")
        if self.chance(0.3):
            self.let(f"{self.pick(weights)} * 2")  # read after its update

    def kinds(self, joins):
        """The methods that write lines, each as often as it is to be likely."""
        kinds = [self.elementwise] * 4 + [self.view] * 3 + [self.reduction, self.product, self.stateful] * 2
        kinds += [self.join, self.softmax, self.lookup, self.write, self.normalisation]
        kinds += [self.join, self.growth] * joins
        return kinds + ([self.convolution] * 8 + [self.pooling] * 3 if self.begin() else [])

    def begin(self):
        """Make the first argument, and tell whether it is a batch of images."""
        is_images = self.chance(0.5)
        if is_images:
            self.images()
        else:
            self.argument(tuple(self.pick(self.lengths) for _ in range(self.number(1, 3))))
        return is_images

    def end(self):
        """Write the last lines, and give the names to return."""
        self.train()
        return ["loss", self.values[-1], self.pick([*self.values, *self.program.state, *self.program.weights])]

    def finish(self, length, joins):
        kinds = self.kinds(joins)
        for _ in range(length or self.number(2, 10)):
            with contextlib.suppress(*self.refusals):
                self.pick(kinds)()
        results = self.end()
        lines = [f"def step({', '.join(self.program.arguments)}):", *self.lines, f"return {', '.join(results)},"]
        self.program.source = "\n    ".join(lines) + "\n"
        return self.program
