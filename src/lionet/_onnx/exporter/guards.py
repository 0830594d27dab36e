"""Recording the guards and conversions by which a network's code depends on symbolic lengths."""

import dis
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import NamedTuple

from lionet._engine.core.context import context
from lionet._engine.core.symbolic import Atom, Guard, Symbolic
from lionet._host.errors import ArgumentError, BoundsError, ShapeError

_MAX_GUARDS = 500  # in one trace
_PRINTING = re.compile(r"\s*(print|[\w.]+\.(debug|info|warn|warning))\(")


class SpecializationRequired(BaseException):
    """The network depends on some lengths in a way that a model cannot follow. Its `except Exception` misses this."""

    def __init__(self, reason: str, numbers: Iterable[object]) -> None:
        super().__init__(reason)
        self.inputs = {atom for number in numbers if isinstance(number, Symbolic) for atom in number.inputs}


class CallSite(NamedTuple):
    """A line of the user's code, and the function of Lionet's that was running for it, if any."""

    file: str
    line: int
    function: str
    layer: str

    @staticmethod
    def of(innermost: FrameType) -> "CallSite":
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        depth = next((depth for depth, frame in enumerate(frames) if _is_user_frame(frame)), len(frames) - 1)
        names = [frame.f_code.co_qualname.partition(".<")[0] for frame in frames[:depth] if _is_lionet_frame(frame)]
        function = next((name for name in names if not re.search(r"\b_", name)), "".join(names[:1]))
        return CallSite(frames[depth].f_code.co_filename, frames[depth].f_lineno, function, context.scope)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        within = f"in {self.function}, called " if self.function else ""
        within = f"in the layer {self.layer}, {within}" if self.layer else within
        return f"{within}at {self.file}:{self.line}\n  {self.source}".rstrip()


class Decision(NamedTuple):
    guard: Guard
    outcome: bool
    place: CallSite

    def as_branch(self) -> SpecializationRequired:
        return SpecializationRequired(f"the network branches on its length {self.place}", [self.guard.test])

    def is_check(self, error: BaseException) -> bool:
        """Whether `error`, which followed this decision, is the refusal of a length by the code that compared it.

        Any other error may come of lengths being symbolic, and so does not show that the network would fail.
        """
        if self.place.function:
            return isinstance(error, ShapeError | BoundsError | ArgumentError)
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        if last is None or not _is_user_frame(last.tb_frame):
            return False
        return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


class GuardRecorder:
    """The observer of one trace. Its first guards get the `forced` outcomes, and the others the example's."""

    def __init__(self, forced: Sequence[bool] = ()) -> None:
        self.is_open = True
        self.is_translating = False  # rules ask whether lengths are always equal
        self.atoms: dict[object, Atom] = {}
        self.decisions: list[Decision] = []
        self.escape: SpecializationRequired | None = None  # kept, since code may swallow the exception
        self.text: SpecializationRequired | None = None  # does not end the trace, since it may be an error's message
        self._forced = forced
        self._outcomes: dict[object, bool] = {}

    def decide(self, guard: Guard, frame: FrameType) -> bool:
        if self.is_translating:
            if guard.is_equality:
                return False
            raise SpecializationRequired("ONNX needs that size to be fixed here", [guard.test])
        key = (guard.test.key, guard.is_equality)
        if key not in self._outcomes:
            position = len(self.decisions)
            self._outcomes[key] = self._forced[position] if position < len(self._forced) else guard.holds({})
            self.decisions.append(Decision(guard, self._outcomes[key], CallSite.of(frame)))
            if position > _MAX_GUARDS:
                self.escape = self.decisions[-1].as_branch()
                raise self.escape
        return self._outcomes[key]

    def converted(self, number: Symbolic, kind: str, frame: FrameType) -> None:
        if kind != "number" and _is_lionet_frame(frame):  # for its caches and messages
            return
        if self.is_translating:
            raise SpecializationRequired("its settings change with that size", [number])
        place = CallSite.of(frame)
        if kind != "text":
            use = "as a key" if kind == "hash" else "as a plain number (by a Python loop, int(), float() or NumPy)"
            self.escape = self.escape or SpecializationRequired(f"its length is used {use} {place}", [number])
            raise self.escape
        if not _PRINTING.match(place.source):
            self.text = self.text or SpecializationRequired(f"its length is used as text {place}", [number])


def _package(namespace: Mapping[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _is_lionet_frame(frame: FrameType) -> bool:
    return _package(frame.f_globals) == "lionet"


def _is_user_frame(frame: FrameType) -> bool:
    return is_user_module(frame.f_globals)


def is_user_module(namespace: Mapping[str, object]) -> bool:
    return _package(namespace) not in ("lionet", "numpy") and _package(namespace) not in sys.stdlib_module_names
