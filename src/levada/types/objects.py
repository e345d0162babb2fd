"""Python values and data frames to Arrow and back."""

import json
from datetime import time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from levada.base.arrays import whole
from levada.base.errors import Failure
from levada.types.convert import convert, simplify
from levada.types.json import as_json
from levada.types.merge import holding, merge_fields
from levada.types.names import JSON, TEXT, plain


def to_objects(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    objects: list[Any] = values.to_pylist()
    return [text and json.loads(text) for text in objects] if values.type == JSON else objects


def from_objects(objects: list[Any]) -> pa.Array:
    """An array that holds all the values. Arrow alone would take the first value's type and force the rest into it."""
    sorts = list(set(map(type, objects)) - {type(None)})
    if len(sorts) <= 1:
        return _alike(objects)
    parts = [_alike([value if type(value) is sort else None for value in objects]) for sort in sorts]
    tables = [pa.table({"value": part}) for part in parts]
    kind = holding(merge_fields(table.schema for table in tables), tables).types[0]
    converted = [convert(part, kind) for part in parts]
    if any(part.lost is not None for part in converted):
        raise Failure("the values mix bytes with other types; return one or the other")
    starts = {sort: number * len(objects) for number, sort in enumerate(sorts)}
    picks = [starts.get(type(value), 0) + index for index, value in enumerate(objects)]
    return pa.concat_arrays([part.values for part in converted]).take(picks)


def _alike(objects: list[Any]) -> pa.Array:
    is_time = isinstance(next((value for value in objects if value is not None), None), time)
    if is_time and any(value and value.tzinfo for value in objects):  # no Arrow time has an offset
        objects = [value and value.isoformat() for value in objects]
    try:
        values = pa.array(objects)
        if not pa.types.is_nested(values.type) or values.to_pylist() == objects or _only_gaps(values, objects):
            return convert(values, plain(values.type)).values
    except (pa.ArrowException, OverflowError, UnicodeError):
        if all(isinstance(value, int | None) for value in objects):
            return _alike([value if value is None else Decimal(value) for value in objects])
    return as_json(pa.array([value if value is None else json.dumps(value, default=str) for value in objects], TEXT))


def _only_gaps(values: pa.Array, objects: list[Any]) -> bool:
    """Whether Arrow only turned tuples into lists and filled in missing keys."""

    def bare(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: bare(item) for key, item in value.items() if item is not None}
        return list(map(bare, value)) if isinstance(value, list | tuple | set) else value

    return bool(bare(values.to_pylist()) == bare(objects))


def from_frame(frame: Any) -> pa.Table:
    """An Arrow table from Arrow data, a pandas or Polars frame, a list of rows or a mapping of columns."""
    if isinstance(frame, list) and all(isinstance(row, dict) for row in frame):
        frame = {name: [row.get(name) for row in frame] for name in {key: None for row in frame for key in row}}
    if isinstance(frame, dict):
        frame = {name: from_objects(v) if isinstance(v, list) else whole(v) for name, v in frame.items()}
    try:
        table = pa.table(frame)
    except (TypeError, ValueError) as error:
        raise Failure(f"expected an Arrow table or a data frame, not {type(frame).__name__}: {error}") from None
    return simplify(table.drop_columns([name for name in table.column_names if name == "__index_level_0__"]))
