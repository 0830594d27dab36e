"""`Model`: a layer with a training step, which graph mode compiles."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lionet._checkpoint.singa import read_states, write_states
from lionet._host.errors import ArgumentError
from lionet.singa._deferred import dry_run
from lionet.singa._errors import ArgumentAssertionError, DTypeAssertionError
from lionet.singa._graph import CompiledStep
from lionet.singa._layers.base import Layer, overriding_method
from lionet.singa._operators.base import mode as _mode
from lionet.singa._tensor import Tensor
from lionet.singa.tensor import from_numpy, to_numpy

__all__ = ["Model"]


def _in_graph_mode(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def method(self: "Model", *args: Any, **kwargs: Any) -> Any:
        is_outermost = type(self).train_one_batch is method  # and not reached through super()
        if not (is_outermost and self.graph_mode and self.training):
            return step(self, *args, **kwargs)
        if self._graph is None:
            self._graph = CompiledStep(self, step)
        return self._graph(args, kwargs)

    return method


class Model(Layer):
    """Subclasses define `forward`, and `train_one_batch`, which computes a loss and calls an optimiser."""

    training = True
    graph_mode = True
    sequential = False  # which changes nothing: the compiler chooses the order
    _graph: CompiledStep | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if step := overriding_method(cls, "train_one_batch"):
            cls.train_one_batch = _in_graph_mode(step)  # type: ignore[method-assign]

    def train_one_batch(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define train_one_batch(), or be in eval() mode")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return (self.train_one_batch if self.training else self.forward)(*inputs, **options)

    def compile(
        self, inputs: Sequence[Any], is_train: bool = True, use_graph: bool = False, sequential: bool = False
    ) -> None:
        """Make the parameters, by following `forward` without computing it, and set the modes."""
        if not isinstance(inputs, list | tuple):
            raise DTypeAssertionError(f"compile takes a list of the inputs of forward, not {type(inputs).__name__}")
        with dry_run():
            self.forward(*inputs)
        self.training = _mode.training = bool(is_train)
        self.graph_mode, self.sequential = use_graph, sequential

    def train(self, mode: bool = True) -> None:
        """This also sets `autograd.training`, which all models share."""
        self.training = _mode.training = bool(mode)

    def eval(self) -> None:
        self.train(False)

    def graph(self, mode: bool = True, sequential: bool = False) -> None:
        self.graph_mode, self.sequential = mode, sequential

    def save_states(self, fpath: str | os.PathLike[str], aux_states: Mapping[str, Tensor] | None = None) -> None:
        """Write `get_states()` and some other tensors to a new zip file."""
        if Path(fpath).expanduser().exists():
            raise ArgumentAssertionError(f"{fpath} exists already, and save_states replaces no file")
        states, others = (
            {name: to_numpy(tensor) for name, tensor in tensors.items()}
            for tensors in (self.get_states(), aux_states or {})
        )
        write_states(fpath, states, others)

    def load_states(self, fpath: str | os.PathLike[str]) -> dict[str, Tensor]:
        """Load the states in such a file, or on an error none of them, and return the auxiliary tensors."""
        states, others = (
            {name: from_numpy(np.atleast_1d(array)) for name, array in arrays.items()} for arrays in read_states(fpath)
        )
        live = self.get_states()
        before = [(tensor.data, tensor.data._read()) for tensor in live.values()]
        try:
            self.set_states(states)
        except BaseException:
            for raw, elements in before:
                raw._write(elements)
            raise
        if states and live.keys().isdisjoint(states) and type(self).set_states is Layer.set_states:
            raise ArgumentError(f"{fpath} has none of this model's states, but others such as {next(iter(states))}")
        return others
