"""SINGA's layers. Each makes its parameters at its first call, from the shape of its input."""

__all__ = [
    *("Layer", "Embedding", "Gemm", "Linear", "CudnnRNN", "LSTM", "RNN", "RNN_Base"),
    *("BatchNorm2d", "Conv2d", "SeparableConv2d", "AvgPool1d", "AvgPool2d", "MaxPool1d", "MaxPool2d", "Pooling2d"),
    *("Add", "Cat", "Dropout", "Flatten", "ReLU", "Reshape", "Sigmoid", "SoftMax"),
    *("BinaryCrossEntropy", "CrossEntropy", "MeanSquareError", "SoftMaxCrossEntropy"),
]

engine = "cudnn"  # of the classic layers
