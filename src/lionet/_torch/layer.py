"""The layers that `from_torch` makes: one for each module, with Lionet's tensors for its parameters and buffers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from lionet import nn
from lionet._compile.observer import unobserved
from lionet._engine.core import Tensor, get_device
from lionet._engine.core.context import context
from lionet._engine.core.handles import tensor_of, value_of
from lionet._engine.core.state import Persistent
from lionet._host.errors import ArgumentError, CaptureError, DTypeError, UnsupportedError, prefixed_errors
from lionet._layers.arguments import with_tensors
from lionet._layers.hooks import hooks_of
from lionet._layers.members import LayerBase, joined
from lionet._torch import trees
from lionet._torch.buffers import tracing_lock
from lionet._torch.calls import ModuleCalls, copy_into
from lionet._torch.externals import Externals
from lionet._torch.hooks import HookedPart
from lionet._torch.mutation import overlap, storage_of
from lionet._torch.sources import attribute_reading
from lionet._torch.tensors import shared_value, take_own_memory
from lionet._torch.weights import GradientCount, Weights, has_gradient_hooks, state_of


class _Link:
    """A layer's module. `ln.compile` does not look into this, and is given readings instead."""

    __slots__ = ("__weakref__", "_calls", "_externals", "_frozen", "_members", "_module", "_weights")

    def __init__(self, module: torch.nn.Module, externals: Externals, weights: Weights) -> None:
        self._module, self._externals, self._weights = module, externals, weights
        self._members = _members(module)
        self._frozen = {name: not x.requires_grad for name, x in module._parameters.items() if x is not None}
        self._calls: ModuleCalls | None = None


def _members(module: torch.nn.Module) -> dict[str, Any]:
    """Its own parameters, persistent buffers and submodules, in the order of its state dict."""
    return state_of(module) | {name: part for name, part in module._modules.items() if part is not None}


class TorchLayer(nn.Layer):
    """Its mode, and any attribute that is no tensor or layer, are those of its module."""

    _link: _Link

    def __new__(cls, *_: Any) -> "TorchLayer":
        return object.__new__(cls)  # which leaves the mode as it is

    @property
    def training(self) -> bool:
        with unobserved():
            return bool(self._link._module.training)

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self._link._module)["training"] = mode

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Any layer makes tensors of arrays. Here a write to such a tensor has to reach its array."""
        with unobserved():
            trees.flatten((inputs, options), given := list[Any]())
            inputs, options = with_tensors((inputs, options), self)
            trees.flatten((inputs, options), converted := list[Any]())
        arrays = [(array, x, value_of(x)) for array, x in zip(given, converted, strict=True) if x is not array]
        result = super().__call__(*inputs, **options)
        for array, x, before in arrays:
            if value_of(x) is not before:
                copy_into(array, x)
        return result

    def forward(self, *inputs: Any, **options: Any) -> Any:
        with unobserved():
            with tracing_lock:  # another thread's trace has fake tensors in the module
                parts = list(dict.fromkeys(self._parts()))
                state = [each for part in parts for each in part._own_state()]
            _follow_writes(parts)
            hooked = [
                HookedPart(part, part._link._module, is_before)
                for part in parts[1:]
                for is_before, hooks in zip((True, False), hooks_of(part), strict=True)
                if hooks
            ]
            count = self._calls().count
            result = self._calls()(inputs, options, state, hooked)
            if self._calls().count != count:  # the trace may have found more buffers that `forward` writes to
                _follow_writes(parts)
            if context.recorder is not None:  # after the trace's guards, which notice if a part has been replaced
                label = f"the parameters of {type(self._link._module).__name__}"
                theirs = list(self._link._module.parameters())
                context.recorder.readings += [
                    (label, lambda: tuple([x.requires_grad for x in theirs])),
                    (label, partial(_follow_writes, parts)),
                ]
            return result

    def _calls(self) -> ModuleCalls:
        link = self._link
        link._calls = link._calls or ModuleCalls(link._module, link._externals)
        return link._calls

    def _parts(self, path: str = "") -> Iterator["TorchLayer"]:
        self._check_members(path)
        yield self
        for name in self._link._members:
            if isinstance(part := vars(self)[name], TorchLayer):
                yield from part._parts(joined(path, name))

    def _own_state(self) -> Iterator[tuple[dict[str, Any], str, Tensor]]:
        """A parameter that has been frozen or unfrozen in PyTorch since the last call follows here."""
        link, module = self._link, self._link._module
        for name, theirs in link._members.items():
            ours = vars(self)[name]
            if name in link._frozen and link._frozen[name] == theirs.requires_grad:
                link._frozen[name], ours.requires_grad = not theirs.requires_grad, theirs.requires_grad
            if isinstance(ours, Tensor):
                yield module._parameters if name in link._frozen else module._buffers, name, ours

    def _check_members(self, path: str) -> None:
        link, module = self._link, self._link._module
        members = _members(module)
        for name in {**link._members, **members}:
            is_buffer = name in module._buffers and name in link._members  # which PyTorch itself replaces freely
            if members.get(name) is not link._members.get(name) and not is_buffer:
                raise ArgumentError(
                    f"{joined(path, name)} of the PyTorch module has been added, replaced or removed since from_torch. "
                    "Change the module first, and then call from_torch."
                )
        parameters = [x for x in module._parameters.values() if x is not None]
        if module._backward_hooks or module._backward_pre_hooks or any(map(has_gradient_hooks, parameters)):
            raise UnsupportedError(f"{path or 'the module'} has backward hooks, which would never run")

    def __getattr__(self, name: str) -> Any:
        with unobserved():
            module = None if name.startswith("_") else self._link._module
            if module is None or name not in vars(module) or isinstance(vars(module)[name], torch.Tensor):
                return object.__getattribute__(self, name)
            if (id(module), name) in self._link._externals.forgotten:
                raise UnsupportedError(f"forward leaves a tensor in {name}, which a graph cannot do: return it instead")
            if context.recorder is not None:
                context.recorder.readings.append((f"{name} of the PyTorch module", attribute_reading(module, name)))
            return vars(module)[name]

    def __setattr__(self, name: str, value: object) -> None:
        link = self._link
        if isinstance(value, LayerBase) or (name in link._members and not isinstance(vars(self)[name], Persistent)):
            raise DTypeError(f"the PyTorch module would not use another {name}: change the module before from_torch")
        if (
            name.startswith("_")
            or name in link._members
            or hasattr(TorchLayer, name)
            or not hasattr(link._module, name)
        ):
            super().__setattr__(name, value)
        elif isinstance(value, Tensor):
            raise DTypeError(
                f"{name} is not in the state dict: give the PyTorch module one of PyTorch's tensors for it"
            )
        else:
            setattr(link._module, name, value)

    def __getitem__(self, key: int | str) -> Any:
        """A part of a container, such as `Sequential`, `ModuleList` or `ModuleDict`."""
        return vars(self)[list(self._link._members)[key] if isinstance(key, int) else key]

    def __repr__(self) -> str:
        return f"from_torch({self._link._module!r})"


def _follow_writes(parts: Sequence[TorchLayer]) -> None:
    """This is a guard too, which always holds. A replay then reads the new elements."""
    with tracing_lock:
        for part in parts:
            part._link._weights.follow(vars(part), part._link._externals.written)


class _TorchBatchNorm(TorchLayer):
    _is_batch_norm = True


class _TorchLayerWithTrain(TorchLayer):
    """For a module with a `train` of its own, such as one that keeps its batch norms in eval mode."""

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self._link._module.train(mode)
        return self


def mirrored(root: Any) -> TorchLayer:
    if not isinstance(root, torch.nn.Module):
        raise DTypeError(f"from_torch takes a torch.nn.Module, not {type(root).__name__}")
    if context.recorder is not None:
        raise CaptureError("from_torch was called inside a compiled function, where each call would need new weights")
    made: dict[int, Any] = {}  # by the id of a module or a tensor, so that what is shared stays shared
    externals, gradients = Externals(), GradientCount(root)
    by_storage: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)

    def check_unshared(path: str, x: torch.Tensor) -> None:
        """Training one of two tensors in one memory would no longer move the other."""
        others = by_storage[storage_of(x)] if x.layout == torch.strided else {}
        for name, other in others.items():
            if (x.requires_grad or other.requires_grad) and overlap(x, other):
                raise UnsupportedError(f"{name} and {path} lie in one memory: use one in both places, or clone it")
        others[path] = x.detach().requires_grad_(x.requires_grad)  # `x` itself may be moved to other memory

    def mirror(path: str, item: Any) -> Any:
        if id(item) in made:
            return made[id(item)]
        if isinstance(item, torch.Tensor):
            if torch.nn.parameter.is_lazy(item):
                raise ArgumentError(f"{path} has no shape yet: call the lazy module once before from_torch")
            check_unshared(path, item)
            made[id(item)] = _mirrored_tensor(path, item)
            externals.add(item, made[id(item)])
            return made[id(item)]
        if isinstance(item, torch.jit.ScriptModule) or hasattr(item, "_torchdynamo_orig_callable"):
            raise UnsupportedError(f"{path or 'the module'} is scripted or compiled: give from_torch the plain module")
        layer = made[id(item)] = _class_for(item)()
        members = {name: mirror(joined(path, name), part) for name, part in _members(item).items()}
        vars(layer).update(_link=_Link(item, externals, Weights(path, item, gradients)), **members)
        if root.training and not item.training:
            layer.training = False  # which tells `ln.fit` that it is to stay so
        return layer

    layer: TorchLayer = mirror("", root)
    by_storage.clear()  # its aliases would pass for the program's views until the next collection
    return layer


def _class_for(module: torch.nn.Module) -> type[TorchLayer]:
    if type(module).train is not torch.nn.Module.train:
        return _TorchLayerWithTrain
    return _TorchBatchNorm if isinstance(module, torch.nn.modules.batchnorm._BatchNorm) else TorchLayer


def _mirrored_tensor(name: str, tensor: torch.Tensor) -> Persistent:
    if isinstance(tensor, torch.nn.Parameter):
        take_own_memory(tensor)
    with prefixed_errors(name):
        initial = tensor_of(shared_value(tensor, get_device()))
    if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point():
        return nn.Parameter(initial, requires_grad=tensor.requires_grad)
    return nn.State(initial)
