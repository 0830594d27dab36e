"""Data-parallel training: `distributed.DistOpt`. Its gradient all-reduce is in `_distributed`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from lionet._array.creation import tensor, zeros
from lionet._array.operands import cast
from lionet._autograd import reached_gradients
from lionet._checks import as_count
from lionet._distributed import exchange_names
from lionet._distributed.exchanges import GradientExchange, HasExchange
from lionet._distributed.gradient_all_reduce import BUCKET_SIZE, GradientAllReduce
from lionet._distributed.job import process_group
from lionet._distributed.nccl import reducer_for
from lionet._distributed.weight_averaging import Asynchronous, Partial, WeightExchange
from lionet._engine.core import Tensor, TensorLike, dtypes, tape
from lionet._engine.core.batch import BatchInfo, batch_of, with_batch
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import rebind
from lionet._engine.ops.lookup import RowGradient
from lionet._host.errors import CaptureError, DTypeError
from lionet._host.interrupts import uninterrupted
from lionet._layers.members import Member
from lionet._layers.state_dicts import exact_tensor, require_named_tensors
from lionet._optim.base import UpdatePlan, state_of
from lionet._optim.conditions import reach_conditions
from lionet._optim.gradients import (
    Gradient,
    as_dense,
    no_gradients_error,
    scaled,
    sum_of_squares,
    unscaled,
    with_conditions,
)
from lionet._optim.sparse import RowCollector, SparseRows
from lionet.distributed import _replicas
from lionet.distributed._batch_split import check_accumulated
from lionet.distributed._collectives import all_reduce
from lionet.distributed._model_parallel import Pinned, SplitLinear
from lionet.nn import SyncBatchNorm
from lionet.optim import Optimizer

EXCHANGE = "exchange:"  # begins the exchange's keys in a state dict


class _ReplicaCheck:
    """The parameters that the ranks have compared. This changes under capture, where no guard is to notice it."""

    def __init__(self) -> None:
        self._compared: set[str] | None = None
        self._is_loaded = False


class DistOpt(Optimizer, HasExchange):
    """Data-parallel training: wraps an optimiser, and all-reduces the gradients of the ranks' local batches.

    Every rank makes one, and they all start from rank 0's weights. `exchange` is "plain", "half", "topk",
    "threshold", "powersgd", "partial", "downpour" or "hogwild", with a setting after a colon as in "topk:0.05".
    Gradients are sent in buckets of about `bucket_size` elements. Other attributes are the optimiser's own.
    """

    def __init__(self, optimizer: Optimizer, exchange: str = "plain", *, bucket_size: int = BUCKET_SIZE) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DistOpt):
            raise DTypeError(f"DistOpt takes an optimiser such as optim.SGD(net), not a {type(optimizer).__name__}")
        if context.recorder is not None:
            raise CaptureError("a DistOpt cannot be created inside a compiled function")
        self._inner, self._state = optimizer, state_of(optimizer)
        self._exchange = exchange_names.create(exchange)
        self._bucket_size = as_count(bucket_size, "bucket_size")
        self._check = _ReplicaCheck()
        self._size = process_group().size
        if self._size > 1:
            _replicas.broadcast_initial_state(self._state.trained.members())

    def __getattr__(self, name: str) -> Any:
        if name == "_inner" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self if name.startswith("_") else self._inner, name, value)

    def __repr__(self) -> str:
        return f"DistOpt({self._inner!r}, exchange={self._exchange.name!r})"

    def _unwrapped(self) -> Optimizer:
        return self._inner

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        return self._inner._plan(rate, count, decay)

    def _keeps_sparse(self, parameter: Tensor, gradient: RowGradient) -> bool:
        return self._inner._keeps_sparse(parameter, gradient)

    # Updating

    def minimize(self, loss: Tensor, *, samples: int | None = None) -> None:
        """Take one step down the mean loss of all ranks' samples, given the mean loss of this rank's.

        Each rank is weighted by its number of `samples`. A loss that is computed from a `data.Loader`'s batch
        carries that number, so it need only be given for batches that you divide yourself.
        """
        if samples is not None and isinstance(loss, Tensor):
            loss = with_batch(loss.copy(), _given(samples))
        self._update(self._gradients(loss))

    def apply(
        self, grads: Mapping[Any, TensorLike | None] | Sequence[TensorLike | None], *, samples: int | None = None
    ) -> None:
        """Take one step with the mean of the gradients that the ranks give. They are weighted as in `minimize`."""
        batch = batch_of(grads) if samples is None else _given(samples)
        gradients = self._state.checked_gradients(grads)
        if samples is not None and self._has_any(Pinned, SplitLinear, SyncBatchNorm):
            check_accumulated(samples, batch_of(grads))
        shared, reducer = self._begin(batch)
        for name, parameter in reversed(shared.items()):
            if reducer and parameter in gradients:
                reducer.add(name, gradients[parameter])
        self._update(gradients | self._finish(shared, reducer))

    def _gradients(self, loss: Tensor, scale: Tensor | None = None) -> dict[Tensor, Gradient]:
        parameters = self._state.trainable_parameters(loss)
        shared, reducer = self._begin(batch_of(loss))
        names = {parameter: name for name, parameter in shared.items()}
        gradients: dict[Tensor, Tensor | SparseRows] = {}
        conditions = reach_conditions(loss, parameters)
        # What is claimed must not depend on the size of a rank's batch, or the ranks' buckets would differ.
        lookups = RowCollector(lambda item, term: (term.is_lazy or not reducer) and self._keeps_sparse(item, term))

        def ready(index: int, gradient: Tensor) -> None:
            parameter = parameters[index]
            gradient = unscaled(lookups.added_to(gradient, parameter), scale)
            if reducer and parameter in names:
                reducer.add(names[parameter], gradient)
            else:
                gradients[parameter] = gradient.detach()

        reached_gradients(scaled(loss, scale), parameters, ready=ready, claim=lookups.claim)
        local = {}
        for parameter in list(lookups.terms):
            sparse = lookups.coalesced(parameter)
            gradients[parameter] = sparse = sparse._replace(values=unscaled(sparse.values, scale))
            if reducer and parameter in names:
                reducer.add(names[parameter], as_dense(sparse, parameter))
                local[parameter] = sparse
        means = self._finish(shared, reducer)
        gradients |= means
        for parameter, sparse in local.items():
            gradients[parameter] = _rows_of_all_ranks(sparse, means[parameter], batch_of(loss))
        on_any_rank = functools.cache(functools.partial(all_reduce, op="max"))
        for parameter in filter(means.__contains__, conditions):  # a compressing exchange may send in a later step
            conditions[parameter] = on_any_rank(conditions[parameter]) | means[parameter].any()
        if not gradients and not (tape.communicates(loss) and self._is_model_parallel()):
            raise no_gradients_error(len(parameters))
        return with_conditions({item: gradients[item] for item in parameters if item in gradients}, conditions)

    def _begin(self, batch: BatchInfo | None) -> tuple[dict[str, Tensor], GradientAllReduce | None]:
        """The parameters that all ranks train, and the all-reduce for their gradients if those are exchanged."""
        exchange, check = self._exchange, self._check
        found = self._state.trained.members()
        shared = self._replicated_parameters(found)
        if self._size > 1 and check._compared != shared.keys():
            _replicas.require_same(found, self._inner)
            if not (check._is_loaded and isinstance(exchange, Partial)):  # whose replicas differ by design
                new = {name: item for name, item in shared.items() if name not in (check._compared or ())}
                _replicas.make_equal(new, average=False)
            check._compared = set(shared)
        if not isinstance(exchange, GradientExchange) or (self._size == 1 and exchange.name == "plain"):
            return shared, None
        reducer = reducer_for(exchange, self._bucket_size, shared, batch or BatchInfo(0, is_inferred=True))
        if shared and self._size > 1:
            self._state.move_to_device_of(shared.values())
            reducer.compare_rates(self._state.next_rate())
        return shared, reducer

    @staticmethod
    def _finish(shared: dict[str, Tensor], reducer: GradientAllReduce | None) -> dict[Tensor, Tensor]:
        return {shared[name]: mean for name, mean in reducer.finish().items()} if reducer else {}

    def _is_model_parallel(self) -> bool:
        """Whether ranks hold different parts of the model."""
        return self._has_any(Pinned, SplitLinear)

    def _has_any(self, *kinds: type) -> bool:
        """Whether the model has such a layer, in a job of several ranks."""
        return self._size > 1 and any(isinstance(item, kinds) for _, item in self._state.trained.members())

    def _replicated_parameters(self, found: Sequence[Member]) -> dict[str, Tensor]:
        """Those of which every rank has a copy."""
        replicated = _replicas.tensors_among(_replicas.replicated(found))
        return {name: parameter for name, parameter in self.parameters().items() if name in replicated}

    def _shared_weights(self) -> dict[str, Tensor]:
        """The replicated parameters that are not frozen."""
        parameters = self._replicated_parameters(self._state.trained.members())
        return {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}

    def _on_all_ranks(self, truth: Tensor) -> Tensor:
        return all_reduce(truth, "min") if self._is_model_parallel() else truth

    def _update(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None = None, squared_norm: Tensor | None = None
    ) -> None:
        if context.recorder is not None:
            context.recorder.called.append(self)
        with changed(taping=False):
            if self.clip_norm is not None and self._is_model_parallel():
                squared_norm = self._squared_norm(gradients)
            if gradients:
                self._inner._update(gradients, only_if, squared_norm)
            else:  # every layer is pinned to other ranks
                steps = self._state.steps
                steps.assign(steps + (1 if only_if is None else cast(only_if, dtypes.int64)))
            if isinstance(self._exchange, WeightExchange) and self._size > 1 and (weights := self._shared_weights()):
                _write(weights, self._exchange.averaged(weights, self._bucket_size))

    def _squared_norm(self, gradients: Mapping[Tensor, Gradient]) -> Tensor:
        shared = set(self._shared_weights().values())
        zero = zeros((), dtypes.float64, device=next(iter(gradients), self._state.steps).device)
        own = sum_of_squares([zero, *(gradient for item, gradient in gradients.items() if item not in shared)])
        return all_reduce(own) + sum_of_squares([zero, *(gradients[item] for item in gradients if item in shared)])

    def synchronize(self) -> None:
        """Make the ranks' models the same, as before scoring or saving one. All ranks call this.

        It averages what has drifted apart: batch norm's statistics, and the weights if those are exchanged.
        """
        if context.recorder is not None:
            raise CaptureError("synchronize() cannot be called inside a compiled function")
        if self._size == 1:
            return
        if isinstance(self._exchange, Asynchronous) and (weights := self._shared_weights()):
            with changed(taping=False):
                _write(weights, self._exchange.synchronized(weights))
        _replicas.make_equal(_replicas.tensors_among(_replicas.replicated(self._state.trained.members())), average=True)

    # Saving

    def state_dict(self) -> dict[str, Tensor]:
        """The optimiser's, and the exchange's state on this rank, as in `exchange:0.weight.residual`."""
        kept = self._exchange.state()
        return self._inner.state_dict() | {EXCHANGE + key: tensor(item, item.dtype) for key, item in kept.items()}

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Load this rank's own `state_dict`. For one that was gathered from all ranks, use `scatter_state`."""
        require_named_tensors(state)
        kept = {key: exact_tensor(key, value).numpy() for key, value in state.items() if key.startswith(EXCHANGE)}
        self._inner.load_state_dict({key: value for key, value in state.items() if key not in kept})
        self._exchange.load({key.removeprefix(EXCHANGE): array for key, array in kept.items()})
        self._check._is_loaded = True


def _rows_of_all_ranks(own: SparseRows, mean: Tensor, batch: BatchInfo | None) -> SparseRows:
    """The mean gradient of a sparse embedding, at the rows that any rank looked up."""
    is_padding_batch = batch is not None and not batch.is_inferred and batch.samples == 0
    lookups = own.counted_in(zeros(len(mean), dtypes.int64, device=mean.device)) * int(not is_padding_batch)
    return SparseRows.of_dense(mean, all_reduce(lookups))  # a compressing exchange may send a row in a later step


def _given(samples: int) -> BatchInfo:
    return BatchInfo(as_count(samples, "samples", least=0))


def _write(handles: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    converted = {name: cast(value, handles[name].dtype) for name, value in values.items()}
    with uninterrupted():
        for name, value in converted.items():
            rebind(handles[name], value)
