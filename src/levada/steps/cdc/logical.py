"""Values that travel in disguise: dates as days, decimals as base64, everything as text."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from json import loads
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import blank, matches, patch, where
from levada.base.errors import Failure
from levada.kit.fields import ColumnType
from levada.steps.cdc.events import Record, only, pick, since_1970
from levada.types import json
from levada.types.convert import Converted, convert, to_text
from levada.types.names import JSON, TEXT, TIMESTAMP, TIMESTAMPTZ, is_moment
from levada.types.numbers import decimal_for
from levada.types.reading import Reading

Schema = dict[str, Any]
"""One field of a Kafka Connect schema."""

_DATE, _TIME, _NANOSECONDS = pa.date32(), pa.time64("us"), pa.timestamp("ns")
_DAY = 86_400_000_000
_COUNTED = {  # a type, and the nanoseconds that each unit stands for
    "date": (_DATE, _DAY * 1000),
    "timestamp_ms": (TIMESTAMP, 1_000_000),
    "timestamp_us": (TIMESTAMP, 1000),
    "timestamp_ns": (_NANOSECONDS, 1),
    "time_ms": (_TIME, 1_000_000),
    "time_us": (_TIME, 1000),
    "time_ns": (_TIME, 1),
}
_LOGICAL = {
    "Date": "date",
    "Timestamp": "timestamp_ms",
    "MicroTimestamp": "timestamp_us",
    "NanoTimestamp": "timestamp_ns",
    "Time": "time_ms",
    "MicroTime": "time_us",
    "NanoTime": "time_ns",
}
_PLAIN = {
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "boolean": pa.bool_(),
    **dict.fromkeys(("float", "float32", "float64", "double"), pa.float64()),
    "string": TEXT,
    "ZonedTimestamp": TIMESTAMPTZ,
    "IsoDate": _DATE,
    "IsoTimestamp": TIMESTAMP,
}
_MYSQL = {
    r"bigint.*unsigned.*": pa.decimal128(20, 0),
    r"(tiny|small|medium|big)?int(eger)?\b.*|year.*": pa.int64(),
    r"(float|double|real).*": pa.float64(),
    r"date": _DATE,
    r"(datetime|timestamp).*": TIMESTAMP,
}
_ASKED = Reading(decimal=".", asked=True)


class LogicalType(ColumnType):
    """A column's type, which may also say what a number counts."""

    def __init__(self, text: str) -> None:
        name = str(text).strip().removeprefix("io.debezium.time.")
        self.counted = _COUNTED.get(_LOGICAL.get(name, name.lower()))
        super().__init__("timestamp" if self.counted else "timestamptz" if name == "ZonedTimestamp" else text)
        if self.counted:
            self.text, self.arrow = str(text), self.counted[0]


@lru_cache(64)
def fields_of(schema: str, canal: bool) -> dict[str, Schema]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if canal:
            return {name: {"arrow": _mysql_type(kind.lower())} for name, kind in loads(schema).items()}
        fields = {field["field"]: field for field in loads(schema)["fields"]}
        is_envelope = "fields" in fields.get("after", ())
        return {field["field"]: field for field in fields["after"]["fields"]} if is_envelope else fields
    return {}


def _mysql_type(name: str) -> pa.DataType:
    if size := re.match(r"(?:decimal|numeric)(?:\((\d+)(?:, *(\d+))?\))?", name):
        return _decimal_type(int(size[1] or 10), int(size[2] or 0))
    return next((kind for pattern, kind in _MYSQL.items() if re.fullmatch(pattern, name)), TEXT)


def _decimal_type(precision: int, scale: int) -> pa.DataType:
    return pa.decimal128(precision, scale) if 0 <= scale <= precision <= 38 else TEXT


def by_schema(values: pa.Array, schema: Schema, wanted: pa.DataType | None = None) -> Converted:
    """`wanted` is the declared type, which gets at a value that its own type cannot hold."""
    name, kind = str(schema.get("name")).rpartition(".")[2], schema.get("type")
    if "arrow" in schema:
        return convert(values, TEXT if wanted else schema["arrow"], _ASKED)
    if name in _LOGICAL and not (wanted and is_.is_integer(wanted)):
        return _checked(values, _from_counts(convert(values, pa.int64()).values, *_COUNTED[_LOGICAL[name]]))
    if name in ("Decimal", "VariableScaleDecimal"):
        sizes = schema.get("parameters") or {}
        text = _decimals(values, scale := int(sizes.get("scale", 0)))
        own = _decimal_type(int(sizes.get("connect.decimal.precision", 38)), scale) if sizes else None
        return _checked(values, convert(text, TEXT if wanted else own or decimal_for(text.unique()), _ASKED).values)
    if kind == "bytes":
        return _checked(values, _bytes(values))
    if kind == "array" and values.type == JSON:
        lists = json.arrays(values)
        elements, lost = by_schema(lists.flatten(), schema.get("items") or {})
        result = pa.ListArray.from_arrays(json.offsets_of(lists), elements, mask=lists.is_null())
        return _checked(values, result if lost is None else blank(result, json.owners(lists, lost)))
    plain = TEXT if wanted == TEXT and kind == "string" else _PLAIN.get(name) or _PLAIN.get(str(kind))
    return convert(values, plain, _ASKED) if plain else Converted(values, None)


def as_declared(name: str, values: pa.Array, declared: ColumnType, encoded: bool) -> Converted:
    """Undoes what a plain conversion would not. `encoded` says that decimals and bytes come as base64."""
    kind = declared.arrow
    if is_moment(kind) or is_.is_time(kind):
        counts = convert(values, pa.int64()).values
        if (numbers := where(counts.is_valid())) is None:
            return Converted(values, None)
        counted = getattr(declared, "counted", None) or (_COUNTED["date"] if kind == _DATE else None)
        if counted is None:
            word = "time" if is_.is_time(kind) else "timestamp"
            choices = f"{word}_ms, {word}_us or {word}_ns"
            raise Failure(f"`{name}` holds numbers; say what they count in the `columns` of `cdc`: {choices}")
        return _checked(values, pick(numbers, _from_counts(counts, *counted), convert(values, kind).values))
    if encoded and is_.is_decimal(kind) and (values.type in (JSON, TEXT, pa.binary()) or is_.is_struct(values.type)):
        text = _decimals(values, kind.scale)
        if values.type != pa.binary() and where(pc.and_(text.is_null(), matches(to_text(values), "-?[0-9]+"))):
            raise Failure(f"`{name}` holds digits and not base64; say `decimals: string`")
        return _checked(values, text)
    if encoded and kind == pa.binary():
        return _checked(values, _bytes(values))
    return Converted(to_text(values) if kind == JSON and _holds_strings(values) else values, None)


def _holds_strings(values: pa.Array) -> bool:
    return bool(values.type == JSON and pc.all(pc.starts_with(values.storage, '"')).as_py())


def _checked(before: pa.Array, after: pa.Array) -> Converted:
    return Converted(after, where(pc.and_(before.is_valid(), after.is_null())))


def _from_counts(counts: pa.Array, kind: pa.DataType, nanoseconds: int) -> pa.Array:
    if kind == _NANOSECONDS:
        return counts.cast(kind)
    if nanoseconds == 1:
        whole = pc.divide(counts, 1000)
        counts, nanoseconds = blank(whole, where(pc.not_equal(pc.multiply(whole, 1000), counts))), 1000
    moments = since_1970(counts, nanoseconds // 1000).cast(TIMESTAMP)
    if kind != _TIME:
        return moments.cast(kind)
    counts = moments.cast(pa.int64())
    return blank(counts, where(pc.or_(pc.less(counts, 0), pc.greater_equal(counts, _DAY)))).cast(kind)


def _bytes(values: pa.Array) -> pa.Array:
    return values if values.type == pa.binary() else sql.column("try(from_base64(v))", to_text(values))


def _decimals(values: pa.Array, scale: int) -> pa.Array:
    """As plain text: from a two's-complement integer in base64, one with a scale of its own, or a plain number."""
    if values.type == JSON:
        objects = pc.starts_with(values.storage, "{").fill_null(False)
        plain = matches(values.storage, r'[-0-9].*|"-?[0-9]*\.[0-9]+"').fill_null(False)
    else:
        objects = pa.repeat(is_.is_struct(values.type), len(values))
        plain = (
            pc.match_substring(values, ".").fill_null(False) if values.type == TEXT else pa.repeat(False, len(values))
        )
    parts = Record(only(objects, values))
    unscaled = pick(where(objects), _bytes(parts["value"]), _bytes(only(pc.invert(pc.or_(objects, plain)), values)))
    scales = pc.if_else(objects, parts.number("scale"), scale)
    digits = sql.column(_SIGNED, unscaled)
    long = where(pc.greater(pc.binary_length(unscaled), 7))
    digits = patch(
        digits,
        long,
        unscaled,
        lambda some: pa.array([str(Decimal(int.from_bytes(b, signed=True))) for b in some.to_pylist()]),
    )
    text = sql.query(_POINTED, numbers=pa.table({"digits": digits, "scale": scales}))[0].combine_chunks()
    return pc.if_else(plain, to_text(only(plain, values)), text)


_SIGNED = """if(octet_length(v) between 1 and 7,
    ('0x' || hex(v))::bigint - if(hex(v)[1] >= '8', 1::bigint << 8 * octet_length(v), 0), null)::varchar"""
_POINTED = """
    select case when abs(scale) > 20000 then null
        when scale <= 0 then digits || repeat('0', if(digits = '0', 0, -scale))
        else if(digits[1] = '-', '-', '') || padded[:-scale - 1] || '.' || padded[-scale:] end
    from (select *, ltrim(digits, '-') as bare, repeat('0', least(scale, 20000) + 1 - length(bare)) || bare as padded
          from numbers)"""
