"""`caffe.load`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lionet._array.creation import zeros
from lionet._engine.core.dtypes import Array
from lionet._engine.core.value import Shape
from lionet._host.errors import DataError, LionetError, ShapeError, UnsupportedError
from lionet.caffe._definition import Definition
from lionet.caffe._files import PathLike, as_array, parse_definition, read_weights
from lionet.caffe._kinds import KINDS
from lionet.caffe._net import Net
from lionet.nn._members import joined


def load(
    prototxt: PathLike,
    caffemodel: PathLike | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    stages: Sequence[str] = (),
    strict: bool = True,
) -> Net:
    """The network that a prototxt defines. With a caffemodel it has those weights, and starts in eval mode.

    `outputs` names the blobs to give, and the layers beyond them are left out. `stages` are those that the layers'
    rules ask for. Unless `strict` is False, the caffemodel must hold the weights of every layer.
    """
    message, strays = parse_definition(prototxt)
    with _naming(prototxt):
        definition = Definition(message, _listed(stages), None if outputs is None else _listed(outputs))
        definition.check(strays)
        stored = {
            layer.name: [as_array(blob, f"layer {layer.name!r}") for blob in layer.blobs]
            for layer in message.layer
            if layer.blobs
        }
        inputs = list(definition.phases[False].scores.inputs.values())
        shapes: dict[str, Any] = {each.name: each.shape for each in inputs if None not in each.shape}
        is_sized = len(shapes) == len(inputs)
        if is_sized and _takes_any_batch(definition, shapes):
            inputs = [each._replace(shape=(None, *each.shape[1:])) for each in inputs]
    stored |= {} if caffemodel is None else read_weights(caffemodel)

    net = Net(definition, inputs).eval()
    with _naming(prototxt if caffemodel is None else f"{caffemodel} does not fit {prototxt}"):
        net.load_state_dict(_state(definition, stored, complete=strict and caffemodel is not None), strict=False)
        if is_sized:
            net._set_up([zeros(shape) for shape in shapes.values()], {})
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


def _takes_any_batch(definition: Definition, shapes: dict[str, Shape]) -> bool:
    """Whether each output has a row for each sample. A Reshape layer may have the batch's size written into it."""
    definition.trace(shapes)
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
