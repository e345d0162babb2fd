"""The messages of Maxwell and Canal, which read MySQL's binary log."""

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import where
from levada.kit import changes
from levada.steps.cdc.events import (
    NO_CHANGE,
    Events,
    Record,
    binlog_position,
    dotted,
    only,
    operations,
    pick,
    since_1970,
)
from levada.types import json
from levada.types.convert import to_text
from levada.types.names import TEXT

_ROWS = {"insert": changes.CREATE, "update": changes.UPDATE, "delete": changes.DELETE}
_MAXWELL = _ROWS | {"bootstrap-insert": changes.READ}
_MAXWELL |= dict.fromkeys(("bootstrap-start", "bootstrap-complete", "heartbeat"), NO_CHANGE)
_MAXWELL |= {f"{what}-{how}": NO_CHANGE for what in ("table", "database") for how in ("create", "alter", "drop")}
_CANAL = _ROWS | {"init": changes.READ, "truncate": changes.TRUNCATE}
_CANAL |= dict.fromkeys(("query", "create", "alter", "erase", "rename", "cindex", "dindex", "mheartbeat"), NO_CHANGE)
_LAST = 2**62


def maxwell(messages: pa.Array) -> Events:
    record = Record(messages)
    op = _operations(record, _MAXWELL)
    file, offset = pc.extract_regex(record.text("position"), r"^(?P<file>.*):(?P<offset>[0-9]{1,11})$").flatten()
    position = binlog_position(file, offset.cast(pa.int64()))
    # The last row of a transaction has `commit` in place of its number.
    subposition = only(position.is_valid(), record.number("xoffset").fill_null(_LAST))
    return Events(
        op,
        record["data"],
        pick(where(pc.equal(op, changes.DELETE)), record["data"], record["old"]),
        position,
        subposition,
        since_1970(record.number("ts"), 1_000_000),
        dotted(record.text("database"), record.text("table")),
        pa.nulls(len(op), TEXT),
        record.text("primary_key_columns"),
    )


def canal(messages: pa.Array) -> Events:
    """A message holds all rows of a statement. Its `id` starts again with the server, so it is no position."""
    record = Record(messages)
    data, old = _lists(record["data"]), _lists(record["old"])
    sizes = pc.max_element_wise(pc.list_value_length(data).cast(pa.int64()), 1)
    starts = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes)])
    owners = pc.list_parent_indices(pa.LargeListArray.from_arrays(starts, pa.nulls(starts[-1].as_py())))
    places = pc.subtract(pa.arange(0, len(owners)), starts.take(owners))

    def elements(lists: pa.Array) -> pa.Array:
        there = pc.less(places, pc.list_value_length(lists).take(owners)).fill_null(False)
        return lists.flatten().take(only(there, pc.add(json.offsets_of(lists).take(owners), places)))

    op, rows, no_position = _operations(record, _CANAL).take(owners), elements(data), pa.nulls(len(owners), pa.int64())
    return Events(
        op,
        rows,
        pick(where(pc.equal(op, changes.DELETE)), rows, elements(old)),
        no_position,
        no_position,
        since_1970(record.number("es"), 1000).take(owners),
        dotted(record.text("database"), record.text("table")).take(owners),
        record.text("mysqlType").dictionary_encode().take(owners),
        record.text("pkNames").take(owners),
        owners,
    )


def _operations(record: Record, meanings: dict[str, str]) -> pa.Array:
    empty = pc.invert(record.has(*record.fields))
    tombstones = empty if record.broken is None else pc.and_not(empty, record.broken)
    return pc.if_else(tombstones, NO_CHANGE, operations(record.text("type"), meanings))


def _lists(values: pa.Array) -> pa.Array:
    return values if pa.types.is_list(values.type) else json.arrays(json.as_json(to_text(values)))
