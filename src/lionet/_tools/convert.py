"""`lionet convert`: from a model or weights in any format that Lionet reads to ONNX, safetensors or SINGA's."""

import dataclasses
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lionet import nn, zoo
from lionet._array.creation import zeros
from lionet._checkpoint import pytorch
from lionet._checkpoint.card import Card, has_card, in_metadata
from lionet._checkpoint.layer_settings import layer_settings
from lionet._checkpoint.singa import read_weights, weights_file
from lionet._checkpoint.tensors import load, save
from lionet._engine.core import Spec, dtypes, get_device
from lionet._host.errors import ArgumentError, DataError, DTypeError, LionetError, ShapeError
from lionet._inference import models
from lionet._inference.hugging_face import files
from lionet._inference.opening import ModelFlags, open_classifier
from lionet._inference.outputs import upgraded
from lionet._layers.members import pending_of
from lionet._layers.ports import Port
from lionet._tools import singa_snapshots
from lionet._training.checkpoint import read_model
from lionet.data import transforms

_BATCH, _LENGTH = 1, 64  # of the example input, for dynamic axes


class ConvertRequest(NamedTuple):
    source: str
    target: Path
    weights: Path | None
    factory: str | None  # FILE.py:FACTORY
    outputs: Sequence[str]
    shapes: Sequence[Spec]

    @property
    def wants_onnx(self) -> bool:
        return self.target.suffix.lower() == ".onnx"

    @property
    def wants_snapshot(self) -> bool:
        return self.target.suffix in singa_snapshots.VERSIONS


class SourceModel(NamedTuple):
    content: nn.Layer | Mapping[str, Any]  # a network, or only its weights
    metadata: Mapping[str, str]
    inputs: Sequence[Spec] = ()  # of the example input, where the source declares them


def convert(request: ConvertRequest) -> None:
    if not (request.wants_onnx or request.wants_snapshot or request.target.suffix.lower() == ".safetensors"):
        raise ArgumentError(
            f"the name {request.target.name} must end in .onnx or .safetensors, or for a SINGA snapshot in .bin or "
            ".model, which sets the format"
        )
    source = models.model_file(Path(request.source))
    _refuse_overwriting(request.target, source, request.weights)
    opened = _open(request, source)
    try:
        (_write_onnx if request.wants_onnx else _write_weights)(request, opened)
    except LionetError as error:
        if request.source not in error.message:
            error.message = f"cannot convert {request.source}: {error.message}"
        raise


def _refuse_overwriting(target: Path, *sources: Path | None) -> None:
    if target.resolve() in (source.resolve() for source in sources if source):
        raise ArgumentError(f"{target} is what is to be converted; write to another file")


def _open(request: ConvertRequest, path: Path) -> SourceModel:
    suffix = path.suffix.lower()
    is_caffe = suffix in (".prototxt", ".caffemodel")
    is_zoo = request.source in zoo.names() and (request.weights is not None or not path.exists())
    is_hugging_face = not is_zoo and files.is_model(request.source)
    for flag, is_given, applies, use in (
        ("--weights", request.weights, is_zoo or suffix == ".prototxt", "a prototxt or a zoo name"),
        ("--output", request.outputs, is_caffe or suffix == ".onnx", "ONNX and Caffe models"),
        (
            "--factory",
            request.factory,
            suffix == ".safetensors" and not is_hugging_face,
            "a run whose model is not from the zoo",
        ),
        ("--shape", request.shapes, request.wants_onnx, "writing ONNX"),
    ):
        if is_given and not applies:
            raise ArgumentError(f"{flag} is only for {use}")
    if is_zoo or is_hugging_face:
        return _from_published(request)
    if is_caffe:
        from lionet import caffe
        from lionet._caffe.files import find_pair

        pair = find_pair(path) if request.weights is None else (path, request.weights)
        net = caffe.load(*pair, outputs=request.outputs or None)
        return SourceModel(net, {}, _declared(net.inputs) if pending_of(net) is None else ())
    if suffix == ".onnx":
        from lionet import onnx

        model = onnx.load(path, outputs=request.outputs or None)
        is_cut_run = request.outputs and in_metadata(model.metadata)  # its classes no longer apply
        return SourceModel(model, {} if is_cut_run else model.metadata, _declared(model.inputs))
    if suffix == ".safetensors":
        return _from_run(request, path)
    return _from_weights(request, path)


def _declared(ports: Sequence[Port]) -> list[Spec]:
    specs = []
    for _, shape, dtype in ports:
        if shape is None or dtype is None or dtype not in dtypes.ALL:
            return []
        defaults = (_BATCH, *[_LENGTH] * len(shape))
        specs.append(Spec(tuple(n if isinstance(n, int) else defaults[axis] for axis, n in enumerate(shape)), dtype))
    return specs


def _from_card(content: nn.Layer | Mapping[str, Any], card: Card) -> SourceModel:
    inputs = [] if card.input_shape is None else [Spec((_BATCH, *card.input_shape), dtypes.float32)]
    return SourceModel(content, card.as_metadata(), inputs)


def _from_run(request: ConvertRequest, path: Path) -> SourceModel:
    if request.wants_snapshot and not has_card(path):
        return SourceModel(load(path), {})
    models.require_card(path)
    content: nn.Layer | Mapping[str, Any]
    if request.wants_onnx or request.wants_snapshot:
        content, card = models.rebuild(path, request.factory, get_device())
    else:
        card, content = read_model(path, None)
    return _from_card(content, upgraded(card, path))


def _from_published(request: ConvertRequest) -> SourceModel:
    if request.weights is not None and has_card(path := models.model_file(request.weights)):
        return _from_run(request._replace(factory=request.source), path)
    found = open_classifier(ModelFlags(request.source, weights=request.weights), any_image=False)
    steps, arrays = (None, {}) if found.preprocessing is None else transforms.to_config(found.preprocessing)
    classes, layers = found.labels.names, layer_settings(found.model)
    if found.transformers_config is not None:  # one output has been given a second class, for "no"
        classes = classes[-len(found.transformers_config["id2label"]) :]
    card = Card(found.name, len(classes), classes, layers, found.input_shape, steps, arrays)
    card = dataclasses.replace(card, activation=found.outputs.activation, transformers_config=found.transformers_config)
    return _from_card(found.model, card)


def _from_weights(request: ConvertRequest, path: Path) -> SourceModel:
    if path.is_file() and pytorch.is_torch_file(path):
        return SourceModel(load(path), {})
    _refuse_overwriting(request.target, weights_file(path))
    if (weights := read_weights(path)) is not None:
        return SourceModel(weights, {})
    if not path.exists():
        raise models.not_found(request.source)
    raise DataError(
        f"{path} is none of SINGA's files or PyTorch's, and its name is no "
        ".onnx, .prototxt, .caffemodel or .safetensors"
    )


def _write_weights(request: ConvertRequest, opened: SourceModel) -> None:
    state = opened.content.state_dict() if isinstance(opened.content, nn.Layer) else opened.content
    if not state:
        raise DataError(f"{request.source} has no weights")
    if request.wants_snapshot:
        singa_snapshots.write(request.target, opened.content)
        return
    metadata = {key: text for key, text in opened.metadata.items() if not key.startswith("lionet.")}
    save(request.target, state, metadata=metadata)
    print(f"wrote {request.target}: {len(state)} tensors")


def _write_onnx(request: ConvertRequest, opened: SourceModel) -> None:
    from lionet import onnx

    if not isinstance(opened.content, nn.Layer):
        raise ArgumentError(f"{request.source} holds weights but no network, so it cannot become an .onnx file")
    if not (specs := request.shapes or opened.inputs):
        raise ArgumentError(f"{request.source} does not say what its inputs are like; give --shape, as in 1,3,224,224")
    example = [zeros(spec.shape, spec.dtype) for spec in specs]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            onnx.export(opened.content, example, request.target, metadata=opened.metadata)
        except (ShapeError, DTypeError) as error:
            error.message += f"\nThe inputs were taken to be {', '.join(map(str, specs))}; --shape sets others."
            raise
    for warning in caught:
        print(warning.message, file=sys.stderr)
    print(f"wrote {request.target}")
