"""What every format's messages come down to. A message or a part of it is a struct, JSON, or text that holds JSON."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, blank, find, where
from levada.types import json
from levada.types.convert import convert, to_text
from levada.types.merge import common_type
from levada.types.names import JSON, TEXT

NO_CHANGE = "-"
"""The operation of a message that is about no row: a tombstone, a heartbeat, a transaction, a change of schema."""


class Events(NamedTuple):
    op: pa.Array
    """Null for what is no message of the format."""
    after: pa.Array
    before: pa.Array
    """A delete's row, or whatever an update says of the values that it replaced."""
    position: pa.Array
    subposition: pa.Array
    time: pa.Array
    table: pa.Array
    schema: pa.Array
    """JSON that gives the columns' types."""
    key: pa.Array | None = None
    """The names of the key columns, as JSON."""
    messages: pa.Array | None = None
    """Which message each event is from, if a message may hold several."""
    flattened: bool = False
    presumed: bool = False
    """Whether the rows' text and integers are JSON values that were taken as such early, and not typed by anyone."""


class Record:
    """The fields of objects. One that none of them has reads as nulls."""

    def __init__(self, values: pa.Array) -> None:
        self.fields: dict[str, pa.Array] = {}
        self.broken: Mask = None
        """The values that are not objects."""
        if pa.types.is_struct(values.type):
            self.fields = dict(zip(values.type.names, values.flatten(), strict=True))
        elif values.null_count < len(values):
            values = values if values.type == JSON else json.as_json(to_text(values))
            values = blank(values, where(pc.match_substring_regex(values.storage, r"^\s*null\s*$")))
            self.fields, self.broken = json.objects(values)
        self.values, spellings = values, dict[str, str]()
        for name, own in list(self.fields.items()):  # a column that was renamed in case only is still one column
            same = spellings.setdefault(name.lower(), name)
            if same != name and not pc.and_(own.is_valid(), self.fields[same].is_valid()).true_count:
                self.fields[same] = pick(own.is_valid(), self.fields.pop(name), self.fields[same])

    def __getitem__(self, name: str) -> pa.Array:
        found = name if name in self.fields else find(self.fields, name)
        return pa.nulls(len(self.values)) if found is None else self.fields[found]

    def has(self, *names: str) -> pa.Array:
        """Where any of these fields has a value."""
        result = pa.repeat(False, len(self.values))
        for name in filter(self.fields.__contains__, names):
            result = pc.or_(result, self[name].is_valid())
        return result

    def text(self, *names: str) -> pa.Array:
        """The first of these fields that has a value."""
        return first(TEXT, *(to_text(self[name]) for name in names))

    def number(self, *names: str) -> pa.Array:
        return first(pa.int64(), *(convert(self[name], pa.int64()).values for name in names))


def first(kind: pa.DataType, *choices: pa.Array) -> pa.Array:
    given = [values for values in choices if values.null_count < len(values)] or [pa.nulls(len(choices[0]), kind)]
    return pc.coalesce(*given) if len(given) > 1 else given[0]


def pick(mask: Mask, chosen: pa.Array, others: pa.Array) -> pa.Array:
    """Like Arrow's `if_else`, for any types."""
    if mask is None or not mask.false_count:
        return others if mask is None else chosen
    kind = common_type(chosen.type, others.type)
    chosen, others = convert(chosen, kind).values, convert(others, kind).values
    if kind == JSON:
        return json.as_json(pc.if_else(mask, chosen.storage, others.storage))
    if not pa.types.is_nested(kind):
        return pc.if_else(mask, chosen, others)
    return pa.concat_arrays([others, chosen]).take(pc.add(pa.arange(0, len(mask)), pc.if_else(mask, len(mask), 0)))


def only(mask: pa.Array, values: pa.Array) -> pa.Array:
    """The values where the mask is set, and nulls elsewhere."""
    if not mask.true_count:
        return pa.nulls(len(values), values.type)
    return blank(values, where(pc.and_not(values.is_valid(), mask)))


def operations(words: pa.Array, meanings: Mapping[str, str]) -> pa.Array:
    distinct = words.dictionary_encode()
    known = [meanings.get(word.strip().lower()) for word in distinct.dictionary.to_pylist()]
    return pa.array(known, TEXT).take(distinct.indices)


def dotted(*parts: pa.Array) -> pa.Array:
    """Such as `shop.public.orders`, or null without the last part."""
    if parts[-1].null_count == len(parts[-1]):
        return parts[-1]
    parts = tuple(part for part in parts if part.null_count < len(part))
    return only(
        parts[-1].is_valid(),
        pc.binary_join_element_wise(*parts[:-1], parts[-1].fill_null(""), ".", null_handling="skip"),
    )


def binlog_position(file: pa.Array, offset: pa.Array) -> pa.Array:
    """The file's number and then the offset, with room for a file of a terabyte."""
    files = file.dictionary_encode()
    numbers = pc.extract_regex(files.dictionary, r"(?:^|[^0-9])0*(?P<n>[0-9]{1,7})$").flatten()[0].cast(pa.int64())
    return pc.add(pc.multiply(numbers.take(files.indices), 900_000_000_000), offset)


def since_1970(counts: pa.Array, microseconds: int) -> pa.Array:
    """Counts of so many microseconds as times, and null outside the years 1 to 9999."""
    low, high = -62_135_596_800_000_000 // microseconds, 253_402_300_800_000_000 // microseconds
    counts = blank(counts, where(pc.or_(pc.less(counts, low), pc.greater_equal(counts, high))))
    return pc.multiply(counts, microseconds).cast(pa.timestamp("us", "UTC"))
