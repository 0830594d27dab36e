"""The recorder under which a compiled function is traced."""

from collections.abc import Sequence

from lionet._engine.core import Array, Device, Spec, Symbol, Value, dtypes
from lionet._engine.core.op import Op
from lionet._engine.core.recording import Recording
from lionet._engine.ops.elementwise import Cast
from lionet._engine.ops.views import View

_TO_FLOAT64 = Cast(dtypes.float64)


class CallRecording(Recording):
    def __init__(self) -> None:
        super().__init__()
        self.exact_leaves: list[int] = []  # the places of the arrays that the graph takes a second time, in float64
        self.rounded: dict[Symbol, tuple[int, Array]] = {}
        self.written_arrays: set[int] = set()  # by id, the handles whose writes are to reach arrays that they stand for
        self._exact: dict[Symbol, Symbol] = {}

    def constant(self, value: Value) -> Symbol:
        """Each use gets a symbol of its own, so that the graph is the same when two numbers happen to be equal."""
        return self.new_constant(value)

    def note_rounding(self, argument: Symbol, place: int, array: Array) -> None:
        """The float32 `argument` stands for a float64 array. A cast back to float64 then gives the array itself."""
        self.rounded[argument] = place, array

    def record(self, op: Op, inputs: Sequence[Symbol], results: Sequence[Spec], device: Device) -> Sequence[Symbol]:
        if self.rounded and op == _TO_FLOAT64 and (exact := self._unrounded(inputs[0])):
            return [exact]
        return super().record(op, inputs, results, device)

    def _unrounded(self, x: Symbol) -> Symbol | None:
        if x in self.rounded and x not in self._exact:
            place, array = self.rounded[x]
            self._exact[x] = self.argument(x.device.upload(array), x.device)
            self.exact_leaves.append(place)
        if x.node and isinstance(x.node.op, View) and (base := self._unrounded(x.node.inputs[0])):
            return super().record(x.node.op, [base], [Spec(x.shape, dtypes.float64)], x.device)[0]
        return self._exact.get(x)
