"""What the stores of documents share: their records have no fixed columns, so each column travels as JSON."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find
from levada.connectors.keyed import Finder, Found, Question
from levada.types.convert import convert
from levada.types.json import as_json
from levada.types.names import JSON, NULL, TEXT
from levada.types.numbers import decimal_for
from levada.types.reading import Reading

Document = dict[str, Any]
"""Its numbers are whole or Decimal, never float."""


class DocumentFinder(Finder):
    typed = False

    def __init__(self, question: Question) -> None:
        self.question = question
        self.schema = pa.schema([(name, JSON) for name in question.columns or ()])

    def found(self, matches: Iterable[tuple[int, Document]], unanswered: Sequence[int] = ()) -> Found:
        """`matches` pairs keys' positions with documents, in the store's own order."""
        pairs = list(matches)
        for name, falls in reversed(self.question.order):
            pairs.sort(key=partial(_rank, name, falls), reverse=falls)
        columns = [[_text(pick(document, name)) for _, document in pairs] for name in self.schema.names]
        places = pa.array([place for place, _ in pairs], pa.int64())
        return Found(self.table(places, [as_json(pa.array(texts, TEXT)) for texts in columns]), unanswered)


def type_for(chunks: Callable[[], Iterable[pa.Array]]) -> pa.DataType:
    """The type that holds all of a column's JSON values as they are. Objects, lists and mixtures stay JSON."""
    starts = {
        start for values in chunks() for start in pc.utf8_slice_codeunits(values.storage, 0, 1).unique().to_pylist()
    }
    starts.discard(None)
    for kind, its_starts in ((NULL, ""), (TEXT, '"'), (pa.bool_(), "tf")):
        if starts <= set(its_starts):
            return kind

    def holds(kind: pa.DataType) -> bool:
        return all(convert(values, kind, Reading(strict=True)).lost is None for values in chunks())

    if not starts <= set("-0123456789"):
        return JSON
    if kind := next(filter(holds, (pa.int64(), pa.float64())), None):
        return kind
    exact = pa.decimal128(38, max(decimal_for(values.storage.unique()).scale for values in chunks()))
    return exact if holds(exact) else JSON


def pick(value: Any, path: str) -> Any:
    """The value at a dotted path. A name may itself hold dots, and a path through a list gives a list."""
    if isinstance(value, list):
        return [found for item in value if (found := pick(item, path)) is not None] or None
    if not isinstance(value, dict):
        return None
    if (name := path if path in value else find(value, path)) is not None:
        return value[name]
    inner = (pick(value[n], path[len(n) + 1 :]) for n in value if path.lower().startswith(f"{n.lower()}."))
    return next((found for found in inner if found is not None), None)


def _rank(name: str, falls: bool, pair: tuple[int, Document]) -> tuple[int, Any]:
    """Numbers come before text, and nulls last either way."""
    if (value := pick(pair[1], name)) is None:
        return (-1 if falls else 2), 0
    return (0, value) if isinstance(value, int | Decimal) else (1, str(value))


def _text(value: Any) -> str | None:
    return None if value is None else _encode(value)


def _encode(value: Any) -> str:
    """The standard encoder has no way to write a Decimal as the number that it is."""
    match value:
        case Decimal():
            return str(value)
        case dict():
            return "{" + ",".join(f"{_encode(name)}:{_encode(item)}" for name, item in value.items()) + "}"
        case list():
            return "[" + ",".join(map(_encode, value)) + "]"
        case bytes():
            return f'"{b64encode(value).decode()}"'
    return _plain(value)


_plain = json.JSONEncoder().encode
