"""Debezium's messages: bare, in a `payload`, with a `schema` beside it, or flattened."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import where
from levada.kit import changes
from levada.steps.cdc import layout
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
from levada.types.convert import to_text
from levada.types.names import JSON, TEXT

_OPERATIONS = {op: op for op in "curdt"} | {"m": NO_CHANGE}


def read(messages: pa.Array, flattened: bool, is_wanted: Callable[[str], bool]) -> Events:
    is_json = messages.type == JSON and not flattened
    parsed = layout.parse_once(messages.storage, is_wanted) if is_json else None
    record, schema = parsed or _unwrapped(Record(messages))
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
    if position.null_count > record.values.null_count:  # PostgreSQL's incremental snapshots give it only here
        last = pc.extract_regex(text("sequence"), r'"(?P<lsn>[0-9]{1,18})"\]$').flatten()[0]
        position = pc.coalesce(position, last.cast(pa.int64()))
    # A snapshot's rows have the position of the first change that follows them. Old versions mark them by time 0.
    milliseconds = number("ts_ms")
    in_snapshot = pc.or_kleene(pc.equal(op, changes.READ), pc.equal(milliseconds, 0)).fill_null(False)
    subposition = only(position.is_valid(), pc.if_else(in_snapshot, -1, number("row").fill_null(0)))
    table = dotted(text("db"), text("schema"), text("table"))
    if (untimed := where(pc.equal(milliseconds, 0).fill_null(True))) is not None:  # then the connector's time must do
        milliseconds = pc.if_else(untimed, only(pc.invert(flat), record.number("ts_ms")), milliseconds)
    time = since_1970(milliseconds, 1000)
    events = Events(op, after, before, position, subposition, time, table, schema)
    return events._replace(flattened=flat.true_count > 0, presumed=bool(parsed and schema.null_count))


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
