"""One type, or one set of columns, for values that come in several."""

from collections.abc import Callable, Iterable
from functools import reduce

import pyarrow as pa
from pyarrow import types as is_

from levada.base.arrays import Mask, whole
from levada.base.threads import in_parallel
from levada.types.convert import convert
from levada.types.names import JSON, NULL, TEXT, is_moment, is_number
from levada.types.reading import PLAINLY, Reading

Rule = Callable[[pa.DataType, pa.DataType], pa.DataType]


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type for the values of both. Where they have nothing in common, that is text or JSON."""
    if (merged := _merge(one, other, common_type)) is not None:
        return merged
    return JSON if any(kind == JSON or is_.is_nested(kind) for kind in (one, other)) else TEXT


def widened(kept: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The kept type, with room for the new one where that leaves it the same sort of thing."""
    merged = _merge(kept, new, widened)
    return kept if merged is None else merged


def _merge(one: pa.DataType, other: pa.DataType, rule: Rule) -> pa.DataType | None:
    if one == other or NULL in (one, other):
        return other if one == NULL else one
    if is_number(one) and is_number(other):
        return _number(one, other)
    if is_moment(one) and is_moment(other):
        stamps = [kind for kind in (one, other) if is_.is_timestamp(kind)]
        unit = "ns" if any(kind.unit == "ns" for kind in stamps) else "us"
        return pa.timestamp(unit, "UTC" if any(kind.tz for kind in stamps) else None)
    if is_.is_struct(one) and is_.is_struct(other):
        return pa.struct(merge_fields([one, other], rule))
    if is_.is_map(one) and is_.is_map(other):
        return pa.map_(rule(one.key_type, other.key_type), rule(one.item_type, other.item_type))
    if is_.is_list(one) and is_.is_list(other):
        return pa.list_(rule(one.value_type, other.value_type))
    return None


def _number(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if is_.is_floating(one) or is_.is_floating(other):
        return pa.float64()
    if is_.is_integer(one) and is_.is_integer(other) and pa.uint64() not in (one, other):
        same_sign = is_.is_signed_integer(one) == is_.is_signed_integer(other)
        return max(one, other, key=lambda kind: kind.bit_width) if same_sign else pa.int64()
    sizes = [
        (k.precision - k.scale, k.scale) if is_.is_decimal(k) else (len(str(2**k.bit_width)), 0) for k in (one, other)
    ]
    digits, scale = map(max, zip(*sizes, strict=True))
    return pa.decimal128(min(digits + scale, 38), scale)


def merge_fields(groups: Iterable[Iterable[pa.Field]], rule: Rule = common_type) -> pa.Schema:
    """All the fields, in order and in the spelling of their first appearance."""
    found: dict[str, list[pa.Field]] = {}
    for group in groups:
        for field in group:
            found.setdefault(field.name.lower(), []).append(field)
    return pa.schema([(same[0].name, reduce(rule, (field.type for field in same))) for same in found.values()])


def holding(schema: pa.Schema, chunks: Iterable[pa.Table]) -> pa.Schema:
    """The schema, with text or JSON for each column in which it would lose a value."""
    lossy = {name for lost in in_parallel(lambda rows: conform(rows, schema)[1], chunks) for name in lost}
    return pa.schema(f.with_type(common_type(f.type, TEXT)) if f.name in lossy else f for f in schema)


def conform(rows: pa.Table, schema: pa.Schema, reading: Reading = PLAINLY) -> tuple[pa.Table, dict[str, Mask]]:
    """The rows with just these columns and types, and for each column the values that were lost."""
    if rows.schema == schema:
        return rows, {}
    given = {name.lower(): whole(values) for name, values in zip(rows.column_names, rows.columns, strict=True)}
    absent = pa.nulls(rows.num_rows)
    columns = {field.name: convert(given.get(field.name.lower(), absent), field.type, reading) for field in schema}
    lost = {name: column.lost for name, column in columns.items() if column.lost is not None}
    return pa.table([column.values for column in columns.values()], schema=schema), lost
