"""Synchronised batch norm, whose statistics are those of the global batch of a data-parallel job."""

from typing import ClassVar, TypeVar

from lionet._distributed.batch_statistics import global_statistics
from lionet._distributed.job import process_group
from lionet._engine.core import Tensor
from lionet._host.errors import DTypeError, UnsupportedError
from lionet._layers.members import joined, members
from lionet._layers.modes import is_batch_norm
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._norms import BatchNorm1d, BatchNorm2d, BatchNorm3d, _BatchNorm
from lionet.nn.functional._norms import update_running

_Model = TypeVar("_Model", bound=Layer)


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm1d`, `2d` or `3d` over the samples of all ranks, so that a job trains as one process would.

    In training all ranks call it together. Their local batches may differ in size, or be empty. In eval mode, and in
    a single process, it is plain batch norm.
    """

    _layouts: ClassVar = BatchNorm1d._layouts | BatchNorm2d._layouts | BatchNorm3d._layouts

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or process_group().size == 1:
            return super().forward(x)
        x, running_mean, running_var, weight, bias = self._operands(x)
        mean, variance, unbiased = global_statistics(x)
        y = functional.batch_norm(x, mean, variance, weight, bias, eps=self.eps)
        if running_mean is not None and running_var is not None:
            update_running([running_mean, running_var], mean.detach(), unbiased.detach(), self.momentum, correction=1)
        return y

    @classmethod
    def convert_sync_batchnorm(cls, module: _Model) -> _Model:
        """Turn a model's batch norms into `SyncBatchNorm` in place, and return the model.

        They keep their weights, statistics, settings and modes, so an optimiser may be made before or afterwards.
        """
        if not isinstance(module, Layer):
            raise DTypeError(f"convert_sync_batchnorm takes a layer, not a {type(module).__name__}")
        found = [(path, item) for path, item in members(module) if isinstance(item, Layer)]
        skipped = tuple(joined(path, "") for path, layer in found if layer._gathers_batch)
        norms = [(path, layer) for path, layer in found if is_batch_norm(layer) and not path.startswith(skipped)]
        for path, layer in norms:
            if type(layer) not in (BatchNorm1d, BatchNorm2d, BatchNorm3d) and not isinstance(layer, SyncBatchNorm):
                raise UnsupportedError(
                    f"{path or 'the model'} cannot be synchronised: it is PyTorch's batch norm or a subclass of "
                    "Lionet's, whose own code would be lost. Put a SyncBatchNorm, or a subclass of that, in its place."
                )
        for _, layer in norms:
            if not isinstance(layer, SyncBatchNorm):
                layer.__class__ = cls
        return module
