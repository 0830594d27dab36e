"""A Caffe definition as a layer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lionet import nn
from lionet._array import streams
from lionet._array.creation import tensor, zeros
from lionet._array.operands import as_tensor
from lionet._caffe.definition import Definition, run
from lionet._caffe.fillers import FILLERS
from lionet._caffe.phases import BlobVersion, LayerNode, Subnet
from lionet._caffe.registry import LayerType
from lionet._caffe.transform import DataTransformer
from lionet._engine.core import Spec, Tensor, TensorLike, dtypes
from lionet._engine.core.state import Persistent
from lionet._host.errors import ArgumentError, OutOfMemoryError, ShapeError, prefixed_errors
from lionet._layers.members import joined, pending_of
from lionet._layers.ports import Port

MAX_WEIGHT_BYTES = 2 << 30  # all that a caffemodel can hold


class Weights(nn.Layer):
    """The tensors of one of the definition's layers, such as its `weight` and `bias`."""


class Net(nn.Layer):
    """A Caffe net. It takes its `inputs` in order, and gives its `outputs`: a tensor, or a tuple.

    Both list a (name, shape, dtype) for each. Given labels too, a definition with loss layers gives their weighted sum.
    An input that stands for a data layer's images goes through that layer's `transform_param`.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __init__(
        self,
        source: str,
        definition: Definition,
        transforms: Mapping[BlobVersion, DataTransformer],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        *,
        is_pretrained: bool,
    ) -> None:
        self._source, self._definition, self._transforms = source, definition, dict(transforms)
        self._is_pretrained = is_pretrained
        self._layers: dict[str, Weights] = {}
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)

    def _attributes(self) -> Iterable[tuple[str, object]]:
        others = ((name, item) for name, item in super()._attributes() if name != "_layers")
        return [*self._layers.items(), *others]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        with prefixed_errors(self._source):
            return super().__call__(*inputs, **options)

    def __getitem__(self, name: str) -> Weights:
        """The tensors of the layer of this name."""
        if name not in self._layers:
            raise ArgumentError(f"no layer {name!r} has weights; these have: {', '.join(self._layers) or 'none yet'}")
        return self._layers[name]

    def _bound(self, inputs: tuple[TensorLike, ...]) -> tuple[Subnet, dict[str, Tensor]]:
        phase = self._definition.phases[self.training]
        for subnet in (phase.scores, phase.loss):
            if subnet.results and len(inputs) == len(subnet.inputs):
                return subnet, {key[0]: self._input(key, x) for key, x in zip(subnet.inputs, inputs, strict=True)}
        ways = [", ".join(name for name, _ in subnet.inputs) for subnet in (phase.scores, phase.loss) if subnet.results]
        raise ArgumentError(f"this net takes ({') or ('.join(ways)}), but got {len(inputs)} inputs")

    def _input(self, blob: BlobVersion, x: TensorLike) -> Tensor:
        return self._transforms[blob](as_tensor(x), self.training) if blob in self._transforms else as_tensor(x)

    def initialize(self, *inputs: TensorLike) -> None:
        with streams.own_stream(0):  # only the shapes count, so the crops take nothing from the shared stream
            given = self._bound(inputs)[1]
        wanted, _ = self._definition.trace({name: x.shape for name, x in given.items()})
        total = sum(Spec(each.blob.shape, dtypes.float32).nbytes for each in wanted.values())
        if total > MAX_WEIGHT_BYTES:
            raise OutOfMemoryError(f"its weights would take {total / 2**30:,.1f} GiB, and a caffemodel holds 2 at most")
        rng, device = np.random.default_rng(streams.next_seed()), next(iter(given.values())).device
        loaded = pending.loaded if (pending := pending_of(self)) else {}
        layers: dict[str, Weights] = {}
        shared: dict[object, Persistent] = {}
        for (layer, name), (blob, step, place) in wanted.items():
            spec = step.layer.param[place] if place < len(step.layer.param) else None
            key = spec.name if spec and spec.name else (layer, name)
            with prefixed_errors(step):
                if key not in shared:
                    stored = loaded.get(joined(layer, name))
                    if stored is not None and stored.shape != blob.shape:
                        raise ShapeError(f"its {name} needs shape {blob.shape}, but the one loaded has {stored.shape}")
                    if stored is None:
                        value = tensor(FILLERS[blob.filler.type](blob.filler, blob.shape, rng), device=device)
                    else:
                        value = zeros(blob.shape, device=device)  # about to be replaced
                    factors = {"lr_mult": spec.lr_mult, "decay_mult": spec.decay_mult} if spec else {}
                    shared[key] = nn.Parameter(value, **factors) if blob.is_trained else nn.State(value)
                if shared[key].shape != blob.shape:
                    raise ShapeError(f"its {name} has shape {blob.shape}, but shares {key!r} of {shared[key].shape}")
            setattr(layers.setdefault(layer, Weights()), name, shared[key])
        self._layers = layers

    def forward(self, *inputs: TensorLike) -> Tensor | tuple[Tensor, ...]:
        def own(step: LayerNode, kind: LayerType, _: list[Tensor]) -> dict[str, Tensor]:
            return {name: getattr(self[step.layer.name], name) for name in kind.blob_names()}

        phase, (subnet, given) = self._definition.phases[self.training], self._bound(inputs)
        results = run(subnet, self.training, given, own)
        if subnet is phase.loss:
            first, *others = (x.sum() * weight for x, weight in zip(results, phase.loss_weights.values(), strict=True))
            loss: Tensor = sum(others, first)
            return loss
        return results[0] if len(results) == 1 else tuple(results)


def inference_subnet(net: Net) -> Subnet:
    """The layers that compute the outputs in eval mode."""
    return net._definition.phases[False].scores
