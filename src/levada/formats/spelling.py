"""Settles, file by file, what `1,234` and `01/02/2026` mean. Only the file's own values count as evidence."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import Mask, content, matches, where
from levada.base.errors import Unreadable
from levada.kit.rows import numbers_of, parts_of
from levada.types import moments, numbers

SHEET = "sheet"
"""Stands for the delimiter of a workbook that has number cells such as 1.234, which are beyond doubt."""
_FIRST, _SECOND, _GROUPED = range(3)

Values = Iterator[tuple[pa.Array, pa.Array]]
"""A column's text and origins, chunk by chunk."""


class Question(NamedTuple):
    doubtful: Callable[[pa.Array], pa.Array]
    evidence: Callable[[pa.Array], tuple[pa.Array, ...]]
    """The values that read only the first way, and only the second; for numbers also those that points group."""
    rewrite: Callable[[pa.Array], tuple[pa.Array, pa.Array]]
    """Doubtful values, taken the first way and the second, as they are spelled with a point and the day first."""
    message: str


def _marks(text: pa.Array) -> tuple[pa.Array, ...]:
    point, comma = matches(text, numbers.WITH_POINT), matches(text, numbers.WITH_COMMA)
    only_comma = pc.and_not(comma, point)
    return pc.and_not(point, comma), only_comma, pc.and_(only_comma, pc.match_substring(text, "."))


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
        decimal: str | None,
    ) -> None:
        self._stated = None if decimal is None else _SECOND if decimal == "," else _FIRST
        self._values, self._columns, self._delimiters = values, columns, delimiters
        self._evidence: dict[tuple[str, Question], dict[int, set[int]]] = {}
        self._found: dict[tuple[str, bytes], bool] = {}
        self._lock = threading.RLock()
        self.unsettled: dict[str, dict[int, Unreadable]] = {}
        """By column, the files that leave one of its values in doubt."""

    def resolve(self, column: str, question: Question, text: pa.Array, origins: pa.Array) -> pa.Array:
        """The text with each doubtful value spelled beyond doubt."""
        if (doubtful := self._doubtful(column, question, text)) is None:
            return text
        some, origins = text.filter(doubtful), origins.filter(doubtful)
        parts = parts_of(origins)
        marks = pc.match_substring(some, ".") if question is DECIMAL else pa.repeat(False, len(some))
        cases = pc.add(pc.multiply(parts, 2), marks.cast(pa.int64())).dictionary_encode()
        answers = [self._answer(column, question, *divmod(case, 2)) for case in cases.dictionary.to_pylist()]
        for case in (case for case, answer in enumerate(answers) if answer is None):
            index = pc.index(cases.indices, case).as_py()
            reason = f"`{column}` holds {question.message}, or give it the type text in `columns`"
            error = Unreadable(reason, f"{some[index]} on line {numbers_of(origins)[index]}")
            self.unsettled.setdefault(column, {}).setdefault(parts[index].as_py(), error)
        first_way, second_way = question.rewrite(some)
        resolved = pc.if_else(
            pa.array([answer == _SECOND for answer in answers]).take(cases.indices), second_way, first_way
        )
        return pc.replace_with_mask(text, doubtful, resolved)

    def holds_lists(self, column: str, is_whole: bool) -> bool:
        """Whether values such as "1,5" or 1.200.300 stand between commas, and nothing shows that they are numbers."""
        if not self._has(column, b",") and not (is_whole and self._has(column, b".")):
            return False
        voters = [part for part, ways in self._votes(column, DECIMAL).items() if _SECOND in ways]
        if not any(self._delimiters.get(part) == "," for part in voters):
            return False
        fractions = (pc.match_substring_regex(text, r",0[0-9]|\.[0-9]{3},") for text, _ in self._values(column))
        return all(where(found) is None for found in fractions)

    def _doubtful(self, column: str, question: Question, text: pa.Array) -> Mask:
        # Most columns can be ruled out without looking at each value's shape.
        is_plain = self._stated != _SECOND and set(self._delimiters.values()) <= {",", None}
        if question is DECIMAL and is_plain and not self._has(column, b","):
            return None
        if question is ORDER and not pc.ascii_is_decimal(pc.utf8_slice_codeunits(text, 0, 4)).false_count:
            return None
        return where(question.doubtful(text))

    def _has(self, column: str, character: bytes) -> bool:
        with self._lock:
            if (column, character) not in self._found:
                self._found[column, character] = any(character in content(text) for text, _ in self._values(column))
            return self._found[column, character]

    def _answer(self, column: str, question: Question, part: int, has_point: int) -> int | None:
        """The way that the column reads in this file, or failing that, the way that the file's other columns read."""
        own, delimiter = self._votes(column, question).get(part, set()), self._delimiters.get(part)
        if has_point and delimiter == SHEET and _GROUPED not in own:
            return _FIRST
        if question is DECIMAL and self._stated is not None:
            return _FIRST if own == {_FIRST} else self._stated
        if has_point and not own and delimiter in (",", None):
            return _FIRST
        others = self._columns(question)
        in_file = {way for other in others for way in self._votes(other, question).get(part, ())}
        ways = (own or in_file) - {_GROUPED}
        if has_point and not ways:  # with nothing against it, 1.234 is what it looks like, except between semicolons
            return None if delimiter == ";" else _FIRST
        if has_point and ways == {_SECOND} and _GROUPED not in in_file and not (own and delimiter != ","):
            return None  # a decimal comma elsewhere is too little to make 59.329 a thousand times as much
        return min(ways) if len(ways) == 1 else None

    def _votes(self, column: str, question: Question) -> dict[int, set[int]]:
        with self._lock:
            if (column, question) not in self._evidence:
                votes = self._evidence[column, question] = {}
                for text, origins in self._values(column):
                    for way, shown in enumerate(question.evidence(text)):
                        for part in parts_of(origins.filter(shown)).unique().to_pylist():
                            votes.setdefault(part, set()).add(way)
            return self._evidence[column, question]
