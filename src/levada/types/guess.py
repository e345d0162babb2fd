"""The narrowest type for a handful of values. A guess is only a proposal: every value is then converted to it."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from levada.types import numbers
from levada.types.convert import convert
from levada.types.json import MAX_COLUMNS
from levada.types.moments import MOMENT
from levada.types.names import JSON, NULL, TEXT, TIMESTAMP, TIMESTAMPTZ, is_moment, is_number
from levada.types.reading import Reading

_MAX_FIELDS, _MAX_DEPTH = 500, 16  # past these, an object is more likely a map or a tree than a record
_NUMBER = re.compile("|".join((numbers.WITH_POINT, numbers.WITH_COMMA, numbers.NOT_FINITE)))


class _Number(str):
    """A JSON number, as it was written."""


def guess(values: pa.Array, kept: pa.DataType, reading: Reading) -> pa.DataType:
    """A type for text or JSON values. A `kept` type is only ever widened; values that fit no widening are left out."""
    if values.type != JSON:
        texts = values.drop_null().to_pylist()
        return _from_text([text for text in texts if not text.isspace()] or texts, kept, reading)
    decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False).decode
    try:
        return _from_json([decode(text) for text in values.storage.drop_null().to_pylist()], kept, reading, 0)
    except (ValueError, RecursionError):
        return JSON if kept == NULL else kept


def wider_types(kept: pa.DataType, text: pa.Array, reading: Reading) -> list[pa.DataType]:
    """What a column of numbers or moments may become for the sake of these values, narrowest first."""
    if is_.is_date(kept):
        return [TIMESTAMP, TIMESTAMPTZ]
    if not is_number(kept):
        return []
    exact = numbers.decimal_for(numbers.respell(text, reading), kept.scale if is_.is_decimal(kept) else 0)
    if is_.is_decimal(kept):
        return [exact]
    wholes = [pa.int64(), *([exact] if not exact.scale else [])] if is_.is_integer(kept) else []
    return [*wholes, pa.float64(), exact]


def _from_text(texts: Sequence[str], kept: pa.DataType, reading: Reading) -> pa.DataType:
    if kept != NULL or not texts:
        return _best(texts, kept, reading) if is_number(kept) or is_moment(kept) else kept
    if all(text.strip().lower() in ("true", "false") for text in texts):
        return pa.bool_()
    if (moment := _moment(texts, reading)) != TEXT:
        return moment
    if all(map(_NUMBER.fullmatch, texts)) and not all(re.fullmatch(numbers.DOUBTFUL, text) for text in texts):
        return _number(texts, reading)
    return TEXT


def _number(texts: Sequence[str], reading: Reading) -> pa.DataType:
    values = pa.array(texts, TEXT)
    if not any(re.search("[.,eEnN]", text) for text in texts):
        return _first_fit(values, [pa.int64(), pa.decimal128(38, 0)], reading)
    usual = (
        [pa.float64()] if any(re.fullmatch(r"-?[0-9]+\.[0-9]+", text) for text in texts) else [pa.int64(), pa.float64()]
    )
    if (kind := _first_fit(values, usual, reading)) != TEXT:
        return kind
    return _first_fit(values, wider_types(pa.float64(), values, reading), reading)


def _moment(texts: Sequence[str], reading: Reading) -> pa.DataType:
    if not reading.date_format and not all(re.fullmatch(MOMENT, text) for text in texts):
        return TEXT
    timed = any(":" in text for text in texts) and not reading.date_format
    return _first_fit(pa.array(texts, TEXT), [pa.date32(), TIMESTAMP, TIMESTAMPTZ][timed:], reading)


def _first_fit(values: pa.Array, ladder: list[pa.DataType], reading: Reading) -> pa.DataType:
    strictly = reading._replace(strict=True)
    return next((kind for kind in ladder if convert(values, kind, strictly).lost is None), TEXT)


def _best(texts: Sequence[str], kept: pa.DataType, reading: Reading) -> pa.DataType:
    values, reading = pa.array(texts, TEXT), reading._replace(strict=False)
    if convert(values, kept, reading).lost is None:
        return kept
    ladder = [kept, *wider_types(kept, values, reading)]
    return min(ladder, key=lambda kind: convert(values, kind, reading).values.null_count)


def _from_json(values: list[Any], kept: pa.DataType, reading: Reading, depth: int) -> pa.DataType:
    values = [value for value in values if value is not None]
    sorts = set(map(type, values))
    if is_.is_struct(kept) or (kept == NULL and sorts == {dict} and depth < _MAX_DEPTH):
        return _struct([value for value in values if isinstance(value, dict)], kept, reading, depth + 1)
    if is_.is_list(kept) or (kept == NULL and sorts == {list} and depth < _MAX_DEPTH):
        items = [item for value in values if isinstance(value, list) for item in value]
        return pa.list_(_from_json(items, NULL if kept == NULL else kept.value_type, reading, depth + 1))
    if kept != NULL or not values:
        return _from_text([value for value in values if isinstance(value, str)], kept, reading)
    if sorts & {dict, list}:
        return JSON
    if sorts == {_Number}:
        spelled = [re.sub(r"^([0-9]+)[eE]", r"\1.0e", value) for value in values]  # here 1e3 is no code
        return _number(spelled, reading._replace(decimal="."))
    if sorts == {str} and not depth:
        return _moment(values, reading)
    return pa.bool_() if sorts == {bool} else TEXT if sorts == {str} or not depth else JSON


def _struct(values: list[dict[str, Any]], kept: pa.DataType, reading: Reading, depth: int) -> pa.DataType:
    known = {} if kept == NULL else {field.name: field.type for field in kept}
    spelled = {name.lower(): name for name in known}
    by_key: dict[str, list[Any]] = {name: [] for name in known}
    for value in values:
        for key, item in value.items():
            by_key.setdefault(spelled.get(key.lower(), key), []).append(item)
    if (
        not 0 < len(by_key) <= (_MAX_FIELDS if kept == NULL else MAX_COLUMNS)
        or "" in by_key
        or len({key.lower() for key in by_key}) < len(by_key)
    ):
        return JSON if kept == NULL else kept
    return pa.struct([(key, _from_json(items, known.get(key, NULL), reading, depth)) for key, items in by_key.items()])
