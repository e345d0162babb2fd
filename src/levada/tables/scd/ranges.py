"""Deals events out to ranges of keys, each small enough to fold in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.scratch import Held, Scratch
from levada.base.threads import in_parallel
from levada.tables.scd import events as ev
from levada.tables.scd.memory import Shard

_SAMPLES = 128  # for each range


@dataclass
class Range:
    shard: Shard | None
    """The shard in which it lies."""
    low: pa.Scalar | None = None
    high: pa.Scalar | None = None
    """Its limits as sort keys, where it is only a part of the shard. `high` lies outside."""
    pieces: list[tuple[Held, int, int]] = field(default_factory=list)

    @property
    def is_cut(self) -> bool:
        return self.shard is not None and (self.low is not None or self.high is not None)

    def own(self, remembered: pa.Table, key: Sequence[str]) -> pa.Table:
        for limit, holds in ((self.low, pc.greater_equal), (self.high, pc.less)):
            remembered = remembered if limit is None else remembered.filter(holds(ev.sort_key(remembered, key), limit))
        return remembered

    def arrived(self) -> Iterator[pa.Table]:
        # Many pieces are copied a few at a time, since a spilled one keeps much of its chunk mapped.
        is_many = len(self.pieces) > 64
        while self.pieces:
            some, self.pieces = self.pieces[:8], self.pieces[8:]
            parts = [held.load()[start:end] for held, start, end in some]
            yield from [ev.joined(parts)] if is_many else parts


def deal(chunks: list[Held], shards: Sequence[Shard], key: Sequence[str], most: int, scratch: Scratch) -> list[Range]:
    """All ranges in key order, with the events of `chunks`, which is emptied."""
    if not chunks:
        return [Range(shard) for shard in shards]
    edges, ranges = _ranges(chunks, shards, key, most)

    def grouped(held: Held) -> tuple[Held, list[int], list[int]]:
        events = held.load()
        numbers = pc.search_sorted(edges, ev.sort_key(events, key), side="right").cast(pa.int32())
        order = pc.sort_indices(numbers)
        runs = pc.run_end_encode(numbers.take(order))
        held = scratch.hold(events.take(order)) if len(runs.values) > 1 else held
        return held, runs.values.to_pylist(), runs.run_ends.to_pylist()

    chunks.reverse()
    for held, numbers, ends in in_parallel(grouped, (chunks.pop() for _ in range(len(chunks)))):
        for number, start, end in zip(numbers, [0, *ends], ends, strict=False):
            ranges[number].pieces.append((held, start, end))
    return ranges


def _ranges(chunks: list[Held], shards: Sequence[Shard], key: Sequence[str], most: int) -> tuple[pa.Array, list[Range]]:
    """The lowest key of each range but the first, and the ranges."""
    step = max(1, most // _SAMPLES)
    bounds = ev.sort_key(ev.joined(shard.bounds for shard in shards), key) if shards else None

    def survey(held: Held) -> tuple[pa.Array, pa.Array]:
        keys = ev.sort_key(held.load(), key)
        beyond = keys[:0] if bounds is None else keys.filter(pc.greater_equal(keys, bounds[-2]))
        return keys.take(pa.arange(0, len(keys), step)), pa.repeat(pc.min(beyond), min(len(beyond), 1))

    sample, beyond = (pa.concat_arrays(parts).sort() for parts in zip(*in_parallel(survey, chunks), strict=True))
    owners: list[Shard | None] = [*shards] or [None]
    lows = [] if bounds is None else list(bounds[2::2])
    if bounds is not None and len(beyond) and pc.greater(beyond[0], bounds[-1]).as_py():
        owners, lows = [*owners, None], [*lows, beyond[0]]  # keys above all others leave the last files alone
    homes = pc.search_sorted(pa.array(lows, sample.type), sample, side="right").to_pylist()
    cuts: dict[int, list[pa.Scalar]] = {}
    for home, members in groupby(range(len(sample)), homes.__getitem__):
        own = list(members)
        parts = -(-len(own) * step // most)
        cuts[home] = list(pc.unique(sample.take(pa.array([own[len(own) * n // parts] for n in range(parts)]))))[1:]
    edges, ranges = list[pa.Scalar](), list[Range]()
    for home, shard in enumerate(owners):
        inner = cuts.get(home, [])
        edges += [*inner, *lows[home : home + 1]]
        ranges += [Range(shard, low, high) for low, high in zip([None, *inner], [*inner, None], strict=True)]
    return pa.array(edges, sample.type), ranges
