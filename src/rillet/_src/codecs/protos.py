"""TensorFlow's message classes, as attributes: `protos.GraphDef`, `protos.Example` and the rest of `schema`.

They live in a private pool and use no generated code, so they work beside TensorFlow and with any protobuf.
"""

from __future__ import annotations

import copyreg
import functools
from typing import Any

from rillet._src.codecs.schema import SCHEMA
from rillet._src.core.errors import DataLossError
from rillet._src.core.sharing import Lock

_REF_OFFSET = 100
_building = Lock()


def __getattr__(name: str) -> Any:
    kind = _kind(name) if name[0].isupper() else None
    if kind is None:
        raise AttributeError(f"There is no message named {name!r}.")
    return globals().setdefault(name, kind)


@functools.cache
def _kind(name: str) -> Any:
    with _building:  # Classes from two pools would not mix.
        from google.protobuf import message_factory

        descriptor = (_file().dependencies[0] if name == "Any" else _file()).message_types_by_name.get(name)
        if descriptor is None:
            return None
        kind = message_factory.GetMessageClass(descriptor)
        copyreg.pickle(kind, lambda message: (_unpickle, (name, message.SerializeToString())))
        return kind


def enum(name: str) -> Any:
    """The enum of this name as generated code shows it, or `None` if there is none."""
    from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

    with _building:
        descriptor = _file().enum_types_by_name.get(name)
    return descriptor and EnumTypeWrapper(descriptor)


def allow_pickling(*names: str) -> None:
    """For messages that are reached only as fields. Asking for a class by its name does this too."""
    for name in names:
        _kind(name)


def _unpickle(name: str, data: bytes) -> Any:
    return _kind(name).FromString(data)


def parse(kind: Any, data: bytes, what: str) -> Any:
    """Decodes a binary message of class `kind`. `what` names the data in the error."""
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(data)
    except DecodeError:
        raise DataLossError.of(f"{what} is not a valid {kind.DESCRIPTOR.name} message.") from None


def parse_text(kind: Any, data: bytes, what: str) -> Any:
    """Decodes a message in text format, skipping the fields that other versions of TensorFlow have."""
    from google.protobuf import text_format

    try:
        return text_format.Parse(data.decode("utf-8-sig"), kind(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        reason = str(error)[:200]
        raise DataLossError.of(f"{what} is not a valid {kind.DESCRIPTOR.name} in text format: {reason}") from None


def adopt(kind: Any, message: Any) -> Any:
    """`message` as an instance of `kind`, also if it was made with TensorFlow's own class of that name."""
    if isinstance(message, kind):
        return message
    if getattr(getattr(message, "DESCRIPTOR", None), "full_name", None) != kind.DESCRIPTOR.full_name:
        raise TypeError(f"A {kind.DESCRIPTOR.name} message is required, but got a {type(message).__name__}.")
    return kind.FromString(message.SerializeToString())


@functools.cache
def _file() -> Any:
    from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool

    file = descriptor_pb2.FileDescriptorProto(
        name="rillet.proto", package="tensorflow", syntax="proto3", dependency=[any_pb2.DESCRIPTOR.name]
    )
    messages: dict[str, Any] = {}
    for line in SCHEMA.replace("\n    ", " ").strip().splitlines():
        head, _, body = line.partition(" ")
        outer, _, name = head.rstrip(":").rpartition(".")
        items = [item.split() for item in body.removeprefix("= ").split(", ") if item]
        if head.endswith(":"):
            message = messages[head[:-1]] = (messages[outer].nested_type if outer else file.message_type).add(name=name)
            for number, field_name, kind in items:
                _add_field(message, int(number), field_name, kind)
        else:
            if name == "DataType":
                items += [[str(int(number) + _REF_OFFSET), f"{value}_REF"] for number, value in items[1:]]
            values: Any = [{"number": int(number), "name": value} for number, value in items]
            (messages[outer] if outer else file).enum_type.add(name=name, value=values)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    return pool.AddSerializedFile(file.SerializeToString())


def _add_field(message: Any, number: int, name: str, kind: str) -> None:
    kind, _, group = kind.partition("|")
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if "*" in kind or ">" in kind else field.LABEL_OPTIONAL
    if group:
        groups = [declared.name for declared in message.oneof_decl]
        if group not in groups:
            message.oneof_decl.add(name=group)
        field.oneof_index = [*groups, group].index(group)
    if ">" in kind:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry", options={"map_entry": True})
        key, value = kind.split(">")
        _add_field(entry, 1, "key", key)
        _add_field(entry, 2, "value", value)
        kind = entry.name
    kind = kind.strip(".*")
    if kind.islower():
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    else:
        field.type_name = ".google.protobuf.Any" if kind == "Any" else kind
