"""Debezium's messages: bare, in a `payload`, with a `schema` beside it, or flattened."""

import re
from collections.abc import Callable
from contextlib import suppress
from json import JSONDecoder, dumps, loads

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import where
from levada.kit import changes
from levada.steps.cdc.events import (
    NO_CHANGE,
    Events,
    Record,
    binlog_position,
    dotted,
    first,
    only,
    operations,
    pick,
    since_1970,
)
from levada.types import json
from levada.types.convert import to_text
from levada.types.names import JSON, TEXT

_OPERATIONS = {op: op for op in "curdt"} | {"m": NO_CHANGE}
_SOURCE = ("lsn", "file", "pos", "row", "ts_ms", "db", "schema", "table")
_SAMPLES, _WIDEST = 20, 300

_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|{json.SHORT_NUMBER}|null|true|false)"


def read(messages: pa.Array, flattened: bool, is_wanted: Callable[[str], bool]) -> Events:
    is_json = messages.type == JSON and not flattened
    record, schema = (_at_once(messages.storage, is_wanted) if is_json else None) or _unwrapped(Record(messages))
    source = Record(record["source"])
    op, after, before = operations(record.text("op"), _OPERATIONS), record["after"], record["before"]

    flat = record.has(*record.fields) if flattened else record.has("__op", "__deleted")
    if flat.true_count:
        deleted = pc.equal(pc.ascii_lower(record.text("__deleted")), "true").fill_null(False)
        stated = operations(record.text("__op").fill_null(changes.UPDATE), _OPERATIONS)
        op = pc.if_else(flat, pc.if_else(deleted, changes.DELETE, stated), op)
        after = pick(flat, record.values, after)
        before = pick(flat, only(pc.equal(op, changes.DELETE).fill_null(False), record.values), before)
    if op.null_count:
        op = pc.if_else(pc.and_(op.is_null(), _is_about_no_row(record)), NO_CHANGE, op)

    def text(name: str) -> pa.Array:
        return first(TEXT, record.text(f"__source_{name}", f"__{name}"), only(pc.invert(flat), source.text(name)))

    def number(name: str) -> pa.Array:
        own = only(pc.invert(flat), source.number(name))
        return first(pa.int64(), record.number(f"__source_{name}"), own, record.number(f"__{name}"))

    position = first(pa.int64(), number("lsn"), binlog_position(text("file"), number("pos")))
    # A snapshot's rows have the position of the first change that follows them. Old versions mark them by time 0.
    milliseconds = number("ts_ms")
    in_snapshot = pc.or_kleene(pc.equal(op, changes.READ), pc.equal(milliseconds, 0)).fill_null(False)
    subposition = only(position.is_valid(), pc.if_else(in_snapshot, -1, number("row").fill_null(0)))
    table = dotted(text("db"), text("schema"), text("table"))
    if (untimed := where(pc.equal(milliseconds, 0).fill_null(True))) is not None:  # then the connector's time must do
        milliseconds = pc.if_else(untimed, only(pc.invert(flat), record.number("ts_ms")), milliseconds)
    time = since_1970(milliseconds, 1000)
    return Events(op, after, before, position, subposition, time, table, schema, flattened=flat.true_count > 0)


def _unwrapped(outer: Record) -> tuple[Record, pa.Array]:
    """The messages themselves, and their schemas."""
    others = outer.has(*(name for name in outer.fields if name.lower() not in ("schema", "payload")))
    if (wrapped := where(pc.and_not(outer.has("schema", "payload"), others))) is None:
        return outer, pa.nulls(len(others), TEXT)
    return Record(pick(wrapped, outer["payload"], outer.values)), only(wrapped, to_text(outer["schema"]))


def _is_about_no_row(record: Record) -> pa.Array:
    tombstone_or_heartbeat = pc.invert(record.has(*(name for name in record.fields if name != "ts_ms")))
    transaction = pc.and_(pc.is_in(record.text("status"), pa.array(["BEGIN", "END"])), record.has("id"))
    known = pc.or_(pc.or_(tombstone_or_heartbeat, transaction), record.has("ddl", "tableChanges"))
    return known if record.broken is None else pc.and_not(known, record.broken)


def _at_once(text: pa.Array, is_wanted: Callable[[str], bool]) -> tuple[Record, pa.Array] | None:
    """Parses the messages just once, which is safe if a pattern shows that all their rows are laid out like one.

    The pattern admits no other column, no column twice, and no number that the parser might round.
    """
    for sample in text[:_SAMPLES].drop_null().to_pylist():
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = loads(sample)
            message = message.get("payload", message)
            table = ".".join(filter(None, map(message["source"].get, ("db", "schema", "table"))))
            if (names := list(message["after"].keys())) and is_wanted(table):
                break
    else:
        return None
    if len(names) > _WIDEST or "\\" in "".join(names) or len({name.lower() for name in names} - {""}) < len(names):
        return None
    text, schema = _peeled(text, sample)
    pattern = _layout(names, spaced='"after": ' in sample)
    if not pc.all(pc.match_substring_regex(text, pattern)).as_py():
        return None
    row = dict.fromkeys(names, "JSON")
    shape = {"before": row, "after": row, "op": "VARCHAR", "source": dict.fromkeys(_SOURCE, "VARCHAR")}
    with suppress(duckdb.InvalidInputException):  # a broken record
        record = Record(sql.column("json_transform(v, $shape)", text, {"shape": dumps(shape)}))
        times = Record(record["source"])["ts_ms"]
        if record["op"].null_count == times.null_count == record.values.null_count and not where(pc.equal(times, "0")):
            return record, _constant(schema, len(text))
    return None


def _layout(names: list[str], spaced: bool) -> str:
    colon, comma = (": ", ", ") if spaced else (":", ",")
    value = rf"(?:{_SCALAR}|\[(?:{_SCALAR}(?:{comma})?)*\])"
    keys = (dumps(name, ensure_ascii=False) for name in names)
    fields = "".join(rf"(?:\Q{key}\E{colon}{value}(?:{comma})?)?" for key in keys)
    row = rf"(?:null|\{{{fields}\}})"
    return rf'^(?:null\s*$|\{{"before"{colon}{row}{comma}"after"{colon}{row}{comma}"source")'


def _peeled(text: pa.Array, sample: str) -> tuple[pa.Array, str | None]:
    """The payloads and their one schema, if all but the tombstones are wrapped just as the sample is."""
    if not (opening := re.match(r'\{("schema": ?)?', sample)):
        return text, None
    end = JSONDecoder().raw_decode(sample, opening.end())[1] if opening[1] and sample[opening.end()] == "{" else 1
    if not (key := re.compile(r'(?:, ?)?"payload": ?').match(sample, end)):
        return text, None
    wrapper, text = sample[: key.end()], pc.ascii_rtrim_whitespace(text)
    wrapped = pc.and_(pc.starts_with(text, wrapper), pc.ends_with(text, "}"))
    if not pc.all(pc.or_(wrapped, pc.equal(text, "null"))).as_py():
        return text, None
    payloads = pc.binary_slice(text.view(pa.binary()), len(wrapper.encode()), -1).view(TEXT)
    return pc.if_else(wrapped, payloads, "null"), sample[opening.end() : end] or None


def _constant(value: str | None, count: int) -> pa.Array:
    if value is None:
        return pa.nulls(count, TEXT)
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), pa.array([value]))
