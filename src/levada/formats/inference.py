"""Gives each column of a batch one type, over all its values.

A type is guessed from a few values and then tried on every one. Values that do not fit join the few, and the guess is
made again. So the usual cost is one conversion, and the result does not depend on which values came first.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import matches, where, whole
from levada.base.errors import Unreadable
from levada.base.scratch import Held, Scratch
from levada.base.threads import in_parallel
from levada.formats.spelling import DECIMAL, ORDER, Question, Spelling, Values
from levada.kit.fields import ColumnType
from levada.kit.rows import AT
from levada.types import json
from levada.types.convert import Converted, convert, to_text
from levada.types.guess import guess
from levada.types.merge import common_type, widened
from levada.types.names import JSON, NULL, TEXT, is_moment, is_number
from levada.types.numbers import DOUBTFUL
from levada.types.reading import Reading

_SAMPLE, _WITNESSES = 32, 256
_NUMERIC = r"\s*[-+]?[0-9., ]+(?:[eE][-+]?[0-9]+)?\s*"


class Raw(NamedTuple):
    """A chunk as it was read."""

    held: Held
    typed: frozenset[str]
    """The columns that came with types of their own. The others are text or JSON."""

    def has_untyped(self, name: str) -> bool:
        return name not in self.typed and self.held.schema.get_field_index(name) >= 0


class Column(NamedTuple):
    type: pa.DataType
    converted: dict[int, Held]
    """By chunk: `values`, and `lost` if any were. A chunk that is missing here is converted as it is needed."""


class Inference:
    def __init__(self, chunks: Sequence[Raw], reading: Reading, delimiters: Mapping[int, str | None], scratch: Scratch):
        self._chunks, self._stated, self._scratch = chunks, reading, scratch
        # Values in doubt are respelled before they are converted, to suit this reading.
        self._reading = reading._replace(decimal=".", day_first=reading.day_first is not False)
        self._spelling = Spelling(self._text, cache(self._columns_asking), delimiters, reading.decimal)
        self.spoiled: dict[str, pa.Array] = {}
        """New columns of numbers that a few words have made text, and the origin of the first such word."""
        self.refused: dict[int, Unreadable] = {}
        """The files whose numbers or dates cannot be read without a guess."""

    def column(self, name: str, kept: pa.DataType, declared: ColumnType | None, expected: pa.DataType = NULL) -> Column:
        """`expected` is the type that a step is going to ask for."""
        own_types = (chunk.held.schema.field(name).type for chunk in self._chunks if name in chunk.typed)
        typed = reduce(common_type, own_types, NULL)
        if declared:
            indexes = [n for n, chunk in enumerate(self._chunks) if name in chunk.held.schema.names]
            results = in_parallel(partial(self._convert, name, declared.arrow, self._reading, declared), indexes)
            column = Column(declared.arrow, {n: held for n, (held, _) in zip(indexes, results, strict=True)})
        elif any(chunk.has_untyped(name) for chunk in self._chunks):
            column = self._infer(name, widened(kept, typed))
        else:
            column = Column(kept if typed == NULL else typed, {})
        is_in_doubt = column.type != TEXT
        if column.type == TEXT and not declared and (is_number(expected) or is_moment(expected)):
            column, is_in_doubt = self._respelled(name, expected), True
        elif column.type == TEXT and kept == NULL and not declared:
            self._look_for_words(name)
        if is_in_doubt:
            self.refused = self._spelling.unsettled.get(name, {}) | self.refused
        return column

    def _infer(self, name: str, kept: pa.DataType) -> Column:
        reading = self._reading._replace(strict=kept == NULL)
        forms = {
            n: chunk.held.schema.field(name).type for n, chunk in enumerate(self._chunks) if chunk.has_untyped(name)
        }
        witnesses = _Witnesses(kept, reading)
        kind = witnesses.learn(self._sample(name, kept))
        tried: dict[int, tuple[pa.DataType, Held]] = {}
        while stale := [n for n, form in forms.items() if kind != form and not (n in tried and tried[n][0] == kind)]:
            stale.sort(key=tried.__contains__)  # see every chunk once before doing any again
            results = in_parallel(partial(self._convert, name, kind, reading, None), stale)
            for index, (held, misfits) in zip(stale, results, strict=True):
                tried[index] = kind, held
                wider = kind if misfits is None else witnesses.learn(misfits)
                if misfits is not None and wider == kind and kept == NULL:  # the first time, no row is given up
                    return Column(common_type(kind, TEXT), {})
                if wider != kind:
                    kind = wider
                    break
        is_new_number = kept == NULL and is_number(kind) and not self._stated.decimal
        if is_new_number and self._spelling.holds_lists(name, not pa.types.is_floating(kind)):
            return Column(TEXT, {})
        return Column(kind, {n: held for n, (as_kind, held) in tried.items() if as_kind == kind})

    def _respelled(self, name: str, expected: pa.DataType) -> Column:
        """Text that a step can convert without knowing its file: the values that read two ways are spelled one way."""
        converted = {}
        for index, chunk in enumerate(self._chunks):
            if chunk.has_untyped(name):
                values, origins = map(whole, chunk.held.load([name, AT]).columns)
                resolved = self._resolved(name, expected, values := _as_text(values), origins)
                doubtful = (DECIMAL if is_number(expected) else ORDER).doubtful(values)
                plain = to_text(
                    convert(resolved, pa.float64() if is_number(expected) else expected, self._reading).values
                )
                plain = pc.replace_substring_regex(plain, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$", r"\00")
                text = pc.coalesce(pc.if_else(doubtful, plain, None), values)
                converted[index] = self._scratch.hold(pa.table({"values": text}))
        return Column(TEXT, converted)

    def _look_for_words(self, name: str) -> None:
        for number, (text, origins) in enumerate(self._text(name)):
            start = text[:_WITNESSES].drop_null()
            if not number and matches(start, _NUMERIC).true_count * 2 <= len(start):
                return
            if (words := where(pc.invert(matches(text, _NUMERIC)))) is not None:
                self.spoiled[name] = origins.filter(words)[:1]
                return

    def _sample(self, name: str, kept: pa.DataType) -> pa.Array:
        for chunk in self._chunks:
            if chunk.has_untyped(name) and (rows := chunk.held.load([name, AT]))[name].null_count < rows.num_rows:
                rows = rows[:_SAMPLE] if rows[name][0].is_valid else rows.drop_null()[:_SAMPLE]
                values, origins = map(whole, rows.columns)
                if values.type == TEXT and pc.all(matches(values, DOUBTFUL)).as_py():  # look on for one that is not
                    clear = (text.filter(pc.invert(matches(text, DOUBTFUL))) for text, _ in self._text(name))
                    return next(filter(len, clear), values)[:_SAMPLE]
                in_doubt = values.type == TEXT and is_number(guess(values, kept, self._reading))
                return self._resolved(name, pa.float64(), values, origins) if in_doubt else values
        return pa.nulls(0, TEXT)

    def _convert(
        self, name: str, kind: pa.DataType, reading: Reading, declared: ColumnType | None, index: int
    ) -> tuple[Held, pa.Array | None]:
        """A chunk's values as `kind`, and those that do not fit."""
        chunk = self._chunks[index]
        given, origins = map(whole, chunk.held.load([name, AT]).columns)
        values = given if name in chunk.typed else self._resolved(name, kind, given, origins)
        if declared:
            result = declared.convert(values, self._stated if name in chunk.typed else reading)
        else:
            result = convert(values, kind, reading)
        if result.lost is not None and given.type == TEXT and name not in chunk.typed:  # spaces are an empty cell
            result = result._replace(lost=where(pc.and_not(result.lost, pc.utf8_is_space(given))))
        misfits = None if result.lost is None else (given if given.type == JSON else values).filter(result.lost)
        return self._scratch.hold(pa.table({k: v for k, v in result._asdict().items() if v is not None})), misfits

    def _resolved(self, name: str, kind: pa.DataType, values: pa.Array, origins: pa.Array) -> pa.Array:
        if is_number(kind) and values.type == TEXT:
            return self._spelling.resolve(name, DECIMAL, values, origins)
        if is_moment(kind) and self._stated.day_first is None:
            return self._spelling.resolve(name, ORDER, _as_text(values), origins)
        return values

    def _text(self, name: str) -> Values:
        for chunk in self._chunks:
            if chunk.has_untyped(name):
                values, origins = map(whole, chunk.held.load([name, AT]).columns)
                yield _as_text(values), origins

    def _columns_asking(self, question: Question) -> list[str]:
        """The columns that start like numbers, or like dates."""
        names = dict.fromkeys(name for chunk in self._chunks for name in chunk.held.schema.names if name != AT)
        firsts = {
            name: next((t.drop_null() for t, _ in self._text(name) if t.null_count < len(t)), None) for name in names
        }
        sort = is_number if question is DECIMAL else is_moment
        return [
            n for n, text in firsts.items() if text is not None and sort(guess(text[:_SAMPLE], NULL, self._reading))
        ]


def _as_text(values: pa.Array) -> pa.Array:
    return json.unquote(values) if values.type == JSON else values.cast(TEXT)


def unpack(held: Held) -> Converted:
    rows = held.load()
    return Converted(whole(rows[0]), whole(rows[1]) if rows.num_columns > 1 else None)


class _Witnesses:
    """The values that have had a say in a column's type."""

    def __init__(self, kept: pa.DataType, reading: Reading) -> None:
        self._kept, self._reading = kept, reading
        self._kind = kept
        self._values: dict[pa.DataType, dict[str, None]] = {TEXT: {}, JSON: {}}

    def learn(self, misfits: pa.Array) -> pa.DataType:
        """The type, given these values too. A few are tried first, and they usually decide."""
        distinct = misfits.cast(TEXT).drop_null().unique()
        for some in filter(len, (distinct[:_WITNESSES], distinct[_WITNESSES:])):
            values = {**self._values, misfits.type: self._values[misfits.type] | dict.fromkeys(some.to_pylist())}
            arrays = (pa.array(list(texts), TEXT).cast(sort) for sort, texts in values.items() if texts)
            kind = reduce(common_type, (guess(array, self._kept, self._reading) for array in arrays))
            if kind != self._kind:
                self._values, self._kind = values, kind
                break
        return self._kind
