"""Moving the rows of a batch between ranks, with gradients that weigh each rank's loss as `DistOpt` does."""

from collections.abc import Callable, Sequence

import numpy as np

from lionet._distributed.host_ops import on_host
from lionet._distributed.job import process_group
from lionet._engine.core.context import context
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Spec
from lionet._host.errors import DistributedError, ShapeError
from lionet.optim import _shares


class BatchSplit:
    """How many rows each rank has at one call of a layer. A graph has fixed shapes, so it must know beforehand."""

    def __init__(self, x: Tensor, name: str) -> None:
        if x.ndim < 2:
            raise ShapeError(f"expected an input (batch, ...), but got shape {x.shape}")
        self._group, self._name = process_group(), name
        self._row = f"rows of shape {x.shape[1:]} in {x.dtype}"
        dealt = _shares.dealt.rows
        if context.recorder is None:
            self.counts = self._group.all_gather(f"calls {name}\n{self._row}", len(x))
        elif dealt is not None and dealt[self._group.rank] == len(x):
            self.counts = list(dealt)
        else:
            self.counts = [len(x)] * self._group.size
        self.own, self.total = len(x), sum(self.counts)

    def cut(self, array: Array) -> list[Array]:
        """All ranks' rows, by rank."""
        return np.split(array, np.cumsum(self.counts)[:-1])

    def trade(
        self,
        x: Tensor,
        result: Spec,
        deal: Callable[[Array], Sequence[Array | None]],
        combine: Callable[[list[Array]], Array | None],
        *,
        weighed: bool = False,
    ) -> Tensor:
        """`deal` gives what goes to each rank, and `combine` makes the result of what has come from each.

        In a trade that is `weighed`, the ranks also tell one another for how many samples they count.
        """
        group, weight = self._group, _shares.weight_reader()
        what = f"calls {self._name}\n{self._row}"

        def action(array: Array) -> Array | None:
            def work() -> Array | None:
                counts, parts = zip(*group.all_to_all([(self.own, part) for part in deal(array)]), strict=True)
                if list(counts) != self.counts:
                    raise DistributedError(
                        f"{self._name} was compiled for ranks with {self.counts} samples, but got {list(counts)}. "
                        "Take the batches from a data.Loader, give each rank as many, or run it eagerly."
                    )
                return combine(list(parts))

            return group.run(what, work, weight() if weighed else None)

        return on_host(action, [x], result)

    # Inside `deal` and `combine` of a trade that is weighed

    def weighed(self, parts: Sequence[Array]) -> Array:
        """The gradients of the ranks' own losses, joined into that of their mean."""
        shares = self._group.weights / self._group.size
        return np.concatenate([_times(part, share) for part, share in zip(parts, shares, strict=True)])

    def unweighed(self, gradient: Array) -> Array:
        """From the gradient of the mean loss for this rank's rows, that of its own loss."""
        weight = self._group.weights[self._group.rank]
        return _times(gradient, self._group.size / weight if weight else 0)


def _times(array: Array, factor: float) -> Array:
    return (array * float(factor)).astype(array.dtype, copy=False) if factor else np.zeros_like(array)
