"""PostgreSQL's types as Levada's, and whole columns of values to and from the text in which they travel."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import Column
from psycopg.postgres import types
from pyarrow import csv
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import blank, whole
from levada.types.convert import Converted, convert, to_text
from levada.types.json import as_json
from levada.types.names import JSON, TEXT, TIMESTAMP, TIMESTAMPTZ, is_moment
from levada.types.reading import Reading

_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMPTZ,
    "json": JSON,
    "jsonb": JSON,
    "bytea": pa.binary(),
}


class Kind(NamedTuple):
    name: str
    """Of a built-in type or its array's elements, else empty."""
    arrow: pa.DataType
    """Text where no other type holds every value, as for `numeric` without a precision."""

    @classmethod
    def of(cls, column: Column) -> "Kind":
        if (info := types.get(column.type_code)) is None:
            return cls("", TEXT)
        arrow = _TYPES.get(info.name, TEXT)
        if info.name == "numeric" and column.precision and 0 <= (column.scale or 0) <= column.precision <= 38:
            arrow = pa.decimal128(column.precision, column.scale or 0)
        if column.type_code == info.array_oid:
            arrow = pa.list_(TEXT if info.name == "bytea" else arrow)
        return cls(info.name, arrow)

    def selected(self, column: str) -> str:
        return f"to_json({column})" if is_.is_list(self.arrow) else column

    def parse(self, text: pa.Array) -> Converted:
        """Marks as lost what Arrow has no value for, such as the date `infinity`."""
        if self.arrow == JSON:
            return Converted(as_json(text), None)
        if is_.is_list(self.arrow):
            texts = convert(as_json(text), pa.list_(JSON if self.name.startswith("json") else TEXT))
            values, lost = convert(texts.values, self.arrow)
            if self.name.startswith("json"):
                return Converted(values, lost)
            deep = pc.starts_with(text, "[[").fill_null(False)
            return Converted(blank(values, deep), deep if lost is None else pc.or_(deep, lost))
        if self.arrow == pa.binary():
            return Converted(sql.column("from_hex(v[3:])", text), None)
        if is_.is_integer(self.arrow) or is_.is_floating(self.arrow):
            return Converted(text.cast(self.arrow), None)
        return convert(text, self.arrow, Reading(asked=not is_moment(self.arrow)))


def array_literal(values: pa.Array) -> str:
    """The text of an array, to bind as one parameter. The values hold no null."""
    text = sql.column(r"'\x' || hex(v)", values) if values.type == pa.binary() else to_text(values)
    text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    joined: str = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), '","')[0].as_py()
    return '{"' + joined + '"}'


def record(fields: Sequence[str]) -> str:
    """SQL for the fields as one text, which is all but a line of CSV. The nulls take its brackets."""
    return f"row(null, {', '.join(fields)}, null)::text"


def split_records(records: list[str], width: int) -> list[pa.Array]:
    """The fields, as text. Arrow parses them many times as fast as the driver makes Python values."""
    if not records:
        return [pa.array([], TEXT)] * width
    content, names = "\n".join(records).encode(), [str(n) for n in range(width + 2)]
    longest = 4 * max(map(len, records))
    table = csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=min(max(longest, 1 << 22), 2**31 - 1)),
        csv.ParseOptions(escape_char="\\", newlines_in_values=True),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            include_columns=names[1:-1],
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return list(map(whole, table.columns))
