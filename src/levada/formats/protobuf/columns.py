"""The column that each protobuf field becomes.

ptars is given a mirror of the message with only numbers, text, bytes, lists and plain messages, all optional. Left to
itself it would cut or clamp timestamps. What it reads is then finished here, a whole array at a time.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from levada.base.arrays import blank, either, where
from levada.kit.options import Mistake
from levada.types.convert import Converted
from levada.types.json import as_json, offsets_of, owners
from levada.types.names import TEXT

Finish = Callable[[pa.Array], Converted]

_MOST_FIELDS, _DEEPEST = 20_000, 24
_JSON_TYPES = {"google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue"}
_BILLION = 10**9
# The first and last second of years 1 to 9999, and of the years that nanoseconds reach.
_SECONDS = {"us": (-62_135_596_800, 253_402_300_799), "ns": (-9_223_372_035, 9_223_372_035)}


class Mirrored(NamedTuple):
    type: dict[str, Any]
    """As the keywords of a field's description."""
    finish: Finish


class Mirror:
    def __init__(self) -> None:
        self.file = FileDescriptorProto()
        self._fields = 0

    def message(self, message: Descriptor, within: tuple[str, ...] = ()) -> Mirrored:
        name = message.full_name
        if name in _JSON_TYPES or name in within or len(within) >= _DEEPEST or not message.fields:
            return Mirrored({"type": Field.TYPE_BYTES}, partial(_as_json, message))
        mirror, finishes = self.file.message_type.add(name=f"M{len(self.file.message_type)}"), {}
        for field in message.fields:
            kind, finishes[field.name] = self._field(field, (*within, name))
            label = Field.LABEL_REPEATED if field.is_repeated else Field.LABEL_OPTIONAL
            mirror.field.add(name=field.name, json_name=field.name, number=field.number, label=label, **kind)
        finish: Finish = partial(_struct, finishes)
        if special := _unwrapped if message.file.name == "google/protobuf/wrappers.proto" else _SPECIAL.get(name):
            finish = partial(_then, finish, special)
        return Mirrored({"type": Field.TYPE_MESSAGE, "type_name": f".{mirror.name}"}, finish)

    def _field(self, field: FieldDescriptor, within: tuple[str, ...]) -> Mirrored:
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            raise Mistake(f"the message has more than {_MOST_FIELDS:,} fields, counting those within others", "proto")
        if field.type == field.TYPE_GROUP:
            raise Mistake(f"`{field.full_name}` is a group, which Levada does not read", "proto")
        is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
        if field.message_type:
            # An entry is a level of no message's own, so it is never what recurs or lies too deep.
            kind, finish = self.message(field.message_type, within[: _DEEPEST - 1] if is_map else within)
        elif field.enum_type:
            kind, finish = {"type": Field.TYPE_INT32}, partial(_named, field.enum_type)
        else:
            kind, finish = {"type": field.type}, _unchanged
        if field.is_repeated:
            return Mirrored(kind, partial(_list, finish, is_map))
        if field.has_presence:
            return Mirrored(kind, finish)
        return Mirrored(kind, lambda values: finish(values.fill_null(field.default_value)))  # a zero is not sent


def _unchanged(values: pa.Array) -> Converted:
    return Converted(values, None)


def _then(first: Finish, second: Finish, values: pa.Array) -> Converted:
    return second(first(values).values)


def _struct(finishes: dict[str, Finish], values: pa.Array) -> Converted:
    given = dict(zip(values.type.names, values.flatten(), strict=True))
    children, lost = zip(*(finish(given[name]) for name, finish in finishes.items()), strict=True)
    return Converted(pa.StructArray.from_arrays(children, list(finishes), mask=values.is_null()), either(*lost))


def _list(finish: Finish, is_map: bool, lists: pa.Array) -> Converted:
    items, lost = finish(lists.flatten())
    result = pa.ListArray.from_arrays(offsets := offsets_of(lists), items)
    if lost is not None:
        lost = owners(lists, lost)
    if is_map:  # the parser writes entries in any order
        order = pc.sort_indices(
            pa.table({"row": result.value_parent_indices(), "key": items.field(0)}),
            [("row", "ascending"), ("key", "ascending")],
        )
        result = pa.MapArray.from_arrays(offsets, *items.take(order).flatten())
    return Converted(result, lost)


def _named(enum: EnumDescriptor, numbers: pa.Array) -> Converted:
    """A number that the enum lacks, as from a newer sender, is kept as its digits."""
    indexes = pc.index_in(numbers, pa.array([value.number for value in enum.values], pa.int32()))
    names = pa.array([value.name for value in enum.values]).take(indexes)
    return Converted(names if names.null_count == numbers.null_count else pc.coalesce(names, numbers.cast(TEXT)), None)


def _unwrapped(values: pa.Array) -> Converted:
    return Converted(values.flatten()[0], None)


def _timestamp(values: pa.Array) -> Converted:
    seconds, nanos = values.flatten()
    micros = pc.divide(nanos, 1000)
    unit = "ns" if pc.any(pc.not_equal(pc.multiply(micros, 1000), nanos)).as_py() else "us"
    lost = where(pc.or_(_outside(seconds, *_SECONDS[unit]), _outside(nanos, 0, _BILLION - 1)))
    per_second, fraction = (_BILLION, nanos) if unit == "ns" else (10**6, micros)
    return Converted(
        blank(pc.add(pc.multiply(seconds, per_second), fraction), lost).cast(pa.timestamp(unit, "UTC")), lost
    )


def _duration(values: pa.Array) -> Converted:
    seconds, nanos = values.flatten()
    lost = where(
        pc.or_(_outside(seconds, -315_576_000_000, 315_576_000_000), _outside(nanos, 1 - _BILLION, _BILLION - 1))
    )
    fraction = pc.multiply(nanos.cast(pa.decimal128(10)), pa.scalar(Decimal("1e-9")))
    return Converted(pc.add(blank(seconds, lost).cast(pa.decimal128(19)), fraction).cast(pa.decimal128(21, 9)), lost)


def _outside(values: pa.Array, least: int, most: int) -> pa.Array:
    return pc.or_(pc.less(values, least), pc.greater(values, most))


def _as_json(message: Descriptor, values: pa.Array) -> Converted:
    parse = GetMessageClass(message).FromString
    keywords = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}

    def spell(encoded: bytes) -> str | None:
        with suppress(json_format.Error, DecodeError, TypeError, ValueError):
            value = json_format.MessageToDict(parse(encoded), descriptor_pool=message.file.pool, **keywords)
            return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return None

    distinct = values.dictionary_encode()
    texts = pa.array(map(spell, distinct.dictionary.to_pylist()), TEXT).take(distinct.indices)
    return Converted(as_json(texts), where(pc.and_(values.is_valid(), texts.is_null())))


_SPECIAL: dict[str, Finish] = {"google.protobuf.Timestamp": _timestamp, "google.protobuf.Duration": _duration}
