"""Types by the SQL names that users write and read."""

from collections.abc import Callable
from functools import cache

import duckdb
import pyarrow as pa
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import distinct_names
from levada.base.errors import suggest

TEXT, JSON, NULL = pa.string(), pa.json_(), pa.null()
TIMESTAMP, TIMESTAMPTZ = pa.timestamp("us"), pa.timestamp("us", "UTC")

_TYPES = {
    "text": TEXT,
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "utinyint": pa.uint8(),
    "usmallint": pa.uint16(),
    "uinteger": pa.uint32(),
    "ubigint": pa.uint64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMPTZ,
    "json": JSON,
    "blob": pa.binary(),
    "null": NULL,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


@cache
def parse_type(name: str) -> pa.DataType:
    if known := _TYPES.get(name.lower()):
        return known
    try:
        with sql.session() as connection:
            checked = connection.sqltype(name)
        return plain(sql.query(f"select null::{checked}").field(0).type)
    except duckdb.Error:
        raise ValueError(f"unknown type `{name}`; {suggest(name, [*_TYPES, 'decimal(10,2)'])}") from None


def type_name(kind: pa.DataType) -> str:
    if is_.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if is_.is_struct(kind):
        return f"struct({', '.join(f'{sql.name(field.name)} {type_name(field.type)}' for field in kind)})"
    if is_.is_map(kind):
        return f"map({type_name(kind.key_type)}, {type_name(kind.item_type)})"
    if is_.is_list(kind):
        return f"{type_name(kind.value_type)}[]"
    return _NAMES.get(kind, str(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(is_.is_integer(kind) or is_.is_floating(kind) or is_.is_decimal(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(is_.is_date(kind) or is_.is_timestamp(kind))


def text_instead(kind: pa.DataType, is_missing: Callable[[pa.DataType], bool]) -> pa.DataType:
    """The type with text, at any depth, for the types that some format lacks."""
    if is_.is_struct(kind):
        return pa.struct([(field.name, text_instead(field.type, is_missing)) for field in kind])
    if is_.is_map(kind):
        return pa.map_(text_instead(kind.key_type, is_missing), text_instead(kind.item_type, is_missing))
    if is_.is_list(kind):
        return pa.list_(text_instead(kind.value_type, is_missing))
    return TEXT if is_missing(kind) else kind


def plain(kind: pa.DataType) -> pa.DataType:
    """The one Arrow type that Levada uses for values that Arrow can hold in several ways."""
    if is_.is_dictionary(kind) or is_.is_run_end_encoded(kind):
        return plain(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        special = {"arrow.json": JSON, "arrow.uuid": TEXT, "arrow.bool8": pa.bool_()}
        return special.get(kind.extension_name) or plain(kind.storage_type)
    if is_.is_struct(kind):
        return (
            pa.struct(zip(distinct_names(kind.names), (plain(f.type) for f in kind), strict=True))
            if len(kind)
            else JSON
        )
    if is_.is_map(kind):
        return pa.map_(plain(kind.key_type), plain(kind.item_type))
    if is_.is_union(kind):
        return JSON
    if is_.is_nested(kind):
        return pa.list_(plain(kind.value_type))
    if is_.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if 0 <= kind.scale <= kind.precision <= 38 else TEXT
    if is_.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz and "UTC")
    if is_.is_large_string(kind) or is_.is_string_view(kind):
        return TEXT
    if is_.is_large_binary(kind) or is_.is_binary_view(kind) or is_.is_fixed_size_binary(kind):
        return pa.binary()
    if is_.is_time32(kind):
        return pa.time64("us")
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(kind, kind)
