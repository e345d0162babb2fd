"""Dates and times from text, in the spellings people use. A value that the type cannot hold exactly becomes null."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import blank, matches, patch, where
from levada.types.names import TIMESTAMPTZ
from levada.types.reading import Reading

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_YEAR_FIRST = r"[0-9]{4}(?:[-/][0-9]{1,2}[-/][0-9]{1,2}|\.[0-9]{2}\.[0-9]{2})"
_YEAR_LAST = r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}"
_NAMED = rf"[0-9]{{1,2}}[- ]{_MONTH}[-, ]+[0-9]{{4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"
_CLOCK = r"(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0{0,3})?)?) ?(?P<half>(?i:[ap]m))?"
_OFFSET = "[-+][01][0-9](?::?[0-5][0-9])?"
_ZONE = f"(?P<zone>Z|UTC|{_OFFSET})"

MOMENT = rf"\s*(?P<day>{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED})(?:(?:T|,? ){_CLOCK} ?{_ZONE}?)?\s*"
_LOW, _HIGH, _YEAR = "(?:0?[1-9]|1[0-2])", "(?:1[3-9]|2[0-9]|3[01])", "[-/.][0-9]{4}.*"
DAY_FIRST = rf"\s*{_HIGH}[-/.]{_LOW}{_YEAR}"
MONTH_FIRST = rf"\s*{_LOW}[-/.]{_HIGH}{_YEAR}"
_SAME_TWICE = "|".join(f"0?{n}[-/.]0?{n}" for n in range(1, 13))
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"


def either_way(text: pa.Array) -> pa.Array:
    """The dates that mean one day with the day first and another with the month first."""
    return pc.and_not(matches(text, rf"\s*{_LOW}[-/.]{_LOW}{_YEAR}"), matches(text, rf"\s*(?:{_SAME_TWICE}){_YEAR}"))


def parse_moments(text: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    if reading.date_format:  # it may say that what looks like ISO 8601 is not
        stated = _as_stated(text, kind, reading)
        against = matches(text, {True: MONTH_FIRST, False: DAY_FIRST, None: ""}[reading.day_first])
        rest = blank(text, where(pc.or_(stated.is_valid(), against)))
        return pc.coalesce(stated, parse_moments(rest, kind, reading._replace(date_format=())))
    with suppress(pa.ArrowInvalid):  # Arrow takes only ISO 8601, but also its forms without seconds or minutes
        if is_.is_date(kind) or (pc.min(pc.binary_length(text)).as_py() or 0) >= len("2026-03-14 10:00:00"):
            return text.cast(kind)
    zone = f"(?:Z|{_OFFSET})" if is_.is_timestamp(kind) and kind.tz else ""
    others = where(pc.invert(matches(text, _ISO_DAY if is_.is_date(kind) else _ISO_DAY + _ISO_TIME + zone)))
    values = None
    with suppress(pa.ArrowInvalid):  # such as 30 February
        values = blank(text, others).cast(kind)
    if values is None:
        values, others = pa.nulls(len(text), kind), where(text.is_valid())
    return patch(values, others, text, lambda rest: _any_spelling(rest, kind, reading))


def _as_stated(text: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    formats = ", ".join(map(sql.literal, reading.date_format))
    moment = f"try_strptime(trim(v), [{formats}])::timestamp"
    has_whole_year = f"year({moment}) > 99 or contains(v, strftime({moment}, '%Y'))"  # %Y alone reads 26 as 26 AD
    return narrow(sql.column(f"if({has_whole_year}, {moment}, null)", text), kind)


def _any_spelling(text: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    if reading.day_first is None:
        text = blank(text, where(either_way(text)))
    day, clock, half, zone = pc.extract_regex(text, f"^{MOMENT}$").flatten()
    if reading.strict and kind != TIMESTAMPTZ:
        day = blank(day, where(pc.not_equal(clock if is_.is_date(kind) else zone, "")))
    orders = ["%d %m %Y", "%m %d %Y"][:: -1 if reading.day_first is False else 1]
    formats = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
    days = day.dictionary_encode()
    midnight = sql.column(
        f"""case when regexp_matches(v, '^[0-9]{{4}}') then try_strptime(translate(v, '/.', '--'), '%Y-%m-%d')
            else try_strptime(regexp_replace(v, '[-/., ]+', ' ', 'g'), {orders + formats}) end""",
        days.dictionary,
    ).take(days.indices)
    parts = pa.table({"midnight": midnight, "clock": clock, "half": half, "zone": zone})
    return narrow(sql.query(_ASSEMBLE, parts=parts)[0].combine_chunks(), kind)


def narrow(moments: pa.Array, kind: pa.DataType) -> pa.Array:
    """Dates or timestamps as another such type, and null where that would cut something off."""
    values = moments.cast(kind, safe=False)
    return blank(values, where(pc.not_equal(values.cast(moments.type, safe=False), moments)))


_ASSEMBLE = """
    select midnight + to_microseconds(epoch_us(time))
        + to_hours(case when half = '' then 0 when hour(time) between 1 and 12
                   then if(lower(half) = 'pm', 12, 0) - if(hour(time) = 12, 12, 0) end)
        - to_minutes(if(zone[1] = '-', -1, 1) * (coalesce(try_cast(zone[2:3] as int), 0) * 60
                     + if(length(zone) > 3, zone[-2:]::int, 0)))
    from (select *, try_cast(if(clock = '', '00:00', clock) as time) as time from parts)
"""
