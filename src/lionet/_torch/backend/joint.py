"""AOTAutograd's joint graph, made ready for the interpreter and traced into Lionet's ops."""

import functools
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import must_recompute
from torch.utils._pytree import tree_leaves

from lionet._array import streams
from lionet._engine.core import Device, Graph, Spec, dtypes
from lionet._engine.core.context import changed
from lionet._engine.core.handles import tensor_of
from lionet._engine.core.recording import Recording
from lionet._host.errors import LionetError, OutOfMemoryError
from lionet._torch.backend.fallback import InPyTorch, is_tangent
from lionet._torch.backend.geometry import Bindings
from lionet._torch.backend.rewrites import unflatten_dense_layers
from lionet._torch.interpreter import Interpreter, placeholders_of, unsupported
from lionet._torch.sizes import SYMBOLIC_NUMBERS

aten = torch.ops.aten

_CHECKED_BY_TRACING = (aten._assert_tensor_metadata.default,)


class JointGraph:
    """From the primals and the tangents to the outputs and the gradients. Inference has no tangents or gradients."""

    def __init__(self, module: fx.GraphModule, output_count: int | None) -> None:
        self._module, graph = module, module.graph
        placeholders, results = placeholders_of(graph), tree_leaves(graph.output_node().args)
        self.primals = [node for node in placeholders if not is_tangent(node)]
        self.tangents = [node for node in placeholders if is_tangent(node)]
        self.outputs, self.gradients = results[:output_count], results[len(results[:output_count]) :]
        self.has_checkpoints = any(map(must_recompute, graph.nodes))
        self.mutated = _mutated_primals(graph)
        self.read_by_backward = _read_by_backward(graph, self.tangents)
        self.cast_for_backward = {_base(x.args[0]) for x in self.read_by_backward if x.target is aten._to_copy.default}
        self.examples = {node: _example(module, node) for node in graph.nodes}

        with graph.inserting_before():
            self._bindings = graph.placeholder("bindings")
        unflatten_dense_layers(graph, self._bindings)
        self.bases = {node: _base(node) for node in self.outputs if self.is_tensor(node)}
        computed = [base for base in dict.fromkeys(self.bases.values()) if base.op != "placeholder"]
        self.computed = computed, [node for node in self.gradients if self.is_tensor(node)]  # by each stage
        self._checks = [node for node in graph.nodes if _is_check(node)]
        self._prepare_nodes()
        self._interpreter: Interpreter | None = None

    def is_tensor(self, item: Any) -> bool:
        return isinstance(item, fx.Node) and isinstance(self.examples[item], torch.Tensor)

    def _prepare_nodes(self) -> None:
        for node in self._module.graph.nodes:
            example = self.examples.get(node)
            node.meta["scope"] = _scope(node)
            if isinstance(example, fx.GraphModule):  # a branch of a condition, or the like
                node.op, node.target = (
                    "call_function",
                    functools.partial(operator.attrgetter(node.target), self._module),
                )
            elif node.op == "call_function" and isinstance(example, SYMBOLIC_NUMBERS):
                node.target, node.args, node.kwargs = _Number(example), (self._bindings,), {}
            elif node.op != "call_function" or node.target is operator.getitem:
                if _is_complex(example):
                    del node.meta["val"]
            elif any(_is_complex(self.examples.get(x)) for x in node.all_input_nodes) or unsupported(node):
                self._leave_to_pytorch(node)

    def _leave_to_pytorch(self, node: fx.Node) -> None:
        inputs = node.all_input_nodes
        node.target, node.args, node.kwargs = InPyTorch(node, self.examples), (self._bindings, *inputs), {}
        if any(map(_is_complex, tree_leaves(self.examples[node]))):
            del node.meta["val"]  # which the interpreter would refuse

    def trace(self, bindings: Bindings, inputs: Sequence[Any], device: Device) -> Graph:
        """`inputs` has a `Spec` or a number for each primal and tangent.

        The graph's arguments are the tensors among the primals, a random seed, and the tangents.
        """
        while True:
            results = [*self.computed[0], *self.computed[1], *self._checks]
            interpreter = self._interpreter = self._interpreter or Interpreter(self._module.graph, results)
            try:
                return self._traced(interpreter, bindings, inputs, device)
            except LionetError as error:  # a converter has refused arguments that PyTorch accepts
                failed = interpreter.failed_node
                node = failed.args[0] if failed.target is operator.getitem else failed
                if isinstance(error, OutOfMemoryError) or not hasattr(node.target, "_schema"):
                    raise
                self._leave_to_pytorch(node)
                self._interpreter = None

    def _traced(self, interpreter: Interpreter, bindings: Bindings, inputs: Sequence[Any], device: Device) -> Graph:
        recording, count = Recording(), len(self.primals)
        given = [*inputs[:count], Spec((), dtypes.int64), *inputs[count:]]
        values = [tensor_of(recording.argument(x, device)) if isinstance(x, Spec) else x for x in given]
        seed = values.pop(count)
        with changed(recorder=recording, paused=None, taping=False, scope=""), streams.own_stream(0, seed):
            outputs = interpreter([bindings, *values], device)
            recording.graph.outputs = [recording.read(y) for y in outputs[: sum(map(len, self.computed))]]
        return recording.graph


class _Number:
    """A symbolic number, computed from its expression. Its node may have asked for strides, which Lionet changes."""

    __name__ = "size"

    def __init__(self, example: Any) -> None:
        self._example = example

    def __call__(self, bindings: Bindings) -> Any:
        return bindings.number(self._example)


def _example(module: fx.GraphModule, node: fx.Node) -> Any:
    return operator.attrgetter(node.target)(module) if node.op == "get_attr" else node.meta.get("val")


def _is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.is_complex()


def _is_check(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and not schema.returns and node.target not in _CHECKED_BY_TRACING


def _base(node: fx.Node) -> fx.Node:
    """The node in whose memory PyTorch would keep this one's tensor."""
    source = node.args[0] if node.target is operator.getitem else node
    return _base(source.args[0]) if getattr(source.target, "is_view", False) else node


def _mutated_primals(graph: fx.Graph) -> set[fx.Node]:
    """AOTAutograd writes their new values to them, after the forward pass."""
    mutated = [getattr(each, "mutated_input", None) for each in graph.output_node().meta.get("desc") or ()]
    return {node for node in placeholders_of(graph) if node.meta.get("desc", node) in mutated}


def _read_by_backward(graph: fx.Graph, tangents: Sequence[fx.Node]) -> set[fx.Node]:
    """The nodes whose memory PyTorch's own backward pass would read."""
    backward = set(tangents)
    for node in graph.nodes:
        if not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
    return {_base(x) for node in backward if node.op != "output" for x in node.all_input_nodes}


def _scope(node: fx.Node) -> str:
    """The name of the innermost module, from a path such as `L['self']._modules['encoder'].layers[0]`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = next(reversed(stack.values()))[0] if stack else ""
    return ".".join(word for word in re.findall(r"\w+", path)[2:] if word != "_modules")
