"""The generated kernel of each op that has one of its own."""

from lionet._engine.devices.gpu.kernels import conv, copying, matmul, pooling
from lionet._engine.devices.gpu.kernels.attention import flash
from lionet._engine.devices.planned.attention import has_kernel
from lionet._engine.devices.planned.backend import OpKernel
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from lionet._engine.ops.lookup import AddRows, CheckRange, IndexPut, SetRows, Take
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import GatherArgmax, MaxPool, Unpool
from lionet._engine.ops.reductions import CumulativeSum
from lionet._engine.ops.views import Overwrite

KERNELS: dict[object, OpKernel] = {
    MatMul: OpKernel(matmul.matmul, takes_epilogue=True),
    Conv: OpKernel(conv.forward, takes_epilogue=True),
    ConvInputGrad: OpKernel(conv.input_gradient, takes_epilogue=True),
    ConvWeightGrad: OpKernel(conv.weight_gradient, takes_epilogue=True),
    MaxPool: OpKernel(pooling.max_pool, takes_epilogue=True),
    Unpool: OpKernel(pooling.unpool, takes_epilogue=True),
    GatherArgmax: OpKernel(pooling.gather_argmax, takes_epilogue=True),
    Attention: OpKernel(flash.attention, applies=has_kernel),
    AttentionGrad: OpKernel(flash.attention_grad, applies=has_kernel),
    Overwrite: OpKernel(copying.overwrite),
    CheckRange: OpKernel(copying.check_range),
    Take: OpKernel(copying.take, takes_epilogue=True),
    AddRows: OpKernel(copying.scatter),
    SetRows: OpKernel(copying.scatter),
    IndexPut: OpKernel(copying.scatter),
    CumulativeSum: OpKernel(copying.cumulative_sum),
}
