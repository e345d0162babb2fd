"""Stages a batch for a Delta table: rows fitted to its columns and written to files that no reader sees yet."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, either, find, require, where, whole
from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.kit.batch import Scope
from levada.kit.rows import AT, Chunks, Errors, Spool
from levada.tables.files import WRITTEN, DataFile, unfit_for_folder, write_files
from levada.tables.forgotten import Forgotten
from levada.tables.schema import evolve, new_column, only_adds, storable
from levada.tables.snapshot import Change, Snapshot
from levada.types.convert import misfit
from levada.types.merge import conform
from levada.types.names import NULL, TEXT

Mode = Literal["append", "overwrite", "replace_partitions"]


def stage(
    table: Snapshot, chunks: Chunks, mode: Mode, partition_by: Sequence[str], scope: Scope, prefix: str
) -> Change:
    table.check_writable()
    if (first := next(chunks, None)) is None:
        return Change(*shape_without_rows(table, partition_by), replaces_all=mode == "overwrite")
    chunks = chain([first], chunks)
    incoming = pa.schema(field for field in first.schema if field.name != AT)
    schema, partition_by, chunks = shape(table, chunks, incoming, partition_by, scope, anew=mode == "overwrite")
    replaces_all = mode == "overwrite" or table.is_bare or needs_rewrite(table, schema)
    forgotten = Forgotten(table.path)
    fitted = in_parallel(
        lambda rows: forgotten.keep_out(sift(rows, schema, partition_by, scope), scope).drop_columns(AT), chunks
    )
    added = write(table, fitted, partition_by, prefix, scope.job.memory)
    partitions = {file.partition for file in added}
    replaced = [file for file in table.files if file.partition in partitions] if mode == "replace_partitions" else []
    if replaces_all and mode != "overwrite":
        gone = {file.path for file in replaced}
        added += rewrite(
            table, (file for file in table.files if file.path not in gone), schema, prefix, scope.job.memory
        )
    return Change(schema, partition_by, added, () if replaces_all else replaced, replaces_all)


def shape(
    table: Snapshot,
    chunks: Chunks,
    incoming: pa.Schema,
    partition_by: Sequence[str],
    scope: Scope,
    added: Iterable[pa.Field] = (),
    anew: bool = False,
) -> tuple[pa.Schema, list[str], Chunks]:
    """The table's columns and partition columns after this batch, and the batch's rows again."""
    partition_by = same_partitions(table, partition_by)
    if anew or table.is_bare:
        spelled = (field.with_name(find(table.partition_by, field.name) or field.name) for field in incoming)
        schema = pa.schema([*map(new_column, spelled), *added])
        return schema, _partition_columns(schema, partition_by), chunks
    if all((field.name, storable(field.type)) in _pairs(table.schema) for field in incoming):
        return table.schema, partition_by, chunks
    spool = Spool(scope.batch.scratch, chunks)  # a column may have to widen, and that takes all its values
    return evolve(table, spool, incoming, scope.batch.declared), partition_by, spool.drain()


def shape_without_rows(table: Snapshot, partition_by: Sequence[str]) -> tuple[pa.Schema, list[str]]:
    names = same_partitions(table, partition_by)
    return table.schema if table.delta else pa.schema(new_column(pa.field(name, NULL)) for name in names), names


def _pairs(schema: pa.Schema) -> set[tuple[str, pa.DataType]]:
    return set(zip(schema.names, schema.types, strict=True))


def needs_rewrite(table: Snapshot, schema: pa.Schema) -> bool:
    return not all(only_adds(field.type, schema.field(field.name).type) for field in table.schema)


def write(
    table: Snapshot, chunks: Iterable[pa.Table], partition_by: Sequence[str], prefix: str, memory: int
) -> list[DataFile]:
    return list(write_files(table.path, prefix, chunks, partition_by, memory // 5))


def rewrite(table: Snapshot, files: Iterable[DataFile], schema: pa.Schema, prefix: str, memory: int) -> list[DataFile]:
    """Stored rows in new files with wider types. Delta has no other way to change a column's type."""
    in_order = sorted(files, key=lambda file: file.modified)
    timed = schema.append(pa.field(WRITTEN, pa.int64()))
    stored = (rows for file in in_order for rows in table.read(file, timed=True))
    chunks = in_parallel(lambda rows: conform(rows, timed)[0], stored)
    return write(table, chunks, table.partition_by, f"{prefix}-old", memory)


def _partition_columns(schema: pa.Schema, wanted: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(require(schema.names, name) for name in wanted))
    if len(names) == len(schema):
        raise Failure("a table needs at least one column besides its partition columns")
    for name in names:
        if pa.types.is_nested(kind := schema.field(name).type) or pa.types.is_binary(kind):
            raise Failure(f"`{name}` holds nested or binary values, and cannot be a partition column")
    return names


def same_partitions(table: Snapshot, wanted: Sequence[str]) -> list[str]:
    if table.delta is None:
        return list(wanted)
    if wanted and [name.lower() for name in wanted] != [name.lower() for name in table.partition_by]:
        has = f"is partitioned by {', '.join(table.partition_by)}" if table.partition_by else "has no partitions"
        raise Failure(f"the table {has}; make `partition_by` say the same, or write to a new path")
    return table.partition_by


def sift(
    rows: pa.Table,
    schema: pa.Schema,
    partition_by: Sequence[str],
    scope: Scope,
    deletes: Mask = None,
    key: Sequence[str] = (),
) -> pa.Table:
    """The rows with the table's columns and their origins. Those that the table cannot hold are rejected.

    Of the `deletes`, only the `key` has to fit.
    """
    fitted, lost = conform(rows, schema.append(rows.schema.field(AT)))
    found = [(name, Errors(mask, _reason(name, rows, schema.field(name).type))) for name, mask in lost.items()]
    for field in schema:
        if not field.nullable and (mask := where(fitted[field.name].is_null())) is not None:
            found.append((field.name, Errors(mask, f"the table needs a value for `{field.name}`")))
        if field.name in partition_by and field.type == TEXT:
            found += [(field.name, problem) for problem in unfit_for_folder(whole(fitted[field.name]), field.name)]
    problems = [
        problem if deletes is None or find(key, name) else problem._replace(mask=pc.and_not(problem.mask, deletes))
        for name, problem in found
    ]
    gone = None
    for problem in problems:
        if (mask := where(problem.mask if gone is None else pc.and_not(problem.mask, gone))) is not None:
            scope.reject(rows.filter(mask), problem.reason)
            gone = either(gone, mask)
    return fitted if gone is None else fitted.filter(pc.invert(gone))


def _reason(name: str, rows: pa.Table, kind: pa.DataType) -> str:
    if "timestamp[ns" in str(rows[require(rows.column_names, name)].type):
        return f"`{name}` has nanoseconds, and Delta keeps microseconds; cast it to text, or cut it with `derive`"
    return f"{misfit(name, kind)} of the table"
