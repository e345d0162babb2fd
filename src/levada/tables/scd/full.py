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


def ranked(truncates: pa.Table) -> pa.Table:
    """Those with a place in the source's order. The others cannot be told from their repeats in a full load."""
    return truncates.filter(ev.column(truncates, ROUND).is_null())


def reconcile(events: pa.Table, truncates: pa.Table, key: Sequence[str], load: FullLoad) -> pa.Table:
    """The settled events of a range, given the remembered ones followed by all that the load has for it."""
    wanted = _last(settle(events.filter(pc.greater_equal(events[ARRIVAL], load.began)), key), key)
    events = ev.in_order(events, key, ev.ranks(events))
    placed = ev.starts(events, [*key, *ev.ranks(events)])
    is_new, rival = whole(pc.greater_equal(events[ARRIVAL], load.began)), ev.latest(placed)
    if load.is_log:
        # The log stands for all that happened since its first event of each key, as the steps see it now.
        yields = pc.is_in(rival, rival.filter(is_new))
        if load.spared is not None:
            yields = yields.take(ev.latest(pc.or_(yields, ev.starts(events, key))))
        is_timeless = pc.equal(events[TIME], pa.scalar(load.moment, TIMESTAMPTZ))
        events = put(events, TIME, pc.if_else(is_timeless, events[TIME].take(rival), events[TIME]))
        events = events.filter(pc.or_(is_new, pc.invert(yields)))
    else:  # a row whose place is taken must not rewrite the past; if it differs, it is a change of today
        events = events.filter(pc.or_(pc.invert(is_new), is_new.take(rival)))
    events = settle(events, key)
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
