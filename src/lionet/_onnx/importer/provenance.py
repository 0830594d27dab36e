"""What an exporter has recorded of where a model's initialisers came from."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import onnx

Slot: TypeAlias = tuple[str, int]  # an input of a node: the node's first output, and the input's place

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_CALL = "pkg.torch.onnx.fx_node"
_STATE = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^']*)'", re.MULTILINE)
_OWN_CONSTANT = re.compile(r"constant(_\d+)?")


@dataclass(frozen=True)
class Provenance:
    names_attributes: bool  # whether initialisers are named after the attributes of modules that held them
    marks_literals: bool  # whether numbers in the code are told apart, so that `onnx::Mul_7` is a folded attribute
    is_parameter: Mapping[str, bool]  # for the tensors of which the file says so
    merged: Mapping[Slot, str]  # inputs that read an equal tensor in place of their own, with the name of their own
    hides_buffers: bool  # whether it stores a module's buffers just as it does the parameters


def provenance_of(model: onnx.ModelProto) -> Provenance:
    """Only Lionet and `torch.onnx.export` with `dynamo=True` tell which tensors were parameters."""
    graph = model.graph
    state = _STATE.findall(_entry(graph.metadata_props, _SIGNATURE))
    is_parameter = {target: kind == "PARAMETER" for _, kind, target in state}
    parameters = {target for target, is_one in is_parameter.items() if is_one}
    targets = {placeholder: target for placeholder, _, target in state}
    calls = [_FxCall(node, targets) for node in graph.node if node.output and state]
    stored = {tensor.name for tensor in graph.initializer}
    merged = _merged(calls, stored, is_parameter.keys())
    is_parameter = dict.fromkeys(merged.values(), False) | _bounds(calls, parameters) | is_parameter
    folded = {  # with the parameters that each was computed from
        value.name: parameters & {value.name, *re.findall(r"'([^']*)'", sources)}
        for value in graph.value_info
        if state and (sources := _entry(value.metadata_props, _FOLDED_FROM))
    }
    copies = _merged_after_folding(calls, folded, parameters.difference(stored, merged.values(), *folded.values()))
    is_parameter |= {name: bool(sources) for name, sources in folded.items()} | dict.fromkeys(copies.values(), True)
    if model.producer_name == "Lionet":
        is_parameter = {tensor.name: False for tensor in graph.initializer if _OWN_CONSTANT.fullmatch(tensor.name)}
    # A simplifier makes initialisers of Constant nodes, whose names say what they were only from PyTorch 1.13 on.
    version = [int(number) for number in re.findall(r"\d{1,9}", str(model.producer_version))[:2]]
    marks_literals = version >= [1, 13] or any(node.op_type == "Constant" for node in graph.node)
    names_attributes = model.producer_name in ("pytorch", "Lionet")
    hides_buffers = model.producer_name == "pytorch" and not state
    return Provenance(names_attributes, marks_literals, is_parameter, merged | copies, hides_buffers)


def _entry(metadata: Iterable[onnx.StringStringEntryProto], key: str) -> str:
    return next((str(entry.value) for entry in metadata if entry.key == key), "")


class _FxCall:
    """The call of PyTorch's that a node was written for, and the parameters and buffers that it was `given`."""

    def __init__(self, node: onnx.NodeProto, targets: Mapping[str, str]) -> None:
        self.node, self.text = node, _entry(node.metadata_props, _CALL)
        self.given = [targets[name] for name in re.findall(r"%(\w+)", self.text) if name in targets]


def _merged(calls: list[_FxCall], stored: set[str], attributes: Collection[str]) -> dict[Slot, str]:
    """PyTorch stores equal tensors once, such as the weights of new norms. Each call still names its own."""
    passed = {name for call in calls for name in call.given}
    merged: dict[Slot, str] = {}
    for call in calls:
        node, given = call.node, call.given
        if not call.text or ("batch_norm" in call.text and node.op_type != "BatchNormalization"):  # it was folded
            continue
        places = [place for place, name in enumerate(node.input) if name in stored and name in attributes]
        if not given:  # a number in the module's code, which happens to equal a tensor that is used elsewhere
            places = [place for place in places if node.input[place] in passed]
            given = [f"{node.output[0]}.constant_{place}" for place in places]
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm") and len(node.input) == 2:  # a bias of zeros is dropped
            given = given[:1]
        elif "aten.linear" in call.text:  # which may be written as three nodes
            given = {"Transpose": given[:1], "Add": given[1:]}.get(node.op_type, given)
        if len(given) == len(places):
            merged |= {(node.output[0], place): name for place, name in zip(places, given, strict=True)}
    return {slot: name for slot, name in merged.items() if name not in stored}


def _merged_after_folding(calls: list[_FxCall], folded: Mapping[str, set[str]], lost: set[str]) -> dict[Slot, str]:
    """The same for folded tensors, such as the transposed weights of cloned layers. The file lacks the `lost`."""
    return {
        (call.node.output[0], place): f"{name}.{own[0]}"
        for call in calls
        if (own := [name for name in call.given if name in lost])
        for place, name in enumerate(call.node.input)
        if folded.get(name) and folded[name].isdisjoint(call.given)
    }


def _bounds(calls: list[_FxCall], parameters: set[str]) -> dict[str, bool]:
    """Whether the bounds of each Clip were parameters. The exporter names them anew when it fuses nodes into one."""
    return {
        name: not parameters.isdisjoint(call.given)
        for call in calls
        for name in call.node.input[1:]
        if call.node.op_type == "Clip" and name.endswith(("_min", "_max"))
    }
