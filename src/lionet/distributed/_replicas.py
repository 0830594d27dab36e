"""Keeping the data-parallel replicas of a model the same."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lionet._distributed.host_ops import described
from lionet._distributed.job import process_group
from lionet._engine.core import Array, Tensor, dtypes
from lionet._engine.core.context import eagerly
from lionet._engine.core.handles import set_value
from lionet._host.errors import DistributedError, LionetError
from lionet._layers import state_dicts
from lionet._layers.members import LayerBase, Member, joined, named_layers, pending_of, update_pending
from lionet.distributed._model_parallel import Pinned, ShardedParameter, SplitLinear
from lionet.optim import Optimizer


def replicated(found: Iterable[Member]) -> list[Member]:
    """The members of which every rank has a copy: all but the shards, and what is inside pinned layers."""
    found = list(found)
    pinned = tuple(joined(path, "") for path, item in found if isinstance(item, Pinned))
    return [
        (path, item)
        for path, item in found
        if isinstance(item, Pinned) or not (isinstance(item, ShardedParameter) or path.startswith(pinned))
    ]


def tensors_among(found: Iterable[Member]) -> dict[str, Tensor]:
    """A shared one comes under its first name only."""
    first: dict[int, Member] = {}
    for path, item in found:
        if isinstance(item, Tensor):
            first.setdefault(id(item), (path, item))
    return dict(first.values())


def broadcast_initial_state(found: Sequence[Member]) -> None:
    """Take on rank 0's tensors, and for layers that have not made theirs yet, its seeds and what it has loaded."""
    group, found = process_group(), replicated(found)
    layers, tensors, seeds = named_layers(found), tensors_among(found), {}
    for path, layer in layers.items():
        if pending := pending_of(layer):
            seeds[path] = pending.seed
            if not isinstance(layer, SplitLinear):
                tensors |= {joined(path, name): value for name, value in pending.loaded.items()}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items() if group.rank == 0}
    seeds, arrays = group.broadcast("makes a DistOpt", (seeds, arrays))
    if group.rank == 0:
        return
    for path in layers.keys() & seeds.keys():
        update_pending(layers[path], seed=seeds[path])
    try:
        state_dicts.load(found, arrays, strict=False)
    except LionetError as error:
        raise DistributedError(f"rank {group.rank} has another model than rank 0: {error.message}") from None


def require_same(found: Sequence[Member], optimizer: Optimizer) -> None:
    """Refuse ranks whose models or optimisers differ, since their weights would diverge silently."""
    lines = ["begins to train its model"]
    for path, item in replicated(found):
        if isinstance(item, Tensor):
            lines.append(described(path, item) + ("" if item.requires_grad else ", not trained"))
        elif isinstance(item, LayerBase) and not isinstance(item, Pinned):
            lines.append(f"{path or 'the model'} is a {type(item).__name__}")
    with eagerly():
        lines += [re.sub(r" at 0x\w+", "", repr(optimizer)), f"{optimizer.steps} steps so far"]
    process_group().run("\n".join(lines), lambda: None)


def checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def make_equal(tensors: Mapping[str, Tensor], *, average: bool) -> None:
    """Where tensors differ among the ranks, replace them by their mean or by rank 0's. It may be under capture."""
    group = process_group()
    with eagerly():
        what = "\n".join(["compares its weights", *(described(name, tensor) for name, tensor in tensors.items())])
        checksums = group.all_gather(what, [checksum(tensor.numpy()) for tensor in tensors.values()])
        for (name, tensor), each in zip(tensors.items(), zip(*checksums, strict=True), strict=True):
            if len(set(each)) > 1:
                is_averaged = average and dtypes.is_float(tensor.dtype)
                array = _mean(name, tensor) if is_averaged else group.broadcast(f"broadcasts {name}", tensor.numpy())
                set_value(tensor, tensor.device.upload(array))  # a capture reads its state only when it runs


def _mean(name: str, tensor: Tensor) -> Array:
    group, total = process_group(), np.array(tensor.numpy(), dtypes.working(tensor.dtype))
    group.run(f"averages {name}", lambda: group.all_reduce(total))
    return np.asarray(total / group.size, tensor.dtype)
