"""Rows on their way through a pipeline: where each came from, what went wrong with some, and where they wait."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.scratch import Held, Scratch
from levada.base.sql import CHUNK_ROWS
from levada.types.merge import conform, holding, merge_fields
from levada.types.names import TEXT

AT = "_levada_at"
"""The column in which every row carries its origin: a part, such as a file, and a number within it, such as a line."""
_BITS = 42

Chunks = Iterator[pa.Table]
"""Tables that all have the same columns and types, `AT` among them."""


def at(part: int, number: int) -> int:
    return part << _BITS | number


def part_of(origin: int) -> int:
    return origin >> _BITS


def parts_of(origins: pa.Array) -> pa.Array:
    return pc.shift_right(origins, _BITS)


def numbers_of(origins: pa.Array) -> pa.Array:
    return pc.bit_wise_and(origins, (1 << _BITS) - 1)


def numbered(rows: pa.Table, first: int) -> pa.Table:
    return rows.append_column(AT, pa.arange(first, first + rows.num_rows))


def visible(rows: pa.Table) -> pa.Table:
    return rows.drop_columns(AT)


def gathered(chunks: Iterable[pa.Table]) -> Chunks:
    """Joins small chunks, so that what follows pays its cost per chunk less often."""
    waiting: list[pa.Table] = []
    count = size = 0
    for rows in chunks:
        waiting.append(rows)
        count, size = count + rows.num_rows, size + rows.get_total_buffer_size()
        if count > CHUNK_ROWS // 4 or size > 4 << 20:
            yield _joined(waiting)
            waiting, count, size = [], 0, 0
    if waiting:
        yield _joined(waiting)


def _joined(tables: list[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="default").combine_chunks()


class Origins:
    """The names of a batch's parts, such as `inbox/a.csv:`, to which a row's number is added."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._array = pa.array([], TEXT)

    def add(self, name: str) -> int:
        self._names.append(name)
        return len(self._names) - 1

    def rename(self, part: int, name: str) -> None:
        self._names[part] = name
        self._array = pa.array([], TEXT)

    def describe(self, origins: pa.Array) -> pa.Array:
        if len(self._array) != len(self._names):
            self._array = pa.array(self._names, TEXT)
        names, numbers = self._array.take(parts_of(origins)), numbers_of(origins)
        in_part = pc.binary_join_element_wise(names, numbers.cast(TEXT), "")
        return pc.if_else(pc.equal(numbers, 0), pc.utf8_rtrim(names, ":"), in_part)  # 0 stands for the whole part


class Errors(NamedTuple):
    """What went wrong with some rows of a chunk."""

    mask: pa.Array
    reason: str
    """The same for all of them. It never quotes a value."""
    details: pa.Array | None = None
    """A message for each of the masked rows, which may quote its values."""


class Spool:
    """Chunks kept for another pass. They may go in with different columns and types; they come out alike."""

    def __init__(self, scratch: Scratch, chunks: Iterable[pa.Table] = ()) -> None:
        self._scratch = scratch
        self._held: list[Held] = [scratch.hold(chunk) for chunk in chunks]
        self._schema: pa.Schema | None = None

    def add(self, chunk: pa.Table) -> None:
        self._held.append(self._scratch.hold(chunk))
        self._schema = None

    @property
    def sizes(self) -> list[int]:
        return [held.count for held in self._held]

    @property
    def schema(self) -> pa.Schema:
        """Types that hold every value. Text is the last resort."""
        if self._schema is None:
            schema = merge_fields(dict.fromkeys(held.schema for held in self._held))
            self._schema = holding(schema, (held.load() for held in self._held if held.schema != schema))
        return self._schema

    def read(self, columns: Sequence[str] | None = None) -> Chunks:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        for held in self._held:
            yield held.load(columns) if held.schema == self.schema else conform(held.load(), schema)[0]

    def drain(self) -> Chunks:
        """The last pass, which frees each chunk as it goes."""
        schema = self.schema
        self._held.reverse()
        while self._held:
            yield conform(self._held.pop().load(), schema)[0]
