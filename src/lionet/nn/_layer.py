"""`nn.Layer`."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from lionet._array import streams
from lionet._array.creation import device_and_dtype, tensor, zeros
from lionet._compile.guards import refill
from lionet._distributed.job import joined_group
from lionet._engine.core import Device, DeviceLike, DType, DTypeLike, Tensor, TensorLike, dtypes
from lionet._engine.core.batch import infer_batch
from lionet._engine.core.context import context, eagerly, next_serial
from lionet._engine.core.handles import convert_state
from lionet._engine.core.state import Persistent, Trainable
from lionet._host.errors import CaptureError, DTypeError, LionetError
from lionet._host.interrupts import uninterrupted
from lionet._layers import hooks, state_dicts
from lionet._layers.arguments import are_plain_tensors, at_least_float32, trainables_among, with_tensors
from lionet._layers.members import (
    LayerBase,
    Member,
    PendingInit,
    deduplicated,
    defer_initialization,
    finish_initialization,
    joined,
    lazy_names,
    members,
    named_layers,
    named_parameters,
    named_state,
    pending_of,
    update_pending,
)
from lionet._layers.modes import HasMode, inherit_mode, record_freeze
from lionet._layers.parameters import Parameters
from lionet._layers.torch_hints import absent
from lionet.nn import _naming
from lionet.nn._repr import describe
from lionet.nn._state import Parameter

_init_lock = threading.RLock()
_initializing: set[int] = set()  # ids of the layers that the lock's holder is initialising


class Layer(HasMode):
    """A part of a network. Subclasses define `forward`, and `initialize` if their sizes depend on the input.

    Layers, parameters and states are found in attributes and in the lists, tuples and dicts that those hold.
    A subclass need not call `super().__init__()`.
    """

    register_buffer = absent("a layer has no .register_buffer: assign an nn.State(tensor) to an attribute")
    named_parameters = absent("a layer has no .named_parameters: use parameters().items()")
    modules = absent("a layer has no .modules: use sublayers().values()")
    requires_grad_ = absent("a layer has no .requires_grad_: use freeze() or unfreeze()")
    zero_grad = absent("a layer has no .zero_grad: no gradients are kept, so there is nothing to zero")

    _forward_pre_hooks: tuple[hooks.Hook, ...] = ()
    _forward_hooks: tuple[hooks.Hook, ...] = ()
    _gathers_batch = False  # whether its sublayers run on one rank of a job, and get the global batch there

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        layer.training = True
        if _is_lazy(layer):
            if context.recorder is not None:
                raise CaptureError(
                    f"a {cls.__name__} was created inside a compiled function, where each call would need new "
                    "weights. Create it beforehand, or in a layer's initialize()."
                )
            defer_initialization(layer, streams.next_seed())
        return layer

    def __init__(self) -> None:
        pass

    def initialize(self, *inputs: Any, **options: Any) -> None:
        """Make parameters, states and sublayers from the inputs of the first call. It runs once, eagerly.

        It gets those of the call's keyword arguments that it names. If it fails, the layer stays as it was.
        """

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """What the layer computes. Call the layer itself and not this method, so that `initialize` runs first."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    # Calling

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run `forward`, with NumPy arrays turned into tensors on the layer's device."""
        outer = context.call
        try:
            given: Sequence[object] = ()
            if options or not are_plain_tensors(inputs):
                given = trainables_among((inputs, options))
                inputs, options = with_tensors((inputs, options), self)
            if self._forward_pre_hooks:
                inputs, options = hooks.run_pre_hooks(self._forward_pre_hooks, self, inputs, options)
            # Weakly, since a layer may keep a tensor with history
            context.call = weakref.ref(self), given, next_serial(), outer
            if pending_of(self) is not None:
                self._lazy_initialize(inputs, options)
            if context.recorder is None:
                outputs = self.forward(*inputs, **options)
            else:
                context.recorder.called.append(self)
                with _naming.Scope(self) as results, context.unobserved(self, inputs, options):
                    results.append(outputs := self.forward(*inputs, **options))
            if self._forward_hooks:
                context.call = outer  # a hook may use layers that this one does not hold
                outputs = hooks.run_hooks(self._forward_hooks, self, inputs, options, outputs)
            if outer is None and joined_group():
                infer_batch(outputs, (inputs, options))
            return outputs
        except LionetError as error:
            _naming.add_layer_name(error, self, Layer.__call__.__code__)
            raise
        finally:
            context.call = outer

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.RemovableHandle:
        """Call `hook(layer, inputs, output)` after each call. A result other than None replaces the output.

        `with_kwargs` passes the keyword arguments before the output. The handle takes the hook off again, by
        `remove()` or at the end of a `with` block.
        """
        return hooks.register(self, "_forward_hooks", hooks.Hook(hook, with_kwargs), prepend=prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.RemovableHandle:
        """Call `hook(layer, inputs)` before each call. A result other than None replaces the inputs.

        `with_kwargs` passes the keyword arguments too, and the result is then a pair of both.
        """
        return hooks.register(self, "_forward_pre_hooks", hooks.Hook(hook, with_kwargs), prepend=prepend)

    def _attributes(self) -> Iterable[tuple[str, object]]:
        apart = ("_forward_hooks", "_forward_pre_hooks")  # a hook that is a layer is no part of this one
        return [(name, item) for name, item in super()._attributes() if name not in apart]

    def _lazy_initialize(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        with _init_lock:
            pending = pending_of(self)
            if pending is None or id(self) in _initializing:  # another thread was first, or initialize calls self
                return
            if context.autocast is not None:  # weights take the type of these inputs, and must be float32
                inputs, options = at_least_float32((inputs, options))
            before = list(members(self))
            known = {id(item) for _, item in before[1:] if isinstance(item, LayerBase | Persistent)}
            _initializing.add(id(self))
            try:
                with eagerly(), streams.own_stream(pending.seed), _rollback_on_error(self, before):
                    self.initialize(*inputs, **_accepted_options(self.initialize, options))
                    self._apply_pending(list(members(self, skipped=known))[1:], pending)
                    finish_initialization(self)
            finally:
                _initializing.remove(id(self))
            if context.recorder is not None:
                context.recorder.on_set_up(self)

    def _apply_pending(self, made: list[Member], pending: PendingInit) -> None:
        """Do to what `initialize` made whatever was done to this layer beforehand."""
        _convert(made, None if pending.anchor is None else pending.anchor.device, pending.dtype)
        state_dicts.load(made, pending.loaded, strict=pending.strict)
        if pending.frozen:
            _set_frozen(made, True)
        inherit_mode(made, self)

    # State

    def parameters(self, *, trainable_only: bool = False) -> dict[str, Parameter]:
        """The parameters by dotted name, a shared one once. A layer with `initialize` has its own after one call."""
        found = list(members(self))
        wanted = {
            name: each for name, each in named_parameters(found).items() if each.requires_grad or not trainable_only
        }
        return Parameters(self, wanted, is_incomplete=_awaits_first_call(found))

    def sublayers(self) -> dict[str, Layer]:
        """The layers at any depth within this one by dotted name, each before its own, and a shared one once."""
        return deduplicated(
            (name, item) for name, item in members(self) if isinstance(item, Layer) and item is not self
        )

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of all parameters and states by dotted name. They never change afterwards."""
        found = list(members(self))
        state = {name: item.detach() for name, item in named_state(found).items()}
        for path, layer in named_layers(found).items():
            if pending := pending_of(layer):
                state |= {joined(path, name): value.detach() for name, value in pending.loaded.items()}
        return state

    def load_state_dict(self, state: Mapping[str, TensorLike], *, strict: bool = True) -> state_dicts.Unmatched:
        """Load the values in `state`, or on an error none of them. Gives the `missing` and `unexpected` keys.

        Those are an error unless `strict` is False. Before a layer's first call its values wait, and their shapes
        are checked at that call.
        """
        return state_dicts.load(list(members(self)), state, strict=strict)

    # Like `train` and `eval`, these reach every sublayer, also one that is made later

    def freeze(self) -> Self:
        """Take no gradients for the parameters. Running statistics go on changing until `eval`."""
        _set_frozen(list(members(self)), True)
        return self

    def unfreeze(self) -> Self:
        """Take gradients for all the parameters again."""
        _set_frozen(list(members(self)), False)
        return self

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Self:
        """Move the parameters and states to a device, convert the floating-point ones to a type, or both.

        A type by itself may come first, as in `to(ln.float16)`.
        """
        if context.recorder is not None:
            raise CaptureError("a layer cannot change its type or device inside a compiled function")
        home, wanted = device_and_dtype(device, dtype)
        if wanted is not None and not dtypes.is_float(wanted):
            raise DTypeError(f"a layer can be converted only to a floating-point type, not to {wanted}")
        _convert(list(members(self)), home, wanted)
        return self

    # Python's protocols

    def __setattr__(self, name: str, value: object) -> None:
        is_plain = isinstance(value, Tensor | np.ndarray) and not isinstance(value, Persistent)
        if is_plain and (isinstance(vars(self).get(name), Persistent) or name in lazy_names(self, [name])):
            raise DTypeError(
                f"{type(self).__name__}.{name} would no longer be saved or trained if a plain tensor replaced it. "
                f"Write to it with .{name}.assign(value), or wrap the value in nn.Parameter or nn.State."
            )
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __repr__(self) -> str:
        return describe(self)


def _is_lazy(layer: Layer) -> bool:
    return type(layer).initialize is not Layer.initialize


def _awaits_first_call(found: Sequence[Member]) -> bool:
    """Whether some layers have an `initialize`, and none has run it. Even in use, one may never be called."""
    layers = [item for _, item in found if isinstance(item, Layer) and _is_lazy(item)]
    waiting = [pending_of(layer) is not None for layer in layers if id(layer) not in _initializing]
    return bool(waiting) and all(waiting)


def _blank(cls: type[Layer]) -> Layer:
    """The start of a copy, which draws no seed and is initialised exactly if the original is."""
    return object.__new__(cls)


def _accepted_options(function: Callable[..., object], options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of a call's keyword arguments that `function` takes."""
    arguments = inspect.signature(function).parameters if options else {}
    takes_all = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    return {name: value for name, value in options.items() if takes_all or name in arguments}


@contextmanager
def _rollback_on_error(layer: Layer, found: Sequence[Member]) -> Iterator[None]:
    """If the block fails, give the layer its attributes back, and the lists and dicts among `found` their items."""
    containers = [vars(layer), *(item for _, item in found if isinstance(item, list | dict))]
    copies: list[Any] = [container.copy() for container in containers]
    try:
        yield
    except BaseException:
        for container, copy in zip(containers, copies, strict=True):
            refill(container, copy)
        raise


def _set_frozen(found: Sequence[Member], frozen: bool) -> None:
    for _, item in found:
        if isinstance(item, Trainable):
            item.requires_grad = not frozen
        elif isinstance(item, Layer):
            record_freeze(item, frozen)
            if (pending := pending_of(item)) and pending.frozen != frozen:
                update_pending(item, frozen=frozen)


def _convert(found: Sequence[Member], device: Device | None, dtype: DType | None) -> None:
    states = dict.fromkeys(named_state(found).values())
    converted = [tensor(state, dtype if dtypes.is_float(state.dtype) else None, device) for state in states]
    waiting = []
    for layer in named_layers(found).values():
        if pending := pending_of(layer):
            anchor = pending.anchor if device is None else Trainable(zeros((), device=device))
            pending = pending._replace(anchor=anchor, dtype=pending.dtype if dtype is None else dtype)
            loaded = {name: state_dicts.placed(value, pending) for name, value in pending.loaded.items()}
            waiting.append((layer, pending._replace(loaded=loaded)))
    with uninterrupted():
        for state, value in zip(states, converted, strict=True):
            convert_state(state, value)
        for layer, pending in waiting:
            update_pending(layer, **pending._asdict())
