"""A Caffe definition as a layer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lionet import nn, random
from lionet._array.creation import tensor, zeros
from lionet._array.operands import as_tensor
from lionet._engine.core import dtypes
from lionet._engine.core.context import changed, context
from lionet._engine.core.device import get_device
from lionet._engine.core.dispatch import MAX_BYTES, check_size
from lionet._engine.core.recording import Recording
from lionet._engine.core.state import Persistent
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.core.value import Shape, Spec
from lionet._host.errors import ArgumentError, LionetError, OutOfMemoryError, ShapeError, UnsupportedError
from lionet.caffe._fillers import FILLERS
from lionet.caffe._kinds import KINDS, Blob, Kind
from lionet.caffe._plan import Input, Phase, Plan, Step
from lionet.nn._members import joined


class Weights(nn.Layer):
    """The tensors of one of the definition's layers."""


class Wanted(NamedTuple):
    blob: Blob
    step: Step
    place: int  # among the layer's blobs


class Definition:
    """What never changes about a net."""

    def __init__(self, testing: Phase, training: Phase) -> None:
        self.phases = {False: testing, True: training}

    def steps(self) -> list[Step]:
        plans = [plan for phase in self.phases.values() for plan in (phase.scores, phase.loss)]
        return list({step.number: step for plan in plans for step in plan.steps}.values())

    def trace(self, shapes: Mapping[str, Shape]) -> tuple[dict[tuple[str, str], Wanted], list[Shape]]:
        """The blobs by layer and name, and the shapes of the outputs in testing. Nothing is computed or allocated."""
        recording, wanted = Recording(), dict[tuple[str, str], Wanted]()

        def symbol(shape: Shape) -> Tensor:
            check_size("it", shape, dtypes.float32.itemsize)
            return Tensor._of(recording.argument(Spec(shape, dtypes.float32), get_device("reference")))

        def stand_ins(step: Step, kind: Kind, bottoms: list[Tensor]) -> dict[str, Tensor]:
            blobs = dict(zip(kind.blob_names(), kind.blobs(*bottoms), strict=False))
            for place, (name, blob) in enumerate(blobs.items()):
                if blob.filler.type not in FILLERS:
                    raise UnsupportedError(f"the filler {blob.filler.type!r} is none of {', '.join(FILLERS)}")
                wanted.setdefault((step.layer.name, name), Wanted(blob, step, place))
            return {name: symbol(blob.shape) for name, blob in blobs.items()}

        with changed(recorder=recording, taping=False), random._own_stream(0):
            for training, phase in reversed(self.phases.items()):
                given = {name: symbol(shape) for name, shape in shapes.items()}
                _run(phase.loss, training, given, stand_ins, partly=True)
                outputs = _run(phase.scores, training, given, stand_ins, partly=True)
        return wanted, [output.shape for output in outputs]


class Net(nn.Layer):
    """Gives the `outputs` from the `inputs`. Given labels too, a definition with loss layers gives its loss."""

    def __init__(self, definition: Definition, inputs: list[Input]) -> None:
        self._definition = definition
        self._layers: dict[str, Weights] = {}
        self.inputs = inputs
        self.outputs = [name for name, _ in definition.phases[False].scores.results]

    def _attributes(self) -> Iterable[tuple[str, object]]:
        others = ((name, item) for name, item in super()._attributes() if name != "_layers")
        return [*self._layers.items(), *others]

    def __getitem__(self, name: str) -> Weights:
        """The tensors of the layer of this name."""
        if name not in self._layers:
            raise ArgumentError(f"no layer {name!r} has weights; these have: {', '.join(self._layers) or 'none yet'}")
        return self._layers[name]

    def _bound(self, inputs: tuple[TensorLike, ...]) -> tuple[Plan, dict[str, Tensor]]:
        phase = self._definition.phases[self.training]
        for plan in (phase.scores, phase.loss):
            if plan.results and len(inputs) == len(plan.inputs):
                return plan, {name: as_tensor(x) for (name, _), x in zip(plan.inputs, inputs, strict=True)}
        ways = [", ".join(name for name, _ in plan.inputs) for plan in (phase.scores, phase.loss) if plan.results]
        raise ArgumentError(f"this net takes ({') or ('.join(ways)}), but got {len(inputs)} inputs")

    def initialize(self, *inputs: TensorLike) -> None:
        given = self._bound(inputs)[1]
        wanted, _ = self._definition.trace({name: x.shape for name, x in given.items()})
        total = sum(Spec(each.blob.shape, dtypes.float32).nbytes for each in wanted.values())
        if total > MAX_BYTES // 2:
            raise OutOfMemoryError(
                f"its weights would take {total / 2**30:,.1f} GiB, over half of this machine's memory"
            )
        rng, device = np.random.default_rng(random._next_seed()), next(iter(given.values())).device
        loaded = self._pending.loaded if self._pending else {}
        layers: dict[str, Weights] = {}
        shared: dict[object, Persistent] = {}
        for (layer, name), (blob, step, place) in wanted.items():
            spec = step.layer.param[place] if place < len(step.layer.param) else None
            key = spec.name if spec and spec.name else (layer, name)
            with _blaming(step):
                if key not in shared:
                    stored = loaded.get(joined(layer, name))
                    if stored is not None and stored.shape != blob.shape:
                        raise ShapeError(f"its {name} needs shape {blob.shape}, but the one loaded has {stored.shape}")
                    if stored is None:
                        value = tensor(FILLERS[blob.filler.type](blob.filler, blob.shape, rng), device=device)
                    else:
                        value = zeros(blob.shape, device=device)  # about to be replaced
                    factors = {"lr_mult": spec.lr_mult, "decay_mult": spec.decay_mult} if spec else {}
                    shared[key] = nn.Parameter(value, **factors) if blob.is_trained else nn.State(value)
                if shared[key].shape != blob.shape:
                    raise ShapeError(f"its {name} has shape {blob.shape}, but shares {key!r} of {shared[key].shape}")
            setattr(layers.setdefault(layer, Weights()), name, shared[key])
        self._layers = layers

    def forward(self, *inputs: TensorLike) -> Tensor | tuple[Tensor, ...]:
        def own(step: Step, kind: Kind, _: list[Tensor]) -> dict[str, Tensor]:
            return {name: getattr(self[step.layer.name], name) for name in kind.blob_names()}

        phase, (plan, given) = self._definition.phases[self.training], self._bound(inputs)
        results = _run(plan, self.training, given, own)
        if plan is phase.loss:
            first, *others = (x.sum() * weight for x, weight in zip(results, phase.loss_weights.values(), strict=True))
            return sum(others, first)
        return results[0] if len(results) == 1 else tuple(results)


def _run(
    plan: Plan,
    training: bool,
    given: Mapping[str, Tensor],
    weights_of: Callable[[Step, Kind, list[Tensor]], dict[str, Tensor]],
    partly: bool = False,
) -> list[Tensor]:
    """With `partly`, what cannot be reached from the `given` inputs is left out."""
    blobs = {version: given[version[0]] for version in plan.inputs if version[0] in given}
    last_readers = {version: step for step in plan.steps for version in step.bottoms if version not in plan.results}
    for step in plan.steps:
        if partly and not all(version in blobs for version in step.bottoms):
            continue
        kind, bottoms = KINDS[step.layer.type](step.layer, training), [blobs[version] for version in step.bottoms]
        for place, propagates in enumerate(step.layer.propagate_down[: len(bottoms)]):
            bottoms[place] = bottoms[place] if propagates else bottoms[place].detach()
        with _blaming(step), changed(scope=joined(context.scope, step.layer.name)):
            result = kind.run(*bottoms, **weights_of(step, kind, bottoms))
            tops = [result] if isinstance(result, Tensor) else result
            if len(tops) != len(step.tops):
                raise ArgumentError(f"it gives {len(tops)} tops, but names {len(step.tops)}")
        blobs.update(zip(step.tops, tops, strict=True))
        for version in step.bottoms:
            if last_readers.get(version) is step:
                blobs.pop(version, None)
    return [blobs[version] for version in plan.results if version in blobs]


@contextmanager
def _blaming(step: Step) -> Iterator[None]:
    try:
        yield
    except LionetError as error:
        error.message = f"{step}: {error.message}"
        raise
