"""A definition's two phases: checking them, finding their shapes, and running them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lionet._array import streams
from lionet._caffe import schema
from lionet._caffe.files import UnknownField
from lionet._caffe.fillers import FILLERS
from lionet._caffe.phases import LayerNode, NetPhase, NetState, Subnet, check_arity, unsupported_features
from lionet._caffe.registry import LAYER_TYPES, Blob, LayerType
from lionet._engine.core import Shape, Spec, Tensor, dtypes, get_device
from lionet._engine.core.context import changed, context
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.handles import tensor_of
from lionet._engine.core.recording import Recording
from lionet._host.errors import ArgumentError, DataError, UnsupportedError, prefixed_errors
from lionet._layers.members import joined

_MAX_LISTED = 40  # unsupported features in one message


class BlobRequest(NamedTuple):
    blob: Blob
    step: LayerNode
    place: int  # among the layer's blobs


class Definition:
    """The immutable part of a net: its layers in each phase."""

    def __init__(self, message: Any, states: Sequence[NetState], outputs: list[str] | None) -> None:
        """`states` are those of testing and of training."""
        self._origin = message.SerializeToString(), states, outputs
        phases, errors = [], []
        for training in (False, True):
            try:
                phases.append(NetPhase(message, training, states[training], outputs))
            except (DataError, ArgumentError) as error:  # many files are written for one phase only
                errors.append(error)
        if not phases:
            raise errors[0]
        self.phases = {False: phases[0], True: phases[-1]}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, self._origin  # pickle cannot find the messages' classes, which are made on the fly

    def check(self, unknown_fields: Sequence[UnknownField]) -> None:
        if missing := unsupported_features(self.steps(), unknown_fields):
            more = [f"and {len(missing) - _MAX_LISTED} more"] * (len(missing) > _MAX_LISTED)
            raise UnsupportedError("\n  ".join(["it needs what Lionet does not have:", *missing[:_MAX_LISTED], *more]))
        for step in self.steps():
            check_arity(step)
        for phase in self.phases.values():
            weighted: dict[str, int] = {}
            for step in (*phase.scores.steps, *phase.loss.steps):
                has_blobs = LAYER_TYPES[step.layer.type](step.layer, False).blob_names()
                if has_blobs and weighted.setdefault(step.layer.name, step.number) != step.number:
                    raise DataError(f"two layers with weights are named {step.layer.name!r}")

    def steps(self) -> list[LayerNode]:
        subnets = [subnet for phase in self.phases.values() for subnet in (phase.scores, phase.loss)]
        return list({step.number: step for subnet in subnets for step in subnet.steps}.values())

    def trace(self, shapes: Mapping[str, Shape]) -> tuple[dict[tuple[str, str], BlobRequest], list[Shape]]:
        """The blobs by layer and name, and the shapes of the outputs in testing. Nothing is computed or allocated."""
        recording, wanted = Recording(), dict[tuple[str, str], BlobRequest]()

        def symbol(shape: Shape) -> Tensor:
            check_size("it", shape, dtypes.float32.itemsize)
            return tensor_of(recording.argument(Spec(shape, dtypes.float32), get_device("reference")))

        def placeholders(step: LayerNode, kind: LayerType, bottoms: list[Tensor]) -> dict[str, Tensor]:
            blobs = dict(zip(kind.blob_names(), kind.blobs(*bottoms), strict=False))
            for place, (name, blob) in enumerate(blobs.items()):
                if blob.filler.type not in FILLERS:
                    raise UnsupportedError(f"the filler {blob.filler.type!r} is none of {', '.join(FILLERS)}")
                wanted.setdefault((step.layer.name, name), BlobRequest(blob, step, place))
            return {name: symbol(blob.shape) for name, blob in blobs.items()}

        with changed(recorder=recording, taping=False), streams.own_stream(0):
            for training, phase in reversed(self.phases.items()):
                given = {name: symbol(shape) for name, shape in shapes.items()}
                run(phase.loss, training, given, placeholders, partly=True)
                outputs = run(phase.scores, training, given, placeholders, partly=True)
        return wanted, [output.shape for output in outputs]


def _restored(serialized: bytes, states: Sequence[NetState], outputs: list[str] | None) -> Definition:
    return Definition(schema.SCHEMA["NetParameter"].FromString(serialized), states, outputs)


def run(
    subnet: Subnet,
    training: bool,
    given: Mapping[str, Tensor],
    weights_of: Callable[[LayerNode, LayerType, list[Tensor]], dict[str, Tensor]],
    partly: bool = False,
) -> list[Tensor]:
    """With `partly`, what cannot be reached from the `given` inputs is left out."""
    blobs = {version: given[version[0]] for version in subnet.inputs if version[0] in given}
    last_readers = {version: step for step in subnet.steps for version in step.bottoms if version not in subnet.results}
    for step in subnet.steps:
        if partly and not all(version in blobs for version in step.bottoms):
            continue
        kind, bottoms = LAYER_TYPES[step.layer.type](step.layer, training), [blobs[version] for version in step.bottoms]
        for place, propagates in enumerate(step.layer.propagate_down[: len(bottoms)]):
            bottoms[place] = bottoms[place] if propagates else bottoms[place].detach()
        with prefixed_errors(step), changed(scope=joined(context.scope, step.layer.name)):
            result = kind.run(*bottoms, **weights_of(step, kind, bottoms))
            tops = [result] if isinstance(result, Tensor) else result
            if len(tops) != len(step.tops):
                raise ArgumentError(f"it gives {len(tops)} tops, but names {len(step.tops)}")
        blobs.update(zip(step.tops, tops, strict=True))
        for version in step.bottoms:
            if last_readers.get(version) is step:
                blobs.pop(version, None)
    return [blobs[version] for version in subnet.results if version in blobs]
