"""A change of key is a delete and a create at one log position. The create's unchanged values are the old key's.

That is the one thing that crosses ranges, so it is settled before they are folded: each such heir gets a revision,
an event in the same place that supplies the values. It gets another whenever events of the old key arrive.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find, put, require, whole
from levada.base.scratch import Held
from levada.kit.changes import TYPES, UNCHANGED
from levada.tables.scd import events as ev
from levada.tables.scd.events import ARRIVAL, GONE, POSITION, REVISION, SUBPOSITION, TIME
from levada.tables.scd.fold import fill, settle
from levada.tables.scd.memory import Shard
from levada.tables.scd.merge import Merge


def revisions(merge: Merge, arrived: list[Held], heirs: list[pa.Table], began: int) -> Iterator[pa.Table]:
    """Given a batch's events from arrival `began` on, and the heirs among them.

    Notes the heirs and their deletes in the memory.
    """
    memory, key = merge.memory, merge.memory.rules.key
    known = [merge.retyped(memory.key_changes)] if memory.key_changes.num_rows else []
    if not known and not heirs:
        return
    noted = ev.joined([*known, *heirs])
    lone = pc.invert(pc.is_in(noted[POSITION], noted[POSITION].filter(noted[GONE])))
    wanted, searched = noted[POSITION].filter(lone), memory.shards if heirs else []
    deletes = [
        events.filter(pc.and_(events[GONE], pc.is_in(events[POSITION], wanted)))
        for events in (_events(merge, searched, arrived) if len(wanted) else ())
        if POSITION in events.column_names
    ]
    noted = _brief(ev.joined([noted, *deletes]), key)
    memory.key_changes = noted = noted.filter(ev.starts(noted, [POSITION, SUBPOSITION, GONE, *key]))
    # In this order a heir's delete comes right after it.
    is_last = ev.ends(ev.starts(noted, [POSITION, SUBPOSITION]))
    is_heir = pc.and_not(ev.following(whole(noted[GONE]), False), pc.or_(is_last, noted[GONE]))
    rows = pc.indices_nonzero(is_heir).cast(pa.int64())
    heir, donor = noted.take(rows), noted.take(pc.add(rows, 1))
    due = pc.greater_equal(heir[ARRIVAL], began)
    for held in arrived:
        due = pc.or_(due, pc.is_in(ev.sort_key(donor, key), ev.sort_key(held.load(), key)))
    made: list[pa.Table] = []
    while pc.any(due).as_py():
        made.append(latest := _revised(merge, heir.filter(due), donor.filter(due), arrived, made))
        first = pc.index_in(ev.sort_key(donor, key), ev.sort_key(latest, key))  # the key may have changed again
        due = pc.greater(donor[POSITION], latest[POSITION].take(first)).fill_null(False)
    yield from (events for events in made if events.num_rows)


def _brief(events: pa.Table, key: list[str]) -> pa.Table:
    """No values but the key's, in log order, and of repeats the latest first."""
    events = put(events, SUBPOSITION, ev.column(events, SUBPOSITION).cast(pa.int64()))
    names = [require(events.column_names, name) for name in key]
    order = ev.order([events[POSITION], events[SUBPOSITION], events[GONE], pc.negate(events[ARRIVAL])])
    return events.select([*names, POSITION, SUBPOSITION, GONE, TIME, ARRIVAL, UNCHANGED]).take(order)


def _events(merge: Merge, shards: Iterable[Shard], arrived: list[Held]) -> Iterator[pa.Table]:
    yield from (layer for shard in shards for layer in merge.remembered(shard))
    yield from (held.load() for held in arrived)


def _revised(merge: Merge, heirs: pa.Table, donors: pa.Table, arrived: list[Held], made: list[pa.Table]) -> pa.Table:
    """In log order, for the heirs of whose old key anything is known."""
    memory, key, count = merge.memory, merge.memory.rules.key, heirs.num_rows
    keys = ev.sort_key(donors, key)
    bounds = ev.sort_key(ev.joined(s.bounds for s in memory.shards), key) if memory.shards else keys[:0]
    shards = [
        shard
        for n, shard in enumerate(memory.shards)
        if pc.any(pc.and_(pc.greater_equal(keys, bounds[2 * n]), pc.less_equal(keys, bounds[2 * n + 1]))).as_py()
    ]
    parts = chain(_events(merge, shards, arrived), made)
    past = settle(ev.joined(part.filter(pc.is_in(ev.sort_key(part, key), keys)) for part in parts), key)
    # A probe is an event that changes nothing, placed just before the delete.
    names = [name for name in ev.values(past) if not find(key, name)]
    probes = put(donors, UNCHANGED, pa.repeat(pa.scalar(names, TYPES[UNCHANGED]), count))
    both = ev.joined([put(probes, ARRIVAL, pa.arange(-count, 0)), past])
    both = ev.in_order(both, key, ev.ranks(both))
    first = ev.starts(both, key)
    found = fill(both, first)[0].filter(pc.and_not(pc.less(both[ARRIVAL], 0), first)).sort_by(ARRIVAL)
    heirs = heirs.take(pc.add(found[ARRIVAL], count))
    others = [[name for name in names if not find(own, name)] for own in heirs[UNCHANGED].to_pylist()]
    for name in names:
        heirs = put(heirs, name, found[name])
    numbers = pa.repeat(memory.arrivals, heirs.num_rows)
    memory.arrivals += 1
    return put(put(put(heirs, UNCHANGED, pa.array(others, TYPES[UNCHANGED])), ARRIVAL, numbers), REVISION, numbers)
