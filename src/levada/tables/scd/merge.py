"""Stages a batch for an SCD table: the ranges that it touches are folded again, and written where they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find, require
from levada.base.errors import Failure
from levada.base.scratch import Held
from levada.base.threads import in_parallel
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.rows import AT, Chunks
from levada.tables import write
from levada.tables.files import DataFile, split, write_file
from levada.tables.forgotten import Forgotten
from levada.tables.scd import events as ev
from levada.tables.scd.events import VALIDITY, Rules
from levada.tables.scd.fold import fold, settle
from levada.tables.scd.full import FullLoad, ranked, reconcile, rejected_keys
from levada.tables.scd.intake import Intake, retyped
from levada.tables.scd.memory import Memory, Shard, read_events, recall, write_events
from levada.tables.scd.ranges import Range, capacity, deal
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

    def remembered(self, shard: Shard) -> pa.Table:
        return self.retyped(read_events(self.table.path, shard))

    def retyped(self, events: pa.Table) -> pa.Table:
        events, lost = retyped(events, self.memory.rules.columns(self.schema), self.memory.rules)
        if lost:
            raise Failure(f"`{lost[0]}` would have to widen, and earlier values do not fit; `cast` it to its old type")
        return events

    def range(self, number: int, part: Range) -> Merged:
        key = self.memory.rules.key
        known = [part.own(self.remembered(part.shard), key)] if part.shard else []
        events = ev.joined([*known, *part.arrived()])
        events = reconcile(events, self.memory.truncates, key, self.load) if self.load else settle(events, key)
        return self.store(number, events, None if part.is_cut else part.shard)

    def store(self, number: int, events: pa.Table, before: Shard | None) -> Merged:
        """Folds settled events, and writes the rows and events that `before` does not already have."""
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
            is_reusable = before and before.count_ == len(own_events) and before.is_compressed >= self.compresses
            if before and is_reusable and read_events(self.table.path, before) == own_events:
                shards.append(before._replace(files=files))
                continue
            write_events(self.table.path, name := f"{name}.arrow", own_events, self.compresses)
            key = [require(own_events.column_names, column) for column in rules.key]
            bounds = own_events.select(key).take([0, len(own_events) - 1])
            shards.append(Shard(name, len(own_events), own_events.nbytes, self.compresses, files, bounds))
        return Merged(shards, added, unknown)

    def change(self, results: Sequence[Merged]) -> Change:
        """Saves the memory, which counts only once the table's commit names it."""
        shards = [shard for result in results for shard in result.shards]
        added = [file for result in results for file in result.added]
        replace(self.memory, shards=shards, after=self.table.version).save(self.table.path)
        kept = {path for shard in shards for path in shard.files}
        removed = [] if self.replaces_all else [file for file in self.table.files if file.path not in kept]
        return Change(self.schema, self.partition_by, added, removed, self.replaces_all, self.memory.id)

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


def stage(
    table: Snapshot, chunks: Chunks, rules: Rules, partition_by: Sequence[str], scope: Scope, prefix: str, is_full: bool
) -> Change:
    table.check_writable()
    job, scratch, now = scope.job, scope.batch.scratch, datetime.now(UTC)
    before = _checked(table, rules, job.name, is_full)
    is_log, schema, partition_by, chunks = _shape(table, chunks, rules, partition_by, scope)
    moment = now if job.date >= now.date() else datetime.combine(job.date, time(), UTC)
    columns, forgotten = rules.columns(schema), Forgotten(table.path)
    intake = Intake(rules, columns, list(partition_by), scope, moment, is_full)
    memory = replace(before, rules=rules, id=scope.batch.attempt, writers=sorted({*before.writers, job.name}))
    memory.day = job.date.isoformat() if is_full else before.day
    merge = Merge(table, memory, schema, partition_by, prefix, 0)
    merge.replaces_all = table.is_bare or write.needs_rewrite(table, schema)

    def numbered() -> Iterator[tuple[pa.Table, int]]:
        for rows in chunks:
            yield rows, memory.arrivals
            memory.arrivals += rows.num_rows

    held, wipes, size, shards = list[Held](), list[pa.Table](), 0, before.shards
    if shards and any(field.type != columns.field(field.name).type for field in shards[0].bounds.schema):
        held, shards = [scratch.hold(merge.remembered(shard)) for shard in shards], []  # wider keys sort differently
    for events, truncates in in_parallel(lambda chunk: intake.take(*chunk, forgotten), numbered()):
        held += [scratch.hold(events)] if events.num_rows else []
        wipes += [truncates] if truncates.num_rows else []
        size += events.nbytes
    memory.truncates = merge.retyped(before.truncates)
    if is_full and (held or shards):
        key = pa.schema(columns.field(require(columns.names, name)) for name in rules.key)
        spared = rejected_keys(scope.batch, key, is_log)
        merge.load = FullLoad(is_log, before.arrivals, memory.arrivals, moment, spared)
        if spared is None and before.shards:
            job.notice("no key counts as deleted in this load, since rows of unknown keys were rejected or not read")
    if is_full and is_log:
        memory.truncates = ranked(memory.truncates)
    if wipes:
        memory.truncates = settle(ev.joined([memory.truncates, *wipes]), ())
    count = sum(shard.count_ for shard in before.shards) + memory.arrivals - before.arrivals
    memory.arrivals += 1  # for the events that a full load implies
    merge.most = capacity(count, size + sum(shard.size for shard in before.shards), job.memory)
    is_all = is_full or bool(wipes) or merge.replaces_all or rules != before.rules or not merge.is_intact

    def merged(task: tuple[int, Range]) -> Merged:
        number, part = task
        if part.pieces or part.is_cut or (part.shard and is_all):
            return merge.range(number, part)
        return Merged([part.shard] if part.shard else [], [])

    results = list(in_parallel(merged, enumerate(deal(held, shards, rules.key, merge.most, scratch))))
    if unknown := sum(result.unknown for result in results):
        job.notice(f"{unknown:,} unchanged values are null until the event that holds them arrives")
    return merge.change(results)


def _checked(table: Snapshot, rules: Rules, writer: str, is_full: bool) -> Memory:
    if (memory := recall(table)) is None:
        if table.files:
            raise Failure(f"{table.path} has rows that no `{rules.mode}` sink wrote, so their order is unknown; "
                          "write to a new path")  # fmt: skip
        return Memory(rules)
    for option in ("mode", "key", "order_by"):
        if (was := getattr(memory.rules, option)) != getattr(rules, option):
            shown = was if option == "mode" else f"[{', '.join(was)}]"
            raise Failure(f"the table was built with `{option}: {shown}`; say the same, or write to a new path")
    if is_full and (others := [name for name in memory.writers if name != writer]):
        raise Failure(
            f"a full load would delete the keys that the pipeline `{others[0]}` has written to this table. If this is "
            f"that one, say `name: {others[0]}`; if not, use `load: incremental` or a table of its own"
        )
    return memory


def _shape(
    table: Snapshot, chunks: Chunks, rules: Rules, partition_by: Sequence[str], scope: Scope
) -> tuple[bool, pa.Schema, Sequence[str], Chunks]:
    """Whether the rows are change events, the table's columns and partitions after this batch, and the rows."""
    if (first := next(chunks, None)) is None:
        return False, *write.shape_without_rows(table, partition_by), chunks
    is_log, chunks = changes.are_changes(first.schema), chain([first], chunks)
    incoming = pa.schema(f for f in first.schema if f.name != AT and not (is_log and f.name in changes.TYPES))
    if not incoming.names:  # nothing but truncates and tombstones
        return is_log, *write.shape_without_rows(table, partition_by), chunks
    added = VALIDITY if rules.mode == "scd2" else pa.schema([])
    if taken := next(filter(None, (find(incoming.names, name) for name in added.names)), None):
        raise Failure(f"`scd2` adds the column `{taken}`, which the rows have already; `rename` theirs")
    schema, partition_by, chunks = write.shape(table, chunks, incoming, partition_by, scope, added)
    for name in [*rules.key, *rules.order_by, *rules.track]:
        require(rules.columns(schema).names, name)
    return is_log, schema, partition_by, chunks
