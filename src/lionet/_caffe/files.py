"""Caffe's text and binary files, as messages and arrays."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lionet._caffe import schema
from lionet._engine.core import Array
from lionet._engine.core.dispatch import MAX_AXES
from lionet._host.errors import DataError, DTypeError
from lionet._host.files import file_errors
from lionet._host.text import encoding_of

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 4 << 20
MAX_BINARY_BYTES = 2 << 30  # protobuf's own limit
MAX_LAYERS = 10_000
_MAX_DEPTH = 16
_MAX_TOKEN = 4096  # characters
_MAX_UNKNOWN_FIELDS = 100_000
_WORD = re.compile(r"[\w.+-]+")
_TOKEN = re.compile(rf"""#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|{_WORD.pattern}|\S""")
_V1_SPELLINGS = {"ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "LRN": "LRN", "MVN": "MVN", "RELU": "ReLU"}
_V1_SPELLINGS |= {"HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output", "SOFTMAX_LOSS": "SoftmaxWithLoss"}
_V1_SPELLINGS |= {"TANH": "TanH"}


class UnknownField(NamedTuple):
    """A field that the schema lacks, and that protobuf's parser therefore skipped."""

    name: str
    line: int
    layer: int | None  # the number of the layer that holds it, unless it may decide which layers there are
    enclosing: tuple[str, ...]  # the fields that it lies in

    def __str__(self) -> str:
        return f"the setting {self.name} in line {self.line}"


def _checked(given: PathLike, limit: int) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise DTypeError(f"expected the path of one of Caffe's files, not {type(given).__name__}")
    path = Path(given).expanduser()
    with file_errors("read", path):
        size = path.stat().st_size
    if not path.is_file():
        raise DataError(f"{path} is not a file")
    if size > limit:
        raise DataError(f"{path} has {size:,} bytes, and the limit for such a file is {limit:,}")
    return path


# Text


def read_text(given: PathLike, kind: str) -> tuple[Any, list[UnknownField]]:
    """A message in protobuf's text format, and the fields that it was read without."""
    from google.protobuf import text_format

    if str(given).endswith(".caffemodel"):
        raise DataError(f"{given} holds weights, where a prototxt is needed")
    path, message = _checked(given, MAX_TEXT_BYTES), schema.new(kind)
    with file_errors("read", path):
        text = path.read_text(encoding_of(path), errors="replace").rstrip("\x1a")
    if "\0" in text:
        raise DataError(f"{path} is a binary file, where a prototxt is needed")
    unknown_fields = list(itertools.islice(_unknown_fields(path, text, message.DESCRIPTOR), _MAX_UNKNOWN_FIELDS))
    if len(unknown_fields) == _MAX_UNKNOWN_FIELDS:
        raise DataError(f"{path} is not a valid prototxt: it is full of unknown settings, such as {unknown_fields[0]}")
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        cause = re.sub(r"^(\d+):\d+ : ('.*?': )?", r"line \1: ", str(error))
        raise DataError(f"{path} is not a valid prototxt: {cause[:300]}") from None
    return message, unknown_fields


def _unknown_fields(path: Path, text: str, root: Any) -> Iterator[UnknownField]:
    """Protobuf's parser either stops at the first unknown field or hides them all, so they are looked for here."""
    enclosing: list[tuple[str, Any]] = []
    scope, field, word, layers = root, "", "", 0  # `scope` is None inside a field that is not known
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if len(token) > _MAX_TOKEN and not token.startswith("#"):
                raise DataError(f"{path} is not a valid prototxt: line {number} has an endless word or string")
            if token in (":", "{", "<") and word:
                field = word
                if scope is not None and field not in scope.fields_by_name:
                    names = [name for name, _ in enclosing]
                    in_layer = names[:1] in (["layer"], ["layers"]) and names[-1] not in ("include", "exclude")
                    yield UnknownField(field[:80], number, layers - 1 if in_layer else None, tuple(names))
            if token in ("{", "<"):
                if len(enclosing) == _MAX_DEPTH:
                    raise DataError(f"{path} is not a valid prototxt: line {number} is nested too deeply")
                layers += not enclosing and field in ("layer", "layers")
                if layers > MAX_LAYERS:
                    raise DataError(f"{path} has more layers than the limit of {MAX_LAYERS:,}")
                enclosing.append((field, scope))
                scope = scope.fields_by_name[field].message_type if scope and field in scope.fields_by_name else None
            elif token in ("}", ">") and enclosing:
                field, scope = enclosing.pop()
            if not token.startswith("#"):
                word = token if _WORD.fullmatch(token) else ""


def read_definition(path: PathLike) -> tuple[Any, list[UnknownField]]:
    """A `NetParameter` in the present form, and the fields that it was read without."""
    net, unknown_fields = read_text(path, "NetParameter")
    if net.layer and net.layers:
        raise DataError(f"{path} mixes the present form's `layer` with the V1 form's `layers`")
    if any(field.name == "layer" for field in unknown_fields) and net.layers:
        raise DataError(f"{path} is in Caffe's oldest form, V0. Caffe's upgrade_net_proto_text brings it up to date.")
    for old in net.layers:
        _upgrade(old, net.layer.add())
    net.ClearField("layers")
    for layer in net.layer:
        _upgrade_transform(layer)
    if not net.layer:
        is_solver = any(field.name == "base_lr" for field in unknown_fields)
        hint = ": it is a solver, which caffe.read_solver reads" if is_solver else ""
        raise DataError(f"{path} defines no layers{hint}")
    return net, unknown_fields


def _upgrade(old: Any, layer: Any) -> None:
    kind = schema.choice(old, "type")
    layer.name, layer.type = old.name, _V1_SPELLINGS.get(kind, kind.title().replace("_", ""))
    for field, value in old.ListFields():
        if field.name.endswith("_param"):
            getattr(layer, field.name).CopyFrom(value)
        elif field.name in ("bottom", "top", "blobs", "include", "exclude", "loss_weight"):
            getattr(layer, field.name).extend(value)
    for name, values in (("name", old.param), ("lr_mult", old.blobs_lr), ("decay_mult", old.weight_decay)):
        for place, value in enumerate(values):
            setattr(layer.param[place] if place < len(layer.param) else layer.param.add(), name, value)


def _upgrade_transform(layer: Any) -> None:
    """Older files have these settings among those of the data layer itself."""
    for settings in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in filter(settings.HasField, ("scale", "mean_file", "crop_size", "mirror")):
            setattr(layer.transform_param, name, getattr(settings, name))


def located(written: str, folder: Path) -> Path | None:
    """Caffe reads a path from where it is run, but files that are passed on mostly end up in one folder."""
    places = [Path(written), folder / written, folder / Path(written).name]
    return next(filter(os.path.isfile, places), places[0]) if written else None


# Binary


def read_binary(given: PathLike, kind: str) -> Any:
    path = _checked(given, MAX_BINARY_BYTES)
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        return schema.SCHEMA.parse(kind, content)
    except ValueError:
        raise DataError(f"{path} is damaged, cut short or not one of Caffe's binary files") from None


def read_weights(path: PathLike) -> dict[str, list[Array]]:
    """The blobs of a caffemodel's layers, by the layer's name."""
    net = read_binary(path, "Weights")
    found: dict[str, list[Array]] = {}
    for layer in (*net.layer, *net.layers):
        if layer.blobs:
            found[layer.name] = [as_array(blob, f"{path}: layer {layer.name!r}") for blob in layer.blobs]
    if not found:
        raise DataError(f"{path} holds no weights: it is not a caffemodel of the present or the V1 form")
    return found


def as_array(blob: Any, source: str) -> Array:
    values = blob.data or blob.double_data
    old_shape = (blob.num, blob.channels, blob.height, blob.width)
    shape = old_shape if any(old_shape) else tuple(blob.shape.dim)
    if len(shape) > MAX_AXES or min(shape, default=1) < 1 or math.prod(shape) != len(values):
        raise DataError(f"{source} is damaged: a blob of shape {shape[:MAX_AXES]} holds {len(values):,} numbers")
    return np.array(values, np.float32).reshape(shape)


def read_mean(path: PathLike) -> Array:
    """The image in a binaryproto file as float32 (channels, height, width), in the file's order: mostly BGR."""
    mean = as_array(read_binary(path, "BlobProto"), str(path))
    if mean.ndim < 3 or mean.size != math.prod(mean.shape[-3:]):
        raise DataError(f"{path} holds shape {mean.shape}, which is not one image")
    return mean.reshape(mean.shape[-3:])


def find_pair(path: Path) -> tuple[Path, Path]:
    """A model's prototxt and caffemodel, given either. The other lies beside it."""
    is_weights = path.suffix.lower() == ".caffemodel"
    suffix = ".prototxt" if is_weights else ".caffemodel"
    others = [path.with_suffix(suffix)]
    if is_weights:
        others += [path.with_name(name) for name in (f"{path.stem}_deploy.prototxt", "deploy.prototxt")]
    elif path.stem.endswith("_deploy"):
        others.append(path.with_name(path.stem.removesuffix("_deploy") + suffix))
    elif path.stem == "deploy" and len(beside := list(path.parent.glob(f"*{suffix}"))) == 1:
        others += beside
    _checked(path, MAX_BINARY_BYTES)
    other = next((each for each in others if each.is_file()), None)
    if other is None:
        raise DataError(f"{path} is half of a Caffe model, and there is no {others[0].name} beside it")
    return (other, path) if is_weights else (path, other)
