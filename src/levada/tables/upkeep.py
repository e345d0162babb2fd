"""Joins a table's small files, and deletes the files that no kept version uses."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from levada.base import storage
from levada.base.errors import Conflict
from levada.base.threads import in_parallel
from levada.kit.job import Job
from levada.tables.files import DataFile, write_file
from levada.tables.scd import memory as scd_memory
from levada.tables.scd import upkeep as scd
from levada.tables.snapshot import Change, Snapshot

IN_FLIGHT = 86400.0
"""How long a file may be in use by a writer that cannot be seen."""
_SMALL, _JOINED = 16 << 20, 256 << 20  # on disk, and in memory
_OURS = re.compile(r"part-\d{6,}-[0-9a-f]{16}-")
_TRIES = 5


@dataclass
class Report:
    """What was done to one table."""

    table: str
    rows_erased: int = 0
    events_erased: int = 0
    """From an SCD table's memory, with the repeats that went at the same time."""
    files_joined: int = 0
    files_written: int = 0
    files_deleted: int = 0
    bytes_freed: int = 0


def taking_turns(table: Path, job: Job) -> AbstractContextManager[None]:
    """One's unfinished files would look abandoned to the other."""
    return storage.lock(table / "_levada" / ".upkeep", 600, lambda: job.notice("waiting for other upkeep to end"))


def new_prefix() -> str:
    return f"part-000000-{os.urandom(8).hex()}"


def compact(path: Path, job: Job, report: Report) -> None:
    for _ in range(_TRIES):
        (table := Snapshot(path)).check_writable()
        memory = scd_memory.recall(table)
        change = scd.compacted(table, memory, new_prefix(), job.memory) if memory else _compacted(table, job.memory)
        if change is None:
            return
        if _commit(table, change._replace(changes_rows=False)):
            report.files_joined, report.files_written = len(change.removed), len(change.added)
            return
    job.notice(f"{path} changes too often to be compacted now")


def _commit(table: Snapshot, change: Change) -> bool:
    """Follows other writers' commits for as long as they leave the joined files and the columns alone."""
    while True:
        with suppress(Conflict):
            table.commit(change, {})
            return True
        seen, table = table.version, Snapshot(table.path)
        is_intact = table.schema == change.schema and all(file.path in table.by_path for file in change.removed)
        if change.memory or table.version == seen or not is_intact:
            return False


def _compacted(table: Snapshot, memory: int) -> Change | None:
    """Neighbours in time are joined, so that files keep narrow ranges of rising keys."""
    prefix, numbers, removed = new_prefix(), count(), list[DataFile]()
    room = min(_JOINED, memory // (4 * (pa.cpu_count() + 2)))

    def groups() -> Iterator[list[tuple[DataFile, pa.Table]]]:
        small = sorted((f for f in table.files if f.size < _SMALL), key=lambda f: (repr(f.partition), f.modified))
        for _, members in groupby(small, lambda file: file.partition):
            files, group, size = list(members), list[tuple[DataFile, pa.Table]](), 0
            for file, rows in in_parallel(whole_file, files if len(files) > 1 else ()):
                if size + rows.nbytes > room:
                    yield group
                    group, size = [], 0
                group.append((file, rows))
                size += rows.nbytes
            yield group

    def whole_file(file: DataFile) -> tuple[DataFile, pa.Table]:
        return file, table.read_whole(file)

    def joined(group: list[tuple[DataFile, pa.Table]]) -> DataFile:
        removed.extend(file for file, _ in group)
        rows = pa.concat_tables(rows for _, rows in group).drop_columns(table.partition_by)
        return write_file(table.path, f"{prefix}-{next(numbers):05}", rows, table.partition_by, group[0][0].partition)

    added = list(in_parallel(joined, (group for group in groups() if len(group) > 1)))
    return Change(table.schema, table.partition_by, added, removed) if added else None


def stored_files(table: Path) -> list[str]:
    """The data files and the SCD memory, whether in use or not. A table in a folder below is not ours."""
    found = [f"{scd_memory.FOLDER}/{path.name}" for path in (table / scd_memory.FOLDER).glob("*")]
    for folder, below, names in os.walk(table):
        below[:] = [name for name in below if "=" in name]
        found += [str(Path(folder, name).relative_to(table)) for name in names if name.endswith(".parquet")]
    return found


def unused(table: Snapshot, files: Iterable[str], retain: float, is_idle: bool) -> Iterator[str]:
    """Those of the files, listed before the snapshot was taken, that no version of the last `retain` seconds needs."""
    now = time.time()
    since = now - (retain if is_idle else max(retain, IN_FLIGHT))
    removed = dict(_removals(table.path))
    needed = {*table.by_path, *scd.files_in_use(table, since)}
    for name in files:
        if name in needed or removed.get(name, 0) > since:
            continue
        is_ours = name.startswith(scd_memory.FOLDER) or bool(_OURS.match(Path(name).name))
        with suppress(FileNotFoundError):
            is_old = (table.path / name).stat().st_mtime < min(since, now - IN_FLIGHT)
            if name in removed or (is_ours and is_idle) or (is_old and (is_ours or table.delta)):
                yield name


def _removals(table: Path) -> Iterator[tuple[str, float]]:
    """When each file left the table, as far as the log tells."""
    for commit in sorted(table.glob("_delta_log/[0-9]*.json")):
        with suppress(FileNotFoundError), commit.open("rb") as lines:
            for removal in filter(None, (json.loads(line).get("remove") for line in lines if b'"remove"' in line)):
                yield unquote(removal["path"]), (removal.get("deletionTimestamp") or 0) / 1000 or commit.stat().st_mtime


def delete(table: Path, files: Iterable[str], report: Report, prune: bool) -> None:
    """Only an idle table is pruned of empty partition folders, since a writer may just have made one."""
    for name in files:
        with suppress(FileNotFoundError):
            report.bytes_freed += (table / name).stat().st_size
            (table / name).unlink()
            report.files_deleted += 1
    for folder in table.glob("*=*") if prune else ():
        storage.prune(folder)
