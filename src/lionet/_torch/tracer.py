"""Tracing PyTorch code on fake tensors into a functional FX graph of the operators that Lionet converts.

Unlike `torch.export`, this takes one pass, and keeps what gradients depend on: `no_grad`, `detach` and the `backward`
of a `torch.autograd.Function`. So Lionet's own autograd can differentiate the graph.
"""

import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from lionet._array.creation import zeros
from lionet._compile.observer import unobserved
from lionet._engine.core import Tensor, get_device
from lionet._engine.core.constants import from_value
from lionet._engine.core.context import changed
from lionet._host.errors import UnsupportedError
from lionet._torch.decompositions import decomposition_of, is_composite
from lionet._torch.interpreter import Interpreter, needed_nodes, placeholders_of
from lionet._torch.mutation import Traced, View, pure_twin, storage_of, written_arguments
from lionet._torch.operators.gradients import with_gradient_of
from lionet._torch.operators.registry import CONVERTERS, Operator
from lionet._torch.shape_rules import SHAPE_RULES
from lionet._torch.sizes import SYMBOLIC_NUMBERS, Expression, Sizes
from lionet._torch.tensors import copied_value

aten = torch.ops.aten

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_FINITENESS_TESTS = {  # and what each gives for finite numbers
    (aten.all.default, aten.isfinite.default): True,
    (aten.any.default, aten.isinf.default): False,
    (aten.any.default, aten.isnan.default): False,
}
_WITHOUT_GRADIENT = {aten.detach.default} | {
    getattr(aten, name).default
    for fill in ("empty", "zeros", "ones", "full")
    for name in (f"{fill}_like", f"new_{fill}")
}


class DataDependenceError(Exception):
    """The traced code asked for the value of a tensor that depends on its inputs."""


DATA_DEPENDENCE = (DataDependenceError, DataDependentOutputException, DynamicOutputShapeException)


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Real tensors that the code uses become further placeholders, and are listed in `externals`."""

    def __init__(self, scopes: dict[int, str] | None = None) -> None:
        super().__init__()
        self.graph = fx.Graph(torch.nn.Module())
        self.sizes = Sizes()
        self.fake_mode = FakeTensorMode(shape_env=self.sizes.env, allow_fallback_kernels=False)
        self.externals: dict[fx.Node, torch.Tensor] = {}
        self.read_on_host: set[fx.Node] = set()  # the externals whose values Python has seen
        self.requires_grad: dict[int, bool] = {}  # of each parameter before the call, by its id
        self.rejections: list[Exception] = []  # of arguments, which an operator would raise for real tensors too
        self._scopes = scopes or {}  # the names of modules, by their ids
        self._traced: dict[int, Traced] = {}  # by the id of a tensor
        self._kept: list[torch.Tensor] = []  # so that no id is used again
        self.size_nodes: dict[str, fx.Node] = {}
        self._decomposing: list[Operator] = []

    @contextmanager
    def tracing(self, *, autograd: bool = False) -> Iterator[None]:
        """Below PyTorch's autograd, composite operators such as `linear` and `lstm` arrive whole."""
        with enable_python_dispatcher(), self.fake_mode, self, nullcontext() if autograd else _below_autograd():
            yield

    # Tensors and their nodes

    def placeholder(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        """A new input. Each symbolic length in `shape` is a new one of `sizes`."""
        with _disable_current_modes(), self.fake_mode:
            example = torch.empty(shape, dtype=dtype)
        node = self._bind(example, self.graph.placeholder(f"input{len(self._traced)}")).node
        for axis, length in enumerate(shape):
            if isinstance(length, torch.SymInt):
                self.size_nodes[str(length.node.expr)] = self.graph.call_function(aten.sym_size.int, (node, axis))
        return example

    def untraced_like(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake tensor for `record` to bind."""
        with _disable_current_modes(), self.fake_mode:
            return torch.empty_like(self._traced[id(tensor)].example)

    def stand_in(self, example: torch.Tensor, real: torch.Tensor) -> None:
        """Let the code reach an input through a real tensor too."""
        self._traced[id(real)] = self._traced[id(example)]

    def _bind(self, example: torch.Tensor, node: fx.Node, view: View | None = None) -> Traced:
        node.meta.setdefault("val", example)
        self._kept.append(example)
        traced = self._traced[id(example)] = Traced(example, storage_of(example), node, view, view and view.parent.node)
        return traced

    def _traced_of(self, tensor: torch.Tensor) -> Traced:
        if id(tensor) not in self._traced:
            if isinstance(tensor, FakeTensor):
                raise UnsupportedError("the model uses a tensor that an earlier trace left behind, outside the module")
            self.stand_in(example := self.placeholder(tensor.shape, tensor.dtype), tensor)
            self.externals[self._traced[id(example)].node] = tensor
        traced = self._traced[id(tensor)]
        if isinstance(tensor, FakeTensor) and storage_of(tensor) != traced.storage:
            raise UnsupportedError("the model assigns to a tensor's .data: write to it with .data.copy_(value)")
        if self.requires_grad.get(id(tensor), tensor.requires_grad) != tensor.requires_grad:
            raise UnsupportedError(
                "the model sets a parameter's requires_grad while it runs: set it before the call, or use detach"
            )
        return traced

    def node_of(self, item: Any) -> Any:
        """The node with the present value of a tensor or a symbolic number. Lists are mapped, and the rest stays."""
        if isinstance(item, torch.Tensor):
            return self._present(self._traced_of(item))
        if isinstance(item, SYMBOLIC_NUMBERS):
            return self._size_node(Expression(item.node.expr))
        return [self.node_of(each) for each in item] if isinstance(item, list | tuple) else item

    def _size_node(self, expression: Expression) -> Any:
        if not expression.symbols:
            return expression()
        if expression.text not in self.size_nodes:
            lengths = tuple(self.size_nodes[symbol] for symbol in expression.symbols)
            self.size_nodes[expression.text] = self.graph.call_function(expression, lengths)
        return self.size_nodes[expression.text]

    def _present(self, traced: Traced) -> fx.Node:
        view = traced.view
        if view and (parent := self._present(view.parent)) is not traced.parent_node:
            if view.op is aten.detach.default:
                node = self._node(with_gradient_of, (parent, traced.node), {}, no_grad=False)
            else:
                node = self._node(view.op, (parent, *view.args), view.kwargs, no_grad=view.no_grad)
            if view.item is not None:
                node = self._node(operator.getitem, (node, view.item), {}, no_grad=view.no_grad)
            node.meta["val"] = traced.example
            traced.node, traced.parent_node = node, parent
        return traced.node

    def _node(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any], *, no_grad: bool) -> fx.Node:
        named = {name: self.node_of(each) for name, each in kwargs.items()}
        node = self.graph.call_function(target, tuple(self.node_of(args)), named)
        node.meta.update(no_grad=no_grad, scope=self._scope())
        return node

    def _scope(self) -> str:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not _MODULE_CALL:
            frame = frame.f_back
        return self._scopes.get(id(frame.f_locals["self"]), "") if frame else ""

    def record(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Any) -> None:
        """Add a node that gives `results`: a new fake tensor, or a sequence of them."""
        no_grad = not torch.is_grad_enabled()
        node = self._node(target, args, kwargs, no_grad=no_grad)
        node.meta["val"] = results
        is_view = getattr(target, "is_view", False)
        for item, result in enumerate(results) if isinstance(results, list | tuple) else [(None, results)]:
            if isinstance(result, torch.Tensor) and id(result) not in self._traced:
                part = node if item is None else self._node(operator.getitem, (node, item), {}, no_grad=no_grad)
                view = (
                    View(self._traced_of(args[0]), target, tuple(args[1:]), kwargs, item, no_grad) if is_view else None
                )
                self._bind(result, part, view)

    # Dispatch

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            with unobserved():  # most of a trace's time is spent here
                return self._dispatch(op, args, kwargs or {})
        except RuntimeError as error:
            self.rejections += [error] * (type(error) is RuntimeError)
            raise

    def _dispatch(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is aten._local_scalar_dense.default:
            return self._number(args[0])
        if op is aten.dropout.default and not (args[1] and args[2]):
            return args[0]  # as PyTorch does, where its decomposition makes a copy that later writes would miss
        if op is aten.lift_fresh.default:
            return args[0] if isinstance(args[0], FakeTensor) else self._literal(args[0])
        if op.namespace in ("prim", "profiler") or op.__name__.startswith("sym_"):
            return op(*args, **kwargs)
        if op._schema.is_mutable and (twin := pure_twin(op)):
            if torch.Tag.inplace_view in op.tags and twin.is_view:
                return self._view_in_place(op, twin, args, kwargs)
            if torch.Tag.inplace_view not in op.tags:
                return self._mutate(op, twin, args, kwargs)
        if op not in CONVERTERS and (results := self._decomposed(op, args, kwargs)) is not NotImplemented:
            return results
        return self._run(op, args, kwargs)

    def _run(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, lambda x: self._traced_of(x).example, (args, kwargs))
        results = (SHAPE_RULES.get(op) or op)(*fake_args, **fake_kwargs)
        if args and results is fake_args[0] and not op._schema.is_mutable:  # as from a dropout that is switched off
            return args[0]
        if op._schema.is_mutable:  # it cannot be converted, and this node makes sure that that is reported
            for place, name in written_arguments(op):
                for tensor in _tensors(args[place] if place < len(args) else kwargs[name]):
                    self._write(self._traced_of(tensor), self._node(op, args, kwargs, no_grad=False))
        self.record(op, args, kwargs, results)
        return results

    def _decomposed(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """PyTorch's primitives lead back to the operators that they decompose, so each is tried only once."""
        decomposition = decomposition_of(op)
        if decomposition is None or (op in self._decomposing and not is_composite(op)):
            return NotImplemented
        self._decomposing.append(op)
        try:
            if is_composite(op):  # whose parts see autocast, as they do when PyTorch runs them
                with torch.overrides.enable_reentrant_dispatch(), _below_autograd(), self:
                    return decomposition(*args, **kwargs)
            with self:
                return decomposition(*args, **kwargs)
        finally:
            self._decomposing.pop()

    # Writes

    def _mutate(self, op: Operator, twin: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        outs = {each.name for each in op._schema.arguments if each.is_out}
        written = [args[place] if place < len(args) else kwargs[name] for place, name in written_arguments(op)]
        rest = op._schema.arguments[len(args) :]  # the twin may have no defaults
        defaults = [each.default_value for each in rest if each.has_default_value() and not each.kwarg_only]
        with self:
            results = _tensors(twin(*args, *defaults, **{name: x for name, x in kwargs.items() if name not in outs}))
            targets = _tensors(written)
            values = [value.to(x.dtype) for value, x in zip(results[-len(targets) :], targets, strict=True)]
        for tensor, value in zip(targets, values, strict=True):
            if outs and tensor.shape != value.shape:
                self._bind(tensor.resize_(value.shape), self.node_of(value))
            elif tensor.shape != value.shape:
                raise RuntimeError(f"{op} cannot write a result of shape {value.shape} to shape {tensor.shape}")
            else:
                self._write(self._traced_of(tensor), self.node_of(value))
        returns = op._schema.returns
        returned = written if returns and returns[0].alias_info else results[: len(returns)]
        return returned[0] if len(returns) == 1 else tuple(returned[: len(returns)]) or None

    def _write(self, traced: Traced, value: fx.Node) -> None:
        """A write that autograd does not see changes the elements, and leaves the gradient's path as it was."""
        view = traced.view
        if view is None:
            traced.node = value if torch.is_grad_enabled() else self._with_history(value, traced)
        elif view.op is aten.detach.default:  # which shares the elements, but has a history of its own
            node = value if torch.is_grad_enabled() else self._with_history(value, traced)
            self._write(view.parent, self._with_history(value, view.parent))
            traced.node, traced.parent_node = node, self._present(view.parent)
        else:
            new = self._bind(torch.empty_like(traced.example), value).example
            with self:
                parent = view.inverse(view.parent.example, new)
            self._write(view.parent, self.node_of(parent))

    def _with_history(self, value: fx.Node, old: Traced) -> fx.Node:
        node = self._node(with_gradient_of, (value, self._present(old)), {}, no_grad=False)
        node.meta["val"] = old.example
        return node

    def _view_in_place(self, op: Operator, twin: Operator, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        """As `squeeze_`: the tensor becomes a view of what it was, which its other views go on referring to."""
        tensor, before = args[0], self._traced_of(args[0])
        before.example = aten.alias(tensor)
        self._kept.append(before.example)
        self._traced[id(before.example)] = before
        self._present(before).meta["val"] = before.example
        with self:
            after = self._traced_of(twin(before.example, *args[1:], **kwargs))
        if twin is not aten.detach.default:
            op(*args, **kwargs)
        self._traced[id(tensor)] = after
        return tensor

    # Values

    def _literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` has made from Python's numbers."""
        name = f"literal{len(self._traced)}"
        self.graph.owning_module.register_buffer(name, tensor)
        return self._bind(torch.empty(tensor.shape, dtype=tensor.dtype), self.graph.get_attr(name)).example

    def is_constant(self, node: fx.Node) -> bool:
        """Whether it depends on nothing but sizes, literals and externals."""
        return not any(map(self._varies, needed_nodes(self.graph, [node], stop=self.size_nodes.values())))

    def gradient_sources(self, tensor: torch.Tensor) -> set[fx.Node]:
        """The placeholders that a gradient of the tensor would reach."""
        reached = {self.node_of(tensor)}
        for node in reversed(self.graph.nodes):
            if node in reached and not _stops_gradients(node):
                reached.update(node.args[1:] if node.target is with_gradient_of else node.all_input_nodes)
        return {node for node in reached if node.op == "placeholder"}

    def _varies(self, node: fx.Node) -> bool:
        return is_random(node) or (node.op == "placeholder" and node not in self.externals)

    def _number(self, tensor: torch.Tensor) -> Any:
        node = self.node_of(tensor)
        if node.target is aten._is_all_true.default:  # which only `torch._check_tensor_all` asks for
            self._node(aten._assert_async.default, (node,), {}, no_grad=True)
            return True
        if _never_holds(node):
            return False
        if not self.is_constant(node):
            return self._assuming_finite(tensor, node)
        with _disable_current_modes(), changed(recorder=None, paused=None, taping=False):
            needed, device = set(needed_nodes(self.graph, [node])), get_device("reference")
            inputs = [self._known(each) if each in needed else None for each in placeholders_of(self.graph)]
            return Interpreter(self.graph, [node])(inputs, device)[0].item()

    def _assuming_finite(self, tensor: torch.Tensor, node: fx.Node) -> bool:
        """Many models branch only to clamp an overflow. The graph leaves that out, and checks that it is not needed."""
        usual = _FINITENESS_TESTS.get((node.target, getattr(next(iter(node.args), None), "target", None)))
        if usual is None:
            raise DataDependenceError
        message = "the PyTorch model branches on whether a tensor is finite, and it has a NaN or an infinity"
        with self:
            aten._assert_async.msg(tensor == usual, message)
        return usual

    def _known(self, placeholder: fx.Node) -> Tensor:
        """An external's value. Of other inputs only the shape is needed, which from here on is fixed."""
        if placeholder in self.externals:
            self.read_on_host.add(placeholder)
            return from_value(copied_value(self.externals[placeholder], get_device("reference")))
        return zeros([int(length) for length in placeholder.meta["val"].shape], device="reference")


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _stops_gradients(node: fx.Node) -> bool:
    results = _tensors(node.meta.get("val"))
    is_cut = node.meta.get("no_grad") or node.target in _WITHOUT_GRADIENT
    return bool(is_cut or not any(y.is_floating_point() for y in results))


@contextmanager
def _below_autograd() -> Iterator[None]:
    views = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
    with torch._C._AutoDispatchBelowAutograd(), torch._C._ExcludeDispatchKeyGuard(views):
        yield


def _tensors(items: Any) -> list[torch.Tensor]:
    if isinstance(items, list | tuple):
        return [tensor for item in items for tensor in _tensors(item)]
    return [items] if isinstance(items, torch.Tensor) else []


def _never_holds(node: fx.Node) -> bool:
    """Whether it is `torch.rand([]) < 0`, as LayerDrop asks in many transformers when it is switched off."""
    return node.target is aten.lt.Scalar and node.args[0].target is aten.rand.default and node.args[1] == 0
