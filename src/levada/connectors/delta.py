import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base.arrays import find
from levada.base.errors import Conflict, Failure
from levada.kit.batch import Scope
from levada.kit.components import Sink, Source
from levada.kit.fields import Location, Names
from levada.kit.job import Job
from levada.kit.options import Mistake
from levada.kit.rows import Chunks
from levada.kit.target import Commit, Json, Target
from levada.tables import write
from levada.tables.files import WRITTEN, DataFile
from levada.tables.snapshot import SCD_MARKER, Change, Snapshot

_SCD = ("scd1", "scd2")


class DeltaSink(Sink):
    """Writes a Delta table, one commit for each batch.

    New columns are added. A column widens if no stored value changes; a value that still does not fit rejects its row.
    """

    example = "delta: {path: lake/orders, partition_by: day}"
    shorthand = "path"
    holds_keys = True

    path: Location = Field(description="The table's folder.")
    partition_by: Names = Field([], description="Partition columns. Default: those that the table has.")
    mode: Literal[write.Mode, "scd1", "scd2"] = Field(
        "append",
        description="`replace_partitions` replaces just the partitions for which the batch has rows. "
        "`scd1` keeps the latest row of each key, and `scd2` every version of it.",
    )
    key: Names = Field([], description="For `scd1` and `scd2`: the columns that identify a row.")
    order_by: Names = Field(
        [],
        description="For `scd1` and `scd2`: the columns that rise with each change, for rows without a log position. "
        "Default: the order of arrival.",
    )
    track: Names = Field([], description="For `scd2`: the columns whose change makes a new version. Default: all.")

    _source: Source | None = None

    def mistakes(self) -> Iterator[Mistake]:
        if self.mode == "replace_partitions" and not self.partition_by:
            yield Mistake("`mode: replace_partitions` needs `partition_by`", "mode")
        if self.mode in _SCD and not self.key:
            yield Mistake(f"`mode: {self.mode}` needs `key`", "mode")
        for option, modes in (("key", _SCD), ("order_by", _SCD), ("track", ("scd2",))):
            if getattr(self, option) and self.mode not in modes:
                yield Mistake(f"`{option}` needs {' or '.join(f'`mode: {mode}`' for mode in modes)}", option)

    def effect(self) -> str:
        return "merge" if self.mode in _SCD else self.mode

    def suit(self, source: Source) -> None:
        self._source = source

    def merge_key(self) -> list[str]:
        return self.key

    def open(self, job: Job) -> "DeltaTarget":
        return DeltaTarget(self, self._source, job)


class DeltaTarget(Target):
    """A batch's number and attempt are two of the table's transaction ids."""

    _table: Snapshot
    _change: Change

    def __init__(self, options: DeltaSink, source: Source | None, job: Job) -> None:
        self._source = source
        self._options, self._job, self._path = options, job, options.path.resolve(job)
        self._markers = (f"levada/{job.name}/batch", f"levada/{job.name}/attempt")
        self._prefix, self._was_read = "", False
        self.state, self.paths, self.table = self._path / "_levada", [self._path], self._path

    def side_table(self, kind: str, job: Job) -> Path:
        return self._path.with_name(f"{self._path.name}_{kind}")

    def snapshot(self) -> Commit:
        self._table, self._was_read = Snapshot(self._path), False
        return self._last(self._table)

    def _last(self, table: Snapshot) -> Commit:
        return Commit(*(table.marker(name) or 0 for name in self._markers))

    def restored(self, receipt: Json) -> dict[int, bool]:
        # A restore takes back the rows but not the transaction ids, so only the history shows it.
        if not self._table.is_restored(receipt["after"]):
            return {}
        return self._table.batches().get(self._job.name, {})

    def key_types(self, names: Sequence[str]) -> pa.Schema | None:
        self._was_read, schema = True, self._table.schema
        fields = [schema.field(found) for name in names if (found := find(schema.names, name))]
        return pa.schema(fields) if len(fields) == len(names) else None

    def keys(self, schema: pa.Schema, bounds: tuple[Any, Any], within: float | None) -> Iterator[pa.Table]:
        since = int((time.time() - within) * 1000) if within else 0
        for file in self._table.files:
            if file.modified >= since and _may_hold(file, schema.names[0], *bounds):
                for rows in self._table.read(file, schema.names, timed=bool(within)):
                    yield rows.filter(pc.greater_equal(rows[WRITTEN], since)).drop_columns(WRITTEN) if within else rows

    def stage(self, chunks: Chunks, scope: Scope) -> Json:
        self._prefix = f"part-{scope.batch.number:06}-{scope.batch.attempt:016x}"
        options = self._options
        table, mode = self._table, options.mode
        if mode == "scd1" or mode == "scd2":
            from levada.tables.scd import events, stage

            names = ([name.lower() for name in own] for own in (options.key, options.order_by, options.track))
            is_full = bool(self._source and not self._source.incremental)
            if is_full:
                self._check_is_not_stale(scope.job)
            rules = events.Rules(mode, *names)
            self._change = stage.stage(table, chunks, rules, options.partition_by, scope, self._prefix, is_full)
        elif (is_scd := table.marker(SCD_MARKER)) and mode != "overwrite":
            raise Failure(f"{self._path} is an SCD table, which `mode: {mode}` would break; write to another path")
        else:
            change = write.stage(table, chunks, mode, options.partition_by, scope, self._prefix)
            self._change = change._replace(memory=0) if is_scd else change
        return {"after": table.version}

    def _check_is_not_stale(self, job: Job) -> None:
        from levada.tables.scd.memory import recall

        assert self._source
        day = memory.day if (memory := recall(self._table)) else ""
        if job.date.isoformat() >= day:
            return
        then = replace(job, date=date.fromisoformat(day))
        if job.is_fed_by_date or self._source.place(job) != self._source.place(then):
            raise Failure(
                f"the table holds the full load of {day}, and that of {job.date} would pass for a later one; "
                "load the dates in order, into a new path"
            )

    def commit(self, commit: Commit) -> None:
        markers = dict(zip(self._markers, commit, strict=True))
        last, shape = self._last(self._table), (self._table.schema, self._table.partition_by)
        is_blind = self._options.mode == "append" and not self._was_read and not self._change.replaces_all
        while True:
            try:
                return self._table.commit(self._change, markers, {"pipeline": self._job.name, "batch": commit.number})
            except Conflict:
                # Rows that depend on nothing in the table can follow another pipeline's commit as they are.
                seen, self._table = self._table.version, Snapshot(self._path)
                is_same = self._last(self._table) == last and (self._table.schema, self._table.partition_by) == shape
                if not (is_blind and is_same and self._table.version > seen) or self._table.is_restored(seen):
                    raise

    def discard(self) -> None:
        for path in self._path.rglob(f"{self._prefix}-*") if self._prefix else ():
            path.unlink()

    def output(self) -> object | None:
        return Snapshot(self._path).dataset()


def _may_hold(file: DataFile, column: str, low: Any, high: Any) -> bool:
    least, most = file.low.get(column), file.high.get(column)
    if type(low) not in (int, str, date) or least is None or most is None:  # other statistics are rounded
        return True
    return bool(low <= most and least <= high)
