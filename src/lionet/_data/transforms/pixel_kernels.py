"""Machine code for the two passes over an image that Pillow and NumPy make slowly. All sizes are arguments."""

from lionet._engine.core.dtypes import float32, float64, int32, int64, uint8
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Pointer, Register

LANES = 8
PIXEL_LANES = 4  # a pixel is handled as this many channels, and its neighbour overwrites the spare ones


class _Axis:
    """For each output row or column, the first of the `taps` inputs that it mixes, and their weights."""

    def __init__(self, k: IRBuilder, span: Pointer) -> None:
        self.inputs, self.outputs, self.taps = (k.integer_parameter() for _ in range(3))
        self.k, self.span = k, span  # where the region starts, and its length
        self.firsts, self.weights = k.pointer_parameter(int64), k.pointer_parameter(float32)

    def write_weights(self, is_cubic: bool) -> None:
        """A triangle that reaches one input or one output, whichever is wider, or a cubic that reaches two."""
        k = self.k
        start, step = self.span.load(), (self.span + 1).load() / self.outputs.converted("sitofp", float64)
        unit = k.intrinsic("maxnum", step, 1.0)
        support = unit * 2.0 if is_cubic else unit
        for output in k.loop(self.outputs):
            centre = start + (k.index(output).converted("sitofp", float64) + 0.5) * step
            first = k.min(k.max((centre - support + 0.5).converted("fptosi", int64), 0), self.inputs - self.taps)
            (self.firsts + output).store(first)
            weights = self.weights + output * self.taps
            total = k.variable(k.constant(0, IRType.of(float32, 1)))
            for tap in k.loop(self.taps):
                distance = k.intrinsic("fabs", k.index(first + tap).converted("sitofp", float64) + 0.5 - centre)
                exact = _cubic(k, distance / unit) if is_cubic else k.intrinsic("maxnum", support - distance, 0.0)
                weight = exact.converted("fptrunc", float32)
                (weights + tap).store(weight)
                total.set(total.get() + weight)
            for tap in k.loop(self.taps):
                (weights + tap).store((weights + tap).load() / total.get())

    def mix(self, output: Index, source: Pointer, stride: Register, lanes: int) -> Register:
        k = self.k
        first = source + (self.firsts + output).load() * stride
        total = k.variable(k.constant(0, IRType.of(float32, lanes)))
        for tap in k.loop(self.taps):
            values = _as_floats((first + tap * stride).load(lanes))
            total.set(k.fma(values, (self.weights + output * self.taps + tap).load(), total.get()))
        return total.get()


def _cubic(k: IRBuilder, distance: Register) -> Register:
    """Keys's kernel with a = -0.5, as in Pillow. Each of its two pieces is 0 where the distance is clamped."""
    near = k.intrinsic("minnum", distance, 1.0)
    far = k.intrinsic("minnum", k.intrinsic("maxnum", distance, 1.0), 2.0)
    return (near * 1.5 - 2.5) * near * near + 1.0 - (((far - 5.0) * far + 8.0) * far - 4.0) * 0.5


def _as_floats(values: Register) -> Register:
    return values if values.type.is_float else values.converted("zext", int32).converted("sitofp", float32)


def resize(is_cubic: bool) -> str:
    """Mixes rows of bytes into one `line` of floats, and its columns into a row of the target.

    `line` and `target` need `PIXEL_LANES` spare elements at their ends.
    """
    k = IRBuilder()
    source, row_stride, channels = k.pointer_parameter(uint8), k.integer_parameter(), k.integer_parameter()
    target, line, spans = k.pointer_parameter(uint8), k.pointer_parameter(float32), k.pointer_parameter(float64)
    rows, columns = _Axis(k, spans), _Axis(k, spans + 2)
    rows.write_weights(is_cubic)
    columns.write_weights(is_cubic)
    start = columns.firsts.load() * channels
    stop = ((columns.firsts + (columns.outputs - 1)).load() + columns.taps) * channels
    tail = stop - (stop - start) % (2 * LANES)
    for row in k.loop(rows.outputs):
        for lanes, bounds in ((2 * LANES, (start, tail)), (1, (tail, stop))):
            for at in k.loop(*bounds, lanes):
                (line + at).store(rows.mix(row, source + at, row_stride, lanes))
        for column in k.loop(columns.outputs):
            pixel = columns.mix(column, line, channels, PIXEL_LANES)
            if is_cubic:  # it overshoots at edges
                pixel = k.intrinsic("minnum", k.intrinsic("maxnum", pixel, 0.0), 255.0)
            rounded = (pixel + 0.5).converted("fptosi", int32)
            (target + (row * columns.outputs + column) * channels).store(rounded.converted("trunc", uint8))
    return k.text()


def to_planes(is_mirrored: bool) -> str:
    """Rows of at least `LANES` RGB bytes become three planes of `pixel * factor - offset`."""
    k = IRBuilder()
    source, row_stride = k.pointer_parameter(uint8), k.integer_parameter()
    target, height, width = k.pointer_parameter(float32), k.integer_parameter(), k.integer_parameter()
    terms = k.pointer_parameter(float32)
    factors, offsets = ([(terms + (at + channel)).load() for channel in range(3)] for at in (0, 3))
    order = range(LANES)[::-1] if is_mirrored else range(LANES)
    for row in k.loop(height):
        for step in k.loop(0, width, LANES):
            column = k.min(step, width - LANES)  # the last vector overlaps the one before
            lowest = 1 - LANES - column if is_mirrored else column
            pixels = (source + row * row_stride + lowest * 3).load(3 * LANES)
            for channel in range(3):
                values = _as_floats(pixels.shuffled(pixels, [3 * pixel + channel for pixel in order]))
                (target + (height * channel + row) * width + column).store(values * factors[channel] - offsets[channel])
    return k.text()
