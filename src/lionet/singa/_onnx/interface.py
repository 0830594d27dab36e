"""The names of `singa.sonnx`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import lionet as ln
from lionet._host.errors import DTypeError
from lionet._host.files import atomic_write
from lionet.singa._checks import listed
from lionet.singa._onnx import frontend, onnx
from lionet.singa._onnx.backend import Backend, SingaRep
from lionet.singa._onnx.builder import OPSET
from lionet.singa._tensor import Tensor, native
from lionet.singa.device import Device
from lionet.singa.model import Model

load, save = onnx.load, onnx.save

_OPERATORS = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat Constant
    ConstantOfShape Conv Cos Cosh DepthToSpace Div Dropout Elu Equal Erf Expand Flatten Floor Gather Gemm
    GlobalAveragePool Greater HardSigmoid Identity LeakyRelu Less Log MatMul Max MaxPool Mean Min Mul Neg NonZero Not
    OneHot Or PRelu Pad Pow Reciprocal ReduceMean ReduceSum Relu Reshape ScatterElements Selu Shape Sigmoid Sign Sin
    Sinh Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile Transpose Unsqueeze
    Upsample Where Xor
"""


class SingaFrontend:
    @classmethod
    def singa_to_onnx_model(cls, inputs: Sequence[Tensor], y: Sequence[Tensor], model_name: str = "sonnx") -> Any:
        """The operators behind `y` as a ModelProto.

        Tensors with `stores_grad` are stored in it. The other leaves become its inputs, in depth-first order.
        """
        return frontend.to_model(listed(inputs), listed(y), model_name)


class SingaBackend(Backend):  # type: ignore[misc]
    # What SINGA itself can import, which its tests read here. Lionet imports more.
    _rename_operators: ClassVar[dict[str, str]] = {name: name for name in _OPERATORS.split()}

    @classmethod
    def prepare(cls, model: Any, device: Device | str = "CPU", **_: Any) -> SingaRep:
        """A device that is named, and is not "CPU", is the GPU. Tensors among the inputs bring their own."""
        if not isinstance(model, onnx.ModelProto):
            raise DTypeError(f"prepare takes a ModelProto, such as sonnx.load gives, not {type(model).__name__}")
        return SingaRep(model, device)

    @classmethod
    def run_node(cls, node: Any, inputs: Any, device: Device | str = "CPU", opset_version: int = OPSET) -> list[Any]:
        """The outputs of one NodeProto as arrays, for arrays or Tensors."""
        arrays = [native(x).numpy() if isinstance(x, Tensor) else x for x in listed(inputs)]
        return list(map(np.atleast_1d, ln.onnx.backend.run_node(node, arrays, opset_version=opset_version)))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return bool(ln.onnx.backend.supports_device(device))


class SONNXModel(Model):
    """A model whose `forward` is an ONNX model's, and gives a list."""

    def __init__(self, onnx_model: Any) -> None:
        super().__init__()
        self.sg_ir = prepare(onnx_model)
        self.sg_ir.is_graph = True

    def forward(self, *inputs: Tensor, aux_output: Sequence[str] = (), **options: Any) -> Any:
        return self.sg_ir.run(inputs, aux_output=aux_output, **options)


prepare, run_node = SingaBackend.prepare, SingaBackend.run_node
to_onnx = to_onnx_model = SingaFrontend.singa_to_onnx_model


def export(inputs: Sequence[Tensor], y: Sequence[Tensor], file_path: str | os.PathLike[str]) -> None:
    """Write what `to_onnx` gives."""
    content = to_onnx(inputs, y).SerializeToString()
    with atomic_write(Path(file_path).expanduser()) as file:
        file.write(content)
