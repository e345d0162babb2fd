"""From the events of a range of keys to its rows. Nothing here depends on anything but its arguments."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import find, put, where, whole
from levada.kit.changes import UNCHANGED, unchanged
from levada.tables.scd import events as ev
from levada.tables.scd.events import ARRIVAL, GONE, POSITION, TIME, VALIDITY, Rules


class Folded(NamedTuple):
    rows: pa.Table
    events: pa.Table
    """Those on which the rows can still come to depend."""
    unknown: int
    """How many events call a value unchanged, with no earlier value known."""


def settle(events: pa.Table, key: Sequence[str]) -> pa.Table:
    """Events in order of arrival, put in source order and without repeats.

    A repeat of a log position changes nothing. Other ties go to the last arrival.
    """
    places = ev.places(events)
    events = ev.in_order(events, key, places) if key else events.take(ev.order([events[n] for n in [*places, ARRIVAL]]))
    starts = ev.starts(events, [*key, *places])
    if (tied := where(pc.invert(pc.and_(starts, ev.ends(starts))))) is None:
        return events
    same = ", ".join(sql.name(name) for name in events.column_names if name not in (TIME, ARRIVAL))
    stays = "max(_levada_row)"
    if POSITION in places:
        stays = f"if({POSITION} is null, {stays}, min(_levada_row))"
    numbered = events.append_column("_levada_row", pa.arange(0, events.num_rows)).filter(tied)
    kept = sql.query(f"select {stays}, min({TIME}) from tied group by {same}", tied=numbered)
    times = pc.scatter(whole(kept[1]).cast(events[TIME].type), whole(kept[0]), max_index=events.num_rows - 1)
    return put(events, TIME, pc.if_else(tied, times, events[TIME])).filter(pc.or_(pc.invert(tied), times.is_valid()))


def fold(events: pa.Table, truncates: pa.Table, rules: Rules) -> Folded:
    """Both `events` and `truncates` are settled."""
    first = ev.starts(events, rules.key)
    placed = pc.or_(first, ev.starts(events, ev.places(events)))
    era = eras(events, truncates)
    filled, sources, unknown = fill(events, pc.or_(first, ev.starts(pa.table({"era": era}), ["era"])))
    last = ev.ends(first)
    if rules.mode == "scd2":
        next_era = pc.if_else(last, truncates.num_rows, ev.following(era))
        wiped_at = whole(truncates[TIME]).take(pc.if_else(pc.less(era, next_era), era, None))
        if (counted := pc.and_not(ev.ends(placed), _is_misplaced(events, last))).false_count:
            filled, wiped_at = filled.filter(counted), wiped_at.filter(counted)
        return Folded(_versions(_with_deletes(filled, wiped_at), rules), events, unknown.filter(counted).true_count)
    last = pc.and_(last, pc.equal(era, truncates.num_rows))
    needed = last
    if POSITION in events.column_names:  # a delete may turn out to be a change of key, which hands values on
        handed_on = whole(pc.and_(events[GONE], events[POSITION].is_valid()))
        needed = pc.or_(pc.or_(last, handed_on), ev.following(pc.and_not(handed_on, first), False))
    # An event's rivals for its place stay too, so that a repeat of one of them is known as such.
    kept = pc.is_in(tie := ev.latest(placed), tie.filter(needed))
    for source in sources:
        kept = pc.or_(kept, pc.is_in(pa.arange(0, len(last)), source.filter(needed)))
    rows = filled.select(ev.values(events)).filter(pc.and_not(last, events[GONE]))
    return Folded(rows, events.filter(kept), unknown.filter(last).true_count)


def eras(events: pa.Table, truncates: pa.Table) -> pa.Array:
    """How many truncates come before each event."""
    if not truncates.num_rows:
        return pa.repeat(0, events.num_rows)
    both = ev.joined(part.select([*ev.places(part), ARRIVAL]) for part in (events, truncates))
    order = ev.order([both[name] for name in [*ev.places(both), ARRIVAL]]).cast(pa.int64())
    passed = pc.cumulative_sum(pc.greater_equal(order, events.num_rows).cast(pa.int64()))
    return pc.scatter(passed, order)[: events.num_rows]


def fill(events: pa.Table, barriers: pa.Array) -> tuple[pa.Table, list[pa.Array], pa.Array]:
    """Unchanged values, taken from the nearest earlier event that has them. Also from which, and where none has."""
    sources, unknown = [], pa.repeat(False, events.num_rows)
    named = pc.unique(whole(events[UNCHANGED]).flatten()).to_pylist() if UNCHANGED in events.column_names else []
    for name in {find(ev.values(events), name) for name in named if name}:
        if name and (mask := unchanged(events, name)) is not None:
            sources.append(source := ev.latest(pc.or_(barriers, pc.invert(mask))))
            unknown = pc.or_(unknown, pc.and_not(mask.take(source), whole(events[GONE])))
            events = put(events, name, events[name].take(source))
    return events, sources, unknown


def _is_misplaced(events: pa.Table, last: pa.Array) -> pa.Array:
    """An event without a position sorts first. If it is from later, as a bootstrap's row may be, it starts nothing."""
    if POSITION not in events.column_names or not events[POSITION].null_count:
        return pa.repeat(False, events.num_rows)
    times, has_position = whole(events[TIME]), whole(events[POSITION]).is_valid()
    logged_from = pc.fill_null_backward(pc.if_else(has_position, times, pc.if_else(last, pc.max(times), None)))
    return pc.greater(times, logged_from)


def _with_deletes(events: pa.Table, wiped_at: pa.Array) -> pa.Table:
    """A delete after each event that a truncate follows."""
    if wiped_at.null_count == len(wiped_at):
        return events
    rows = pa.concat_arrays([pa.arange(0, len(wiped_at)), pc.indices_nonzero(wiped_at.is_valid()).cast(pa.int64())])
    rows = rows.sort()
    is_original, events = ev.starts(pa.table({"row": rows}), ["row"]), events.take(rows)
    events = put(events, TIME, pc.if_else(is_original, events[TIME], wiped_at.take(rows)))
    return put(events, GONE, pc.or_(events[GONE], pc.invert(is_original)))


def _versions(events: pa.Table, rules: Rules) -> pa.Table:
    """A version is a run of events with the same tracked values. It shows the untracked ones of its last."""
    first, gone = ev.starts(events, rules.key), whole(events[GONE])
    tracked = [name for name in ev.values(events) if not rules.track or find(rules.track, name)]
    changed = pc.and_not(ev.starts(events, tracked), gone)
    begins = pc.or_(pc.or_(first, changed), ev.starts(events, [GONE]))
    first, live = first.filter(begins), pc.invert(gone.filter(begins))
    times = whole(events[TIME]).filter(begins)
    times = pc.if_else(pc.and_not(first, live), pc.min(times), times)  # a delete of nothing holds up no version
    valid_from = _never_backwards(times, first)
    is_current = ev.ends(first)
    valid_to = pc.if_else(is_current, None, ev.following(valid_from))
    rows = events.select(ev.values(events)).filter(pc.and_not(ev.ends(begins), gone))
    for field, own in zip(VALIDITY, (valid_from, valid_to, is_current), strict=True):
        rows = rows.append_column(field, own.filter(live))
    return rows


def _never_backwards(times: pa.Array, first: pa.Array) -> pa.Array:
    if not pc.any(pc.and_not(pc.less(times[1:], times[:-1]), first[1:])).as_py():
        return times
    # A running maximum within each key: every key's ranks are lifted above those of the keys before it.
    order = pc.sort_indices(times).cast(pa.int64())
    lift = pc.multiply(ev.latest(first), len(times))
    return times.take(order.take(pc.subtract(pc.cumulative_max(pc.add(pc.inverse_permutation(order), lift)), lift)))
