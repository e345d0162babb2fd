"""Folds one range of keys, and writes what differs from the files that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import require
from levada.base.errors import Failure
from levada.tables.files import DataFile, split, write_file
from levada.tables.scd import events as ev
from levada.tables.scd.fold import fold, settle
from levada.tables.scd.full import FullLoad, reconcile
from levada.tables.scd.intake import retyped
from levada.tables.scd.memory import Memory, Shard, read_events, write_events
from levada.tables.scd.ranges import Range
from levada.tables.snapshot import Change, Snapshot
from levada.types.merge import conform


class Merged(NamedTuple):
    shards: list[Shard]
    added: list[DataFile]
    unknown: int = 0


@dataclass
class Merge:
    """What all ranges of one change have in common."""

    table: Snapshot
    memory: Memory
    schema: pa.Schema
    partition_by: Sequence[str]
    prefix: str
    most: int
    """The events that make a range."""
    load: FullLoad | None = None
    replaces_all: bool = False
    compresses: bool = False

    @cached_property
    def is_intact(self) -> bool:
        """Whether the table's files are still those of its ranges, and not what another tool has compacted them to."""
        return self.memory.describes(self.table)

    def remembered(self, shard: Shard) -> list[pa.Table]:
        return [self.retyped(read_events(self.table.path, name)) for name in shard.layers]

    def retyped(self, events: pa.Table) -> pa.Table:
        events, lost = retyped(events, self.memory.rules.columns(self.schema), self.memory.rules)
        if lost:
            raise Failure(f"`{lost[0]}` would have to widen, and earlier values do not fit; `cast` it to its old type")
        return events

    def range(self, number: int, part: Range) -> Merged:
        key = self.memory.rules.key
        known = [part.own(layer, key) for layer in self.remembered(part.shard)] if part.shard else []
        events, before = ev.joined([*known, *part.arrived()]), None if part.is_cut else part.shard
        if self.load:
            return self.store(number, reconcile(events, self.memory.truncates, key, self.load), before)
        return self.store(number, settle(events, key), before, events[sum(map(len, known)) :])

    def store(self, number: int, events: pa.Table, before: Shard | None, arrived: pa.Table | None = None) -> Merged:
        """`events` are settled. `arrived` says, where that is known, what they have more than `before`."""
        rules, shards, added = self.memory.rules, list[Shard](), list[DataFile]()
        rows, events, unknown = fold(events, self.memory.truncates, rules)
        rows = conform(rows, self.schema)[0]
        held = {} if self.replaces_all or not before else before.files
        by_partition = {file.partition: file for file in map(self.table.by_path.get, held) if file}
        for index, (own_events, own_rows) in enumerate(self._halved(events, rows)):
            name, files = f"{self.prefix}-{number:05}-{index}", {}
            for partition, body in split(own_rows, self.partition_by).items():
                file = by_partition.get(partition)
                if not (file and held[file.path] == body.num_rows and self._holds(file, body)):
                    added.append(file := write_file(self.table.path, name, body, self.partition_by, partition))
                files[file.path] = body.num_rows
            is_whole = len(own_events) == len(events)
            shards.append(self._shard(f"{name}.arrow", own_events, files, before if is_whole else None, arrived))
        return Merged(shards, added, unknown)

    def change(self, results: Sequence[Merged]) -> Change:
        """Saves the memory, which counts only once the table's commit names it."""
        shards = [shard for result in results for shard in result.shards]
        added = [file for result in results for file in result.added]
        replace(self.memory, shards=shards, after=self.table.version).save(self.table.path)
        kept = {path for shard in shards for path in shard.files}
        removed = [] if self.replaces_all else [file for file in self.table.files if file.path not in kept]
        return Change(self.schema, self.partition_by, added, removed, self.replaces_all, self.memory.id)

    def _shard(
        self, name: str, events: pa.Table, files: dict[str, int], before: Shard | None, arrived: pa.Table | None
    ) -> Shard:
        key = [require(events.column_names, column) for column in self.memory.rules.key]
        bounds, layers, written = events.select(key).take([0, len(events) - 1]), {}, events
        is_alike = before and before.is_compressed >= self.compresses and [*before.layers.values()] == [len(events)]
        if before and is_alike and self.remembered(before) == [events]:
            return before._replace(files=files)
        if before and arrived and before.has_room(len(arrived)):
            # A layer keeps events that the fold has dropped, so the bounds must be around those too.
            keys = ev.joined(part.select(key) for part in (bounds, before.bounds, arrived))
            layers, written, bounds = before.layers, arrived, ev.in_order(keys, key, ()).take([0, len(keys) - 1])
        write_events(self.table.path, name, written, self.compresses)
        size = written.nbytes + (before.size if before and layers else 0)
        return Shard({**layers, name: len(written)}, size, self.compresses, files, bounds)

    def _holds(self, file: DataFile, rows: pa.Table) -> bool:
        def is_same(name: str) -> bool:
            if name not in self.table.schema.names:
                return bool(rows[name].null_count == rows.num_rows)
            held = pa.concat_tables(self.table.read(file, [name]))
            return bool(conform(held, rows.select([name]).schema)[0][0].equals(rows[name]))

        return all(map(is_same, reversed(rows.column_names)))

    def _halved(self, events: pa.Table, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """In parts, if the range has outgrown its size. A key is never divided."""
        if events.num_rows <= 2 * self.most:
            yield from [(events, rows)] if events.num_rows else []
            return
        keys = [ev.sort_key(part, self.memory.rules.key) for part in (events, rows)]
        size = -(-events.num_rows // (events.num_rows // self.most))
        cuts = pc.unique(keys[0].take(pa.arange(0, events.num_rows, size)))
        of_events, of_rows = (pairwise([*pc.search_sorted(own, cuts).to_pylist(), len(own)]) for own in keys)
        yield from ((events[a:b], rows[c:d]) for (a, b), (c, d) in zip(of_events, of_rows, strict=True))
