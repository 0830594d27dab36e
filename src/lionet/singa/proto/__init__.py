"""The constants that scripts of SINGA 1 and 2 take from its protobuf modules."""

from lionet.singa.proto import core_pb2, model_pb2

__all__ = ["core_pb2", "model_pb2"]
