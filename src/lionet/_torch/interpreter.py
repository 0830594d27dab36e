"""Running an FX graph of ATen operators on Lionet's tensors, eagerly or under capture.

The graph must be functional, and each node must have its example value in `meta["val"]`, as in the graphs of
AOTAutograd and `torch.export`. A node may also have `meta["scope"]`, the name of its layer, and `meta["no_grad"]`.
A target that is no ATen operator, such as `operator.mul` on sizes, is called as it is. Checks, and
targets that are marked `has_effects`, run even if nothing uses their results.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

import lionet._torch.operators  # noqa: F401  (fills the table)
from lionet._array.operands import cast
from lionet._engine.core import Device, DType, Tensor
from lionet._engine.core.constants import from_value
from lionet._engine.core.context import changed, context
from lionet._host.errors import LionetError, UnsupportedError
from lionet._layers.members import joined
from lionet._torch.operators.registry import CONVERTERS, Operator
from lionet._torch.tensors import DTYPES, copied_value, missing_type

_IGNORED_KEYWORDS = ("layout", "pin_memory", "memory_format", "non_blocking", "generator")
_DEVICE = object()  # stands for the device of a run


class _Step(NamedTuple):
    node: fx.Node
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    dtype: DType | None  # of the result, if that is a tensor
    last_uses: list[fx.Node]


class Interpreter:
    """Computes `outputs`, or else the graph's own, from its placeholders. Nodes that they do not need are skipped."""

    failed_node: fx.Node  # at which the last error arose

    def __init__(self, graph: fx.Graph, outputs: Sequence[Any] | None = None) -> None:
        self._placeholders = placeholders_of(graph)
        self._outputs = tree_leaves(graph.output_node().args) if outputs is None else outputs
        effects = filter(_has_effects, graph.nodes) if outputs is None else ()
        nodes = needed_nodes(graph, [*self._outputs, *effects])
        if missing := sorted({reason for node in nodes if (reason := unsupported(node))}):
            raise UnsupportedError(f"the model needs what Lionet lacks: {', '.join(missing)}")

        last_user = {used: node for node in nodes for used in node.all_input_nodes if used not in self._outputs}
        self._steps = [
            _step(node, [used for used in node.all_input_nodes if last_user.get(used) is node])
            for node in nodes
            if node.op != "placeholder"
        ]

    def __call__(self, inputs: Sequence[Any], device: Device) -> list[Any]:
        """`inputs` has a tensor or a number for each placeholder. New tensors are made on `device`."""
        values = dict(zip(self._placeholders, inputs, strict=True))
        scope, taping = context.scope, context.taping
        with changed(scope=scope, taping=taping, autocast=None):  # the graph has its own casts
            for step in self._steps:
                meta = step.node.meta
                context.scope = joined(scope, meta["scope"]) if meta.get("scope") else scope
                context.taping = taping and not meta.get("no_grad")
                try:
                    values[step.node] = _run(step, values, device)
                except LionetError as error:
                    self.failed_node = step.node
                    place = f" of {meta['scope']}" if meta.get("scope") else ""
                    error.message += f" (in {_name(step.node)}{place})"
                    raise
                for node in step.last_uses:
                    del values[node]
        results = fx.map_arg(self._outputs, values.__getitem__)
        return [each.copy() if isinstance(each, Tensor) else each for each in results]  # a handle of its own


def _run(step: _Step, values: dict[fx.Node, Any], device: Device) -> Any:
    args, kwargs = fx.map_arg((step.args, step.kwargs), values.__getitem__)
    result = step.function(*args, **{name: device if each is _DEVICE else each for name, each in kwargs.items()})
    if step.dtype is None or result is None:
        return result
    result = cast(result, step.dtype)
    return result.detach() if result.requires_grad and not context.taping else result


def placeholders_of(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def needed_nodes(graph: fx.Graph, outputs: Iterable[Any], stop: Iterable[fx.Node] = ()) -> list[fx.Node]:
    """Those that `outputs` depend on, in order. The inputs of the nodes in `stop` do not count."""
    needed, stop = {each for each in outputs if isinstance(each, fx.Node)}, set(stop)
    for node in reversed(graph.nodes):
        if node in needed and node not in stop:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed]


def _is_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OperatorBase)


def _has_effects(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return not schema.returns if schema else hasattr(node.target, "has_effects")


def _name(node: fx.Node) -> str:
    name = str(node.target) if _is_operator(node.target) else getattr(node.target, "__name__", node.name)
    return name.removesuffix(".default")


def unsupported(node: fx.Node) -> str | None:
    """What Lionet lacks to compute a node, if anything."""
    if node.op in ("call_method", "call_module") or (_is_operator(node.target) and node.target not in CONVERTERS):
        return _name(node)
    for example in tree_leaves(node.meta.get("val")):
        if isinstance(example, torch.Tensor) and (missing := missing_type(example)):
            return missing
    if any(isinstance(each, complex) for each in tree_leaves((node.args, node.kwargs))):
        return "complex numbers"
    if node.kwargs.get("generator") is not None:
        return f"{_name(node)} with a generator of its own"
    if node.target is torch.ops.aten.as_strided.default:
        x = node.args[0].meta["val"]
        if not x.is_contiguous() or x.storage_offset():
            return "aten.as_strided of a view"
    return None


def _step(node: fx.Node, last_uses: list[fx.Node]) -> _Step:
    example = node.meta.get("val")
    dtype = DTYPES[example.dtype] if isinstance(example, torch.Tensor) else None
    if node.op == "get_attr":
        tensor = operator.attrgetter(node.target)(node.graph.owning_module)
        return _Step(node, _constant, [tensor], {"device": _DEVICE}, dtype, last_uses)
    if node.target in CONVERTERS:
        return _Step(
            node, CONVERTERS[node.target], *_bound(node.target, node.args, node.kwargs, dtype), dtype, last_uses
        )
    function = _item if node.target is operator.getitem else node.target
    return _Step(node, function, node.args, node.kwargs, dtype, last_uses)


def _constant(tensor: torch.Tensor, device: Device) -> Tensor:
    return from_value(copied_value(tensor, device))


def _item(results: Sequence[Any], index: int) -> Any:
    if index >= len(results):
        raise UnsupportedError("a result that only PyTorch's own kernels use is needed")
    return results[index]() if callable(results[index]) else results[index]


def _bound(op: Operator, args: Sequence[Any], kwargs: dict[str, Any], dtype: DType | None) -> tuple[Any, Any]:
    """The arguments as a converter takes them."""
    positional, keywords = [], {}
    for place, argument in enumerate(op._schema.arguments):
        given = args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        given = DTYPES.get(given) if isinstance(given, torch.dtype) else given
        if not argument.kwarg_only:
            positional.append(given)
        elif argument.name not in _IGNORED_KEYWORDS:
            keywords[argument.name] = {"dtype": dtype, "device": _DEVICE}.get(argument.name, given)
    return positional, keywords
