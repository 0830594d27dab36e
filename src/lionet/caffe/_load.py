"""`caffe.load`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lionet._array.creation import zeros
from lionet._engine.core.dtypes import Array
from lionet._engine.core.value import Shape
from lionet._host.errors import DataError, LionetError, ShapeError, UnsupportedError
from lionet.caffe._definition import Definition
from lionet.caffe._files import PathLike, as_array, read_definition, read_weights
from lionet.caffe._kinds import KINDS
from lionet.caffe._net import Net
from lionet.caffe._plan import port
from lionet.nn._members import joined
from lionet.nn._port import Port


def load(
    prototxt: PathLike,
    caffemodel: PathLike | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    stages: Sequence[str] = (),
    strict: bool = True,
) -> Net:
    """The network that a prototxt defines. With a caffemodel it has those weights and starts in eval mode; without
    one it starts from its fillers, in training mode.

    `outputs` names the blobs to give, and the layers beyond them are left out. `stages` are those that the layers'
    rules ask for. Unless `strict` is False, the caffemodel must hold the weights of every layer.
    """
    message, strays = read_definition(prototxt)
    with _naming(prototxt):
        definition = Definition(message, _listed(stages), None if outputs is None else _listed(outputs))
        definition.check(strays)
        stored = {
            layer.name: [as_array(blob, f"layer {layer.name!r}") for blob in layer.blobs]
            for layer in message.layer
            if layer.blobs
        }
        declared = definition.phases[False].scores.inputs.values()
        shapes: dict[str, Any] = {name: shape for name, shape, _ in declared if None not in (shape or ())}
        is_sized = len(shapes) == len(declared)
        ports = _ports(definition, shapes if is_sized else None)
    stored |= {} if caffemodel is None else read_weights(caffemodel)

    net = Net(str(prototxt), definition, *ports).eval()
    with _naming(prototxt if caffemodel is None else f"{caffemodel} does not fit {prototxt}"):
        net.load_state_dict(_state(definition, stored, complete=strict and caffemodel is not None), strict=False)
        if is_sized:
            net._set_up([zeros(shape) for shape in shapes.values()], {})
    _warn_of_transforms(prototxt, message, definition)
    return net.train(caffemodel is None)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except LionetError as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else DataError
        raise kind(f"{source}: {error.message}") from None


def _ports(definition: Definition, shapes: dict[str, Shape] | None) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, whose shapes are known if the inputs' are."""
    plan = definition.phases[False].scores
    names = [name for name, _ in plan.results]
    if shapes is None:
        return list(plan.inputs.values()), [port(name, None) for name in names]
    ends = shapes.items(), zip(names, definition.trace(shapes)[1], strict=True)
    is_free = _takes_any_batch(definition, shapes)
    inputs, outputs = ([port(name, (None, *shape[1:]) if is_free else shape) for name, shape in end] for end in ends)
    return inputs, outputs


def _warn_of_transforms(prototxt: PathLike, message: Any, definition: Definition) -> None:
    numbers = {number for phase in definition.phases.values() for _, number in phase.scores.inputs if number >= 0}
    sources = [message.layer[number] for number in sorted(numbers)]
    lines = dict.fromkeys(
        f"{layer.name!r} has {' '.join(str(layer.transform_param).split())}"
        for layer in sources
        if layer.type != "Input" and layer.transform_param.ListFields()
    )
    if lines:
        advice = "transform_param is not applied, so prepare the images as Caffe would, from BGR pixels of 0 to 255:"
        warnings.warn("\n  ".join([f"{prototxt}: {advice}", *lines]), stacklevel=3)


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
        kind = KINDS[step.layer.type](step.layer, False)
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
