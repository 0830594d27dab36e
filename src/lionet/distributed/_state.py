"""The state of all ranks as one dict, which loads at any world size."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from lionet import nn
from lionet._distributed.job import process_group
from lionet._distributed.rank_keys import RANK_KEY, common_state
from lionet._distributed.sharding import local_slice
from lionet._engine.core import Array, TensorLike
from lionet._host.errors import ArgumentError, DistributedError, DTypeError, ShapeError
from lionet._layers.members import joined, members
from lionet._layers.state_dicts import require_named_tensors
from lionet._optim.base import state_of
from lionet.distributed._data_parallel import EXCHANGE, DistOpt
from lionet.distributed._model_parallel import Pinned, SplitLinear
from lionet.distributed._replicas import checksum
from lionet.optim import Optimizer

Stateful: TypeAlias = nn.Layer | Optimizer


class _ModelParallelKeys:
    """Which keys of a layer's or an optimiser's state belong to split and pinned layers."""

    def __init__(self, holder: Stateful) -> None:
        if not isinstance(holder, nn.Layer | Optimizer):
            raise DTypeError(f"expected a layer or an optimiser, or a dict of them, not a {type(holder).__name__}")
        found = list(members(holder)) if isinstance(holder, nn.Layer) else state_of(holder).trained.members()
        self._split = {
            joined(path, name): item.out
            for path, item in found
            if isinstance(item, SplitLinear)
            for name in ("weight", "bias")
        }
        self._pinned = {joined(path, "layer."): item.rank for path, item in found if isinstance(item, Pinned)}

    def split_rows(self, key: str, array: Array) -> int | None:
        """The rows of the whole, if this is a split parameter or an optimiser's slot for one."""
        return (self._split.get(key) or self._split.get(key.rpartition(".")[0])) if array.ndim else None

    def owner(self, key: str) -> int | None:
        return next((rank for path, rank in self._pinned.items() if key.startswith(path)), None)


def gather_state(holder: Stateful | Mapping[str, Stateful]) -> dict[str, Array]:
    """The `state_dict` of a layer or an optimiser over all ranks, for rank 0 to save. The others get an empty one.

    All ranks call this. Split weights are whole in it. Where a rank has values of its own, such as batch norm's
    statistics or an exchange's residuals, they come under keys like `rank1of4:bn.running_mean`. A dict such as
    `{"net": net, "sgd": sgd}` gives the states of all its members, for one file, under keys like `net.0.weight`.
    """
    if isinstance(holder, Mapping):
        return {f"{name}.{key}": array for name, each in holder.items() for key, array in gather_state(each).items()}
    group, parts = process_group(), _ModelParallelKeys(holder)
    state = {key: tensor.numpy() for key, tensor in holder.state_dict().items()}
    if group.size == 1:
        return state
    split = {key for key, array in state.items() if parts.split_rows(key, array)}
    checksums = {key: checksum(array) for key, array in state.items() if key not in split}
    rank_zero = group.broadcast(f"gathers the state of a {type(holder).__name__}", checksums)
    differing = {key: array for key, array in state.items() if key in split or checksums[key] != rank_zero.get(key)}

    def collect() -> list[dict[str, Array]]:
        for key, array in differing.items() if group.rank else ():  # one by one, to keep messages short
            group.send(0, "state", (key, array))
        counts = group.all_to_all([len(differing)] * group.size)
        senders = range(1, group.size) if group.rank == 0 else ()
        return [dict(group.receive(rank, "state") for _ in range(counts[rank])) for rank in senders]

    others = group.run("gathers its state", collect)
    if group.rank:
        return {}
    for key in split:
        state[key] = np.concatenate([state[key], *(other.pop(key) for other in others)])
    for rank, other in enumerate(others, 1):
        for key, array in other.items():
            state[key if parts.owner(key) == rank else f"rank{rank}of{group.size}:{key}"] = array
    return state


def scatter_state(holder: Stateful | Mapping[str, Stateful], state: Mapping[str, TensorLike] | None) -> None:
    """Load what `gather_state` gave, or a plain `state_dict`. All ranks call this, and only rank 0's `state` counts.

    In a world of another size, all ranks start from rank 0's values and the mean of the residuals.
    """
    arrays: dict[str, Array] = {}
    if process_group().rank == 0:
        require_named_tensors(state)
        assert state is not None
        arrays = {key: np.asarray(value) for key, value in state.items()}
    if isinstance(holder, Mapping):
        for name, part in _by_member(arrays, holder).items():
            _scatter(holder[name], part)
    else:
        _scatter(holder, arrays)


def _by_member(state: dict[str, Array], names: Iterable[str]) -> dict[str, dict[str, Array]]:
    """The keys that begin with each name and a dot, without those."""
    parts: dict[str, dict[str, Array]] = {name: {} for name in names}
    for key, array in state.items():
        name = max((name for name in parts if key.startswith(f"{name}.")), key=len, default=None)
        if name is None:
            raise ArgumentError(f"the state's {key!r} belongs to none of {', '.join(map(repr, parts))}")
        parts[name][key.removeprefix(f"{name}.")] = array
    return parts


def _scatter(holder: Stateful, state: dict[str, Array]) -> None:
    """`state` is empty except on rank 0."""
    group, parts = process_group(), _ModelParallelKeys(holder)
    if not isinstance(holder, DistOpt):
        state = {key: array for key, array in state.items() if not RANK_KEY.sub(r"\3", key).startswith(EXCHANGE)}
    common, private = _sorted_by_rank(state, group.size)
    for key, array in list(common.items()):
        if (owner := parts.owner(key)) is not None:
            private[owner][key] = common.pop(key)
        elif rows := parts.split_rows(key, array):
            if len(common.pop(key)) != rows:
                raise DistributedError(f"{key} has {len(array)} rows, but the whole split layer has {rows}")
            for rank, part in enumerate(private):
                part[key] = array[local_slice(rows, rank, group.size)]
    common = group.broadcast(f"loads the state of a {type(holder).__name__}", common)
    holder.load_state_dict(common | group.run("receives its own state", lambda: group.all_to_all(private))[0])


def _sorted_by_rank(state: dict[str, Array], size: int) -> tuple[dict[str, Array], list[dict[str, Array]]]:
    """What all ranks load, and what each loads in its place."""
    common = common_state(state)
    private: list[dict[str, Array]] = [{} for _ in range(size)]
    rank_zero = dict(common)
    for match in filter(None, map(RANK_KEY.fullmatch, state)):
        rank, saved_size, key = int(match[1]), int(match[2]), match[3]
        if rank < saved_size == size:
            private[rank][key] = state[match[0]]
        elif key.startswith(EXCHANGE) and key.endswith(".residual") and key in rank_zero:
            residual, first = state[match[0]], rank_zero[key]
            if residual.shape != first.shape:
                raise ShapeError(f"{match[0]} has shape {residual.shape}, but rank 0's has {first.shape}")
            common[key] = common[key] + (residual - first) / saved_size  # so the ranks' mean stays the same
    return common, private
