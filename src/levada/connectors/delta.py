import time
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import Field

from levada.base.arrays import find
from levada.base.errors import Conflict
from levada.kit.batch import Scope
from levada.kit.components import Sink
from levada.kit.fields import Location, Names
from levada.kit.job import Job
from levada.kit.options import Mistake
from levada.kit.rows import Chunks
from levada.kit.target import Commit, Json, Target
from levada.tables import write
from levada.tables.files import DataFile
from levada.tables.snapshot import Change, Snapshot
from levada.types.names import NULL


class DeltaSink(Sink):
    """Writes a Delta table, one commit for each batch.

    New columns are added. A column widens if no stored value changes; a value that still does not fit rejects its row.
    """

    example = "delta: {path: lake/orders, partition_by: day}"
    shorthand = "path"
    holds_keys = True

    path: Location = Field(description="The table's folder.")
    partition_by: Names = Field([], description="Partition columns. Default: those that the table has.")
    mode: write.Mode = Field(
        "append", description="`replace_partitions` replaces just the partitions for which the batch has rows."
    )

    def mistakes(self) -> Iterator[Mistake]:
        if self.mode == "replace_partitions" and not self.partition_by:
            yield Mistake("`mode: replace_partitions` needs `partition_by`", "mode")

    def effect(self) -> str:
        return self.mode

    def open(self, job: Job) -> "DeltaTarget":
        return DeltaTarget(self, job)


class DeltaTarget(Target):
    """A batch's number and attempt are two of the table's transaction ids."""

    _table: Snapshot
    _change: Change

    def __init__(self, options: DeltaSink, job: Job) -> None:
        self._options, self._job, self._path = options, job, options.path.resolve(job)
        self._markers = (f"levada/{job.name}/batch", f"levada/{job.name}/attempt")
        self._prefix, self._was_read = "", False
        self.state, self.paths = self._path / "_levada", [self._path]

    def side_table(self, kind: str, job: Job) -> Path:
        return self._path.with_name(f"{self._path.name}_{kind}")

    def snapshot(self) -> Commit:
        self._table, self._was_read = Snapshot(self._path), False
        return self._last(self._table)

    def _last(self, table: Snapshot) -> Commit:
        return Commit(*(table.marker(name) or 0 for name in self._markers))

    def restored(self, receipt: Json) -> dict[int, bool]:
        # A restore takes back the rows but not the transaction ids, so only the history shows it.
        if not any(commit.get("operation") == "RESTORE" for commit in self._table.history(receipt["after"])):
            return {}
        history, holds, alive_up_to = self._table.history(), {}, self._table.version
        for commit in history:
            is_alive = commit["version"] <= alive_up_to
            if is_alive and commit.get("operation") == "RESTORE":
                alive_up_to = _restored_version(commit["operationParameters"], history)
            if (note := commit.get("levada", {})).get("pipeline") == self._job.name:
                holds[note["batch"]] = is_alive
        return holds

    def key_types(self, names: Sequence[str]) -> pa.Schema | None:
        self._was_read, schema = True, self._table.schema
        fields = [schema.field(found) for name in names if (found := find(schema.names, name))]
        return pa.schema(fields) if len(fields) == len(names) and all(f.type != NULL for f in fields) else None

    def keys(self, schema: pa.Schema, bounds: tuple[Any, Any], within: float | None) -> Iterator[pa.Table]:
        since = (time.time() - within) * 1000 if within else 0
        for file in self._table.files:
            if file.modified >= since and _may_hold(file, schema.names[0], *bounds):
                yield from self._table.read(file, schema.names)

    def stage(self, chunks: Chunks, scope: Scope) -> Json:
        self._prefix = f"part-{scope.batch.number:06}-{scope.batch.attempt:016x}"
        options = self._options
        self._change = write.stage(self._table, chunks, options.mode, options.partition_by, scope, self._prefix)
        return {"after": self._table.version}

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
                is_restored = any(entry.get("operation") == "RESTORE" for entry in self._table.history(seen))
                if not (is_blind and is_same and self._table.version > seen) or is_restored:
                    raise

    def discard(self) -> None:
        for path in self._path.rglob(f"{self._prefix}-*.parquet") if self._prefix else ():
            path.unlink()

    def output(self) -> object | None:
        return Snapshot(self._path).dataset()


def _may_hold(file: DataFile, column: str, low: Any, high: Any) -> bool:
    least, most = file.low.get(column), file.high.get(column)
    if type(low) not in (int, str, date) or least is None or most is None:  # other statistics are rounded
        return True
    return bool(low <= most and least <= high)


def _restored_version(parameters: dict[str, str], history: list[dict[str, Any]]) -> int:
    if str(parameters.get("version")).isdigit():
        return int(parameters["version"])
    moment = int(parameters["datetime"])
    return int(next((commit["version"] for commit in history if commit["timestamp"] <= moment), 0))
