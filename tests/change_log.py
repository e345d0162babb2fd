"""Change events as a `cdc` step gives them, and the plain fold that SCD tables are compared with."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq

from levada.kit.changes import TYPES

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
SAME = object()
"""Stands for a value that the event does not repeat."""
_files = count()


def event(op, at, id=None, time=None, **values):
    """A change at log position `at`, made as many seconds after EPOCH."""
    return {
        "id": id,
        **{name: None if value is SAME else value for name, value in values.items()},
        "_op": op,
        "_position": at,
        "_subposition": None,
        "_time": EPOCH + timedelta(seconds=at if time is None else time),
        "_unchanged": [name for name, value in values.items() if value is SAME] or None,
    }


def drop(project, events, name=None):
    names = dict.fromkeys(name for event in events for name in event)
    columns = {name: pa.array([event.get(name) for event in events], TYPES.get(name)) for name in names}
    pq.write_table(pa.table(columns), project.write(f"inbox/{name or f'{next(_files):06}'}.parquet", b""))


def load(project, *batches):
    for events in batches:
        drop(project, events)
        summary = project.run()
    return summary


def seconds(moment):
    return moment and int((moment - EPOCH).total_seconds())


def history(project, *columns):
    """Tuples of the id, `valid_from`, `valid_to` and these columns."""
    rows = project.rows()
    assert all(row["is_current"] == (row["valid_to"] is None) for row in rows)
    return in_order((r["id"], seconds(r["valid_from"]), seconds(r["valid_to"]), *map(r.get, columns)) for r in rows)


def in_order(versions):
    return sorted(map(tuple, versions), key=lambda v: (v[0], v[1], v[2] is None, v[2], repr(v)))


def fold(log, columns, track=None):
    """What `history` must give: the events applied one by one."""
    versions, live, clock = [], {}, {}
    tracked = [columns.index(name) for name in track or columns]
    for change in log:
        for id in list(live) if change["_op"] == "t" else [change["id"]]:
            before, gone = live.get(id), change["_op"] in "dt"
            unchanged = (change["_unchanged"] or ()) if before else ()
            values = [before[3 + n] if name in unchanged else change.get(name) for n, name in enumerate(columns)]
            if before and not gone and all(values[n] == before[3 + n] for n in tracked):
                before[3:] = values
            elif before or not gone:
                clock[id] = max(clock.get(id, -(10**9)), seconds(change["_time"]))
                if before:
                    live.pop(id)[2] = clock[id]
                if not gone:
                    versions.append(live.setdefault(id, [id, clock[id], None, *values]))
    return in_order(versions)
