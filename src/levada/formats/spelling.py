"""Settles, file by file, what `1,234` and `01/02/2026` mean. Only the file's own values count as evidence."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, matches, where
from levada.base.errors import Unreadable
from levada.kit.rows import numbers_of, parts_of
from levada.types import moments, numbers

Values = Iterator[tuple[pa.Array, pa.Array]]
"""A column's text and origins, chunk by chunk."""


class Question(NamedTuple):
    doubtful: Callable[[pa.Array], pa.Array]
    evidence: Callable[[pa.Array], tuple[pa.Array, pa.Array]]
    """The values that read only the first way, and only the second."""
    rewrite: Callable[[pa.Array], tuple[pa.Array, pa.Array]]
    """Doubtful values, taken the first way and the second, as they are spelled with a point and the day first."""
    message: str


def _marks(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    point, comma = matches(text, numbers.WITH_POINT), matches(text, numbers.WITH_COMMA)
    return pc.and_not(point, comma), pc.and_not(comma, point)


DECIMAL = Question(
    lambda text: matches(text, numbers.EITHER_WAY),
    _marks,
    lambda text: (
        pc.replace_substring(text, ",", ""),
        pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."),
    ),
    'a number that reads two ways; set `decimal: "."` or `decimal: ","`',
)
ORDER = Question(
    moments.either_way,
    lambda text: (matches(text, moments.DAY_FIRST), matches(text, moments.MONTH_FIRST)),
    lambda text: (
        text,
        pc.replace_substring_regex(text, r"^\s*([0-9]+)([-/.])([0-9]+)", r"\3\2\1", max_replacements=1),
    ),
    'a date that reads two ways; set `date_format: "%d/%m/%Y"` or `date_format: "%m/%d/%Y"`',
)


class Spelling:
    def __init__(
        self,
        values: Callable[[str], Values],
        columns: Callable[[Question], list[str]],
        delimiters: Mapping[int, str | None],
    ) -> None:
        self._values, self._columns, self._delimiters = values, columns, delimiters
        self._evidence: dict[tuple[str, Question], dict[int, set[int]]] = {}
        self._commas: dict[str, bool] = {}
        self._lock = threading.RLock()
        self.unsettled: dict[str, dict[int, Unreadable]] = {}
        """By column, the files that leave one of its values in doubt."""

    def resolve(self, column: str, question: Question, text: pa.Array, origins: pa.Array) -> pa.Array:
        """The text with each doubtful value spelled beyond doubt."""
        if (doubtful := self._doubtful(column, question, text)) is None:
            return text
        some, origins = text.filter(doubtful), origins.filter(doubtful)
        parts, second = parts_of(origins), []
        for part in parts.unique().to_pylist():
            answers = self._answers(column, question, part)
            if answers == {1}:
                second.append(part)
            elif answers != {0}:
                own = pc.equal(parts, part)
                # With nothing against it, 1.234 is what it looks like, except between semicolons.
                if question is DECIMAL and not answers and self._delimiters.get(part) != ";":
                    own = pc.and_(own, pc.match_substring(some, ","))
                if (index := pc.index(own, True).as_py()) >= 0:
                    place = f"{some[index]} on line {numbers_of(origins)[index]}"
                    reason = f"`{column}` holds {question.message}, or give it the type text in `columns`"
                    self.unsettled.setdefault(column, {}).setdefault(part, Unreadable(reason, place))
        first_way, second_way = question.rewrite(some)
        resolved = pc.if_else(pc.is_in(parts, pa.array(second, pa.int64())), second_way, first_way)
        return pc.replace_with_mask(text, doubtful, resolved)

    def holds_lists(self, column: str) -> bool:
        """Whether values such as "1,5" stand between commas, with nothing to show that they are fractions."""
        if not self._has_commas(column):
            return False
        voters = [part for part, ways in self._votes(column, DECIMAL).items() if 1 in ways]
        if not any(self._delimiters.get(part) == "," for part in voters):
            return False
        return not any(
            pc.any(pc.match_substring_regex(t, r",0[0-9]|\.[0-9]{3},")).as_py() for t, _ in self._values(column)
        )

    def _doubtful(self, column: str, question: Question, text: pa.Array) -> Mask:
        # Most columns can be ruled out without looking at each value's shape.
        if question is DECIMAL and set(self._delimiters.values()) <= {",", None} and not self._has_commas(column):
            return None
        if question is ORDER and where(pc.match_substring_regex(text, r"^\s*[0-9][0-9]?[-/.]")) is None:
            return None
        return where(question.doubtful(text))

    def _has_commas(self, column: str) -> bool:
        with self._lock:
            if column not in self._commas:
                contents = (text.buffers()[2] for text, _ in self._values(column))
                self._commas[column] = any(content and re.search(b",", content) for content in contents)
            return self._commas[column]

    def _answers(self, column: str, question: Question, part: int) -> set[int]:
        """The ways that the column reads in this file, or failing that, the ways that its other columns read."""
        if own := self._votes(column, question).get(part):
            return own
        return {way for other in self._columns(question) for way in self._votes(other, question).get(part, ())}

    def _votes(self, column: str, question: Question) -> dict[int, set[int]]:
        with self._lock:
            if (column, question) not in self._evidence:
                votes = self._evidence[column, question] = {}
                for text, origins in self._values(column):
                    for way, shown in enumerate(question.evidence(text)):
                        for part in parts_of(origins.filter(shown)).unique().to_pylist():
                            votes.setdefault(part, set()).add(way)
            return self._evidence[column, question]
