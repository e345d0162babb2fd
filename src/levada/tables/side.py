"""The tables of rejects and duplicates. They take any row: a column becomes text sooner than lose a value."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa

from levada.base import sql
from levada.base.errors import Conflict
from levada.base.scratch import Scratch
from levada.kit.rows import Spool
from levada.tables.schema import storable
from levada.tables.snapshot import Change, Snapshot
from levada.tables.write import needs_rewrite, rewrite, write
from levada.types.merge import conform, holding, merge_fields

_TRIES = 20


def publish(
    path: Path, chunks: Iterable[pa.Table], writer: str, number: int, replaces: str | None, memory: int
) -> None:
    """Appends a batch's rows unless the table has them, after deleting the rows that match `replaces`."""
    spool = Spool(Scratch(memory // 4), chunks)
    for _ in range(_TRIES - 1):
        with suppress(Conflict):  # pipelines that share a table share its side tables
            return _publish(path, spool, writer, number, replaces, memory)
    return _publish(path, spool, writer, number, replaces, memory)


def fields_of(rows: pa.ChunkedArray, names: Sequence[str]) -> pa.Table:
    """The named fields of rejected rows, as text. Each is null where the row does not show it."""
    place = "list_position(list_transform(json_keys(j), lambda k: lower(k)), lower({}))"
    fields = ", ".join(f"(j ->> '$.*')[{place.format(sql.literal(name))}] as {sql.name(name)}" for name in names)
    return sql.query(f"select {fields} from (select try_cast(v as json) as j from t)", t=pa.table({"v": rows}))


def _publish(path: Path, spool: Spool, writer: str, number: int, replaces: str | None, memory: int) -> None:
    table = Snapshot(path)
    if (table.marker(writer) or 0) >= number:
        return
    if replaces and table.delta:
        table = table.delete(replaces)
    if not spool.sizes:
        return
    schema = pa.schema((field.name, storable(field.type)) for field in merge_fields([table.schema, spool.schema]))
    kept = (rows for file in table.files for rows in table.read(file)) if needs_rewrite(table, schema) else ()
    schema = pa.schema(field.with_type(storable(field.type)) for field in holding(schema, chain(spool.read(), kept)))
    prefix = f"part-{number:06}-{os.urandom(8).hex()}"
    added = write(table, (conform(rows, schema)[0] for rows in spool.read()), (), prefix, memory)
    if replaces_all := needs_rewrite(table, schema):
        added += rewrite(table, table.files, schema, prefix, memory)
    table.commit(Change(schema, (), added, replaces_all=replaces_all), {writer: number})
