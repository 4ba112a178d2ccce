"""Other schemas for OTLP's bytes. They have its field numbers, and leave Python less to visit."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bytes": _Field.TYPE_BYTES,
    "text": _Field.TYPE_STRING,
    "time": _Field.TYPE_FIXED64,
    "flags": _Field.TYPE_FIXED32,
    "enum": _Field.TYPE_INT32,
}


def request_class(**messages: str) -> Any:
    """The class of `Request`. Fields read `NUMBER NAME TYPE`, and a star makes one repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="wire.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field_name, written in map(str.split, fields.split(", ")):
            kind = written.removesuffix("*")
            field = message.field.add(name=field_name, number=int(number))
            field.label = _Field.LABEL_OPTIONAL if kind == written else _Field.LABEL_REPEATED
            if kind in _SCALARS:
                field.type = _SCALARS[kind]
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))
