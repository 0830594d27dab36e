"""From a definition to the steps of one phase, with in-place layers resolved and unused ones left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from lionet._caffe import stateful_layers, stateless_layers  # noqa: F401  (they register the layer types)
from lionet._caffe.files import UnknownField
from lionet._caffe.registry import LAYER_TYPES, MANY
from lionet._caffe.schema import choice
from lionet._engine.core import dtypes
from lionet._engine.core.ir import live_nodes
from lionet._host.errors import ArgumentError, DataError
from lionet._layers.ports import Port

DATA_LAYERS = ("Input", "Data", "ImageData", "HDF5Data", "MemoryData", "WindowData", "DummyData", "AnnotatedData")

BlobVersion: TypeAlias = tuple[str, int]  # a blob's name, and the number of the layer that wrote it


class NetState(NamedTuple):
    """What the layers' rules see, on top of the definition's own `state`."""

    stages: tuple[str, ...] = ()
    level: int | None = None


class LayerNode(NamedTuple):
    number: int  # of its layer in the file
    layer: Any
    bottoms: tuple[BlobVersion, ...]
    tops: tuple[BlobVersion, ...]

    def __str__(self) -> str:
        return f"layer {self.layer.name!r} ({self.layer.type})"

    @property
    def is_loss(self) -> bool:
        return bool(self.layer.type.endswith("Loss"))


@dataclass(frozen=True, eq=False)
class Subnet:
    """How to get `results` from `inputs`."""

    inputs: dict[BlobVersion, Port]
    steps: list[LayerNode]
    results: list[BlobVersion]


class NetPhase:
    """The layers that the include and exclude rules select for training or in testing."""

    def __init__(self, net: Any, training: bool, state: NetState, outputs: Sequence[str] | None) -> None:
        self.level = net.state.level if state.level is None else state.level
        self.stages = {*net.state.stage, *state.stages}
        self.inputs = {(each.name, -1): each for each in _declared_inputs(net)}
        self.steps: list[LayerNode] = []
        latest = {version[0]: version for version in self.inputs}
        for number, layer in enumerate(net.layer):
            if not _is_included(layer, "TRAIN" if training else "TEST", self.level, self.stages):
                continue
            if missing := [name for name in layer.bottom if name not in latest]:
                raise DataError(f"layer {layer.name!r} reads {missing[0]!r}, which no layer before it writes")
            names = [layer.name] if layer.type.endswith("Loss") and not layer.top else layer.top
            tops = tuple((name, number) for name in names)
            step = LayerNode(number, layer, tuple(latest[name] for name in layer.bottom), tops)
            if layer.type in LAYER_TYPES and not tops:  # which would otherwise be left out as if it were not needed
                raise DataError(f"{step} has no top")
            rewritten = latest.keys() & (set(layer.top) - set(layer.bottom))
            if twice := [*rewritten, *_repeated(layer.top)]:
                raise DataError(f"{step} writes {min(twice)!r}, which is written before it too")
            latest.update((version[0], version) for version in tops)
            if layer.type in DATA_LAYERS or (layer.type == "Python" and not layer.bottom):
                self.inputs.update(zip(tops, _source_inputs(layer), strict=True))
            else:
                self.steps.append(step)

        if unknown := [name for name in outputs or () if name not in latest]:
            raise ArgumentError(f"it has no blob {unknown[0]!r}; its last ones are {', '.join(list(latest)[-8:])}")
        self.scores = self._subnet([latest[name] for name in outputs] if outputs else self._default_outputs())
        if not self.scores.inputs:
            raise DataError("it computes nothing from an input")
        self.loss_weights = {
            top: weight
            for step in self.steps
            for top, weight in zip(step.tops, step.layer.loss_weight or [float(step.is_loss)], strict=False)
            if weight and not outputs
        }
        self.loss = self._subnet(list(self.loss_weights))

    def _default_outputs(self) -> list[BlobVersion]:
        """The blobs that no layer reads, or only losses and accuracies."""
        read: set[BlobVersion] = set()
        made: list[BlobVersion] = []
        for step in self.steps:
            if step.is_loss or step.layer.type == "Accuracy":
                read.update(step.bottoms[1:])  # the labels
            elif step.layer.type != "HDF5Output":
                read.update(step.bottoms)
                made += step.tops
        return [version for version in made if version not in read]

    def _subnet(self, results: list[BlobVersion]) -> Subnet:
        steps, needed = live_nodes(self.steps, results, lambda step: (step.bottoms, step.tops))
        return Subnet({key: each for key, each in self.inputs.items() if key in needed}, steps, results)


def _is_included(layer: Any, phase: str, level: int, stages: set[str]) -> bool:
    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or choice(rule, "phase") == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def port(name: str, shape: tuple[int | None, ...] | None) -> Port:
    return Port(name, shape, dtypes.float32)


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _declared_inputs(net: Any) -> list[Port]:
    if twice := _repeated(net.input):
        raise DataError(f"it has two inputs named {twice[0]!r}")
    lengths = list(net.input_dim)
    shapes = [lengths[start : start + 4] for start in range(0, len(lengths), 4)]
    return _inputs(net.input, shapes or [shape.dim for shape in net.input_shape])


def _source_inputs(layer: Any) -> list[Port]:
    if layer.type == "Input":
        shapes = [shape.dim for shape in layer.input_param.shape]
        return _inputs(layer.top, shapes * len(layer.top) if len(shapes) == 1 else shapes)
    side, resized = layer.transform_param.crop_size or None, layer.image_data_param
    image = (None, None, resized.new_height or side, resized.new_width or side)
    return [port(name, (None,) if place else image) for place, name in enumerate(layer.top)]


def _inputs(names: Sequence[str], shapes: Sequence[Sequence[int]]) -> list[Port]:
    if not shapes:
        return [port(name, (None,) * 4) for name in names]
    if len(shapes) != len(names) or any(length < 1 for shape in shapes for length in shape):
        raise DataError(f"the shapes {[list(shape) for shape in shapes[:9]]} do not suit the inputs {list(names)[:9]}")
    return [port(name, tuple(shape)) for name, shape in zip(names, shapes, strict=True)]


def unsupported_features(steps: Sequence[LayerNode], unknown_fields: Sequence[UnknownField]) -> list[str]:
    """In words, all that these steps need and that is not supported."""
    unknown: dict[str, list[str]] = {}
    for step in steps:
        if step.layer.type not in LAYER_TYPES:
            unknown.setdefault(step.layer.type, []).append(step.layer.name)
    spellings = {kind.lower(): f" (perhaps {kind!r})" for kind in (*LAYER_TYPES, *DATA_LAYERS)}
    found = [
        f"the layer type {kind!r}{spellings.get(kind.lower().replace('_', '').strip(), '')}, in {_some(names)}"
        for kind, names in unknown.items()
    ]
    known = {step.number: step for step in steps if step.layer.type in LAYER_TYPES}
    found += [f"{field}, in {known[field.layer]}" for field in unknown_fields if field.layer in known]
    return found + [str(field) for field in unknown_fields if field.layer is None]


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def check_arity(step: LayerNode) -> None:
    kind = LAYER_TYPES[step.layer.type]
    for word, (least, most) in (("bottom", kind.bottoms), ("top", kind.tops)):
        count = len(getattr(step.layer, word))
        if not least <= count <= most:
            wanted = {least: f"{least}", MANY: f"at least {least}"}.get(most, f"{least} to {most}")
            raise DataError(f"{step} has {count} {word}s, where it takes {wanted}")
