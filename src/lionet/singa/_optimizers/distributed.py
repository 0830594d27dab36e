"""`opt.DistOpt`."""

import multiprocessing.util
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lionet._checks import as_positive
from lionet._engine.core.state import Guarded
from lionet._host.errors import ArgumentError, DTypeError
from lionet._host.interrupts import uninterrupted
from lionet.singa import _old_numpy
from lionet.singa._checks import listed
from lionet.singa._operators.traversal import backward
from lionet.singa._optimizers.base import Optimizer, require_parameters
from lionet.singa._optimizers.rules import SGD
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor, raw_of, require_tensor, wrap
from lionet.singa.singa_wrap import NcclIdHolder

if TYPE_CHECKING:
    from lionet._distributed.exchanges import GradientExchange

THRESHOLD = 2097152  # elements in a bucket


class DistOpt(Guarded):
    """Trains one model on all ranks: those of MPI, or the processes that share an `nccl_id`.

    It broadcasts nothing, so it refuses ranks that start from different weights. `buffSize` limits nothing, and
    `communicator` is the attribute by which programs detect it.
    """

    def __init__(
        self,
        opt: Optimizer | None = None,
        nccl_id: NcclIdHolder | None = None,
        local_rank: int | None = None,
        world_size: int | None = None,
        buffSize: int = 4194304,
    ) -> None:
        from lionet.distributed import world  # only now, since importing it makes a process one of its job's ranks
        from lionet.singa._optimizers.communicator import Communicator

        if not isinstance(opt, Optimizer | None):
            raise DTypeError(f"DistOpt takes an optimiser such as opt.SGD(), not a {type(opt).__name__}")
        if nccl_id is not None:
            if not isinstance(nccl_id, NcclIdHolder) or local_rank is None or world_size is None:
                raise ArgumentError("nccl_id is a singa_wrap.NcclIdHolder, and needs local_rank and world_size")
            nccl_id._rendezvous.join(local_rank, world_size)
            # No excepthook sees the error that ends a child of multiprocessing.
            multiprocessing.util.Finalize(None, lambda: _old_numpy.explain(sys.exception()), exitpriority=1)
        self.opt = opt or SGD()
        self.world_size, self.global_rank, self.local_rank = world().size, world().rank, world().local_rank
        self._ranks = self.world_size  # whatever a program assigns to that
        self.communicator = Communicator()

    # Whole steps

    def __call__(self, loss: Tensor) -> None:
        self.backward_and_update(loss)

    def backward_and_update(self, loss: Tensor, threshold: int = THRESHOLD) -> None:
        """Update with the mean of the ranks' gradients."""
        if self._ranks == 1 and not self._replaces_update():
            self.opt(loss)
        else:
            self._step(loss, self.communicator.exchange(half=False), threshold)

    def backward_and_update_half(
        self, loss: Tensor, threshold: int = THRESHOLD, clipping: bool = False, clip_Value: float = 100
    ) -> None:
        """The same, with gradients that travel as float16."""
        limit = as_positive(clip_Value, "clip_Value") if clipping else None
        self._step(loss, self.communicator.exchange(half=True), threshold, limit)

    def backward_and_sparse_update(
        self, loss: Tensor, threshold: int = THRESHOLD, spars: float = 0.05, topK: bool = False, corr: bool = True
    ) -> None:
        """Send the elements of at least `spars`, or with `topK` that share. With `corr` the others follow later."""
        self._step(loss, self.communicator.sparse_exchange(spars, topK, corr), threshold)

    def backward_and_partial_update(self, loss: Tensor, threshold: int = THRESHOLD) -> None:
        """Update with this rank's own gradients, and then average one bucket of parameters, the next each time."""
        pairs = list(backward(loss))
        self._apply(pairs, self.opt.update)
        if self._ranks > 1:
            self.communicator.average_one_bucket([parameter for parameter, _ in pairs], threshold)

    def _step(self, loss: Tensor, exchange: "GradientExchange", threshold: int, limit: float | None = None) -> None:
        means = self.communicator.mean_gradients(loss, exchange, threshold, limit)
        update = self.opt.update
        if self._replaces_update():
            means, update = [(parameter, mean * self._ranks) for parameter, mean in means], self.update
        self._apply([(parameter, wrap(mean, parameter.device)) for parameter, mean in means], update)

    def _replaces_update(self) -> bool:
        """Whether the program has its own `update` or `world_size`, through which SINGA passes the ranks' sums."""
        return self.world_size != self._ranks or getattr(self.update, "__func__", None) is not DistOpt.update

    def _apply(self, pairs: Sequence[tuple[Tensor, Tensor]], update: Callable[[Tensor, Tensor], None]) -> None:
        require_parameters(pairs)
        self.communicator.require_equal_weights([parameter for parameter, _ in pairs])
        with uninterrupted():
            for parameter, gradient in pairs:
                update(parameter, gradient)
            self.opt.step()

    # Primitives, which work in place

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Update with a gradient that is the ranks' sum."""
        grad = require_tensor(grad)
        grad /= self.world_size
        self.opt.update(param, grad)

    def all_reduce(self, tensor: Raw) -> None:
        self.communicator.all_reduce_into([raw_of(tensor)], self.communicator.exchange(half=False))

    def all_reduce_half(self, tensor: Raw) -> None:
        self.communicator.all_reduce_into([raw_of(tensor)], self.communicator.exchange(half=True))

    def fused_all_reduce(self, tensor: Sequence[Raw], send: bool = True) -> None:
        """Without `send`, add the tensors to a buffer. With it, sum that buffer into them."""
        self._fused(_raws(tensor), send, half=False)

    def fused_all_reduce_half(self, tensor: Sequence[Raw], send: bool = True) -> None:
        self._fused(_raws(tensor), send, half=True)

    def _fused(self, raws: Sequence[Raw], send: bool, *, half: bool) -> None:
        if send:
            self.communicator.all_reduce_into(raws, self.communicator.exchange(half=half), self.communicator.unstage())
        else:
            self.communicator.stage(raws)

    def sparsification(self, tensor: Raw, accumulation: Raw | None, spars: float, topK: bool) -> None:
        """A sum of the largest elements only. `accumulation` is added beforehand, and gets those that are left."""
        exchange = self.communicator.sparse_exchange(spars, topK, corr=False)
        self.communicator.all_reduce_into([raw_of(tensor)], exchange, residual=accumulation and raw_of(accumulation))

    def fused_sparsification(self, tensor: Sequence[Raw], accumulation: Raw | None, spars: float, topK: bool) -> None:
        exchange, staged = self.communicator.sparse_exchange(spars, topK, corr=False), self.communicator.unstage()
        self.communicator.all_reduce_into(_raws(tensor), exchange, staged, accumulation and raw_of(accumulation))

    def wait(self) -> None:
        """The sums are complete when their calls return, so there is nothing to wait for."""


def _raws(tensors: Sequence[Raw]) -> list[Raw]:
    if not (raws := [raw_of(each) for each in listed(tensors)]):
        raise ArgumentError("DistOpt needs at least one tensor to sum")
    return raws
