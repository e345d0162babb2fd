"""The events kept beside a table. A transaction id in the table's own commit says which manifest lists them."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from levada.base import storage
from levada.base.errors import Failure
from levada.kit.target import Json
from levada.tables.scd.events import ARRIVAL, GONE, TIME, Rules
from levada.tables.snapshot import SCD_MARKER, Snapshot
from levada.types.names import TIMESTAMPTZ

FORMAT = 1
FOLDER = "_levada/.scd"  # no pipeline's state has a name with a leading dot
_NO_EVENTS = pa.schema({GONE: pa.bool_(), TIME: TIMESTAMPTZ, ARRIVAL: pa.int64()}).empty_table()
MOST_EVENTS = 131_072
_MOST_LAYERS = 12
_TABLES = ("truncates", "key_changes")
_KEEP_ROWS = ("OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "ADD COLUMN")


class Shard(NamedTuple):
    """A range of keys."""

    layers: dict[str, int]
    """The files of its events, and how many each has. The first is settled; later ones are as they came."""
    size: int
    is_compressed: bool
    files: dict[str, int]
    """The table's files with the rows of these keys, and how many each has."""
    bounds: pa.Table
    """The lowest key and the highest."""

    @property
    def events(self) -> int:
        return sum(self.layers.values())

    def has_room(self, events: int) -> bool:
        """Whether these may become one more layer, which spares writing all its events again."""
        return len(self.layers) < _MOST_LAYERS and 2 * (self.events + events) <= 3 * next(iter(self.layers.values()))


@dataclass
class Memory:
    rules: Rules
    id: int = 0
    after: int = -1
    """The version of the table that its commit followed."""
    arrivals: int = 0
    writers: list[str] = field(default_factory=list)
    day: str = ""
    """The run date of the last full load."""
    shards: list[Shard] = field(default_factory=list)
    truncates: pa.Table = field(default_factory=lambda: _NO_EVENTS)
    key_changes: pa.Table = field(default_factory=lambda: _NO_EVENTS)
    """The creates that have unchanged values, and the deletes at their log positions."""

    @property
    def rows(self) -> int:
        return sum(sum(shard.files.values()) for shard in self.shards)

    def capacity(self, room: int, events: int = 0, size: int = 0) -> int:
        """How many events make a range, given those that arrive and their size. A range may grow to twice that."""
        events, size = events + sum(s.events for s in self.shards), size + sum(s.size for s in self.shards)
        room = min(room // (25 * (pa.cpu_count() + 1)), 64 << 20)
        return max(1, min(MOST_EVENTS, room * events // max(size, 1)))

    def describes(self, table: Snapshot) -> bool:
        return {path for shard in self.shards for path in shard.files} == {file.path for file in table.files}

    def save(self, table: Path) -> None:
        bounds = _packed(pa.concat_tables(shard.bounds for shard in self.shards)) if self.shards else None
        shards = [shard[:-1] for shard in self.shards]
        record = {**vars(self), "shards": shards, "bounds": bounds} | {n: _packed(getattr(self, n)) for n in _TABLES}
        storage.write(manifest(table, self.id), json.dumps({"format": FORMAT, **record}).encode())


def manifest(table: Path, id: int) -> Path:
    return table / FOLDER / f"{id:016x}.json"


def load(table: Path, id: int) -> Memory:
    try:
        record: Json = json.loads(manifest(table, id).read_bytes())
    except (FileNotFoundError, ValueError):
        raise _lost(table) from None
    if record.pop("format") > FORMAT:
        raise Failure(f"{table} was written by a later Levada; upgrade to run this pipeline")
    bounds = _unpacked(packed) if (packed := record.pop("bounds")) else pa.table({})
    shards = [Shard._make([*shard, bounds.slice(2 * n, 2)]) for n, shard in enumerate(record["shards"])]
    record |= {"rules": Rules(*record["rules"]), "shards": shards} | {n: _unpacked(record[n]) for n in _TABLES}
    return Memory(**record)


def recall(table: Snapshot) -> Memory | None:
    """The memory that goes with this version of the table, if it has one. Refuses a table that others have changed."""
    if not (id := table.marker(SCD_MARKER)):
        return None
    memory = load(table.path, id)
    since = table.history(memory.after + 1)
    if any(commit.get("operation") == "RESTORE" for commit in since):  # which leaves transaction ids as they were
        standing = [commit for commit, stands in table.lineage() if stands]
        notes = (commit.get("levada", {}) for commit in standing)
        if not (id := next((note["memory"] for note in notes if "memory" in note), None)):
            return None
        memory = load(table.path, id)
        since = [commit for commit in standing if commit["version"] > memory.after + 1]
    others = {commit.get("operation", "") for commit in since if "memory" not in commit.get("levada", {})} - {"RESTORE"}
    if not memory.describes(table) and ("OPTIMIZE" not in others or not all(o.startswith(_KEEP_ROWS) for o in others)):
        raise Failure(
            f"another writer has changed the rows of {table.path}, which late events could then no longer be merged "
            f"with. Restore it to its last `{memory.rules.mode}` commit, or load the events into a new path"
        )
    return memory


def read_events(table: Path, name: str) -> pa.Table:
    try:
        with pa.memory_map(str(table / FOLDER / name)) as file:
            return pa.ipc.open_file(file).read_all()
    except (FileNotFoundError, pa.ArrowInvalid):
        raise _lost(table) from None


def write_events(table: Path, name: str, events: pa.Table, compress: bool) -> None:
    (table / FOLDER).mkdir(parents=True, exist_ok=True)
    options = pa.ipc.IpcWriteOptions(compression="zstd" if compress else None, use_threads=False)
    with (
        pa.OSFile(bytes(table / FOLDER / name), "wb") as file,
        pa.ipc.new_file(file, events.schema, options=options) as out,
    ):
        out.write_table(events)


def _lost(table: Path) -> Failure:
    return Failure(
        f"the record of the events behind {table} is missing from {table / FOLDER} or damaged, and late events need "
        "it. Put the folder back, or delete the table to load it again"
    )


def _packed(rows: pa.Table) -> str:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as out:
        out.write_table(rows.combine_chunks())
    return base64.b64encode(sink.getvalue()).decode()


def _unpacked(text: str) -> pa.Table:
    return pa.ipc.open_stream(base64.b64decode(text)).read_all()
