"""Debezium's JSON parsed just once, which is safe if a pattern shows that all rows are laid out like the first few.

The pattern admits no other column, no column twice, and no number that the parser might round.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from json import JSONDecoder, dumps, loads
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import where, whole
from levada.steps.cdc.events import Record
from levada.types.json import SHORT_NUMBER
from levada.types.moments import MOMENT
from levada.types.names import TEXT

_SAMPLES = 20
_WIDEST = 120  # the pattern for more columns outgrows the fast kind of matching
_SOURCE = dict.fromkeys(("file", "sequence", "db", "schema", "table"), "VARCHAR")
_SOURCE |= dict.fromkeys(("lsn", "pos", "row", "ts_ms"), "BIGINT")

STRING = r'"(?:[^"\\]|\\.)*"'
INTEGER = "0|-?[1-9][0-9]{0,17}"
_SCALAR = f"(?:{STRING}|{SHORT_NUMBER}|null|true|false)"
_VALUES = {"VARCHAR": f"{STRING}|null", "BIGINT": f"{INTEGER}|null", "JSON": rf"{_SCALAR}|\[(?:{_SCALAR}(?:, ?)?)*\]"}


def parse_once(text: pa.Array, is_wanted: Callable[[str], bool]) -> tuple[Record, pa.Array] | None:
    """The messages and their schemas. Columns of plain strings or integers come as such, and the others as JSON."""
    if not (samples := list(_samples(text, is_wanted))):
        return None
    sample, names = samples[0][0], list(samples[0][1])
    if not 0 < len({name.lower() for name in names} - {""}) == len(names) <= _WIDEST or "\\" in "".join(names):
        return None
    text, schema = _peeled(text, sample)
    likely = {name: _sort([row.get(name) for _, row in samples]) for name in names}
    for row in (likely, dict.fromkeys(names, "JSON")):
        if pc.all(pc.match_substring_regex(text, _pattern(row, spaced='"after": ' in sample))).as_py():
            break
    else:
        return None
    shape = sql.literal(dumps({"before": row, "after": row, "op": "VARCHAR", "source": _SOURCE}))
    with suppress(duckdb.InvalidInputException):  # a broken record
        record = Record(whole(sql.query(f"select json_transform(v, {shape}) from t", t=pa.table({"v": text}))[0]))
        times = Record(record["source"])["ts_ms"]
        if record["op"].null_count == times.null_count == record.values.null_count and not where(pc.equal(times, 0)):
            return record, _constant(schema, len(text))
    return None


def _samples(text: pa.Array, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, dict[str, Any]]]:
    for sample in text[:_SAMPLES].drop_null().to_pylist():
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = loads(sample)
            message = message.get("payload", message)
            table = ".".join(filter(None, map(message["source"].get, ("db", "schema", "table"))))
            if isinstance(message["after"], dict) and is_wanted(table):
                yield sample, message["after"]


def _sort(values: list[Any]) -> str:
    values = [value for value in values if value is not None]
    sorts = set(map(type, values))
    if sorts == {str} and not all(re.fullmatch(MOMENT, value) for value in values):
        return "VARCHAR"
    return "BIGINT" if sorts == {int} else "JSON"


def _pattern(sorts: dict[str, str], spaced: bool) -> str:
    colon, comma = (": ", ", ") if spaced else (":", ",")
    fields = "".join(
        rf"(?:\Q{dumps(name, ensure_ascii=False)}\E{colon}(?:{_VALUES[sort]})(?:{comma})?)?"
        for name, sort in sorts.items()
    )
    row = rf"(?:null|\{{{fields}\}})"
    return rf'^(?:null\s*$|\{{"before"{colon}{row}{comma}"after"{colon}{row}{comma}"source")'


def _peeled(text: pa.Array, sample: str) -> tuple[pa.Array, str | None]:
    """The payloads and their one schema, if all but the tombstones are wrapped just as the sample is."""
    if not (opening := re.match(r'\{("schema": ?)?', sample)):
        return text, None
    end = JSONDecoder().raw_decode(sample, opening.end())[1] if opening[1] and sample[opening.end()] == "{" else 1
    if not (key := re.compile(r'(?:, ?)?"payload": ?').match(sample, end)):
        return text, None
    wrapper, text = sample[: key.end()], pc.ascii_rtrim_whitespace(text)
    wrapped = pc.and_(pc.starts_with(text, wrapper), pc.ends_with(text, "}"))
    if not pc.all(pc.or_(wrapped, pc.equal(text, "null"))).as_py():
        return text, None
    payloads = pc.binary_slice(text.view(pa.binary()), len(wrapper.encode()), -1).view(TEXT)
    return pc.if_else(wrapped, payloads, "null"), sample[opening.end() : end] or None


def _constant(value: str | None, count: int) -> pa.Array:
    if value is None:
        return pa.nulls(count, TEXT)
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), pa.array([value]))
