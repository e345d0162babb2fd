"""Erases rows from a table so that no file of it, old or new, still shows them."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from levada.base import storage
from levada.base.arrays import Mask, require
from levada.base.threads import in_parallel
from levada.tables import upkeep
from levada.tables.files import WRITTEN, DataFile, write_file
from levada.tables.forgotten import Forgotten
from levada.tables.people import Condition, distinct, kept
from levada.tables.scd import upkeep as scd
from levada.tables.scd.memory import load, read_events, recall
from levada.tables.snapshot import Change, Snapshot
from levada.tables.upkeep import Report
from levada.types.merge import conform


def find_people(table: Snapshot, condition: Condition) -> list[pa.Table]:
    """By the values that the condition reads, and last by what later rows are known by: the key, if there is one."""
    memory, named = recall(table), condition.named(table.schema)
    key = [require(table.schema.names, name) for name in memory.rules.key] if memory else []
    names = list(dict.fromkeys([*condition.columns(table.schema), *key]))

    def matching(rows: pa.Table) -> pa.Table:
        return kept(rows.select(names), condition.holds(rows))

    found = [table.schema.empty_table().select(names)]
    found += in_parallel(matching, (rows for file in table.files for rows in table.read(file, names)))
    if memory and condition.fits(columns := memory.rules.columns(table.schema)):  # deleted rows and earlier values too
        wanted = pa.schema(map(columns.field, names))
        layers = (name for shard in memory.shards for name in shard.layers)
        found += in_parallel(lambda name: matching(conform(read_events(table.path, name), wanted)[0]), layers)
    people = [distinct(map(condition.values, [named, *found]))]
    if key:
        found += [named] if set(key) <= set(named.column_names) else []
        people.append(distinct(rows.select(key) for rows in found))
    return people


def erase_people(path: Path, condition: Condition, room: int, report: Report) -> None:
    table = Snapshot(path)
    if (memory := recall(table)) is None:
        return erase_rows(path, condition.holds, report, condition.columns(table.schema))
    change = scd.without(table, memory, upkeep.new_prefix(), room, Forgotten(path).among)
    table.commit(change, {})
    assert change.memory
    left = load(path, change.memory)
    report.rows_erased = memory.rows - left.rows
    report.events_erased = sum(shard.events for shard in memory.shards) - sum(shard.events for shard in left.shards)
    return None


def erase_rows(
    path: Path, among: Callable[[pa.Table], Mask], report: Report, reads: Sequence[str] | None = None
) -> None:
    (table := Snapshot(path)).check_writable()
    prefix = upkeep.new_prefix()

    def erased(task: tuple[int, DataFile]) -> tuple[int, DataFile | None]:
        number, file = task
        if all(among(rows) is None for rows in table.read(file, reads)):
            return 0, None
        rows = table.read_whole(file)
        mask = among(rows.drop_columns(WRITTEN))
        assert mask is not None
        rest, name = rows.filter(pc.invert(mask)).drop_columns(table.partition_by), f"{prefix}-{number:05}"
        return mask.true_count, write_file(path, name, rest, table.partition_by, file.partition) if len(rest) else None

    results = list(in_parallel(erased, enumerate(table.files)))
    if removed := [file for file, (count, _) in zip(table.files, results, strict=True) if count]:
        table.commit(Change(table.schema, table.partition_by, [file for _, file in results if file], removed), {})
    report.rows_erased = sum(count for count, _ in results)


def erase_past(path: Path, report: Report) -> None:
    """Leaves one version, a checkpoint of it and its files. The log's statistics and paths hold values too."""
    files, table = upkeep.stored_files(path), Snapshot(path)
    if table.delta:
        # What the log told of restores and of the memory goes into a commit that names no file.
        undone = {name: [n for n, stands in own.items() if not stands] for name, own in table.batches().items()}
        id = memory.id if (memory := recall(table)) else None
        table.commit(Change(table.schema, table.partition_by, memory=id), {}, {"undone": undone})
        _cut_log(Snapshot(path))
        table = Snapshot(path)
        unused = set(files) - {*table.by_path, *scd.files_in_use(table, float("inf"))}
    else:
        unused = set(upkeep.unused(table, files, 0, is_idle=True))
    upkeep.delete(path, unused, report, prune=True)


def _cut_log(table: Snapshot) -> None:
    log, version = table.path / "_delta_log", f"{table.version:020}"
    table.checkpoint()
    checkpoint = log / f"{version}.checkpoint.parquet"
    actions = pq.ParquetFile(pa.BufferReader(checkpoint.read_bytes())).read()
    pq.write_table(actions := actions.filter(actions["remove"].is_null()), content := pa.BufferOutputStream())
    storage.write(checkpoint, content.getvalue().to_pybytes())
    storage.write(log / "_last_checkpoint", json.dumps({"version": table.version, "size": len(actions)}).encode())
    for entry in sorted(log.glob("[0-9]*")):
        if entry.name[:20] < version:
            entry.unlink()
