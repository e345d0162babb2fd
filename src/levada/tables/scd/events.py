"""An event is a row of the table's columns, with these of ours. One of ours that is all null may be absent."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import find, require, whole
from levada.kit.changes import UNCHANGED
from levada.types.names import NULL, TIMESTAMPTZ

GONE, TIME, ARRIVAL = "_levada_gone", "_levada_time", "_levada_arrival"
ROUND = "_levada_round"
"""Orders the events that the source does not: those without ranks, and those that a full load implies."""
REVISION = "_levada_revision"
"""Tells an event that we made for a change of key from a repeat."""
_RANK = "_levada_rank_"
POSITION, SUBPOSITION, SOURCE_TIME = f"{_RANK}000", f"{_RANK}001", f"{_RANK}999"

VALIDITY = pa.schema({"valid_from": TIMESTAMPTZ, "valid_to": TIMESTAMPTZ, "is_current": pa.bool_()})


class Rules(NamedTuple):
    mode: Literal["scd1", "scd2"]
    key: list[str]
    order_by: list[str]
    track: list[str]

    def columns(self, table: pa.Schema) -> pa.Schema:
        """Those of the table's columns that come from events."""
        return pa.schema(field for field in table if self.mode == "scd1" or field.name not in VALIDITY.names)

    @property
    def ranked(self) -> dict[str, str]:
        """The rank that stands for each column of `order_by`."""
        return {f"{_RANK}{number:03}": name for number, name in enumerate(self.order_by, 2)}


def ranks(events: pa.Table) -> list[str]:
    """The columns that give the source's order, the weightiest first."""
    return sorted(name for name in events.column_names if name.startswith(_RANK))


def places(events: pa.Table) -> list[str]:
    """Events of one key that agree in all of these are tied."""
    return [*ranks(events), *([ROUND] if ROUND in events.column_names else [])]


def values(events: pa.Table) -> list[str]:
    ours = {GONE, TIME, ARRIVAL, REVISION, UNCHANGED, *places(events)}
    return [name for name in events.column_names if name not in ours]


def column(events: pa.Table, name: str) -> pa.Array:
    return whole(events[name]) if find(events.column_names, name) else pa.nulls(events.num_rows)


def joined(parts: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="default").combine_chunks()


def sort_key(rows: pa.Table, key: Sequence[str]) -> pa.Array:
    """One value for each row that compares as its key does. It is never stored."""
    rows = rows.select([require(rows.column_names, name) for name in key])
    if len(key) == 1 and (is_.is_integer(kind := rows[0].type) or is_.is_string(kind)):
        return whole(rows[0])
    terms = ", ".join(f"{sql.name(name)}, 'asc nulls last'" for name in rows.column_names)
    return whole(sql.query(f"select create_sort_key({terms}) from keys", keys=rows)[0])


def order(columns: Sequence[pa.Array]) -> pa.Array:
    """The indices that sort by these columns, nulls first. Ties stay as they are."""
    names = [str(number) for number in range(len(columns))]
    batch = pa.record_batch(list(map(whole, columns)), names)
    return pc.sort_indices(batch, [(name, "ascending", "at_start") for name in names])


def in_order(events: pa.Table, key: Sequence[str], by: Sequence[str]) -> pa.Table:
    return events.take(order([sort_key(events, key), *(events[name] for name in by)]))


def starts(events: pa.Table, names: Sequence[str]) -> pa.Array:
    """Whether each event differs from the one before it in these columns. Null equals null, and NaN equals NaN."""
    if not events.num_rows:
        return pa.array([], pa.bool_())
    columns = (whole(events[require(events.column_names, name)]) for name in names)
    masks = (_differ(own[1:], own[:-1]) for own in columns if own.type != NULL)
    return pa.concat_arrays([pa.array([True]), reduce(pc.or_, masks, pa.repeat(False, events.num_rows - 1))])


def ends(starts: pa.Array) -> pa.Array:
    return following(starts, True)


def following(own: pa.Array, after_last: bool | None = None) -> pa.Array:
    return pa.concat_arrays([own, pa.array([after_last], own.type)])[1:]


def latest(marked: pa.Array) -> pa.Array:
    """For each row, the index of the nearest marked one at or before it."""
    return pc.cumulative_max(pc.if_else(marked, pa.arange(0, len(marked)), 0))


def _differ(one: pa.Array, other: pa.Array) -> pa.Array:
    if is_.is_nested(one.type):
        return whole(sql.query("select a is distinct from b from pairs", pairs=pa.table({"a": one, "b": other}))[0])
    unequal = pc.not_equal(one, other)
    if is_.is_floating(one.type):
        unequal = pc.and_not(unequal, pc.and_(pc.is_nan(one), pc.is_nan(other)))
    return pc.coalesce(unequal, pc.xor(one.is_null(), other.is_null())) if unequal.null_count else unequal
