"""The columns by which rows know that they are change events. The `cdc` step adds them, and SCD sinks read them.

They are ordinary columns, so a sink that appends keeps them and a later stage can read them back.
"""

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, where, whole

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
CREATE, UPDATE, READ, DELETE, TRUNCATE = "curdt"


def are_changes(schema: pa.Schema) -> bool:
    return OP in schema.names and POSITION in schema.names


def removals(rows: pa.Table) -> Mask:
    """The deletes and truncates."""
    return where(pc.is_in(whole(rows[OP]), pa.array([DELETE, TRUNCATE]))) if are_changes(rows.schema) else None


def unchanged(rows: pa.Table, column: str) -> Mask:
    """The rows in which this column's previous value stands."""
    if UNCHANGED not in rows.column_names or rows[UNCHANGED].null_count == rows.num_rows:
        return None
    lists = whole(rows[UNCHANGED])
    owners = pc.list_parent_indices(lists).filter(pc.equal(pc.utf8_lower(lists.flatten()), column.lower()))
    return where(pc.is_in(pa.arange(0, rows.num_rows), owners))
