"""The columns by which rows know that they are change events. The `cdc` step adds them, and SCD sinks read them.

They are ordinary columns, so a sink that appends keeps them and a later stage can read them back.
"""

from collections.abc import Iterable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import Mask, either, find, put, where, whole

OP = "_op"
"""`c` (create), `u` (update), `r` (read in a snapshot), `d` (delete) or `t` (truncate).

Of a delete's values only the key can be relied on. A truncate has none, and deletes every row that came before it.
"""
POSITION = "_position"
SUBPOSITION = "_subposition"
"""Together they order the events of one key; a truncate compares with those of every key. Arrival breaks ties.

Both are null where the format has no log position. Then the sink's `order_by` decides, then time, then arrival.
"""
TIME = "_time"
"""When the change was made at the source, or null if the event does not say."""
UNCHANGED = "_unchanged"
"""The columns whose previous value stands, and which are null in this row; null if there are none.

The column may be absent when no row has any. It may name a column that a later step has removed.
"""

TYPES = {
    OP: pa.string(),
    POSITION: pa.int64(),
    SUBPOSITION: pa.int64(),
    TIME: pa.timestamp("us", "UTC"),
    UNCHANGED: pa.list_(pa.string()),
}
CREATE, UPDATE, READ, DELETE, TRUNCATE = "c", "u", "r", "d", "t"
PLACEHOLDER = "__debezium_unavailable_value"
"""What Debezium sends for an unchanged large value."""


def are_changes(schema: pa.Schema) -> bool:
    return OP in schema.names and POSITION in schema.names


def removals(rows: pa.Table) -> Mask:
    """The deletes and truncates."""
    return (
        where(pc.is_in(whole(rows[OP]).cast(pa.string()), pa.array([DELETE, TRUNCATE])))
        if are_changes(rows.schema)
        else None
    )


def unchanged(rows: pa.Table, column: str) -> Mask:
    """The rows in which this column's previous value stands."""
    if UNCHANGED not in rows.column_names or rows[UNCHANGED].null_count == rows.num_rows:
        return None
    lists = whole(rows[UNCHANGED])
    owners = pc.list_parent_indices(lists).filter(pc.equal(pc.utf8_lower(lists.flatten()), column.lower()))
    return where(pc.is_in(pa.arange(0, rows.num_rows), owners))


def mark_unchanged(rows: pa.Table, column: str, mask: Mask) -> pa.Table:
    """Says anew in which rows this column's previous value stands."""
    if mask is None and unchanged(rows, column) is None:
        return rows
    lists = whole(rows[UNCHANGED]) if UNCHANGED in rows.column_names else pa.nulls(rows.num_rows)
    marked = sql.query(
        """select nullif(list_concat([n for n in names if lower(n) <> lower($name)], if(mask, [$name], [])), [])
           from marks""",
        {"name": column},
        marks=pa.table({"names": lists.cast(TYPES[UNCHANGED]), "mask": mask or pa.repeat(False, rows.num_rows)}),
    )
    return put(rows, UNCHANGED, whole(marked[0]).cast(TYPES[UNCHANGED]))


def lacking(rows: pa.Table, columns: Iterable[str]) -> tuple[Mask, Mask]:
    """The rows in which some of these columns are unchanged, and those in which all are."""
    masks = [unchanged(rows, name) for name in columns if find(rows.column_names, name)]
    some = either(*masks)
    return some, None if some is None or any(mask is None for mask in masks) else where(reduce(pc.and_, masks))


def with_columns(rows: pa.Table, columns: Iterable[str]) -> pa.Table:
    """Deletes may bring only a key. If there is nothing else, a column that a step names is added as nulls."""
    absent = {name.lower(): name for name in columns if not find(rows.column_names, name)}
    if absent and are_changes(rows.schema) and rows.num_rows == (removals(rows) or pa.array([], pa.bool_())).true_count:
        for name in absent.values():
            rows = rows.append_column(name, pa.nulls(rows.num_rows))
    return rows
