"""Protobuf message classes built from a table, so that no generated code is needed. The library loads at first use."""

import functools
import re
from collections.abc import Mapping
from typing import Any

_FIELD = re.compile(r"(\d+) (\w+) (\w+)(\[\]|\[packed\])?(?:=([^;]+))?")


class Schema:
    """The messages of a proto2 package. Indexing by a message's name gives its class.

    Each field reads `number name type`, followed by `[]` or `[packed]` if it is repeated, or by `=default`. Semicolons
    separate the fields. An enum lists its names, which count from 0 unless they read `NAME=number`.
    """

    def __init__(self, package: str, messages: Mapping[str, str], enums: Mapping[str, str] | None = None) -> None:
        self._package, self._messages, self._enums = package, messages, enums or {}

    def __getitem__(self, name: str) -> Any:
        return self._classes[f"{self._package}.{name}"]

    def parse(self, name: str, content: bytes) -> Any:
        """The message in `content`. ValueError with the cause if there is none."""
        from google.protobuf.message import DecodeError

        try:
            return self[name].FromString(content)
        except DecodeError:
            raise ValueError("it is cut short or malformed") from None

    @functools.cached_property
    def _classes(self) -> Any:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

        package = self._package
        file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
        for name, values in self._enums.items():
            enum = file.message_type.add(name=name).enum_type.add(name="Value")  # each in a scope of its own
            for place, value in enumerate(values.split()):
                word, _, number = value.partition("=")
                enum.value.add(name=word, number=int(number or place))
        for name, fields in self._messages.items():
            message = file.message_type.add(name=name)
            for number, field_name, kind, repeated, default in _FIELD.findall(fields):
                field = message.field.add(name=field_name, number=int(number))
                field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
                if kind in self._enums:
                    field.type, field.type_name = field.TYPE_ENUM, f".{package}.{kind}.Value"
                elif kind in self._messages:
                    field.type, field.type_name = field.TYPE_MESSAGE, f".{package}.{kind}"
                else:
                    field.type = getattr(field, f"TYPE_{kind.upper()}")
                if default:
                    field.default_value = default
                if repeated == "[packed]":
                    field.options.packed = True
        pool = descriptor_pool.DescriptorPool()  # our own, so that a real Caffe or SINGA can be imported beside it
        return message_factory.GetMessages([file], pool)


def unknown_fields(message: Any) -> Any:
    """The fields that its schema lacks, each with a `field_number` and a `wire_type`."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    return UnknownFieldSet(message)
