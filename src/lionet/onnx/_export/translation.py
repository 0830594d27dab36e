"""From recordings to ONNX nodes, and from those to a checked model."""

import importlib.metadata
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from lionet._engine.core.dtypes import Array
from lionet._host.errors import UnsupportedError
from lionet.onnx._export.builder import Builder, stored_type, type_code
from lionet.onnx._export.overlay import Form, Length, Operand, Overlay, Recorded, SizeBound, Source, Step, Varying
from lionet.onnx._export.rules import rule_for

OPSET = 21
IR_VERSION = 10
_CHECKED_SIZE = 1024  # larger initialisers are checked by their shapes alone


class Translation:
    def __init__(self, recordings: Sequence[Recorded], input_names: Sequence[str], output_names: Sequence[str]) -> None:
        overlay = Overlay(recordings)
        self._builder = builder = Builder([*input_names, *output_names])
        self.inputs = dict(zip(input_names, overlay.inputs, strict=True))
        self.outputs = dict(zip(output_names, overlay.outputs, strict=True))
        for name, source in self.inputs.items():
            builder.bind(source, Form(name, source.shape))
        _refuse_missing(overlay)
        for step in overlay.steps:
            builder.scope = step.scope
            try:
                self._write(step)
            except SizeBound as error:
                raise SizeBound(f"{step}: {error}") from None
        builder.scope = ""
        self._results = {name: builder.name(operand) for name, operand in self.outputs.items()}
        self.batch, self.tabled = builder.batch, builder.tabled

    def _write(self, step: Step) -> None:
        rule = rule_for(step.nodes[0])
        assert rule is not None
        if not rule.is_sized and any(op != step.op for op in step.ops):
            raise SizeBound("its settings change")
        result = rule.write(self._builder, step, *step.inputs)
        for output, forms in zip(step.outputs, result if isinstance(result, tuple) else [result], strict=False):
            self._builder.bind(output, *([Form(forms, output.shape)] if isinstance(forms, str) else forms))

    def _nodes(self) -> list[onnx.NodeProto]:
        """Those that the outputs need, with the outputs under their own names."""
        needed, nodes = set(self._results.values()), []
        for node in reversed(self._builder.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        nodes.reverse()
        made, renamed = {name for node in nodes for name in node.output}, dict[str, str]()
        for output, value in self._results.items():
            if value in made and value not in renamed:
                renamed[value] = output
            else:
                nodes.append(helper.make_node("Identity", [value], [output]))
        for node in nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        return nodes

    def finish(self, name: str, axis_names: Mapping[Length, str]) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A checked model that still lacks its large initialisers, and those."""

        def port(name: str, value: Source | Operand) -> onnx.ValueInfoProto:
            shape = [
                axis_names.get(length, f"{name}_{axis}") if isinstance(length, Varying) else length
                for axis, length in enumerate(value.shape)
            ]
            return helper.make_tensor_value_info(name, type_code(value.dtype), shape)

        nodes = self._nodes()
        read = {name for node in nodes for name in node.input}
        arrays = {
            name: item.arrays()[0].astype(stored_type(item.dtype), copy=False) if isinstance(item, Source) else item
            for name, item in self._builder.initializers.items()
            if name in read
        }
        large = {name: array for name, array in arrays.items() if array.size > _CHECKED_SIZE}
        stand_ins = [helper.make_tensor_value_info(name, type_code(x.dtype), x.shape) for name, x in large.items()]
        graph = helper.make_graph(
            nodes,
            name,
            [*(port(*item) for item in self.inputs.items()), *stand_ins],
            [port(*item) for item in self.outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in large],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        model.producer_name, model.producer_version = "Lionet", importlib.metadata.version("lionet")
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise UnsupportedError(f"ONNX cannot express this network: {error}") from None
        del model.graph.input[len(self.inputs) :]
        return model, large


def _refuse_missing(overlay: Overlay) -> None:
    read = {x.source for x in (*overlay.outputs, *(x for step in overlay.steps for x in step.inputs))}
    missing = [
        str(step)
        for step in overlay.steps
        if not (rule := rule_for(step.nodes[0])) or read.intersection(step.outputs[rule.outputs(step.op) :])
    ]
    if missing:
        raise UnsupportedError("\n  ".join(["ONNX has no operator for:", *dict.fromkeys(missing)]))
