"""Decodes a logged command as each version of the rules reads it.

Version 1 cannot read a `Conditional`, and ignores fields appended to a record. Version 2 refuses a
command that has such a field. The structs forbid them, so the usual command is decoded once. One
that fails is decoded again, by copies of the structs that do not forbid them.
"""

from functools import cache
from types import UnionType
from typing import Any, Final, Union, get_args, get_origin

import msgspec

from quorumex.venue.schema.commands import Command, CommandV1, encode


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    if field.default_factory is msgspec.NODEFAULT:
        return field.default
    return msgspec.field(default_factory=field.default_factory)


@cache
def _lenient(kind: Any) -> Any:
    """Return a type like `kind` in which every struct ignores unknown fields."""
    if get_origin(kind) in (Union, UnionType):
        return Union[tuple(map(_lenient, get_args(kind)))]  # noqa: UP007
    if get_origin(kind) is list:
        return list.__class_getitem__(_lenient(get_args(kind)[0]))
    if not (isinstance(kind, type) and issubclass(kind, msgspec.Struct)):
        return kind
    fields = [
        (field.name, _lenient(field.type), _default_of(field))
        for field in msgspec.structs.fields(kind)
    ]
    return msgspec.defstruct(kind.__name__, fields, array_like=True, tag=kind.__struct_config__.tag)


decode_command: Final = msgspec.msgpack.Decoder(Command).decode
decode_command_v1: Final = msgspec.msgpack.Decoder(CommandV1).decode
_decode_leniently: Final = msgspec.msgpack.Decoder(_lenient(Command)).decode


def without_unknown_fields(packed: msgspec.Raw) -> bytes:
    """Return an encoded command less the fields that this release does not know.

    It raises as a decoder does if the command has any other fault.
    """
    return encode(_decode_leniently(packed))
