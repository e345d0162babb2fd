"""Turns a batch's rows into events."""

from datetime import datetime
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import blank, find, put, require, where, whole
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.rows import AT
from levada.tables.forgotten import Forgotten
from levada.tables.scd import events as ev
from levada.tables.scd.events import ARRIVAL, GONE, ROUND, TIME, Rules
from levada.tables.snapshot import UNTYPED
from levada.tables.write import sift
from levada.types.convert import convert
from levada.types.merge import conform
from levada.types.names import TEXT, TIMESTAMPTZ, is_moment

_KEYLESS_DELETE = "; a delete must carry all that the key is made of (in PostgreSQL: REPLICA IDENTITY FULL)"


class Intake:
    def __init__(
        self, rules: Rules, columns: pa.Schema, partition_by: list[str], scope: Scope, moment: datetime, is_full: bool
    ) -> None:
        self._rules, self._columns, self._partition_by = rules, columns, partition_by
        self._scope, self._moment, self._is_full = scope, pa.scalar(moment, TIMESTAMPTZ), is_full

    def take(self, rows: pa.Table, first: int, forgotten: Forgotten) -> tuple[pa.Table, pa.Table, pa.Table | None]:
        """The events, the truncates, and the creates with unchanged values. Their arrival is counted from `first`."""
        rows = self._checked(rows, first)
        is_log, wipes = changes.are_changes(rows.schema), None
        if is_log and (wipes := where(pc.equal(rows[changes.OP], changes.TRUNCATE))) is not None:
            truncates, rows = rows.filter(wipes), rows.filter(pc.invert(wipes))
        else:
            truncates = rows.schema.empty_table()
        events, heirs = self._events(rows := forgotten.keep_out(rows, self._scope), is_log), None
        if {changes.UNCHANGED, ev.POSITION} <= set(events.column_names):
            is_partial = pc.and_(events[changes.UNCHANGED].is_valid(), events[ev.POSITION].is_valid())
            heirs = events.filter(pc.and_(is_partial, pc.equal(rows[changes.OP], changes.CREATE)))
        truncates = self._events(truncates, is_log)
        return events, truncates.select([*ev.places(truncates), GONE, TIME, ARRIVAL]), heirs

    def _checked(self, rows: pa.Table, first: int) -> pa.Table:
        """In the table's types. A delete is never held up by any value but its key."""
        is_log, scope, key = changes.are_changes(rows.schema), self._scope, self._rules.key
        needed = {name: f"the key `{name}` is null" for name in key}
        if is_log:
            known = pc.is_in(rows[changes.OP], pa.array(list("curdt")))
            rows = self._without(rows, pc.invert(known), f"`{changes.OP}` is none of c, u, r, d and t")
        else:
            needed |= {name: f"`{name}` is null, so the row has no place in the order" for name in self._rules.order_by}
        for name, reason in needed.items():
            op = rows[changes.OP] if is_log else pa.repeat(changes.UPDATE, rows.num_rows)
            if pc.any(keyed := pc.not_equal(op, changes.TRUNCATE)).as_py():
                missing = pc.and_(keyed, rows[require(rows.column_names, name)].is_null())
                is_delete = pc.any(pc.and_(missing, pc.equal(op, changes.DELETE))).as_py()
                rows = self._without(rows, missing, reason + _KEYLESS_DELETE if is_delete else reason)
        if rows.num_rows > (0 if (removals := changes.removals(rows)) is None else removals.true_count):
            self._check_columns(rows, is_log)
        ours = [field for field in changes.TYPES.items() if is_log and field[0] in rows.column_names]
        schema = pa.schema([*self._columns, *ours])
        fitted = sift(rows, schema, self._partition_by, scope, changes.removals(rows), [*key, *changes.TYPES])
        return put(fitted.drop_columns(AT), ARRIVAL, pa.arange(first, first + fitted.num_rows))

    def _without(self, rows: pa.Table, wrong: pa.Array, reason: str) -> pa.Table:
        """Not `Scope.check`, which lets deletes through."""
        if (mask := where(wrong)) is None:
            return rows
        self._scope.reject(rows.filter(mask), reason)
        return rows.filter(pc.invert(mask))

    def _check_columns(self, rows: pa.Table, is_log: bool) -> None:
        """Only rows with values can show a misspelled option, since deletes and truncates lack most columns."""
        for name in [*self._rules.order_by, *self._rules.track]:
            require(self._columns.names, name)
        for field in self._columns if is_log else ():
            if field.name in self._partition_by and field.metadata == UNTYPED:
                require(rows.column_names, field.name)

    def _events(self, rows: pa.Table, is_log: bool) -> pa.Table:
        count, order_by = rows.num_rows, self._rules.ranked
        ranks = {
            rank: whole(rows[found]) for rank, name in order_by.items() if (found := find(rows.column_names, name))
        }
        times = [own for own in list(ranks.values())[:1] if is_moment(own.type) or own.type == TEXT]
        ours = {GONE: pa.repeat(False, count), ARRIVAL: rows[ARRIVAL]}
        optional = {}
        if is_log:
            position = ev.column(rows, changes.POSITION)
            times.insert(0, time := ev.column(rows, changes.TIME))
            placed = where(position.is_valid())
            ranks = {
                n: blank(own, placed) for n, own in (ranks | {ev.SOURCE_TIME: time}).items() if position.null_count
            }
            ranks |= {ev.POSITION: position, ev.SUBPOSITION: ev.column(rows, changes.SUBPOSITION)}
            ours[GONE] = pc.equal(rows[changes.OP], changes.DELETE)
            optional[changes.UNCHANGED] = ev.column(rows, changes.UNCHANGED)
        if is_log or not self._is_full:
            unranked = reduce(pc.and_, (own.is_null() for own in ranks.values()), pa.repeat(True, count))
            if unranked.true_count:
                optional[ROUND] = pc.if_else(unranked, whole(rows[ARRIVAL]), None)
        ours[TIME] = pc.coalesce(*(convert(own, TIMESTAMPTZ).values for own in times), pa.repeat(self._moment, count))
        ours |= {name: own for name, own in (ranks | optional).items() if own.null_count < count}
        return pa.table({**{name: rows[name] for name in self._columns.names}, **ours})


def retyped(events: pa.Table, columns: pa.Schema, rules: Rules) -> tuple[pa.Table, list[str]]:
    """Remembered events or truncates with the types that the table has now, and the columns that lost values."""
    ranked = {rank: find(columns.names, name) for rank, name in rules.ranked.items()}
    ours = (field for field in events.schema if field.name not in ev.values(events))
    typed = (f.with_type(columns.field(name).type) if (name := ranked.get(f.name)) else f for f in ours)
    events, lost = conform(events, pa.schema([*(columns if ev.values(events) else ()), *typed]))
    return events, list(lost)
