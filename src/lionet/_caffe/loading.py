"""`caffe.load`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lionet._array.creation import zeros
from lionet._caffe.definition import Definition
from lionet._caffe.files import PathLike, UnknownField, as_array, read_definition, read_weights
from lionet._caffe.net import Net
from lionet._caffe.phases import BlobVersion, NetState, port
from lionet._caffe.registry import LAYER_TYPES
from lionet._caffe.transform import TRANSFORMING, DataTransformer, transform_of
from lionet._engine.core import Array, Shape
from lionet._host.errors import DataError, LionetError, ShapeError, UnsupportedError
from lionet._layers.members import initialize_now, joined
from lionet._layers.ports import Port


def load(
    prototxt: PathLike,
    caffemodel: PathLike | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    stages: Sequence[str] = (),
    strict: bool = True,
    transform: bool = True,
) -> Net:
    """The network that a prototxt defines. With a caffemodel it has those weights and starts in eval mode; without
    one it starts from its fillers, in training mode.

    `outputs` names the blobs to give, and the layers beyond them are left out. `stages` are those that the layers'
    rules ask for. Unless `strict` is False, the caffemodel must hold the weights of every layer. Unless
    `transform` is False, the net applies its data layers' `transform_param`, and so takes pixels from 0 to 255.
    """
    states = [NetState(tuple(_listed(stages)))] * 2
    caffemodels = [] if caffemodel is None else [caffemodel]
    net = build(prototxt, caffemodels, states, outputs=outputs, strict=strict, transform=transform)
    return net.train(caffemodel is None)


def build(
    prototxt: PathLike,
    caffemodels: Sequence[PathLike],
    states: Sequence[NetState],
    *,
    outputs: str | Sequence[str] | None = None,
    strict: bool,
    transform: bool,
) -> Net:
    """A net in eval mode. `states` are those of testing and of training, and later caffemodels override earlier."""
    message, unknown_fields = read_definition(prototxt)
    with _file_errors(prototxt):
        definition = Definition(message, states, None if outputs is None else _listed(outputs))
        definition.check(unknown_fields)
        folder = Path(prototxt).expanduser().parent
        transforms = _transforms(message, definition, unknown_fields, folder) if transform else {}
        stored = {
            layer.name: [as_array(blob, f"layer {layer.name!r}") for blob in layer.blobs]
            for layer in message.layer
            if layer.blobs
        }
        declared = definition.phases[False].scores.inputs.values()
        shapes: dict[str, Any] = {name: shape for name, shape, _ in declared if None not in (shape or ())}
        is_sized = len(shapes) == len(declared)
        ports = _ports(definition, shapes if is_sized else None)
    for caffemodel in caffemodels:
        stored |= read_weights(caffemodel)

    net = Net(str(prototxt), definition, transforms, *ports, is_pretrained=bool(caffemodels)).eval()
    with _file_errors(f"{', '.join(map(str, caffemodels))} does not fit {prototxt}" if caffemodels else prototxt):
        net.load_state_dict(_state(definition, stored, complete=strict and bool(caffemodels)), strict=False)
        if is_sized:
            initialize_now(net, *map(zeros, shapes.values()))
    return net


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@contextmanager
def _file_errors(source: object) -> Iterator[None]:
    try:
        yield
    except LionetError as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else DataError
        raise kind(f"{source}: {error.message}") from None


def _ports(definition: Definition, shapes: dict[str, Shape] | None) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, whose shapes are known if the inputs' are."""
    subnet = definition.phases[False].scores
    names = [name for name, _ in subnet.results]
    if shapes is None:
        return list(subnet.inputs.values()), [port(name, None) for name in names]
    ends = shapes.items(), zip(names, definition.trace(shapes)[1], strict=True)
    is_free = _takes_any_batch(definition, shapes)
    inputs, outputs = ([port(name, (None, *shape[1:]) if is_free else shape) for name, shape in end] for end in ends)
    return inputs, outputs


def _transforms(
    message: Any, definition: Definition, unknown_fields: list[UnknownField], folder: Path
) -> dict[BlobVersion, DataTransformer]:
    """For the images, the first top, of each data layer that is needed."""
    subnets = [subnet for phase in definition.phases.values() for subnet in (phase.scores, phase.loss)]
    sources = {blob: message.layer[blob[1]] for subnet in subnets for blob in subnet.inputs if blob[1] >= 0}
    images = {blob: layer for blob, layer in sources.items() if layer.type in TRANSFORMING and blob[0] == layer.top[0]}
    numbers = {number for _, number in images}
    if unknown := [
        str(field) for field in unknown_fields if field.layer in numbers and "transform_param" in field.enclosing
    ]:
        remedy = "To prepare the images yourself, load it with transform=False."
        raise UnsupportedError("\n  ".join(["its transform_param needs what Lionet does not have:", *unknown, remedy]))
    return {blob: found for blob, layer in images.items() if (found := transform_of(layer, folder))}


def _takes_any_batch(definition: Definition, shapes: dict[str, Shape]) -> bool:
    """Whether each output has a row for each sample. A Reshape layer may have the batch's size written into it."""
    batches = {shape[:1] for shape in shapes.values()}
    if len(batches) > 1 or () in batches:
        return False
    other = 3 if batches == {(2,)} else 2
    try:
        _, outputs = definition.trace({name: (other, *shape[1:]) for name, shape in shapes.items()})
    except ShapeError:
        return False
    return all(shape[:1] == (other,) for shape in outputs)


def _state(definition: Definition, stored: dict[str, list[Array]], complete: bool) -> dict[str, Array]:
    state: dict[str, Array] = {}
    missing = {}
    for step in definition.steps():
        kind = LAYER_TYPES[step.layer.type](step.layer, False)
        names, arrays = kind.blob_names(), stored.get(step.layer.name)
        if names and arrays is None:
            missing[step.layer.name] = True
        elif arrays is not None:
            if len(arrays) != len(names):
                raise DataError(f"{step} has {len(names)} blobs, but {len(arrays)} are stored for it")
            state.update(zip((joined(step.layer.name, name) for name in names), kind.from_file(arrays), strict=True))
    if missing and complete:
        raise DataError(
            f"it has no weights for {', '.join(missing)}. With strict=False, such layers start from their fillers."
        )
    return state
