"""Changes to an SCD table that come from no batch. Each takes its memory along."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask
from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.tables.scd import events as ev
from levada.tables.scd.fold import settle
from levada.tables.scd.memory import FOLDER, Memory, Shard, load, manifest, recall
from levada.tables.scd.merge import Merge, Merged
from levada.tables.snapshot import SCD_MARKER, Change, Snapshot


def compacted(table: Snapshot, memory: Memory, prefix: str, room: int) -> Change | None:
    """Joins small neighbouring ranges, and compresses the events that batches wrote in haste."""
    merge, groups = _merge(table, memory, prefix, room), list[list[Shard]]()
    for shard in merge.memory.shards:
        if not groups or sum(member.events for member in groups[-1]) + shard.events > merge.most:
            groups.append([])
        groups[-1].append(shard)

    def joined(task: tuple[int, list[Shard]]) -> Merged:
        number, group = task
        if len(group) == 1 and group[0].is_compressed and merge.is_intact:
            return Merged(group, [])
        return merge.store(number, _settled(merge, group), group[0] if len(group) == 1 else None)

    results = list(in_parallel(joined, enumerate(groups)))
    is_same = [s.layers for result in results for s in result.shards] == [shard.layers for shard in memory.shards]
    return None if is_same and merge.is_intact else merge.change(results)


def without(table: Snapshot, memory: Memory, prefix: str, room: int, among: Callable[[pa.Table], Mask]) -> Change:
    """The table and its memory without some keys."""
    merge = _merge(table, memory, prefix, room)

    if (mask := among(memory.key_changes)) is not None:
        merge.memory.key_changes = memory.key_changes.filter(pc.invert(mask))

    def erased(task: tuple[int, Shard]) -> Merged:
        number, shard = task
        if (mask := among(events := _settled(merge, [shard]))) is None and merge.is_intact:
            return Merged([shard], [])
        return merge.store(number, events if mask is None else events.filter(pc.invert(mask)), shard)

    return merge.change(list(in_parallel(erased, enumerate(memory.shards))))


def files_in_use(table: Snapshot, since: float) -> Iterator[str]:
    """The memory of the current version, and of every version to which the table may still be restored."""
    ids = {table.marker(SCD_MARKER)}
    for commit in table.history() if any(ids) else ():
        ids.add(id := commit.get("levada", {}).get("memory"))
        if id and commit["timestamp"] / 1000 <= since:
            break
    ids |= {current.id} if (current := recall(table)) else set()
    for id in filter(None, ids):
        with suppress(Failure):  # an earlier, shorter retention has taken it
            yield from (f"{FOLDER}/{name}" for shard in load(table.path, id).shards for name in shard.layers)
            yield f"{FOLDER}/{manifest(table.path, id).name}"


def _settled(merge: Merge, shards: list[Shard]) -> pa.Table:
    return settle(ev.joined(layer for shard in shards for layer in merge.remembered(shard)), merge.memory.rules.key)


def _merge(table: Snapshot, memory: Memory, prefix: str, room: int) -> Merge:
    renewed = replace(memory, id=int.from_bytes(os.urandom(8)) >> 1 | 1)
    return Merge(table, renewed, table.schema, table.partition_by, prefix, memory.capacity(room), compresses=True)
