"""Stages a batch for an SCD table: the ranges that it touches are folded again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time
from itertools import chain

import pyarrow as pa

from levada.base.arrays import find, require
from levada.base.errors import Failure
from levada.base.scratch import Held
from levada.base.threads import in_parallel
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.rows import AT, Chunks
from levada.tables import write
from levada.tables.forgotten import Forgotten
from levada.tables.scd import events as ev
from levada.tables.scd.events import VALIDITY, Rules
from levada.tables.scd.fold import settle
from levada.tables.scd.full import FullLoad, ranked, rejected_keys
from levada.tables.scd.heirs import revisions
from levada.tables.scd.intake import Intake
from levada.tables.scd.memory import Memory, recall
from levada.tables.scd.merge import Merge, Merged
from levada.tables.scd.ranges import Range, deal
from levada.tables.snapshot import Change, Snapshot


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

    held, wipes, heirs, size = list[Held](), list[pa.Table](), list[pa.Table](), 0
    if before.shards and any(field.type != columns.field(field.name).type for field in before.shards[0].bounds.schema):
        # Keys of another type sort differently, so all events are dealt out anew.
        held, memory.shards = [scratch.hold(ev.joined(merge.remembered(shard))) for shard in before.shards], []
    for events, truncates, partial in in_parallel(lambda chunk: intake.take(*chunk, forgotten), numbered()):
        held += [scratch.hold(events)] if events.num_rows else []
        wipes += [truncates] if truncates.num_rows else []
        heirs += [partial] if partial else []
        size += events.nbytes
    held += [scratch.hold(events) for events in revisions(merge, held, heirs, before.arrivals)]
    memory.truncates = merge.retyped(before.truncates)
    if is_full and (held or memory.shards):
        key = pa.schema(columns.field(require(columns.names, name)) for name in rules.key)
        spared = rejected_keys(scope.batch, key, is_log)
        merge.load = FullLoad(is_log, before.arrivals, memory.arrivals, moment, spared)
        if spared is None and before.shards:
            job.notice("no key counts as deleted in this load, since rows of unknown keys were rejected or not read")
    if is_full and is_log:
        memory.truncates = ranked(memory.truncates)
    if wipes:
        memory.truncates = settle(ev.joined([memory.truncates, *wipes]), ())
    merge.most = before.capacity(job.memory, memory.arrivals - before.arrivals, size)
    memory.arrivals += 1  # for the events that a full load implies
    is_all = is_full or bool(wipes) or merge.replaces_all or rules != before.rules or not merge.is_intact

    def merged(task: tuple[int, Range]) -> Merged:
        number, part = task
        if part.pieces or part.is_cut or (part.shard and is_all):
            return merge.range(number, part)
        return Merged([part.shard] if part.shard else [], [])

    results = list(in_parallel(merged, enumerate(deal(held, memory.shards, rules.key, merge.most, scratch))))
    if unknown := sum(result.unknown for result in results):
        job.notice(f"in {unknown:,} of the rows, an unchanged value is null until the event that holds it arrives")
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
    if taken := next(filter(None, (find(incoming.names, name) for name in [*added.names, changes.UNCHANGED])), None):
        raise Failure(f"`{rules.mode}` has its own use for the column `{taken}`, which the rows have; `rename` theirs")
    for name in (partition_by or table.partition_by) if is_log and table.is_bare else ():  # deletes lack them
        if not find([*incoming.names, *added.names], name):
            incoming = incoming.append(pa.field(name, pa.null()))
    return is_log, *write.shape(table, chunks, incoming, partition_by, scope, added)
