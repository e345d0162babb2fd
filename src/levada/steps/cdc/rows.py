"""From events to rows. It touches nothing, so that a source may do it before it knows which of its files count."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import md5
from json import dumps, loads
from typing import TYPE_CHECKING
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, blank, distinct_names, either, find, put, require, where, whole
from levada.base.errors import Failure
from levada.formats.input import DOCUMENT
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.rows import AT, Spool, visible
from levada.steps.cdc import binlog, debezium, logical
from levada.steps.cdc.events import NO_CHANGE, Events, Record, only, operations, pick
from levada.types import json
from levada.types.convert import convert, to_text
from levada.types.names import JSON, TEXT, TIMESTAMPTZ, is_number

if TYPE_CHECKING:
    from levada.steps.cdc import Cdc

TABLE, PROBLEM, MESSAGE, _PLACE = "_levada_table", "_levada_problem", "_levada_message", "_levada_place"
PRESUMED = "_levada_presumed"
OURS = (*changes.TYPES, AT, PRESUMED, TABLE, PROBLEM, MESSAGE, _PLACE, "_levada_row")

_WORDS = {
    changes.CREATE: ("i", "insert", "create"),
    changes.UPDATE: ("update", "upsert"),
    changes.READ: ("read", "snapshot"),
    changes.DELETE: ("delete",),
    changes.TRUNCATE: ("truncate",),
}


def open_messages(step: "Cdc", scope: Scope, chunk: pa.Table) -> pa.Table:
    """A row for each change, and for each message that has none. A column whose type is yet to be found is JSON."""
    messages, origins = _messages(step, chunk), whole(chunk[AT])
    events = _read(step, messages)
    if events.messages is not None:
        origins = origins.take(events.messages)
    tables = only(pc.not_equal(events.op, NO_CHANGE).fill_null(False), events.table).dictionary_encode()
    unwanted = pa.array([not step.wants(name) for name in tables.dictionary.to_pylist()], pa.bool_())
    op = pick(where(unwanted.take(tables.indices)), pa.repeat(NO_CHANGE, len(tables)), events.op)
    ops = op.dictionary_encode()
    creates, updates, deletes = (
        pc.is_in(ops.dictionary, pa.array(list(some))).take(ops.indices).fill_null(False) for some in ("cru", "u", "d")
    )
    after = Record(only(creates, events.after))
    key = _key(step, scope, events, after)
    before = Record(only(pc.or_(deletes, updates) if key else deletes, events.before))
    names = [*after.fields, *(name for name in before.fields if not find(after.fields, name))]
    names = [name for name in names if not _is_not_data(step, events, name)]

    problem = _noted(pa.nulls(len(op), TEXT), where(op.is_null()), step.not_an_event)
    rowless = pc.or_(pc.and_(creates, after.values.is_null()), pc.and_(deletes, before.values.is_null()))
    problem = _noted(
        problem, either(where(rowless), after.broken, before.broken), "the event holds no row, or a broken one"
    )
    values = [pick(where(deletes), before[name], after[name]) for name in names]
    ours = {
        changes.OP: op,
        changes.POSITION: events.position,
        changes.SUBPOSITION: events.subposition,
        changes.TIME: events.time,
        AT: origins,
        TABLE: tables,
        PROBLEM: problem,
        _PLACE: pa.arange(0, len(op)),
    }
    columns = distinct_names([*OURS, *(name or "column" for name in names)])[len(OURS) :]
    rows = _with_unchanged(step, pa.table([*values, *ours.values()], [*columns, *ours]), columns)
    rows = _with_key_changes(rows, {name: before[name] for name in key if name in columns})
    rows = _decoded(step, scope, rows, only(pc.or_(creates, deletes), events.schema).take(whole(rows[_PLACE])))
    if step.format == "flat":
        rows = _with_time(step, rows)
    faulty = only(whole(rows[PROBLEM]).is_valid(), whole(rows[_PLACE]))
    if faulty.null_count < len(faulty):
        faulty = faulty if events.messages is None else events.messages.take(faulty)
        rows = rows.append_column(MESSAGE, pc.ascii_rtrim_whitespace(to_text(messages.take(faulty))))
    return (rows.append_column(PRESUMED, pa.nulls(rows.num_rows)) if events.presumed else rows).drop_columns(_PLACE)


def _messages(step: "Cdc", chunk: pa.Table) -> pa.Array:
    if DOCUMENT in chunk.column_names:
        messages = json.as_json(whole(chunk[DOCUMENT]))
        if not step.column:
            return messages
        record = Record(messages)
        require(record.fields or [step.column], step.column)
        return pick(record.broken, messages, json.as_json(to_text(record[step.column])))
    if not step.column:
        return whole(visible(chunk).to_struct_array())
    values = whole(chunk[require(chunk.column_names, step.column)])
    return values if pa.types.is_struct(values.type) else json.as_json(to_text(values))


def _read(step: "Cdc", messages: pa.Array) -> Events:
    if step.format == "debezium":
        return debezium.read(messages, step.flattened, step.wants)
    if step.format != "flat":
        return binlog.maxwell(messages) if step.format == "maxwell" else binlog.canal(messages)
    record, nothing = Record(messages), pa.nulls(len(messages), TEXT)
    op = pa.repeat(changes.UPDATE, len(messages))
    if step.operation:
        meanings = {word: op for op, words in _WORDS.items() for word in (op, *words)}
        meanings |= {str(word).lower(): meaning[0] for word, meaning in step.operations.items()}
        op = operations(record.text(require(record.fields, step.operation)), meanings)
    places = [record.number(require(record.fields, name)) for name in step.position]
    op = blank(op, either(*(where(place.is_null()) for place in places)))
    position, subposition, *_ = *places, *[pa.repeat(0, len(op)) if places else nothing.cast(pa.int64())] * 2
    before = only(pc.equal(op, changes.DELETE).fill_null(False), messages)
    return Events(op, messages, before, position, subposition, pa.nulls(len(op), TIMESTAMPTZ), nothing, nothing)


def _is_not_data(step: "Cdc", events: Events, name: str) -> bool:
    return (events.flattened and name.startswith("__")) or bool(find([step.operation or AT, *step.position], name))


def _with_time(step: "Cdc", rows: pa.Table) -> pa.Table:
    if not step.time:
        return rows
    values = rows[require(rows.column_names, step.time)]
    if is_number(values.type):
        raise Failure(f"`{step.time}` holds numbers; say what they count in `columns`, such as `timestamp_ms`")
    times, lost = convert(values, TIMESTAMPTZ)
    return put(
        put(rows, changes.TIME, times), PROBLEM, _noted(whole(rows[PROBLEM]), lost, f"`{step.time}` is not a time")
    )


def _noted(problems: pa.Array, mask: Mask, reason: str) -> pa.Array:
    return problems if mask is None else pc.if_else(pc.and_(mask, problems.is_null()), reason, problems)


def _key(step: "Cdc", scope: Scope, events: Events, after: Record) -> list[str]:
    """The columns of which a change makes another row."""
    if step.key:
        return [require(after.fields, name) for name in step.key] if after.fields else []
    key = [name for name in after.fields if scope.feeds_key(name)]
    if events.key is None or not after.fields or 0 < len(key) >= len(scope.key) - scope.feeds_key("_table"):
        return key
    stated = only(after.values.is_valid(), events.key).drop_null().unique().to_pylist()
    with suppress(ValueError, TypeError):
        if named := [name for name in after.fields if any(name in loads(names) for names in stated)]:
            return list(dict.fromkeys([*key, *named]))
    if scope.key:
        raise Failure("the events lack the sink's key, so a change of key would go unseen; give `cdc` a `key`")
    return []


def _with_key_changes(rows: pa.Table, old: dict[str, pa.Array]) -> pa.Table:
    """An update of the key becomes a delete and a create, as Debezium itself sends one of the primary key."""
    differs = {
        name: where(pc.not_equal(_comparable(values), _comparable(whole(rows[name]))))
        for name, values in old.items()
        if values.null_count < len(values)
    }
    if (moved := either(*differs.values())) is None:
        return rows
    deletes = rows
    for name in set(rows.column_names) - {*OURS, *old} | {changes.UNCHANGED} & {*rows.column_names}:
        deletes = put(deletes, name, pa.nulls(rows.num_rows, rows[name].type))
    for name, mask in differs.items():
        deletes = put(deletes, name, convert(pick(mask, old[name], whole(rows[name])), rows[name].type).values)
    deletes = put(deletes, changes.OP, pa.repeat(changes.DELETE, rows.num_rows)).filter(moved)
    creates = put(rows, changes.OP, pc.if_else(moved, changes.CREATE, rows[changes.OP]))
    return pa.concat_tables([deletes, creates]).sort_by(_PLACE)


def _comparable(values: pa.Array) -> pa.Array:
    return values.storage if values.type == JSON else values if values.type == pa.binary() else to_text(values)


@cache
def _spellings(placeholder: str) -> pa.Array:
    """The placeholder in JSON, as Debezium fits it to text, bytes, hstore and arrays."""
    raw, compact = placeholder.encode(), (",", ":")
    texts = [placeholder, b64encode(raw).decode(), raw.hex()]
    uuid = str(UUID(bytes=md5(raw, usedforsecurity=False).digest(), version=3))
    hstore = {placeholder: placeholder}
    arrays = [*([text] for text in (*texts, uuid)), list(raw), list(map(float, raw))]
    return pa.array(
        [dumps(value, separators=compact) for value in (*texts, *arrays, hstore, dumps(hstore, separators=compact))]
    )


def _with_unchanged(step: "Cdc", rows: pa.Table, columns: list[str]) -> pa.Table:
    for name in columns if step.format == "debezium" else ():
        values = whole(rows[name])
        if values.type in (TEXT, pa.binary()):
            texts = [text for text in map(loads, _spellings(step.placeholder).to_pylist()) if isinstance(text, str)]
            spellings = pa.array(texts).cast(values.type)
        elif values.type == JSON or pa.types.is_nested(values.type):
            values = values.storage if values.type == JSON else json.encode_values(values)
            spellings = _spellings(step.placeholder)
        else:
            continue
        is_long = (pc.max(pc.binary_length(values)).as_py() or 0) >= len(step.placeholder)
        if is_long and (mask := where(pc.is_in(values, spellings))) is not None:
            rows = changes.mark_unchanged(put(rows, name, blank(whole(rows[name]), mask)), name, mask)
    return rows


def _decoded(step: "Cdc", scope: Scope, rows: pa.Table, schemas: pa.Array) -> pa.Table:
    """The columns in the types that their events' schemas give, or the pipeline."""
    declared = step.declared(scope)

    def decode(part: pa.Table, schema: str | None) -> pa.Table:
        fields = logical.fields_of(schema, step.format == "canal") if schema else {}
        for name in (name for name in part.column_names if name not in OURS):
            values, lost, more = whole(part[name]), None, None
            kind = declared[found] if (found := find(declared, name)) else None
            if field := fields.get(name) or fields.get(find(fields, name) or ""):
                values, lost = logical.by_schema(values, field, kind and kind.arrow)
            if kind and not (field and pa.types.is_decimal(kind.arrow)):
                values, more = logical.as_declared(name, values, kind, step.is_base64(kind.arrow))
            if (lost := either(lost, more)) is not None:
                lost = where(pc.and_(lost, pc.not_equal(whole(part[changes.OP]), changes.DELETE)))
                reason = f"`{name}` does not fit the type in its event's schema; give it another in `columns`"
                reason = kind.misfit(name) if kind else reason
                part = put(part, PROBLEM, _noted(whole(part[PROBLEM]), lost, reason))
            part = put(part, name, values)
        return part

    if schemas.null_count == len(schemas):
        return decode(rows, None)
    distinct = schemas.dictionary_encode()
    places = distinct.indices.fill_null(-1)
    # A message without a row has no say, or its nulls would make the columns JSON again.
    used = places.filter(pc.is_in(whole(rows[changes.OP]), pa.array(list("curd")))).unique().to_pylist()
    texts = {place: distinct.dictionary[place].as_py() if place >= 0 else None for place in used}
    if len(used) <= 1:
        return decode(rows, texts[used[0]] if used else None)
    places = pc.if_else(pc.is_in(places, pa.array(used, places.type)), places, used[0])
    rows = rows.append_column("_levada_row", pa.arange(0, rows.num_rows))
    parts: Iterator[pa.Table] = (decode(rows.filter(pc.equal(places, place)), text) for place, text in texts.items())
    return (
        pa.concat_tables(Spool(scope.batch.scratch, parts).drain()).sort_by("_levada_row").drop_columns("_levada_row")
    )
