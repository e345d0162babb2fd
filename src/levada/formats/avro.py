"""Avro container files. Column types come from the file's schema, never from its values."""

import json
import struct
import uuid
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa

from levada.base.errors import Unreadable
from levada.formats.input import Input, Tasks, typed_piece
from levada.types.names import JSON, TEXT

_RECORDS = 32_768
_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": TEXT,
    "enum": TEXT,
}
_LOGICAL = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}


class Column(NamedTuple):
    type: pa.DataType
    prepare: Callable[[Any], Any] | None = None
    """Turns a value that fastavro gives into one that Arrow takes, where they differ."""

    def value(self, value: Any) -> Any:
        return value if value is None or self.prepare is None else self.prepare(value)

    def array(self, values: list[Any]) -> pa.Array:
        return pa.array(map(self.value, values) if self.prepare else values, _stored(self.type)).cast(self.type)


def read(source: Input) -> Tasks:
    with source.seekable() as file:
        try:
            reader = fastavro.reader(file)
            column = column_for(reader.writer_schema, {})
            while True:
                records = list(islice(reader, _RECORDS))
                yield partial(typed_piece, _table(column.array(records)))
                if len(records) < _RECORDS:
                    break
        except (MemoryError, OSError):
            raise
        except Exception as error:  # the decoder and its codecs raise many kinds
            raise Unreadable("the file is not whole Avro", str(error)) from None


def _table(values: pa.Array) -> pa.Table:
    return pa.Table.from_struct_array(values) if pa.types.is_struct(values.type) else pa.table({"value": values})


def column_for(schema: Any, named: dict[str, Column]) -> Column:
    if isinstance(schema, list):
        options = [column_for(option, named) for option in schema if option != "null"] or [Column(pa.null())]
        return options[0] if len(options) == 1 else _AS_JSON
    if isinstance(schema, str):
        return named.get(schema) or Column(_PRIMITIVES[schema])
    if "name" in schema:
        named[schema["name"]] = _AS_JSON  # what a record holds where it refers to itself
    column = _logical(schema) or _complex(schema, named)
    if "name" in schema:
        named[schema["name"]] = column
    return column


def _logical(schema: dict[str, Any]) -> Column | None:
    # fastavro would make a month 30 days, and fail on years past 9999. Without the label it gives the stored values.
    name = schema.get("logicalType")
    if name != "decimal":
        schema.pop("logicalType", None)
    match name:
        case "decimal" if schema["precision"] <= 38:
            return Column(pa.decimal128(schema["precision"], schema.get("scale", 0)))
        case "decimal":
            return Column(TEXT, "{:f}".format)
        case "uuid":
            return Column(TEXT, lambda value: str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value))
        case "duration":
            return Column(pa.month_day_nano_interval(), _interval)
        case _:
            return Column(_LOGICAL[name]) if name in _LOGICAL else None


def _interval(value: bytes) -> tuple[int, int, int]:
    months, days, milliseconds = struct.unpack("<III", value)
    return months, days, milliseconds * 1_000_000


def _complex(schema: dict[str, Any], named: dict[str, Column]) -> Column:
    match schema["type"]:
        case "record" | "error":
            fields = {field["name"]: column_for(field["type"], named) for field in schema["fields"]}
            kind = pa.struct([(name, column.type) for name, column in fields.items()])
            if not any(column.prepare for column in fields.values()):
                return Column(kind)
            return Column(kind, lambda record: {name: column.value(record[name]) for name, column in fields.items()})
        case "array":
            item = column_for(schema["items"], named)
            return Column(pa.list_(item.type), item.prepare and (lambda items: list(map(item.value, items))))
        case "map":
            item = column_for(schema["values"], named)
            return Column(pa.map_(TEXT, item.type), lambda pairs: [(key, item.value(v)) for key, v in pairs.items()])
        case other:
            return column_for(other, named)


def _stored(kind: pa.DataType) -> pa.DataType:
    """With text for JSON, which Arrow cannot build from Python values inside another type."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _stored(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(TEXT, _stored(kind.item_type))
    return pa.list_(_stored(kind.value_type)) if pa.types.is_list(kind) else TEXT if kind == JSON else kind


def _spell(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)  # as Avro's own JSON spells bytes


_AS_JSON = Column(JSON, partial(json.dumps, default=_spell, ensure_ascii=False, separators=(",", ":")))
