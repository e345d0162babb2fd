"""A full load says what all keys are now. What differs from the remembered events becomes events of its own."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find, put, whole
from levada.kit.batch import Batch
from levada.kit.changes import UNCHANGED
from levada.tables.scd import events as ev
from levada.tables.scd.events import ARRIVAL, GONE, ROUND, TIME
from levada.tables.scd.fold import eras, settle
from levada.tables.side import fields_of
from levada.types.convert import convert
from levada.types.names import TIMESTAMPTZ


class FullLoad(NamedTuple):
    is_log: bool
    """Whether it holds change events and not plain rows."""
    began: int
    """The arrival number of its first event."""
    ended: int
    moment: datetime
    spared: pa.Table | None
    """The keys of the rows that were rejected, or None if it is not known which keys are missing for such a reason."""


def rejected_keys(batch: Batch, key: pa.Schema, is_log: bool) -> pa.Table | None:
    if batch.partial:
        return None
    found = [key.empty_table()]
    for rejects in batch.rejects.read() if batch.rejects.sizes else ():
        if is_log or not (all(map(batch.keeps, key.names)) or set(pc.unique(rejects["step"]).to_pylist()) == {"sink"}):
            return None
        texts = fields_of(rejects["row"], key.names)
        found.append(pa.table([convert(texts[field.name], field.type).values for field in key], schema=key))
        if any(own.null_count for own in found[-1].columns):
            return None
    return ev.joined(found)


def superseded(events: pa.Table, load: FullLoad) -> pa.Array:
    """A log without ranks cannot tell a repeat from a new event, so its next full load stands in its place."""
    mask = pc.and_(pc.less(events[ARRIVAL], load.began), load.is_log)
    for name in ev.ranks(events):
        mask = pc.and_(mask, events[name].is_null())
    return whole(mask)


def reconcile(events: pa.Table, truncates: pa.Table, key: Sequence[str], load: FullLoad) -> pa.Table:
    """The settled events of a range, given the remembered ones followed by all that the load has for it."""
    is_new = whole(pc.greater_equal(events[ARRIVAL], load.began))
    wanted = _last(ev.in_order(events.filter(is_new), key, ev.places(events)), key)
    if load.is_log:
        is_loaded = pc.is_in(ev.sort_key(events, key), ev.sort_key(wanted, key))
        events = events.filter(pc.invert(pc.and_(superseded(events, load), is_loaded)))
    else:  # a row whose place is taken must not rewrite the past; if it differs, it is a change of today
        events = ev.in_order(events, key, ev.ranks(events))
        arrival = events[ARRIVAL].take(ev.latest(ev.starts(events, [*key, *ev.ranks(events)])))
        events = events.filter(pc.or_(pc.less(events[ARRIVAL], load.began), pc.greater_equal(arrival, load.began)))
    events = settle(events, key, replayed=True)
    implied = _implied(ev.in_order(ev.joined([_last(events, key), wanted]), key, ()), truncates, key, load)
    return ev.in_order(both := ev.joined([events, implied]), key, ev.places(both)) if implied.num_rows else events


def _last(events: pa.Table, key: Sequence[str]) -> pa.Table:
    return events.filter(ev.ends(ev.starts(events, key)))


def _implied(pairs: pa.Table, truncates: pa.Table, key: Sequence[str], load: FullLoad) -> pa.Table:
    """`pairs` has the last event of each key, followed by what the load wants for that key, if anything."""
    is_held, gone = ev.starts(pairs, key), whole(pairs[GONE])
    held = ev.latest(is_held)
    has_left = pc.and_not(pc.and_(is_held, ev.ends(is_held)), gone)
    has_left = pc.and_(has_left, pc.equal(eras(pairs, truncates), truncates.num_rows))
    if load.spared is None:
        has_left = pc.and_(has_left, False)
    elif load.spared.num_rows:
        has_left = pc.and_not(has_left, pc.is_in(ev.sort_key(pairs, key), ev.sort_key(load.spared, key)))
    is_back = pc.and_not(pc.and_(gone, ev.column(pairs, ROUND).is_valid()).take(held), gone)
    has_changed = pc.and_not(ev.starts(pairs, [*ev.values(pairs), GONE]), ev.starts(pairs, ev.ranks(pairs)))
    chosen = pc.or_(has_left, pc.and_not(pc.or_(is_back, has_changed), is_held))
    implied = pairs.filter(chosen)
    count, has_left = implied.num_rows, has_left.filter(chosen)
    own = pc.if_else(has_left, None, pa.arange(0, count))
    for name in [*ev.values(pairs), UNCHANGED]:
        if name in pairs.column_names and not find(key, name):
            implied = put(implied, name, implied[name].take(own))
    for name in ev.ranks(pairs):
        implied = put(implied, name, pairs[name].take(held.filter(chosen)))
    for name, value in {ROUND: load.ended, ARRIVAL: load.ended, TIME: pa.scalar(load.moment, TIMESTAMPTZ)}.items():
        implied = put(implied, name, pa.repeat(value, count))
    return put(implied, GONE, pc.or_(implied[GONE], has_left))
