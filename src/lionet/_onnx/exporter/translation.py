"""From a recording to ONNX nodes, and from those to a checked model."""

import importlib.metadata
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from lionet._engine.core import Array
from lionet._engine.core.ir import live_nodes
from lionet._engine.core.symbolic import SymInt
from lionet._host.errors import UnsupportedError
from lionet._onnx.exporter.builder import GraphBuilder, stored_type, type_code
from lionet._onnx.exporter.guards import SpecializationRequired
from lionet._onnx.exporter.ir import ExportNode, ExportValue, LoweredGraph, Operand, ShapedName, steps_of
from lionet._onnx.exporter.rules import rule_for

OPSET = 21
IR_VERSION = 10
_CHECKED_SIZE = 1024  # larger initialisers are checked by their shapes alone


class Translation:
    def __init__(self, recorded: LoweredGraph, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        inputs, steps, outputs = steps_of(recorded)
        self._builder = builder = GraphBuilder([*input_names, *output_names])
        self.inputs = dict(zip(input_names, inputs, strict=True))
        self.outputs = dict(zip(output_names, outputs, strict=True))
        for name, source in self.inputs.items():
            builder.bind(source, ShapedName(name, source.shape))
        _refuse_missing(steps, outputs)
        for step in steps:
            builder.scope = step.node.scope
            try:
                self._write(step)
            except SpecializationRequired as failure:
                failure.args = (f"{step}: {failure}",)
                raise
        builder.scope = ""
        self._results = {name: builder.name(operand) for name, operand in self.outputs.items()}
        self.batch = builder.batch

    def _write(self, step: ExportNode) -> None:
        rule = rule_for(step.node)
        assert rule is not None
        result = rule.write(self._builder, step, *step.inputs)
        for output, forms in zip(step.outputs, result if isinstance(result, tuple) else [result], strict=False):
            self._builder.bind(output, *([ShapedName(forms, output.shape)] if isinstance(forms, str) else forms))

    def is_same_as(self, other: "Translation") -> bool:
        def contents(each: Translation) -> object:
            stored = [
                (name, id(item.value) if isinstance(item, ExportValue) else (item.dtype, item.shape, item.tobytes()))
                for name, item in each._builder.initializers.items()
            ]
            return each._builder.nodes, each._results, stored

        return contents(self) == contents(other)

    def _nodes(self) -> list[onnx.NodeProto]:
        """Those that the outputs need, with the outputs under their own names."""
        nodes, _ = live_nodes(self._builder.nodes, self._results.values(), lambda node: (node.input, node.output))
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

    def finish(self, name: str, axis_names: Mapping[object, str]) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A checked model that still lacks its large initialisers, and those. `axis_names` go by the lengths' keys."""

        def port(name: str, value: ExportValue | Operand) -> onnx.ValueInfoProto:
            shape = [
                axis_names.get(length.key, f"{name}_{axis}") if isinstance(length, SymInt) else length
                for axis, length in enumerate(value.shape)
            ]
            return helper.make_tensor_value_info(name, type_code(value.dtype), shape)

        nodes = self._nodes()
        read = {name for node in nodes for name in node.input}
        arrays = {
            name: item.array().astype(stored_type(item.dtype), copy=False) if isinstance(item, ExportValue) else item
            for name, item in self._builder.initializers.items()
            if name in read
        }
        large = {name: array for name, array in arrays.items() if array.size > _CHECKED_SIZE}
        placeholders = [helper.make_tensor_value_info(name, type_code(x.dtype), x.shape) for name, x in large.items()]
        graph = helper.make_graph(
            nodes,
            name,
            [*(port(*item) for item in self.inputs.items()), *placeholders],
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


def _refuse_missing(steps: Sequence[ExportNode], outputs: Sequence[Operand]) -> None:
    read = {x.source for x in (*outputs, *(x for step in steps for x in step.inputs))}
    missing = [
        str(step)
        for step in steps
        if not (rule := rule_for(step.node)) or read.intersection(step.outputs[rule.outputs(step.op) :])
    ]
    if missing:
        raise UnsupportedError("\n  ".join(["ONNX has no operator for:", *dict.fromkeys(missing)]))
