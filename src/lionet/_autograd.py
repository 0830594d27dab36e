"""Gradients: `grad`, `no_grad` and `custom_grad`."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, overload

import numpy as np

from lionet._array.operands import as_tensor, beside, cast
from lionet._engine.core import Tensor, tape
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.context import changed, context
from lionet._engine.ops.views import filled
from lionet._host.errors import DTypeError, GradientError, ShapeError

_Key = TypeVar("_Key")


class ChecksLoss:
    """The result of a layer's `parameters()`, which knows whether it has all the parameters that a loss uses."""

    def check_loss(self, loss: Tensor) -> None:
        raise NotImplementedError


@overload
def grad(loss: Tensor, tensors: Tensor, *, create_graph: bool = False) -> Tensor: ...
@overload
def grad(loss: Tensor, tensors: Mapping[_Key, Tensor], *, create_graph: bool = False) -> dict[_Key, Tensor]: ...
@overload
def grad(loss: Tensor, tensors: Sequence[Tensor], *, create_graph: bool = False) -> list[Tensor]: ...
def grad(loss: Tensor, tensors: Any, *, create_graph: bool = False) -> Any:
    """The gradient of `loss` for each of `tensors`: one tensor, a list or a dict, and the same comes back.

    A tensor that the loss does not depend on gets zeros. The tape is freed, unless `create_graph` keeps it and
    makes the gradients differentiable in turn.
    """
    if isinstance(tensors, Tensor):
        return grad(loss, [tensors], create_graph=create_graph)[0]
    if not isinstance(tensors, Iterable):
        raise DTypeError(f"grad needs a tensor, a list or a dict, as in net.parameters(); got {type(tensors).__name__}")
    if isinstance(tensors, ChecksLoss):
        tensors.check_loss(loss)
    named = dict(tensors) if isinstance(tensors, Mapping) else dict(enumerate(tensors))
    for name, tensor in named.items():
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"grad needs tensors, but item {name!r} is {type(tensor).__name__}")
        if not tensor.requires_grad:
            raise GradientError(f"tensor {name!r} is frozen or was made without requires_grad=True")
    reached = reached_gradients(loss, list(named.values()), create_graph=create_graph)
    gradients = [filled(0, x) if dx is None else dx for x, dx in zip(named.values(), reached, strict=True)]
    with_batch(gradients, batch_of(loss))
    if isinstance(tensors, Mapping):
        return dict(zip(named, gradients, strict=True))
    return tuple(gradients) if isinstance(tensors, tuple) else gradients


def reached_gradients(
    loss: Tensor,
    tensors: Sequence[Tensor],
    *,
    create_graph: bool = False,
    ready: Callable[[int, Tensor], None] | None = None,
    claim: Callable[[Tensor, tape.SparseGradient], bool] | None = None,
) -> list[Tensor | None]:
    """The gradient for each tensor, and None for those that the loss does not depend on.

    `ready` and `claim` are those of `tape.backpropagate`.
    """
    if not isinstance(loss, Tensor):
        raise DTypeError(f"a loss must be a tensor, not {type(loss).__name__}")
    if loss.size != 1:
        raise ShapeError(f"a loss must be a single number, not shape {loss.shape}; take its .sum() or .mean()")
    if not loss.requires_grad:
        raise GradientError(
            "the loss depends on no tensor that needs a gradient: its parameters are frozen, or it was computed "
            "under no_grad(), or from detached or integer tensors"
        )
    seeds = [filled(1, loss)]
    gradients = tape.backpropagate(
        [loss], seeds, tensors, create_graph=create_graph, communicate=True, ready=ready, claim=claim
    )
    # Ops may hand one gradient to several inputs, and each caller must get a handle of its own.
    return [dx if dx is None else tape.watched(dx) if create_graph else dx.detach() for dx in gradients]


@contextmanager
def no_grad() -> Iterator[None]:
    """Keep no tape inside a block, or inside a decorated function."""
    with changed(taping=False):
        yield


def custom_grad(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Give a function a gradient of your own.

    The function returns its result (a tensor or a tuple of them) and a function `backward`. That takes one
    gradient for each result, and returns one, or None, for each tensor among the positional arguments:

        @ln.custom_grad
        def straight_through_round(x):
            return x.round(), lambda dy: dy

    Gradients reach only those arguments. For gradients of gradients, `backward` must compute from them, since
    what the function computed on the way is not on the tape.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if context.taping and _hides_gradient([*kwargs.values(), *(x for x in args if not isinstance(x, Tensor))]):
            raise GradientError(
                f"{function.__name__} got a tensor that needs a gradient by keyword or in a container, where its "
                "gradient cannot reach it. Pass the tensor as a positional argument, or detach() it."
            )
        args = tuple(beside(arg, *args) if isinstance(arg, np.ndarray) else arg for arg in args)
        args = tuple(arg.copy() if isinstance(arg, Tensor) else arg for arg in args)  # safe from later writes
        inputs = [arg for arg in args if isinstance(arg, Tensor)]
        with no_grad():
            returned = function(*args, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise GradientError(f"{function.__name__} must return its result and a function for its gradient")
        result, backward = returned
        several = isinstance(result, tuple | list)
        outputs = [as_tensor(y).detach() for y in (result if several else [result])]
        zeros, precision = [filled(0, y) for y in outputs], context.autocast

        def checked_backward(_: tape.Entry, dys: Sequence[Tensor | None]) -> tape.Grads:
            seeds = [zero.detach() if dy is None else dy.copy() for zero, dy in zip(zeros, dys, strict=True)]
            with changed(autocast=precision):
                grads = backward(*seeds)
            return _checked(function.__name__, grads if isinstance(grads, tuple | list) else [grads], inputs)

        if context.taping and any(x.requires_grad for x in inputs):
            tape.record(inputs, outputs, checked_backward)
        return tuple(outputs) if several else outputs[0]

    return call


def _hides_gradient(item: object) -> bool:
    if isinstance(item, list | tuple | dict):
        return any(map(_hides_gradient, item.values() if isinstance(item, dict) else item))
    return isinstance(item, Tensor) and item.requires_grad


def _checked(name: str, grads: Sequence[Any], inputs: Sequence[Tensor]) -> list[Tensor | None]:
    if len(grads) != len(inputs):
        raise GradientError(f"the gradient of {name} gave {len(grads)} results for {len(inputs)} tensor arguments")
    checked: list[Tensor | None] = []
    for x, given in zip(inputs, grads, strict=True):
        dx = None if given is None else cast(as_tensor(given, x.device, x.dtype), x.dtype)
        if dx is not None and dx.shape != x.shape:
            raise ShapeError(f"the gradient of {name} gave shape {dx.shape} for an argument of shape {x.shape}")
        checked.append(dx)
    return checked
