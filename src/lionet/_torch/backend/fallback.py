"""What runs in PyTorch: single operators between Lionet's kernels, or else a whole graph."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import free_symbols, statically_known_true
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lionet._array.torch_tensors import torch_array
from lionet._engine.core import Array, Spec, Tensor, apply, dtypes, get_device
from lionet._engine.core.context import context
from lionet._engine.core.timing import KernelTime
from lionet._engine.ops.host import HostAction
from lionet._host.errors import ShapeError
from lionet._torch.backend.geometry import Bindings, Geometry, bound_symbols
from lionet._torch.backend.memory import conformed, is_plain
from lionet._torch.interpreter import placeholders_of, unsupported
from lionet._torch.sizes import SYMBOLIC_NUMBERS
from lionet._torch.tensors import DTYPES, TORCH_DTYPES

_READS_STORAGE = ("as_strided", "auto_functionalized")  # parts of the names of such operators


@dataclass(frozen=True)
class TorchAction(HostAction):
    """It counts as an effect, since it may draw random numbers."""

    label: str
    function: Callable[[Sequence[Array]], tuple[Array, ...]]
    results: tuple[Spec, ...]

    @property
    def name(self) -> str:
        return f"{self.label} in PyTorch"

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return self.results

    def reference(self, *arrays: Array) -> tuple[Array, ...]:
        return self.function(arrays)


class InPyTorch:
    """Takes the place of a node's target, and is called with the bindings and the values of the node's inputs."""

    def __init__(self, node: fx.Node, examples: Mapping[fx.Node, Any]) -> None:
        named = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
        self.__name__ = str(named).removesuffix(".default")
        self._target, self._arguments = node.target, (node.args, node.kwargs)
        self._inputs = {each: examples[each] for each in node.all_input_nodes}
        self._results, self._structure = tree_flatten(examples[node])

    def __call__(self, bindings: Bindings, *values: Any) -> Any:
        known = dict(zip(self._inputs, values, strict=True))
        tensors = {node: x for node, x in known.items() if isinstance(x, Tensor)}
        layouts = {node: bindings.geometry(self._inputs[node]).dense() for node in tensors}
        wanted = {i: bindings.geometry(y) for i, y in enumerate(self._results) if isinstance(y, torch.Tensor)}
        others = {node: x for node, x in known.items() if node not in tensors}

        def compute(arrays: Sequence[Array]) -> tuple[Array, ...]:
            given = others | {node: _as_torch(x, layouts[node]) for node, x in zip(layouts, arrays, strict=True)}
            args, kwargs = fx.map_arg(self._arguments, given.__getitem__)
            results = tree_leaves(self._target(*args, **kwargs))
            return tuple(self._as_array(results[i], each) for i, each in wanted.items()) or (np.zeros(()),)

        specs = tuple(each.spec for each in wanted.values()) or (Spec((), dtypes.bool_),)  # a node needs an output
        action = TorchAction(self.__name__, compute, specs)
        outputs = dict(zip(wanted, apply(action, *tensors.values(), device=get_device("cpu")), strict=False))
        results = [outputs[i] if i in outputs else bindings.number(y) for i, y in enumerate(self._results)]
        return tree_unflatten(results, self._structure)

    def _as_array(self, result: torch.Tensor | None, geometry: Geometry) -> Array:
        if result is None:  # a gradient that was not asked for
            return np.zeros(geometry.spec.shape)
        if result.shape != geometry.shape:
            raise ShapeError(f"{self.__name__} gave shape {tuple(result.shape)}, but its fake kernel {geometry.shape}")
        return torch_array(torch.view_as_real(result.resolve_conj()) if result.is_complex() else result, may_share=True)


def _as_torch(array: Array, geometry: Geometry) -> torch.Tensor:
    """In the layout that PyTorch would have given it, on which an operator may rely."""
    if geometry.dtype.is_complex or min(array.strides, default=0) < 0:
        array = array.copy()
    tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(TORCH_DTYPES[array.dtype])
    return conformed(torch.view_as_complex(tensor) if geometry.dtype.is_complex else tensor, geometry)


def graph_in_pytorch(module: fx.GraphModule) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        started = time.perf_counter()
        results = module.forward(*arguments)
        if context.kernel_times is not None:
            seconds = time.perf_counter() - started
            context.kernel_times.append(KernelTime("a whole graph in PyTorch", "", seconds, 0, 0, 1, fallback=True))
        return results

    untraced: Callable[..., Any] = torch.compiler.disable(run)
    return untraced


def obstacle(module: fx.GraphModule) -> str | None:
    """What keeps Lionet from running a graph, even with single operators in PyTorch."""
    graph = module.graph
    primals = [node.meta.get("val") for node in placeholders_of(graph) if not is_tangent(node)]
    if not all(isinstance(x, (torch.Tensor, int, float, *SYMBOLIC_NUMBERS)) for x in primals):
        return "inputs other than tensors and numbers"
    for node in graph.nodes:
        if reason := _node_obstacle(node):
            return reason
    bound = {name for name, _, _ in bound_symbols(primals)}
    for node in graph.nodes:
        examples = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, (torch.Tensor, *SYMBOLIC_NUMBERS))]
        if not bound.issuperset(map(str, free_symbols(examples))):
            return f"a size or a number that depends on data, from {node.target}"
    results = [node.meta.get("val") for node in graph.output_node().all_input_nodes]
    return None if all(is_plain(y) for y in results if isinstance(y, torch.Tensor)) else "a conjugate view as a result"


def is_tangent(placeholder: fx.Node) -> bool:
    """Whether it is the gradient of an output."""
    return "tangents" in placeholder.name


def _node_obstacle(node: fx.Node) -> str | None:
    for x in tree_leaves(node.meta.get("val")):
        if isinstance(x, torch.Tensor):
            if not x.is_cpu:
                return f"tensors on {x.device.type}, and not on the CPU"
            if x.layout != torch.strided or x.is_nested:
                return "sparse or nested tensors"
            if x.dtype.to_real() not in DTYPES or (node.op == "get_attr" and x.is_complex()):
                return f"tensors of {x.dtype}"
    schema = getattr(node.target, "_schema", None)
    if schema and schema.is_mutable:
        return f"{node.target}, which writes to its input"
    if node.op == "placeholder" and "tangents_token" in node.name:
        return "side effects in its backward pass"
    if node.op == "call_function" and any(name in str(node.target) for name in _READS_STORAGE) and unsupported(node):
        examples = [each.meta.get("val") for each in node.all_input_nodes]
        read = examples[:1] if schema else examples
        if not all(_fills_storage(x) for x in read if isinstance(x, torch.Tensor)):
            return f"{node.target} of a view"
    return None


def _fills_storage(example: torch.Tensor) -> bool:
    return bool(is_non_overlapping_and_dense_or_false(example) and statically_known_true(example.storage_offset() == 0))
