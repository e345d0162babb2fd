"""JSON values taken apart one level at a time, with every number exactly as it was written."""

import os
import re
from collections.abc import Callable
from json import dumps
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import Mask, blank, either, patch, where, whole
from levada.base.errors import Failure
from levada.types.names import JSON

MAX_COLUMNS = 5_000

# DuckDB's parser reads fractions as doubles. The few that a double cannot hold travel through it as marked strings.
_MARK = os.urandom(8).hex()
_LONG = r"[:,\[]\s*(-?[0-9]*\.[0-9]{8,}(?:[eE][-+]?[0-9]+)?|-?[0-9]{8,}[.eE][-+.0-9eE]*|-?[0-9.]+[eE]-[0-9]{3,})"
SHORT_NUMBER = r"-?(?:[0-9]+|[0-9]{1,7}\.[0-9]{1,7})"
"""One that DuckDB's parser is sure to leave as it is."""
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?[0-9][-+.0-9eE]*)')


class Objects(NamedTuple):
    fields: dict[str, pa.Array]
    others: Mask
    """The values that are not objects, or that give a key twice."""


def as_json(text: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, text)


def objects(values: pa.Array) -> Objects:
    """Each key's values, as JSON."""
    text, unmark = _mark_long_numbers(values.storage)
    shapes = sql.column("try(if(json_type(v) = 'OBJECT', json_keys(v)::json::varchar, null))", text).dictionary_encode()
    key_lists = sql.column("v::json::varchar[]", shapes.dictionary)
    keys = key_lists.flatten().unique().to_pylist()
    if len(keys) > MAX_COLUMNS:
        raise Failure(f"the JSON objects have more than {MAX_COLUMNS:,} different keys; nest such data under one key")
    repeats = sql.column("len(list_distinct(v)) < len(v)", key_lists).take(shapes.indices)
    others = either(where(pc.and_(text.is_valid(), shapes.is_null())), where(repeats))
    text, fields = blank(text, others), dict.fromkeys(keys)
    if "" in fields:  # which `json_transform` refuses
        fields[""] = unmark(sql.column("nullif(json_extract(v, '/')::varchar, 'null')::json", text))
        keys.remove("")
    while keys:  # DuckDB takes no two keys at once that differ only in case
        some = list({key.lower(): key for key in keys}.values())
        taken = sql.column("json_transform(v, $shape)", text, {"shape": dumps(dict.fromkeys(some, "JSON"))})
        fields.update(zip(some, map(unmark, taken.flatten()), strict=True))
        keys = [key for key in keys if fields[key] is None]
    return Objects(fields, others)


def arrays(values: pa.Array) -> pa.Array:
    """Lists of JSON values, and null for a value that is not an array."""
    text, unmark = _mark_long_numbers(values.storage)
    lists = sql.column("""try(if(json_type(v) = 'ARRAY', json_transform(v, '["JSON"]'), null))""", text)
    return pa.ListArray.from_arrays(lists.offsets, unmark(lists.values), mask=lists.is_null())


def entries(values: pa.Array) -> pa.Array:
    """Each object as a map of JSON values, with its keys in order, and null for a value that is not an object."""
    text, unmark = _mark_long_numbers(values.storage)
    pairs = sql.column("try(if(json_type(v) = 'OBJECT', {k: json_keys(v), v: json_extract(v, '$.*')}, null))", text)
    keys, items = pairs.flatten()
    return pa.MapArray.from_arrays(offsets_of(keys), keys.flatten(), unmark(items.flatten()), mask=pairs.is_null())


def offsets_of(lists: pa.Array) -> pa.Array:
    """Where each list starts among the flattened elements."""
    return pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(pc.list_value_length(lists).fill_null(0))])


def owners(lists: pa.Array, elements: pa.Array) -> Mask:
    """The lists that hold one of the masked elements."""
    places = pc.list_parent_indices(pa.ListArray.from_arrays(offsets_of(lists), elements)).filter(elements)
    return where(pc.is_in(pa.arange(0, len(lists)), places))


def unquote(values: pa.Array) -> pa.Array:
    """Strings as their text, and any other value as it is written."""
    text = values.storage
    if where(pc.starts_with(text, '"')) is None:
        return blank(text, where(pc.equal(text, "null")))
    escaped = where(pc.and_(pc.starts_with(text, '"'), pc.match_substring_regex(text, r"\\")))
    bare = patch(pc.ascii_trim(text, '"'), escaped, text, lambda some: sql.column("try(v ->> '$')", some))
    return blank(bare, where(pc.equal(text, "null")))


def encode(rows: pa.Table) -> pa.Array:
    """Each row as a JSON object."""
    if not rows.num_columns:
        return pa.repeat("{}", rows.num_rows)
    columns = [_spelled(whole(column)) for column in rows.columns]
    return encode_values(pa.StructArray.from_arrays(columns, rows.column_names))


def _spelled(values: pa.Array) -> pa.Array:
    """DuckDB would write a timestamp with a space, and the float 1.1 as 1.100000023841858."""
    if values.type == pa.float32():
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(values.type):
        text = values.cast(pa.timestamp(values.type.unit, values.type.tz and "UTC")).cast(pa.string())
        return pc.replace_substring_regex(text, r" ([0-9:]+)(?:\.0+|(\.[0-9]*[1-9])0*)?(Z?)$", r"T\1\2\3")
    return values


def encode_values(values: pa.Array) -> pa.Array:
    text = sql.column("to_json(v)::varchar", _spelled(values))
    # JSON has no NaN or infinity. As strings they stay readable by every parser, and are not lost.
    unusual = where(pc.match_substring_regex(text, r"(?:^|[:,\[])-?(?:NaN|Infinity)"))
    words = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?(?:NaN|Infinity))')
    return patch(text, unusual, text, lambda some: _quote(some, words, ""))


def _quote(text: pa.Array, tokens: re.Pattern[str], mark: str) -> pa.Array:
    def quoted(token: re.Match[str]) -> str:
        return f'"{mark}{token[1]}"' if token[1] else token[0]

    return pa.array([tokens.sub(quoted, value) for value in text.to_pylist()], pa.string())


def _mark_long_numbers(text: pa.Array) -> tuple[pa.Array, Callable[[pa.Array], pa.Array]]:
    long = where(pc.match_substring_regex(text, _LONG))
    if long is not None:
        changes = f"list_bool_or([n <> try_cast(n as double)::varchar for n in regexp_extract_all(v, '{_LONG}', 1)])"
        long = where(pc.replace_with_mask(long, long, sql.column(changes, text.filter(long))))
    if long is None:
        return text, lambda values: values
    marked = patch(text, long, text, lambda some: _quote(some, _STRING_OR_NUMBER, _MARK))
    return marked, lambda values: as_json(pc.replace_substring_regex(values.storage, f'"{_MARK}([^"]*)"', r"\1"))
