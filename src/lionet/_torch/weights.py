"""Following writes to a module's parameters and buffers, of which the layer has its own."""

import weakref
from collections.abc import Collection, Mapping
from typing import Any

import torch

from lionet._engine.core import Tensor
from lionet._engine.core.context import changed
from lionet._engine.core.handles import rebind, tensor_of
from lionet._host.errors import ArgumentError
from lionet._layers.members import joined
from lionet._torch.snapshots import Snapshot, have_same_bits, version_of
from lionet._torch.tensors import as_torch, has_views, shared_value, take_own_memory


class GradientCount:
    """How often PyTorch has computed a gradient for a parameter of the module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self.count = count = [0]  # which the hooks share, without keeping the module alive

        def on_gradient(_: torch.Tensor) -> None:
            count[0] += 1

        for x in module.parameters():
            if not torch.nn.parameter.is_lazy(x) and x.requires_grad:
                weakref.finalize(self, x.register_post_accumulate_grad_hook(on_gradient).remove)

    def __reduce__(self) -> tuple[Any, ...]:
        return GradientCount, (self._module,)


def has_gradient_hooks(x: torch.Tensor) -> bool:
    """Other than those of a `GradientCount`."""
    afterwards = (x._post_accumulate_grad_hooks or {}).values()
    return bool(x._backward_hooks) or any(getattr(hook, "__module__", None) != __name__ for hook in afterwards)


class Weights:
    """A module's own parameters and persistent buffers, as they were when its layer last looked."""

    def __init__(self, path: str, module: torch.nn.Module, gradients: GradientCount) -> None:
        self._path, self._module, self._gradients = path, module, gradients
        self._gradient_count = gradients.count[0]
        self._snapshots = {name: Snapshot(x) for name, x in state_of(module).items()}
        self._was_pickled = False  # since the layer last looked

    def __reduce__(self) -> tuple[Any, ...]:
        self._was_pickled = True
        return Weights, (self._path, self._module, self._gradients)

    def follow(self, ours: Mapping[str, Tensor], written: Collection[Tensor]) -> None:
        """Give the layer's tensors what has been written to the module's, unless that was PyTorch training its own.

        `written` has those that `forward` changes.
        """
        is_trained, parameters, buffers = self._is_trained(), self._module._parameters, self._module._buffers
        for name, snapshot in self._snapshots.items():
            theirs = parameters[name] if name in parameters else buffers.get(name)
            if theirs is None:
                continue
            may_be_reset = snapshot.may_be_rewritten() and not self._was_pickled  # to the values that it had
            if theirs is not snapshot.tensor or may_be_reset or not snapshot.holds():
                renewed = Snapshot(theirs)
                if not is_trained:
                    _follow(joined(self._path, name), ours[name], snapshot.elements, renewed.elements)
                self._snapshots[name] = renewed
            can_differ = name in parameters or ours[name] in written
            if can_differ and not self._snapshots[name].sees_every_write and not has_views(theirs):
                take_own_memory(theirs)
                self._snapshots[name] = Snapshot(theirs)
        self._gradient_count, self._was_pickled = self._gradients.count[0], False

    def _is_trained(self) -> bool:
        if self._gradient_count != self._gradients.count[0]:
            return True
        # A batch norm that has run has moved its counter, but its kernel does not admit to writing the statistics.
        counter, mean = self._snapshots.get("num_batches_tracked"), self._snapshots.get("running_mean")
        if counter is None or mean is None:
            return False
        return version_of(counter.tensor) != counter.version and version_of(mean.tensor) == mean.version


def state_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its own parameters and persistent buffers, in the order of its state dict."""
    buffers = {name: x for name, x in module._buffers.items() if name not in module._non_persistent_buffers_set}
    return {name: x for name, x in {**module._parameters, **buffers}.items() if x is not None}


def _follow(name: str, ours: Tensor, old: torch.Tensor, new: torch.Tensor) -> None:
    if new.shape != ours.shape:
        raise ArgumentError(
            f"{name} of the PyTorch module has got another shape since from_torch. Change the module first, and then "
            "call from_torch."
        )
    with changed(recorder=None, paused=None):
        present = as_torch(ours)
        if have_same_bits(present.to(new.dtype), new):
            return
        if not have_same_bits(present, old.to(present.dtype)):
            raise ArgumentError(
                f"{name} has been written to in the PyTorch module, but the layer's has changed too. Saving it, a "
                "NumPy view and PyTorch's LSTM count as writes. Write to the layer's, as in `layer.total.assign(0)`, "
                "or make the two equal with either side's load_state_dict."
            )
        rebind(ours, tensor_of(shared_value(new.to(present.dtype), ours.device)))
