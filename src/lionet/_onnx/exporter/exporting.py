"""`onnx.export`."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from lionet._array.operands import as_axis, as_tensor
from lionet._compile import trees
from lionet._engine.core import Array, Graph, Symbol, Tensor
from lionet._engine.core.context import changed, context
from lionet._host.errors import ArgumentError, CaptureError, DTypeError, UnsupportedError
from lionet._host.files import atomic_replace, file_errors, flush_to_disk
from lionet._host.interrupts import uninterrupted
from lionet._layers.members import device_of, uncompiled
from lionet._layers.modes import in_eval_mode
from lionet._onnx.exporter import naming
from lionet._onnx.exporter.builder import type_code
from lionet._onnx.exporter.dynamic_axes import AxisGroup, DynamicAxisSearch, InputAxis
from lionet._onnx.exporter.recording import ExportTarget, lowered
from lionet._onnx.exporter.translation import Translation

EXTERNAL_BYTES = 2_000_000_000  # of weights, from which on they go to a file of their own: protobuf ends at 2 GiB
_PAGE = 1 << 16  # weights start at multiples of this, so that runtimes can map them


def export(
    layer: Callable[..., Any],
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    input_names: str | Sequence[str] | None = None,
    output_names: str | Sequence[str] | None = None,
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `layer` computes in eval mode as an ONNX model.

    `inputs` is an example: a tensor or an array, a tuple or list of arguments, or a dict of keyword arguments.
    The model takes any batch size, and sequences of any length, where the network does. To choose the free axes
    yourself, name them for each input, as in `free_axes={"input": {0: "batch", 2: "height", 3: "width"}}`.
    Autocast is ignored, around the call and inside the layer, so the model computes in the types of its weights.
    The file is written whole or not at all. Weights of 2 GB or more go beside it, with `.data` added to its name.
    """
    if not callable(layer) or not isinstance(path, str | os.PathLike):
        raise DTypeError("export takes a layer, an example of its inputs and a path, in that order")
    if context.recorder is not None:
        raise CaptureError("a layer cannot be exported inside a compiled function")
    if not all(isinstance(text, str) for item in (metadata or {}).items() for text in item):
        raise DTypeError("metadata maps strings to strings")
    target = _target(layer, inputs)
    with in_eval_mode(layer), changed(autocast=None, allows_autocast=False):  # few runtimes have bfloat16 kernels
        first = target.record()
        default = naming.input_names(layer, target.structure, len(target.example))
        ins = naming.chosen(input_names, default, (), "input_names")
        default = naming.output_names(layer, target.result, len(first.graph.outputs))
        outs = naming.chosen(output_names, default, ins, "output_names")
        search = DynamicAxisSearch(target, first, lambda recorded: Translation(recorded, ins, outs))
        names = _default_axes(search, ins) if free_axes is None else _requested_axes(search, ins, free_axes)

    function = uncompiled(layer)
    axis_names = {_length(search, group).key: name for group, name in names.items()}
    model, large = search.translation.finish(getattr(function, "__name__", type(function).__name__), axis_names)
    helper.set_model_props(model, dict(metadata or {}))
    _write(model, large, Path(path).expanduser().resolve())


def model_of(
    graph: Graph,
    input_names: Sequence[str],
    state: Mapping[Symbol, tuple[str, Tensor]],
    output_names: Sequence[str],
    name: str,
) -> onnx.ModelProto:
    """The ModelProto of a recorded graph, at the sizes that it has. `state` has a name and a handle for each."""
    model, large = Translation(lowered(graph, state), input_names, output_names).finish(name, {})
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in large.items())
    return model


def _target(layer: Callable[..., Any], inputs: Any) -> ExportTarget:
    if isinstance(inputs, Mapping):
        ports = [port.name for port in naming.declared(layer, "inputs", len(inputs))]
        arguments = (tuple(inputs[name] for name in ports), {}) if set(ports) == set(inputs) else ((), dict(inputs))
    else:
        arguments = (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {})
    leaves: list[Any] = []
    structure = trees.flatten(arguments, leaves)
    if not leaves:
        raise ArgumentError(
            f"the example must hold tensors or arrays, such as ln.zeros((1, 3, 32, 32)), not {inputs!r}"
        )
    return ExportTarget(layer, structure, [as_tensor(leaf, device_of(layer)) for leaf in leaves])


# Dynamic axes


def _length(search: DynamicAxisSearch, group: AxisGroup) -> Any:
    return list(search.translation.inputs.values())[group[0].input].shape[group[0].axis]


def _default_axes(search: DynamicAxisSearch, inputs: Sequence[str]) -> dict[AxisGroup, str]:
    """Each input's first axis, all axes of those that are not images, and those that an imported model has free."""
    target = search.target
    shapes = [port.shape or () for port in naming.declared(target.layer, "inputs", len(inputs))]
    declared_lengths = {
        InputAxis(place, axis): length for place, shape in enumerate(shapes) for axis, length in enumerate(shape)
    }
    axes = sorted(filter(search.length, search.axes()), key=lambda each: each.axis)
    wanted = [
        axis
        for axis in axes
        if axis.axis == 0 or target.example[axis.input].ndim <= 3 or not isinstance(declared_lengths.get(axis, 0), int)
    ]
    # Another axis is free only if it has to change with one of those, as in a cache of keys.
    peers = [
        axis
        for axis in axes
        if axis not in wanted and any(a.input != axis.input and search.length(a) == search.length(axis) for a in wanted)
    ]
    search.free([(axis,) for axis in (*wanted, *peers)], may_join=True)
    if (groups := [group for group in search.groups if not set(group).isdisjoint(wanted)]) != search.groups:
        search.free(groups, may_join=False)
    for group, reason in search.fixed.items():
        if (axis := next(filter(wanted.__contains__, group), None)) and search.takes_other_lengths(group):
            message = f"axis {axis.axis} of {inputs[axis.input]!r} is fixed at {search.length(axis)}: {reason}"
            warnings.warn(f"in the exported model, {message}", stacklevel=3)

    keys = [_length(search, group).key for group in search.groups]
    batch = getattr(search.translation.batch, "key", None)
    if batch not in keys:
        batch = next((key for key, group in zip(keys, search.groups, strict=True) if group[0].axis == 0), None)
    default = ["batch" if key == batch else "length" for key in keys]
    declared = [declared_lengths.get(group[0]) for group in search.groups]
    stems = [name if isinstance(name, str) else other for name, other in zip(declared, default, strict=True)]
    return dict(zip(search.groups, naming.distinct(stems), strict=True))


def _requested_axes(
    search: DynamicAxisSearch, inputs: list[str], chosen: Mapping[str, Mapping[int, str]]
) -> dict[AxisGroup, str]:
    groups: dict[str, AxisGroup] = {}
    for name, axes in chosen.items():
        if name not in inputs or not isinstance(axes, Mapping):
            raise ArgumentError(
                f"free_axes maps some of the inputs {inputs} to dicts like {{0: 'batch'}}, not {name!r}"
            )
        place = inputs.index(name)
        for axis, label in axes.items():
            named = InputAxis(place, as_axis(axis, search.target.example[place].ndim))
            groups[str(label)] = (*groups.get(str(label), ()), named)
    for label, group in groups.items():
        if len(lengths := {search.length(axis) for axis in group}) > 1:
            raise ArgumentError(f"the axes named {label!r} have different lengths in the example: {sorted(lengths)}")
        if 0 in lengths:
            raise ArgumentError(f"the axis {label!r} is empty in the example; a free axis needs a length of 1 or more")
    search.free(groups.values(), may_join=False)
    for label, group in groups.items():
        if reason := search.fixed.get(group):
            reason = reason if search.takes_other_lengths(group) else "the network takes no other size"
            raise UnsupportedError(f"the axis {label!r} cannot be free: {reason}")
    return {group: label for label, group in groups.items()}


# Writing


def _write(model: onnx.ModelProto, large: dict[str, Array], path: Path) -> None:
    weights = path.with_name(f"{path.name}.data")
    with file_errors("write", path), contextlib.ExitStack() as renames:
        temporary = renames.enter_context(atomic_replace(path))
        if sum(array.nbytes for array in large.values()) < EXTERNAL_BYTES:
            while large:  # one at a time, so that memory holds one copy
                name = next(iter(large))
                model.graph.initializer.append(numpy_helper.from_array(large.pop(name), name))
        else:
            with renames.enter_context(atomic_replace(weights)).open("wb") as file:
                for name, array in large.items():
                    file.seek(-(file.tell() // -_PAGE) * _PAGE)
                    stored = model.graph.initializer.add(name=name, data_type=type_code(array.dtype), dims=array.shape)
                    stored.data_location = stored.EXTERNAL
                    for key, value in (("location", weights.name), ("offset", file.tell()), ("length", array.nbytes)):
                        stored.external_data.add(key=key, value=str(value))
                    file.write(array.tobytes())
                flush_to_disk(file)
        with temporary.open("wb") as file:
            file.write(model.SerializeToString())
            flush_to_disk(file)
        with uninterrupted():
            renames.close()
