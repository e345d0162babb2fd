"""A Delta table as it stood at one version, and the commit that follows that version or fails."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from levada.base.arrays import find
from levada.base.errors import Conflict, Failure
from levada.base.sql import CHUNK_ROWS
from levada.tables.files import WRITTEN, DataFile, spell, times_written
from levada.types.convert import convert
from levada.types.merge import conform
from levada.types.names import TEXT, plain

UNTYPED = {b"levada.untyped": b"true"}
"""Marks a column whose text, or some of it, may only stand in for a type that no value has shown yet."""
# A table must have a column, even if its first batch had none.
_PLACEHOLDER = pa.field("_empty", TEXT, metadata=UNTYPED)
SCD_MARKER = "levada/scd"
_HARMLESS = {"appendOnly", "invariants", "timestampNtz", "deletionVectors", "v2Checkpoint", "vacuumProtocolCheck"}


class Change(NamedTuple):
    schema: pa.Schema
    partition_by: Sequence[str]
    added: Sequence[DataFile] = ()
    removed: Sequence[DataFile] = ()
    replaces_all: bool = False
    memory: int | None = None
    """The SCD memory that goes with the new version; 0 if the table ceases to have one."""
    changes_rows: bool = True


class Snapshot:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.delta: DeltaTable | None = None
        if any((path / "_delta_log").glob("[0-9]*")):
            with _translated(path):
                self.delta = DeltaTable(path.as_uri())

    @property
    def version(self) -> int:
        return self.delta.version() if self.delta else -1

    @cached_property
    def schema(self) -> pa.Schema:
        fields = pa.schema(self.delta.schema().to_arrow()) if self.delta else []
        typed = (field.with_type(plain(field.type)) for field in fields)
        return pa.schema(field for field in typed if not field.equals(_PLACEHOLDER, check_metadata=True))

    @cached_property
    def partition_by(self) -> list[str]:
        return self.delta.metadata().partition_columns if self.delta else []

    @property
    def is_bare(self) -> bool:
        """Whether no batch has given it columns yet."""
        return len(self.schema) <= len(self.partition_by)

    @cached_property
    def files(self) -> list[DataFile]:
        if self.delta is None:
            return []
        actions = pa.table(self.delta.get_add_actions())
        if "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < actions.num_rows:
            raise Failure(f"{self.path} has deletion vectors; apply them first, with OPTIMIZE or REORG TABLE")
        values = [spell(actions["partition"].combine_chunks().field(name)).to_pylist() for name in self.partition_by]
        bounds: list[Any] = [
            actions[b].to_pylist() if b in actions.column_names else [{}] * len(actions) for b in ("min", "max")
        ]
        plain_columns = (actions[name].to_pylist() for name in ("path", "size_bytes", "modification_time"))
        return [
            DataFile(unquote(path), size, tuple(partition), modified, "", low or {}, high or {})
            for path, size, modified, low, high, *partition in zip(*plain_columns, *bounds, *values, strict=True)
        ]

    @cached_property
    def by_path(self) -> dict[str, DataFile]:
        return {file.path: file for file in self.files}

    def marker(self, name: str) -> int | None:
        return self.delta.transaction_version(name) if self.delta else None

    def history(self, since: int = -1) -> list[dict[str, Any]]:
        """The commits after version `since` that the log still has, newest first."""
        return list(self.delta.history(self.version - since)) if self.delta and self.version > since else []

    def lineage(self) -> Iterator[tuple[dict[str, Any], bool]]:
        """The whole history, and for each commit whether it still stands or a restore has taken it back."""
        history, stands_up_to = self.history(), self.version
        for commit in history:
            stands = commit["version"] <= stands_up_to
            if stands and commit.get("operation") == "RESTORE":
                stands_up_to = _restored_version(commit["operationParameters"], history)
            yield commit, stands

    def is_restored(self, since: int) -> bool:
        """Whether a restore came after this version, or may have, in a part of the log that was erased."""
        return any(c.get("operation") == "RESTORE" or "undone" in c.get("levada", {}) for c in self.history(since))

    def batches(self) -> dict[str, dict[int, bool]]:
        """For each pipeline, whether the table still holds each batch that the log knows of."""
        holds: dict[str, dict[int, bool]] = {}
        for commit, stands in self.lineage():
            if "pipeline" in (note := commit.get("levada", {})):
                holds.setdefault(note["pipeline"], {})[note["batch"]] = stands
            for pipeline, numbers in note.get("undone", {}).items():
                holds.setdefault(pipeline, {}).update(dict.fromkeys(numbers, False))
        return holds

    def read(self, file: DataFile, names: Sequence[str] | None = None, timed: bool = False) -> Iterator[pa.Table]:
        """The file's rows. If `timed`, they have the column `WRITTEN` too."""
        schema = pa.schema(map(self.schema.field, self.schema.names if names is None else names))
        with pa.OSFile(bytes(self.path / file.path)) as content:
            parquet = pq.ParquetFile(content, coerce_int96_timestamp_unit="us")
            present = [n for n in parquet.schema_arrow.names if find(schema.names, n) and n not in self.partition_by]
            times = times_written(file, parquet.metadata) if timed else None
            for batch in parquet.iter_batches(CHUNK_ROWS, columns=present):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                for name, value in zip(self.partition_by, file.partition, strict=True):
                    columns[name] = pa.repeat(
                        convert(pa.array([value], TEXT), self.schema.field(name).type).values[0], len(batch)
                    )
                rows = conform(pa.table(columns or {"": pa.nulls(len(batch))}), schema)[0]
                if times is not None:
                    rows, times = rows.append_column(WRITTEN, times[: len(rows)]), times[len(rows) :]
                yield rows

    def read_whole(self, file: DataFile) -> pa.Table:
        """For writing again."""
        none = self.schema.append(pa.field(WRITTEN, pa.int64())).empty_table()
        return pa.concat_tables([none, *self.read(file, timed=True)])

    def dataset(self) -> object | None:
        """For a query to scan."""
        with _translated(self.path):
            return self.delta.to_pyarrow_dataset() if self.delta else None

    def check_writable(self) -> None:
        """Refuses a table with rules that a writer must enforce and this one does not."""
        if self.delta is None:
            return
        settings = self.delta.metadata().configuration
        rules = set(self.delta.protocol().writer_features or ()) - _HARMLESS - {"changeDataFeed", "checkConstraints"}
        rules |= {key for key in settings if key.startswith("delta.constraints.")}
        rules |= {"column mapping"} if settings.get("delta.columnMapping.mode", "none") != "none" else set()
        rules |= {key.decode() for field in self.schema for key in field.metadata or () if key.startswith(b"delta.")}
        if rules:
            raise Failure(f"{self.path} uses {', '.join(sorted(rules))}, which Levada cannot write")

    def commit(self, change: Change, markers: Mapping[str, int], note: Mapping[str, Any] | None = None) -> None:
        """Raises Conflict if there is any commit after this snapshot."""
        partition_by = list(change.partition_by)
        assert self.delta is None or partition_by == self.partition_by, "deltalake would keep the old ones"
        is_bare = len(change.schema) == len(partition_by)
        schema = Schema.from_arrow(change.schema.append(_PLACEHOLDER) if is_bare else change.schema)
        if change.memory is not None:
            markers = {**markers, SCD_MARKER: change.memory}
            note = {**(note or {}), "memory": change.memory}
        transactions = [Transaction(name, version) for name, version in markers.items()]
        properties = CommitProperties({"levada": note} if note else None, 0, transactions)

        def values(file: DataFile) -> dict[str, str | None]:
            return dict(zip(partition_by, file.partition, strict=True))

        adds = [AddAction(f.path, f.size, values(f), f.modified, change.changes_rows, f.stats) for f in change.added]
        with _translated(self.path):
            if self.delta is None:
                self.path.mkdir(parents=True, exist_ok=True)
                uri = self.path.as_uri()
                create_table_with_add_actions(
                    uri, schema, adds, partition_by=partition_by, commit_properties=properties
                )
                return
            if not change.replaces_all and change.schema != self.schema:
                # An append cannot carry a schema, so new columns go first, by themselves and empty.
                new = [f for f in change.schema if f.name not in self.schema.names or f != self.schema.field(f.name)]
                alone = CommitProperties(max_commit_retries=0)
                self.delta.alter.add_columns(Schema.from_arrow(pa.schema(new)).fields, commit_properties=alone)
            now = time.time_ns() // 10**6
            removes = [RemoveAction(f.path, change.changes_rows, now, f.size, values(f)) for f in change.removed]
            mode = "overwrite" if change.replaces_all else "append"
            self.delta.create_write_transaction(
                [*adds, *removes], mode, schema, partition_by, commit_properties=properties
            )

    def checkpoint(self) -> None:
        assert self.delta
        with _translated(self.path):
            self.delta.create_checkpoint()

    def delete(self, condition: str) -> "Snapshot":
        """Deletes the matching rows in a commit of its own, and returns the table as it then is."""
        assert self.delta
        with _translated(self.path):
            self.delta.delete(condition)
        return Snapshot(self.path)


def _restored_version(parameters: dict[str, str], history: list[dict[str, Any]]) -> int:
    if str(parameters.get("version")).isdigit():
        return int(parameters["version"])
    moment = int(parameters["datetime"])
    return int(next((commit["version"] for commit in history if commit["timestamp"] <= moment), 0))


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except DeltaError as error:
        if isinstance(error, CommitFailedError) or "already exists" in str(error):
            raise Conflict(f"another writer keeps changing {path}; run again") from error
        state = "is not a whole Delta table" if isinstance(error, TableNotFoundError) else "cannot be used"
        raise Failure(f"{path} {state}: {error}") from error
