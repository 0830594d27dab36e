"""The flags of the classic layers, and their ways of pooling."""

__all__ = ["PoolingConf", "kEval", "kTrain"]

kTrain, kEval = 4, 8


class PoolingConf:
    MAX, AVE = 0, 1
