"""`DistOpt`'s gradient all-reduce, on top of `lionet.distributed`."""

import zlib
from collections.abc import Sequence

import numpy as np

import lionet as ln
from lionet._checks import as_fraction, as_non_negative
from lionet._distributed.exchanges import GradientExchange, Half, SparseThreshold, SparseTopK
from lionet._distributed.host_ops import FlatLayout, on_host
from lionet._distributed.job import process_group
from lionet._distributed.nccl import reducer_for
from lionet._distributed.weight_averaging import Partial
from lionet._engine.core import Array, Spec
from lionet._engine.core.context import changed, context
from lionet._host.errors import DistributedError
from lionet.distributed import all_reduce, world
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._operators.traversal import run_backward
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor, native
from lionet.singa._timing import COMMUNICATION, step_phase
from lionet.singa._types import Native


class Communicator:
    """Holds the residuals and the staging buffer. Captures do not guard it, so changing them causes no recapture."""

    def __init__(self) -> None:
        self._plain, self._half, self._partial = GradientExchange("plain"), Half("half"), Partial("partial")
        self._residuals: dict[str, Array] = {}
        self._staged: list[Native] = []
        self._staging_recorder: object = None  # the capture in which those were made
        self._weights_checked = False

    def require_equal_weights(self, parameters: Sequence[Tensor]) -> None:
        """Before the first update. Ranks that start from other weights would stay apart, whatever they exchange."""
        if self._weights_checked or world().size == 1:
            return
        with changed(recorder=None, paused=None):
            checksums = [zlib.crc32(native(parameter).numpy().tobytes()) for parameter in parameters]
        if any(theirs != checksums for theirs in process_group().all_gather("compares its first weights", checksums)):
            raise DistributedError(
                "the ranks start from different weights, and SINGA's DistOpt broadcasts none. Call "
                "dev.SetRandSeed(n) and np.random.seed(n) with the same n on every rank before making the model."
            )
        self._weights_checked = True

    def exchange(self, *, half: bool) -> GradientExchange:
        return self._half if half else self._plain

    def sparse_exchange(self, spars: float, topK: bool, corr: bool) -> GradientExchange:
        """The exchanges share their residuals, so those outlast a change of the settings."""
        if topK:
            return SparseTopK("topk", as_fraction(spars, "spars"), corr, self._residuals)
        return SparseThreshold("threshold", as_non_negative(spars, "spars"), corr, self._residuals)

    def mean_gradients(
        self, loss: Tensor, exchange: GradientExchange, threshold: int, limit: float | None = None
    ) -> list[tuple[Tensor, Native]]:
        """The parameters behind the loss, and the ranks' mean gradients. Buckets are sent during the backward pass."""
        parameters: dict[str, Tensor] = {}
        reducer = reducer_for(exchange, threshold, {"loss": native(loss)})  # which is on the device of the weights

        def ready(parameter: Tensor, gradient: Native) -> None:
            parameters[label := _label(len(parameters), parameter)] = parameter
            with step_phase(COMMUNICATION):
                reducer.add(label, gradient if limit is None else gradient.clip(-limit, limit))

        run_backward(loss, None, ready)
        with step_phase(COMMUNICATION):
            means = reducer.finish()
        return [(parameter, means[label]) for label, parameter in parameters.items()]

    def average_one_bucket(self, parameters: Sequence[Tensor], threshold: int) -> None:
        """Average the next bucket of `parameters`, which are in the order of the backward pass."""
        labelled = {_label(place, parameter): parameter for place, parameter in enumerate(parameters)}
        with step_phase(COMMUNICATION):
            averaged = self._partial.averaged(
                {label: native(labelled[label]) for label in reversed(labelled)}, threshold
            )
        for label, weight in averaged.items():
            labelled[label].data._write(weight)

    def stage(self, raws: Sequence[Raw]) -> None:
        earlier = self._staged if self._staging_recorder is context.recorder else []
        self._staged, self._staging_recorder = [*earlier, *(raw._read() for raw in raws)], context.recorder

    def unstage(self) -> list[Native]:
        self.stage([])
        staged, self._staged, self._staging_recorder = self._staged, [], None
        return staged

    def all_reduce_into(
        self,
        raws: Sequence[Raw],
        exchange: GradientExchange,
        staged: Sequence[Native] = (),
        residual: Raw | None = None,
    ) -> None:
        """Sum `staged`, or else `raws`, over the ranks into `raws`. `residual` is for error feedback."""
        with step_phase(COMMUNICATION):
            flat = ln.concat([x.flatten() for x in staged or [raw._read() for raw in raws]])
            sizes = [raw.Size() for raw in raws]
            if flat.size != sum(sizes) or (residual is not None and residual.Size() != flat.size):
                fits = flat.size == sum(sizes)
                given = f"a residual of {residual.Size()}" if fits and residual else sum(sizes)
                raise ShapeAssertionError(f"{flat.size} elements are to be summed, which do not fit {given}")
            if exchange is self._plain:
                total = all_reduce(flat)
            else:
                corrected = flat if residual is None else flat + residual._read().flatten()
                total, unsent = _compressed_all_reduce(corrected, exchange)
                if residual is not None:
                    residual._write(unsent)
            for raw, part in zip(raws, ln.split(total, np.cumsum(sizes)[:-1].tolist()), strict=True):
                raw._write(part)


def _label(place: int, parameter: Tensor) -> str:
    """A name that is unique, and the same on all ranks."""
    return f"parameter {place}" if parameter.is_dummy() else f"{parameter.name} ({place})"


def _compressed_all_reduce(flat: Native, exchange: GradientExchange) -> Native:
    """Two rows: the sum of what the ranks send, and what a sparse exchange leaves of this rank's elements."""
    layout = FlatLayout({"a tensor": flat})

    def reduce(array: Array) -> Array:
        own = layout.pack([array])
        what = f"sums a tensor\n{exchange.name}\n{layout.description}"
        mean = process_group().run(what, lambda: exchange.average(process_group(), own, layout, {}))
        return np.stack([mean * world().size, own])

    return on_host(reduce, [flat], Spec((2, flat.size), layout.dtype))
