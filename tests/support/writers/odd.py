"""What the wide and the exact programs share: odd shapes and windows, and every way of rearranging elements."""

import math

import numpy as np
from support.writers.plain import LENGTHS, POISON, PlainWriter

import lionet as ln
from lionet._engine.ops.window import Window

LARGEST = 30  # beyond this a value is tamed before it is used


class OddWriter(PlainWriter):
    """Subclasses give `own_kinds`, and the expressions to draw from: `unary`, `binary`, `carries` and `outputs`."""

    lengths = (*LENGTHS, 1, 1, 2, 70)
    refusals = (ln.ShapeError, ln.DTypeError, ln.BoundsError, ln.ArgumentError, ln.GradientError)

    def tamed(self, name, greatest):
        """An expression for something like a value, but small."""
        raise NotImplementedError

    def let(self, expression):
        name = super().let(expression)
        sizes = np.abs(np.asarray(self.scope[name], np.float64))
        greatest = sizes[np.isfinite(sizes)].max(initial=0)
        if greatest > LARGEST and name.startswith("v"):
            self.run(f"{name} = {self.tamed(name, greatest)}")
        return name

    def let_any(self, *expressions):
        return self.let(self.pick(expressions))

    def small(self):
        return self.some(lambda shape: math.prod(shape) <= 200) or self.argument((self.pick(LENGTHS),))

    def axis(self, x):
        return self.number(-len(self.shape(x)), len(self.shape(x)) - 1)

    def axes(self, x):
        count = len(self.shape(x))
        return self.pick([None, tuple(self.rng.permutation(count)[: self.number(0, count)].tolist()), self.axis(x)])

    def like(self, x):
        return f"dtype={x}.dtype, device={x}.device"

    def indices(self, shape, length):
        """Numbers below `length` that change from step to step."""
        places = f"ln.arange({math.prod(shape)}, device=x0.device).reshape({tuple(shape)})"
        return f"({places} * {self.number(1, 5)} + (x0.ravel()[0] * 8).astype(ln.int64) % 50) % {length}"

    def window(self, image, largest, dilate):
        if self.chance(0.4):
            return super().window(image, largest, dilate)
        axes = []
        for length in image:
            size, dilation = self.number(1, largest + 2), self.pick([1, 1, 2, 3]) if dilate else 1
            most = size + 1 if dilate else size - 1  # a pool's window always has a pixel in it
            before, after = self.number(0, most), self.number(0, most)
            while (size - 1) * dilation >= length + before + after and size > 1:
                size -= 1
            axes.append((size, self.pick([1, 1, 2, 3, 5]), before, after, dilation))
        return Window(*zip(*axes, strict=True))

    # The kinds of line

    def elementwise(self):
        for _ in range(self.number(1, 3)):
            x = self.some()
            self.let(self.pick(self.pick([self.unary, self.binary])).format(x, self.partner(self.shape(x))))

    def rearrangement(self):
        x = self.with_axes()
        shape, axis, other = self.shape(x), self.axis(x), self.axis(x)
        mode, k = self.pick(["constant", "edge", "reflect", "symmetric", "wrap"]), self.number(-2, 2)
        self.let_any(
            f"ln.tile({x}, {self.numbers(1, 2, self.number(1, 3))})",
            f"ln.repeat({x}, {self.pick([2, self.numbers(0, 2, shape[axis])])}, {axis})",
            f"ln.stack([{x}, {self.some(lambda each: each == shape)}], {axis})",
            f"ln.split({x}, [1, 3], {axis})[{self.number(0, 2)}]",
            f"ln.concatenate(ln.split({x}, [1, 2], {axis})[::-1], {axis})",
            f"ln.stack(ln.unstack({x}[:5])[::-1], {axis})",
            f"ln.{self.pick(['tril', 'triu', 'diagonal'])}({x}, {k})",
            f"ln.diag({x}.ravel()[:9], {k})",
            f"ln.{self.pick(['moveaxis', 'swapaxes'])}({x}, {axis}, {other})",
            f"ln.squeeze({x})",
            f"ln.meshgrid({x}.ravel()[:7], {self.some()}.ravel()[:20])[{self.number(0, 1)}]",
            f"ln.broadcast_arrays({self.partner(shape)}, {x})[0]",
            f"ln.pad({x}, {[tuple(self.numbers(0, 2, 2)) for _ in shape]}, {mode!r})",
            f"ln.diff({x}, {self.number(1, 2)}, {axis})",
            f"ln.roll({x}, {k})",
        )

    def views_of_views(self):
        for _ in range(self.number(2, 4)):
            self.view()

    def emptiness(self):
        x = self.with_axes()
        axis = self.number(0, len(self.shape(x)) - 1)
        empty = self.let(f"{x}[{':, ' * axis}1:1]")
        if self.chance(0.7):
            self.pick(self.chosen)()
        joined = f"ln.concat([{empty}, {x}, {empty} * 2], {axis})"
        self.let_any(joined, f"{x} + {empty}.sum({axis}, keepdims=True)", f"{x} + {self.values[-1]}.sum()")

    def windows_of(self):
        """Slices of one tensor, which may overlap, and whose gradients are gathered."""
        x = self.with_axes()
        axis = self.number(0, len(self.shape(x)) - 1)
        length = self.shape(x)[axis]
        width = self.number(1, length // 2)
        terms = [f"{x}[{':, ' * axis}{at}:{at + width}]" for at in self.numbers(0, length - width, self.number(2, 12))]
        terms.insert(self.number(0, len(terms)), self.pick([f"{x}.max({axis}, keepdims=True)", terms[0]]))
        self.let(" + ".join(f"{term} * {self.number(1, 3)}" for term in terms))

    def key(self, x):
        """An index with arrays in it."""
        shape, count = self.shape(x), self.number(0, 4)
        if self.chance(0.2):
            return str((self.rng.random(shape[0]) < 0.5).tolist())
        parts = [
            self.pick([":", "::-1", "0", str(self.numbers(-n, n - 1, count)), self.indices((2, count), n)])
            for n in shape[: self.number(1, len(shape))]
        ]
        return ", ".join(parts)

    def gather(self):
        x = self.with_axes()
        shape, axis = list(self.shape(x)), self.axis(x)
        length, shape[axis] = shape[axis], self.number(1, 4)
        self.let_any(
            *[f"{x}[{self.key(x)}]"] * 2,
            f"ln.take_along_axis({x}, {self.indices(shape, length)}, {axis})",
            f"ln.scatter_add({x}, {axis}, {self.indices(shape, length)}, ln.ones_like({x}).ravel()[0])",
            f"ln.index_add({x}, {axis}, {self.indices((length,), length)}, {x})",
            f"{x} * ln.one_hot({self.indices(shape[:-1], self.shape(x)[-1])}, {self.shape(x)[-1]}, dtype={x}.dtype)",
        )

    def scatter(self):
        x = self.let(f"{self.with_axes()}.copy()")
        if x != "x0":
            key = self.key(x)
            value = self.partner(eval(f"{x}[{key}]", self.scope).shape)
            self.run(f"{x}[{key}] {self.pick(['=', '+='])} {value}")

    def creation(self):
        x = self.with_axes()
        shape = self.shape(x)
        made = self.pick(
            [
                *(f"ln.zeros({shape}, {self.like(x)})", f"ln.ones({shape}, {self.like(x)})"),
                *(f"ln.zeros_like({x})", f"ln.ones_like({x})", f"ln.full_like({x}, 3)"),
                f"ln.full({shape[-1]}, 2, {self.like(x)})",
                f"ln.eye({shape[-1]}, {self.like(x)})[0]",
                f"ln.linspace(0, {shape[-1]}, {shape[-1]}, endpoint=False, {self.like(x)}) % 3",
                f"ln.asarray({self.numbers(0, 3, shape[-1])[:40]}, {self.like(x)})",
                f"ln.random.integers({shape}, low=0, high=4, device=x0.device).astype({x}.dtype)",
                f"ln.random.bernoulli({shape}, device=x0.device).astype({x}.dtype)",
                f"(ln.random.permutation({shape[-1]}, device=x0.device) % 4).astype({x}.dtype)",
            ]
        )
        self.let_any(made, f"{x} + {made}", f"{made} * {x}")

    def contraction(self):
        x, small = self.with_axes(), self.small()
        shape, width = self.shape(x), self.pick([0, *LENGTHS])
        same, depth = self.some(lambda each: each == shape), shape[-1]
        self.let_any(
            f"ln.dot({x}, {self.weight((depth, width), depth)})",
            f"ln.tensordot({x}, {same}, {[list(range(len(shape)))[self.number(0, 1) :]] * 2})"
            if shape[0] < 100
            else f"ln.vecdot({x}, {same})",
            f"ln.vecdot({x}, {same}, axis={self.axis(x)})",
            f"ln.einsum('...i,...i->...', {x}, {same})",
            f"ln.einsum('i...,i...->i', {x}, {same})",
            f"ln.outer({small}, {x}.ravel()[:19])",
            f"ln.trace({x})",
            f"ln.matmul({self.weight((2, *[1] * (len(shape) - 2), width, depth), depth)}, {x}.mT)",
        )

    def transposed_convolution(self):
        x = self.images()
        _, channels, *image = self.shape(x)
        window = self.window(image, 3, dilate=True)
        size = tuple(
            max((length - 1) * stride + window.axes[axis].reach - before - after + self.number(0, stride - 1), 1)
            for axis, (length, stride, before, after) in enumerate(
                zip(image, window.stride, window.before, window.after, strict=True)
            )
        )
        groups = self.pick([1, self.pick([d for d in range(1, channels + 1) if channels % d == 0])])
        weight = self.weight((channels, self.number(1, 5), *window.size), channels // groups * window.taps)
        self.let(f"conv.ConvInputGrad({window}, {groups}, {size})({x}, {weight})")

    def check(self):
        x = self.with_axes()
        self.let(f"{x} + ln.take({x}, (x0.ravel()[:1] == {POISON}).astype(ln.int64) * 10**6, 0)")
        self.program.checks_x0 |= "10**6" in self.lines[-1]

    def scan(self):
        """Its step gives expressions in the carries h and c, the element e and the constants b and w."""
        first, second, output = map(self.pick, (self.carries, self.carries, self.outputs))
        x = self.with_axes()
        shape = self.shape(x)[1:]
        square = self.weight(shape[-1:] * 2, 1 + sum(shape[-1:])) if sum(shape[-1:]) <= 70 else x
        starts = ", ".join(
            self.pick([f"{x}[0]", f"{x}[-1] * 0", f"{self.weight(shape)}.astype({x}.dtype)"]) for _ in range(2)
        )
        constants = f"{self.partner(shape)}.astype({x}.dtype), {square}.astype({x}.dtype)"
        step = f"Fused(lambda h, c, e, b, w: ({first}, {second}, {output}))"
        sequence = f"{x}[{self.pick([':5', '4::-1', ':6:2', ':2'])}]"
        name = f"loop{len(self.lines)}"
        self.run(f"{name} = scan({step}, [{starts}], [{sequence}], [{constants}], reverse={self.chance(0.3)})")
        for part in self.pick([["[1][0]"], ["[0][0]"], ["[0][1]", "[1][0]"], ["[1][0]", "[0][0]", "[0][1]"]]):
            self.let(name + part)

    def kinds(self, joins):
        kinds = [self.elementwise] * 5 + [self.view, self.reduction, self.stateful, self.rearrangement] * 2
        kinds += [self.join, self.lookup, self.write, self.product, self.views_of_views, self.windows_of]
        kinds += [self.gather, self.scatter, self.creation, self.contraction, self.check, self.scan]
        kinds += [self.join, self.growth] * joins
        if self.begin():
            kinds += [self.convolution] * 4 + [self.pooling, self.transposed_convolution] * 2
        self.chosen = kinds + self.own_kinds()
        return [*self.chosen, self.emptiness, self.emptiness]
