"""`layer.Layer`: lazy initialisation, sublayers and their names, and getting and setting parameters."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lionet._array import streams
from lionet._engine.core.context import changed, context, eagerly
from lionet._engine.core.state import Guarded
from lionet._host.errors import ArgumentError, LionetError
from lionet.singa import _types
from lionet.singa._checks import as_mapping
from lionet.singa._errors import MissingAttributeError, MissingKeyError, ShapeAssertionError
from lionet.singa._tensor import Tensor, move_to_first, require_tensor

Tensors = dict[str, Tensor]

_MAX_NESTING = 4  # also ends the search in a list that contains itself


def _wrap_initialize(initialize: Callable[..., Any]) -> Callable[..., Any]:
    """Run `initialize` eagerly even under capture, on its own random stream, and mark the layer initialised."""

    @functools.wraps(initialize)
    def method(self: Layer, *args: Any, **kwargs: Any) -> Any:
        was_done, self._initialized = self._initialized, True
        try:
            self._register_nested()
            with eagerly(), streams.own_stream(streams.next_seed()):
                result = initialize(self, *args, **kwargs)
        except BaseException:
            self._initialized = was_done
            raise
        self._register_nested()
        if context.recorder is not None:
            context.recorder.on_set_up(self)
        return result

    return method


def _wrap_forward(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def method(self: Layer, *args: Any, **kwargs: Any) -> Any:
        with self._named_scope():
            if not self._initialized:
                self.initialize(*args, **kwargs)
            return forward(self, *args, **kwargs)

    return method


def overriding_method(cls: type, name: str) -> Callable[..., Any] | None:
    """The method of that name, if the class defines it itself or has it from a base that is not a layer."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    method = vars(owner)[name]
    return method if inspect.isfunction(method) and (owner is cls or not issubclass(owner, Layer)) else None


class Layer(Guarded):
    """A part of a network. Subclasses define `forward`, and `initialize` to make tensors from the first inputs."""

    sep: ClassVar[str] = "."

    _layers: dict[str, Layer]
    _name: str | None = None  # within its parent
    _parent: Layer | None = None
    _initialized = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__new__(cls)
        vars(layer)["_layers"] = {}  # here, so that a subclass may assign layers before it calls super().__init__()
        return layer

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, wrapper in (("initialize", _wrap_initialize), ("forward", _wrap_forward)):
            if method := overriding_method(cls, name):
                setattr(cls, name, wrapper(method))

    def initialize(self, *inputs: Any, **options: Any) -> None:
        """Runs once, just before the first `forward` and with its arguments."""
        if not self._initialized:
            _wrap_initialize(lambda _: None)(self)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    @contextmanager
    def _named_scope(self) -> Iterator[None]:
        """Put the layer's name on errors, and on what a capture records."""
        if context.recorder is not None:
            context.recorder.called.append(self)
        try:
            with changed(scope=self.name or context.scope) if context.recorder else nullcontext():
                yield
        except LionetError as error:
            error.layer = error.layer or f"{self.name} ({type(self).__name__})".removeprefix(" ")
            raise

    # Names

    @property
    def name(self) -> str:
        """The attributes that lead here from the outermost layer."""
        return (self._name or "") if self._parent is None else self._parent._path_to(self._name or "")

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def _path_to(self, member: str) -> str:
        return member if self._parent is None else f"{self.name}{self.sep}{member}"

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, Layer) and name != "_parent":
            self._register_sublayer(name, value)
        elif name in self._layers and name in vars(self):
            del self._layers[name]
        if isinstance(value, Tensor) and value.is_dummy():
            value.name = self._path_to(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._layers.pop(name, None)

    def _register_sublayer(self, name: str, layer: Layer) -> None:
        ancestor: Layer | None = self
        while ancestor is not None and ancestor is not layer:
            ancestor = ancestor._parent
        if ancestor is None:  # and not a reference back to a layer that holds this one
            self._layers[name] = layer
            layer._parent, layer._name = self, name

    def register_layers(self, *layers: Any) -> None:
        """Make sublayers and attributes of these, named by their class and position, or by one dict's keys."""
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                if isinstance(layer, Layer):
                    self._register_as_attribute(str(name), layer)
            return
        for position, layer in enumerate(layers):
            if isinstance(layer, Layer):
                names = (f"{type(layer).__name__}_{number}" for number in itertools.count(position))
                free = next(name for name in names if self._layers.get(name, layer) is layer)
                self._register_as_attribute(free, layer)

    def _register_as_attribute(self, name: str, layer: Layer) -> None:
        if hasattr(self, name) and not isinstance(getattr(self, name), Layer):  # a key such as "forward"
            self._register_sublayer(name, layer)
        else:
            setattr(self, name, layer)

    def _register_nested(self) -> None:
        """Make sublayers of those in lists, tuples and dicts that belong to no layer yet."""
        pending: list[tuple[str, object]] = list(vars(self).items())
        containers = Layer, list, tuple, dict
        for name, item in pending:
            if isinstance(item, list | tuple | dict):
                parts = item.items() if isinstance(item, dict) else enumerate(item)
                if name.count(self.sep) < _MAX_NESTING:
                    pending += [(f"{name}{self.sep}{key}", part) for key, part in parts if isinstance(part, containers)]
            elif isinstance(item, Layer) and item._parent is None:
                self._register_sublayer(name, item)

    # Tensors

    def _own_tensors(self, *, states: bool) -> list[Tensor]:
        """The parameters that the layer has itself, and with `states` its other tensors too."""
        return []

    def get_params(self) -> Tensors:
        """The parameters themselves, by name. A layer that makes its own adds them to this."""
        return self._collect_tensors(self._own_tensors(states=False), lambda layer: layer.get_params())

    def get_states(self) -> Tensors:
        """The parameters, and tensors such as running statistics."""
        states = self._collect_tensors(self._own_tensors(states=True), lambda layer: layer.get_states())
        return states | self.get_params() if type(self).get_params is not Layer.get_params else states

    def set_params(self, parameters: Mapping[str, Any] = MappingProxyType({}), **members: Any) -> None:
        """Copy in values from tensors or arrays. A sublayer that gets none is left as it is.

        SINGA 2.0 names attributes instead: `set_params(W=array)`, or for a sublayer `set_params(fc={"W": array})`.
        """
        for name, value in members.items():
            if isinstance(member := getattr(self, name), Layer):
                member.set_params(**value)
            else:
                copy_values([require_tensor(member)], {member.name: value})
        if members and not parameters:
            return
        self._set_own_tensors(parameters, states=False)
        for layer in self._sublayers_named_in(parameters):
            layer.set_params(parameters)

    def set_states(self, states: Mapping[str, Any]) -> None:
        self._set_own_tensors(states, states=True)
        for layer in self._sublayers_named_in(states):
            layer.set_states(states)
        if type(self).set_params is not Layer.set_params:
            self.set_params(states)

    def _set_own_tensors(self, values: Mapping[str, Any], *, states: bool) -> None:
        own, values = self._own_tensors(states=states), as_mapping(values, "a dict from names to values")
        is_named = any(str(key).startswith(self._path_to("")) for key in values)
        if is_named and not (self._layers or self._is_ready()):
            raise self._no_tensors_error()
        copy_values(own, values)

    def _no_tensors_error(self) -> ArgumentError:
        name = self.name or f"this {type(self).__name__}"
        return ArgumentError(f"{name} has no tensors before its first call; compile the model first")

    def _is_ready(self) -> bool:
        return self._initialized or type(self).initialize is Layer.initialize

    def _collect_tensors(self, own: list[Tensor], of_layer: Callable[[Layer], Tensors]) -> Tensors:
        self._register_nested()
        found = {tensor.name: tensor for tensor in own}
        for layer in self._layers.values():
            for name, tensor in (of_layer(layer) if layer._is_ready() else {}).items():
                if found.get(name, tensor) is not tensor:  # both were named before their layers had a parent
                    name = tensor.name = layer._path_to(name)
                found[name] = tensor
        return found

    def _sublayers_named_in(self, values: Mapping[str, Any]) -> Iterator[Layer]:
        self._register_nested()
        for layer in self._layers.values():
            prefix = layer.name + self.sep
            if any(str(key).startswith(prefix) for key in values):
                if not layer._is_ready():
                    raise layer._no_tensors_error()
                yield layer
            elif layer._is_ready() and not layer.get_states().keys().isdisjoint(values):
                yield layer

    def device_check(self, *inputs: Tensor) -> None:
        """Move the other tensors to the device of the first."""
        move_to_first(inputs)

    def dtype_check(self, *inputs: Tensor) -> None:
        """Convert the other tensors to the type of the first."""
        for tensor in inputs[1:]:
            require_tensor(tensor).to_type(require_tensor(inputs[0]).dtype)


class ParameterizedLayer(Layer):
    """A built-in layer with parameters.

    If it was told the size of its input, it makes them when they are first asked for, since SINGA 2.0's layers have
    them from the start. Its first call keeps those, and any that the program has assigned.
    """

    _parameters: ClassVar[Sequence[str]] = ("W", "b")  # attributes, which may be absent or None
    _statistics: ClassVar[Sequence[str]] = ()
    _input_size_name: ClassVar[str] = ""  # the attribute that has the number of input features or channels
    _keeps_tensors = True

    if not TYPE_CHECKING:  # or mypy would accept any attribute

        def __getattr__(self, name: str) -> object:
            if not self._initialized and name in self._tensor_names(states=True):
                self._add_tensors_early()
                if name not in vars(self):
                    raise MissingAttributeError(
                        f"a {type(self).__name__} has no {name} before its first call, or its model's compile()"
                    )
            return object.__getattribute__(self, name)

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor | None]:
        """Starting values by attribute, of the type and on the device of `x`."""
        raise NotImplementedError

    def _add_tensors(self, x: Tensor, input_size: int) -> None:
        for name, tensor in self._new_tensors(x, input_size).items():
            if not (self._keeps_tensors and isinstance(kept := vars(self).get(name), Tensor)):
                setattr(self, name, tensor)
            elif self._path_to(name).endswith(f"{self.sep}{kept.name}"):  # named before the layer had all its parents
                kept.name = self._path_to(name)

    def _initialize_for(self, x: Tensor, input_size: int) -> None:
        self._add_tensors(x, input_size)
        setattr(self, self._input_size_name, input_size)
        self._keeps_tensors = False  # `initialize` starts afresh if it is called again

    def _add_tensors_early(self) -> None:
        size = vars(self).get(self._input_size_name)
        if isinstance(size, Integral) and not self._is_ready():
            with eagerly():
                self._add_tensors(Tensor(), int(size))

    def _is_ready(self) -> bool:
        return self._initialized or vars(self).keys() >= set(self._tensor_names(states=True))

    def _tensor_names(self, *, states: bool) -> Sequence[str]:
        return *self._parameters, *(self._statistics if states else ())

    def _own_tensors(self, *, states: bool) -> list[Tensor]:
        self._add_tensors_early()
        found = map(vars(self).get, self._tensor_names(states=states))
        return [tensor for tensor in found if tensor is not None]

    def _match_input(self, x: Tensor) -> None:
        """Bring the layer's tensors to the device of its input, and to its type unless that is int32."""
        tensors = self._own_tensors(states=True)
        self.device_check(x, *tensors)
        if require_tensor(x).dtype != _types.int32:
            self.dtype_check(x, *tensors)


def zeros_for(x: Tensor, *shape: int, trained: bool = True) -> Tensor:
    """A tensor for a layer whose input is `x`."""
    dtype = _types.float32 if require_tensor(x).dtype == _types.int32 else x.dtype
    return Tensor(shape, x.device, dtype, requires_grad=trained, stores_grad=trained)


def copy_values(tensors: list[Tensor], values: Mapping[str, Any]) -> None:
    for tensor in tensors:
        if tensor.name not in values:
            raise MissingKeyError(f"there is no value for {tensor.name}")
        given = values[tensor.name]
        shape = given.shape if isinstance(given, Tensor) else np.shape(given)
        if np.prod(shape) != tensor.size():
            raise ShapeAssertionError(f"{tensor.name} has shape {tensor.shape}, but its value has {shape}")
    for tensor in tensors:
        given = values[tensor.name]
        tensor.copy_from(given if isinstance(given, Tensor) else np.asarray(given))
