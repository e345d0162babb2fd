"""Conversion between any two types, which says which values it could not convert without changing them."""

from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import Mask, blank, distinct_names, either, matches, patch, where, whole
from levada.types import json
from levada.types.moments import narrow, parse_moments
from levada.types.names import JSON, NULL, TEXT, is_moment, is_number, plain, type_name
from levada.types.numbers import parse_numbers
from levada.types.reading import PLAINLY, Reading


class Converted(NamedTuple):
    values: pa.Array
    lost: Mask


def convert(values: pa.Array | pa.ChunkedArray, kind: pa.DataType, reading: Reading = PLAINLY) -> Converted:
    """The values as `kind`. One that would be rounded, cut or emptied is null and marked as lost."""
    values = whole(values)
    if values.type == kind:
        return Converted(values, None)
    if values.null_count == len(values) and not is_.is_union(values.type):
        return Converted(pa.nulls(len(values), kind), None)
    values = _decoded(values)
    if is_.is_nested(kind):
        result, lost = _nested(values, kind, reading)
        return Converted(blank(result, lost), lost)
    if values.type == JSON and kind != JSON:
        return _from_json(values, kind, reading)
    result = _scalar(values, kind, reading)
    return Converted(result, _vanished(values, result))


def to_text(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return convert(values, TEXT).values


def simplify(rows: pa.Table) -> pa.Table:
    """The table in plain types."""
    kinds = [plain(field.type) for field in rows.schema]
    if kinds == rows.schema.types:
        return rows.replace_schema_metadata()
    return pa.table([convert(*pair).values for pair in zip(rows.columns, kinds, strict=True)], rows.column_names)


def _vanished(before: pa.Array, after: pa.Array) -> Mask:
    return None if after.null_count == before.null_count else where(pc.and_(before.is_valid(), after.is_null()))


def _decoded(values: pa.Array) -> pa.Array:
    """One level of values in its plain type."""
    source = values.type
    if is_.is_dictionary(source):
        return _decoded(values.dictionary_decode())
    if is_.is_run_end_encoded(source):
        return _decoded(pc.run_end_decode(values))
    if source == pa.uuid():
        return sql.column("v::varchar", values)
    if isinstance(source, pa.BaseExtensionType):
        return _decoded(values.storage).cast(plain(source))
    if is_.is_union(source):
        options = [json.encode_values(_decoded(values.field(n))) for n in range(source.num_fields)]
        if source.mode == "dense":
            options = [option.take(pc.if_else(pc.equal(values.type_codes, code), values.offsets, None))
                       for option, code in zip(options, source.type_codes, strict=True)]  # fmt: skip
        return json.as_json(pc.choose(pc.index_in(values.type_codes, pa.array(source.type_codes, pa.int8())), *options))
    if is_.is_nested(source) or plain(source) == source:
        return values
    return _write(values) if plain(source) == TEXT else values.cast(plain(source))


def _scalar(values: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    source = values.type
    if source == kind:
        return values
    if kind == NULL:
        return pa.nulls(len(values))
    if kind == JSON:
        if source == TEXT and reading.asked:
            return json.as_json(pc.if_else(sql.column("json_valid(v)", values), values, None))
        return json.as_json(json.encode_values(values))
    if is_moment(source) and is_moment(kind):
        return narrow(values, kind)
    if is_.is_integer(source) and is_number(kind):
        with suppress(pa.ArrowInvalid):
            return values.cast(kind)
    if source == pa.bool_() and is_number(kind) and reading.asked:
        values = values.cast(pa.int8())
    if is_.is_floating(source) and is_.is_floating(kind) and source.bit_width < kind.bit_width:
        return _write(values).cast(kind)  # 0.1 stays 0.1, where a cast would give 0.10000000149
    # Every other conversion goes through text, where one set of rules decides what fits.
    return _parse(_write(values), kind, reading if source == TEXT else Reading(asked=reading.asked))


def _write(values: pa.Array) -> pa.Array:
    source = values.type
    if is_.is_nested(source):
        return json.encode_values(values)
    if is_.is_timestamp(source) or is_.is_time(source):
        return pc.replace_substring_regex(values.cast(TEXT), r"(?:\.0+|(\.[0-9]*[1-9])0*)(Z?)$", r"\1\2")
    if is_.is_duration(source):
        places = {"s": 0, "ms": 3, "us": 6, "ns": 9}[source.unit]
        counts = values.cast(pa.int64()).to_pylist()
        return pa.array([n if n is None else _duration(0, 0, Decimal(n).scaleb(-places)) for n in counts], TEXT)
    if is_.is_interval(source):
        spans = values.to_pylist()
        return pa.array([s and _duration(s.months, s.days, Decimal(s.nanoseconds).scaleb(-9)) for s in spans], TEXT)
    if is_.is_binary(source):
        return sql.column("try(decode(v))", values)
    if is_.is_decimal(source):
        text = values.cast(TEXT)  # small ones come with an exponent
        return patch(text, where(pc.match_substring(text, "E")), text, _without_exponent)
    return values.cast(TEXT)


def _without_exponent(numbers: pa.Array) -> pa.Array:
    return pa.array([f"{Decimal(number):f}" for number in numbers.to_pylist()], TEXT)


def _duration(months: int, days: int, seconds: Decimal) -> str:
    """ISO 8601."""
    return f"P{f'{months}M' if months else ''}{f'{days}D' if days else ''}T{seconds.normalize():f}S"


def _parse(text: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    if is_number(kind):
        return parse_numbers(text, kind, reading)
    if is_moment(kind):
        return parse_moments(text, kind, reading)
    if kind == pa.bool_():
        return _booleans(text, reading)
    if kind in (TEXT, pa.binary()):
        return text.cast(kind)
    if is_.is_time(kind):
        text = pc.if_else(matches(text, r"\s*[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0*)?)?\s*"), text, None)
    return sql.column(f"try_cast(v as {'time' if is_.is_time(kind) else 'interval'})", text).cast(kind)


def _booleans(text: pa.Array, reading: Reading) -> pa.Array:
    words = ["false", "true", *(["no", "yes", "n", "y", "f", "t", "0", "1"] if reading.asked else [])]
    distinct = text.dictionary_encode()
    index = pc.index_in(pc.ascii_lower(pc.utf8_trim_whitespace(distinct.dictionary)), pa.array(words))
    return pc.equal(pc.bit_wise_and(index, 1), 1).take(distinct.indices)


def _from_json(values: pa.Array, kind: pa.DataType, reading: Reading) -> Converted:
    text = json.unquote(values)
    result = _scalar(text, kind, reading._replace(decimal=None, strict=reading.strict and not is_.is_floating(kind)))
    lost = _vanished(text, result)
    if reading.strict and not is_moment(kind):  # JSON has types of its own: "12" is text, and 12 is not
        foreign = pc.match_substring_regex(values.storage, '^[^"n]' if kind == TEXT else '^"')
        lost = either(lost, where(foreign))
    return Converted(blank(result, lost), lost)


def _nested(values: pa.Array, kind: pa.DataType, reading: Reading) -> Converted:
    source, inner = values.type, Reading(asked=reading.asked, strict=reading.strict)
    if source == TEXT or (is_.is_struct(source) and is_.is_map(kind)):
        values = json.as_json(_write(values))
        source = JSON
    if source == JSON:
        values = json.as_json(blank(values.storage, where(pc.equal(values.storage, "null"))))
    if is_.is_struct(kind) and (source == JSON or is_.is_struct(source)):
        return _struct(values, kind, inner)
    if is_.is_list(kind) and source == JSON:
        lists = json.arrays(values)
        result, lost = _list(lists, kind, inner)
        return Converted(result, either(lost, _vanished(values, lists)))
    if is_.is_map(kind) and source == JSON:
        maps = sql.column("try(v::map(varchar, json))", values).cast(pa.map_(TEXT, JSON))
        result, lost = _list(maps, kind, inner)
        return Converted(result, either(lost, _vanished(values, maps)))
    if is_.is_nested(source) and not (is_.is_struct(source) or is_.is_struct(kind)):
        return _list(values, kind, inner)
    return Converted(pa.nulls(len(values), kind), where(values.is_valid()))


def _struct(values: pa.Array, kind: pa.DataType, reading: Reading) -> Converted:
    if values.type == JSON:
        given, lost = json.objects(values)
    else:
        given, lost = dict(zip(distinct_names(values.type.names), values.flatten(), strict=True)), None
    children = []
    spellings = {name.lower(): name for name in given}
    for field in kind:
        name = field.name if field.name in given else spellings.get(field.name.lower(), "")
        child = convert(given.pop(name) if name in given else pa.nulls(len(values)), field.type, reading)
        children.append(child.values)
        lost = either(lost, child.lost)
    lost = either(lost, *(where(surplus.is_valid()) for surplus in given.values()))
    return Converted(pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null()), lost)


def _list(values: pa.Array, kind: pa.DataType, reading: Reading) -> Converted:
    if is_.is_map(values.type):
        values = values.cast(pa.list_(values.type.field(0).type))
    sizes = pc.list_value_length(values).fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(sizes)])
    elements = values.flatten()
    if is_.is_map(kind):
        if not is_.is_struct(elements.type) or elements.type.num_fields != 2:
            return Converted(pa.nulls(len(values), kind), where(values.is_valid()))
        keys, items = map(convert, elements.flatten(), (kind.key_type, kind.item_type), (reading, reading))
        lost = either(keys.lost, items.lost)
        if keys.lost is not None:  # a map holds no null key, so its rows must go first
            gone = _parents(offsets, keys.lost)
            result, more = _list(blank(values, gone), kind, reading)
            return Converted(result, either(gone, more))
        result = pa.MapArray.from_arrays(offsets, keys.values, items.values, kind, mask=values.is_null())
    else:
        elements, lost = convert(elements, kind.value_type, reading)
        result = pa.ListArray.from_arrays(offsets, elements, kind, mask=values.is_null())
    return Converted(result, None if lost is None else _parents(offsets, lost))


def _parents(offsets: pa.Array, elements: pa.Array) -> Mask:
    owners = pc.list_parent_indices(pa.ListArray.from_arrays(offsets, elements)).filter(elements)
    return where(pc.is_in(pa.arange(0, len(offsets) - 1), owners))


def misfit(column: str, kind: pa.DataType) -> str:
    """Why a row is rejected when its value was lost."""
    hint = " (other date spellings need `date_format` in the source)" if is_moment(kind) else ""
    return f"`{column}` does not fit the type {type_name(kind)}{hint}"
