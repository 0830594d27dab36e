"""Model-parallel layers, whose weights are not on every rank. Like any other, each takes and gives a local batch."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from lionet import nn
from lionet._array.creation import tensor
from lionet._array.operands import as_tensor
from lionet._checks import as_count
from lionet._distributed.host_ops import differentiable
from lionet._distributed.job import process_group, world
from lionet._distributed.sharding import local_slice
from lionet._engine.core import Array, DType, Shape, Spec, Tensor, TensorLike, dtypes
from lionet._engine.core.context import context
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet._layers.members import members, pending_of, update_pending
from lionet.distributed._batch_split import BatchSplit
from lionet.nn import functional


class ShardedParameter(nn.Parameter):
    """This rank's rows of a parameter."""


class SplitLinear(nn.Linear):
    """A tensor-parallel `Linear`: each rank has some output features, and their rows of the weight and the bias.

    It takes this rank's samples, (batch, ..., features), and gives (batch, ..., out). Each rank computes its features
    for the global batch, so activations are sent and the weight's gradient is not. From the same seed it starts as
    the `Linear` does.
    """

    def __init__(self, out: int, *, bias: bool = True) -> None:
        super().__init__(out, bias=bias)
        if self.out < world().size:
            raise ArgumentError(f"{self.out} output features cannot be split over {world().size} ranks")

    def _own_rows(self) -> slice:
        return local_slice(self.out, world().rank, world().size)

    def _shard_of(self, whole: nn.Parameter) -> ShardedParameter:
        rows = tensor(whole.detach()[self._own_rows()].numpy(), whole.dtype, whole.device)  # a view would keep it all
        shard = ShardedParameter(rows, lr_mult=whole.lr_mult, decay_mult=whole.decay_mult)
        shard.requires_grad = whole.requires_grad
        return shard

    def _missing_names(self) -> list[str]:
        return [name for name in ("weight", "bias") if name not in vars(self)]

    def initialize(self, x: TensorLike, *_: object) -> None:
        names = self._missing_names()
        super().initialize(x)
        for name in names:
            setattr(self, name, self._shard_of(getattr(self, name)))

    def _lazy_names(self, loaded: Collection[str] = ()) -> list[str] | None:
        return self._missing_names() if type(self).initialize is SplitLinear.initialize else None

    def forward(self, x: Tensor) -> Tensor:
        if process_group().size == 1:
            return super().forward(x)
        if x.shape[-1:] != self.weight.shape[1:]:
            raise ShapeError(f"expected an input (batch, ..., {self.weight.shape[1]}), but got shape {x.shape}")
        split = BatchSplit(x, f"a SplitLinear({self.out})")
        return _to_local_batch(functional.linear(_all_gather_batch(x, split), self.weight, self.bias), split, self.out)


def _all_gather_batch(x: Tensor, split: BatchSplit) -> Tensor:
    """The global batch, on every rank."""
    spec = Spec(x.shape, x.dtype)

    def add_up(parts: list[Array]) -> Array:
        return split.unweighted(np.sum(parts, axis=0, dtype=dtypes.working(spec.dtype)))

    result = Spec((split.total, *x.shape[1:]), x.dtype)
    y = split.all_to_all(x, result, lambda local: [local] * process_group().size, np.concatenate)
    return differentiable(y, x, lambda dy: split.all_to_all(dy, spec, split.by_rank, add_up))


def _to_local_batch(x: Tensor, split: BatchSplit, features: int) -> Tensor:
    """From this rank's features of all rows, all features of its local batch."""
    spec = Spec(x.shape, x.dtype)

    def by_features(gradient: Array) -> list[Array]:
        return np.array_split(gradient, process_group().size, axis=-1)

    result = Spec((split.local, *x.shape[1:-1], features), x.dtype)
    y = split.all_to_all(x, result, split.by_rank, lambda parts: np.concatenate(parts, axis=-1))
    return differentiable(y, x, lambda dy: split.all_to_all(dy, spec, by_features, split.weighted))


def split_linears(model: nn.Layer) -> None:
    """Turn a model's `Linear` layers into `SplitLinear` ones, with the weights that they have or will have.

    One with fewer outputs than there are ranks stays whole, and so does one that shares a weight with another layer.
    Do this before making the optimiser.
    """
    found = list(members(model))
    for _, layer in found:
        if type(layer) is not nn.Linear or layer.out < world().size:
            continue
        wholes = {name: item for name, item in vars(layer).items() if isinstance(item, nn.Parameter)}
        owners = {path.rpartition(".")[0] for path, item in found if any(item is whole for whole in wholes.values())}
        if any(path in owners and item is not layer for path, item in found):  # tied to another layer's weight
            continue
        layer.__class__ = SplitLinear
        assert isinstance(layer, SplitLinear)
        vars(layer).update({name: layer._shard_of(whole) for name, whole in wholes.items()})
        if pending := pending_of(layer):
            loaded = {name: value[layer._own_rows()] for name, value in pending.loaded.items()}
            update_pending(layer, loaded=loaded)


class _RowShapes:
    """For each shape and type of input row, those of an output row. No guard is to notice it grow under capture."""

    def __init__(self) -> None:
        self._known: dict[tuple[Shape, DType], tuple[Shape, DType]] = {}


class Pinned(nn.Layer):
    """A layer that exists on one rank only. The others send it their samples and receive its results.

    The layer takes one tensor (batch, ...) and gives one. In a smaller world, `rank` wraps round.
    """

    _gathers_batch = True

    def __init__(self, layer: nn.Layer, rank: int) -> None:
        if not isinstance(layer, nn.Layer):
            raise DTypeError(f"Pinned takes a layer, not a {type(layer).__name__}")
        if any(isinstance(item, Pinned | SplitLinear) for _, item in members(layer)):
            raise ArgumentError("a pinned layer runs on one rank, so it cannot hold split or pinned layers")
        if any(isinstance(item, nn.SyncBatchNorm) for _, item in members(layer)):
            raise ArgumentError("a pinned layer gets the global batch, so give it plain batch norm, not SyncBatchNorm")
        self.rank = as_count(rank, "rank", least=0) % world().size
        self.layer = layer if self.rank == world().rank else None
        self._shapes = _RowShapes()

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        if self.layer is not None and process_group().size == 1:
            return as_tensor(self.layer(x))
        split = BatchSplit(x, f"a layer that is pinned to rank {self.rank}")
        y = self._gathered(x, split)
        if self.layer is not None:
            y = self.layer(y)
            if not isinstance(y, Tensor) or y.shape[:1] != (split.total,):
                raise ShapeError(f"a pinned layer must give one tensor with a row for each of {split.total} samples")
        shape, dtype = self._output_row(x, y)
        return self._scattered(y, split, Spec((split.local, *shape), dtype))

    def _output_row(self, x: Tensor, y: Tensor) -> tuple[Shape, DType]:
        key, known = (x.shape[1:], x.dtype), self._shapes._known
        if key not in known or context.recorder is None:  # all ranks reach a new key together, but not a new capture
            known[key] = process_group().broadcast("asks for a pinned layer's shape", (y.shape[1:], y.dtype), self.rank)
        if self.layer is not None and known[key] != (y.shape[1:], y.dtype):
            raise ShapeError(f"a compiled pinned layer gave rows of shape {known[key][0]}, and now {y.shape[1:]}")
        return known[key]

    def _to_owner(self, array: Array) -> list[Array | None]:
        return [array if rank == self.rank else None for rank in range(process_group().size)]

    def _from_owner(self, split: BatchSplit, array: Array) -> Sequence[Array | None]:
        return [None] * process_group().size if self.layer is None else split.by_rank(array)

    def _gathered(self, x: Tensor, split: BatchSplit) -> Tensor:
        """The global batch on the owner, and elsewhere a number that stands for it on the tape."""
        spec, is_here = Spec(x.shape, x.dtype), self.layer is not None
        result = Spec((split.total, *x.shape[1:]) if is_here else (), x.dtype)

        def backward(dy: Tensor) -> Tensor:
            scatter = partial(self._from_owner, split)
            return split.all_to_all(dy, spec, scatter, lambda parts: split.unweighted(parts[self.rank]))

        y = split.all_to_all(x, result, self._to_owner, lambda parts: np.concatenate(parts) if is_here else None)
        return differentiable(y, x, backward)

    def _scattered(self, x: Tensor, split: BatchSplit, result: Spec) -> Tensor:
        """From the owner's results for the global batch, those for this rank's rows."""
        spec, is_here = Spec(x.shape, x.dtype), self.layer is not None

        def backward(dy: Tensor) -> Tensor:
            return split.all_to_all(dy, spec, self._to_owner, lambda parts: split.weighted(parts) if is_here else None)

        y = split.all_to_all(x, result, partial(self._from_owner, split), lambda parts: parts[self.rank])
        return differentiable(y, x, backward, always=True)
