"""Turns the pieces that formats read into the typed chunks that steps take.

Nothing is rejected until everything has been read, because a file may yet prove unreadable or already loaded.
"""

import base64
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find, matches, where, whole
from levada.base.errors import Failure, Unreadable, suggest
from levada.base.scratch import Held
from levada.base.threads import in_parallel
from levada.formats.inference import Column, Inference, Raw, unpack
from levada.formats.input import DOCUMENT, Piece
from levada.formats.naming import Naming, loosely
from levada.formats.reader import ReaderOptions
from levada.kit.batch import Scope
from levada.kit.fields import ColumnType
from levada.kit.rows import AT, Chunks, Errors, Spool, gathered, part_of, parts_of
from levada.types import json
from levada.types.convert import convert, misfit
from levada.types.merge import merge_fields, widened
from levada.types.names import NULL, TEXT


class Arrival(NamedTuple):
    piece: Piece
    start: int
    """The origin just before the piece's first row."""
    constants: Mapping[str, str | None]
    """Columns that all its rows share."""


class Intake:
    def __init__(self, options: ReaderOptions, scope: Scope, remembered: str | None) -> None:
        self._options, self._scope, self._scratch = options, scope, scope.batch.scratch
        self._kept = from_note(remembered)
        self._names = Naming([*options.columns, *self._kept.names]).adopt
        self._headers: dict[int, set[str]] = {}
        self._chunks: list[Raw] = []
        self._opened: deque[Held] = deque()
        self._broken = Spool(self._scratch)
        self._columns: dict[str, Column] = {}
        self._dropped: set[int] = set()
        self._skipped: dict[int, int] = {}
        self._suspects: dict[str, list[int]] = {}
        self.delimiters: dict[int, str | None] = {}
        scope.batch.reading = options.reading
        scope.batch.declared |= {name.lower(): kind.arrow for name, kind in options.columns.items()}

    def take(self, arrivals: Iterable[Arrival]) -> None:
        groups = groupby(
            arrivals, lambda a: (a.piece.typed and a.piece.rows.schema, DOCUMENT in a.piece.rows.schema.names)
        )
        for (own_schema, documents), alike in groups:
            chunks = gathered(map(self._rows, alike))
            if documents and (opener := self._scope.batch.opener):
                self._scope.batch.columns = self._options.columns
                self._opened += map(self._scratch.hold, in_parallel(opener, chunks))
                continue
            typed = frozenset(self._names(own_schema.names) if own_schema else ())
            for rows in in_parallel(self._spread, chunks) if documents else chunks:
                self._chunks.append(Raw(self._scratch.hold(rows), typed))

    def drop(self, part: int) -> None:
        """Forgets all that was read from this part."""
        self._dropped.add(part)

    def skip(self, part: int, through: int) -> None:
        """Leaves out the part's rows up to this origin. They still show how the file spells things."""
        self._skipped[part] = through

    def suspect(self, origin: int, reason: str) -> None:
        """Rejects the row with this origin, if there is one."""
        self._suspects.setdefault(reason, []).append(origin)

    def settle(self, refuse: Callable[[int, Unreadable], None], keep_absent: bool) -> str:
        """Gives every column its type, and returns the types to remember. `refuse` gets each ambiguous part."""
        for part in self._strangers() if keep_absent else ():
            self.drop(part)
            refuse(part, Unreadable("the file has no known column; to load it, name one of its own in `columns`"))
        while True:
            self._forget_dropped()
            inference = Inference(self._chunks, self._options.reading, self.delimiters, self._scratch)
            for name in self._column_names(keep_absent):
                kept = self._kept.field(name).type if name in self._kept.names else NULL
                declared = find(self._options.columns, name)
                asked = self._options.columns[declared] if declared else None
                expected = self._scope.batch.expected.get(name.lower())
                if expected and expected.arrow == TEXT and not any(name in chunk.typed for chunk in self._chunks):
                    asked = asked or ColumnType("text")  # so that `1.50` is not a number first
                self._columns[name] = inference.column(name, kept, asked, expected.arrow if expected else NULL)
            if not inference.refused:
                break
            self._columns.clear()
            for part, error in inference.refused.items():
                self.drop(part)
                refuse(part, error)
        for name, origin in inference.spoiled.items():
            place = self._scope.batch.origins.describe(origin)[0]
            fix = "to read it as numbers, list such words in `nulls` or give its type in `columns`"
            self._scope.job.notice(f"`{name}` is read as text, because {place} does not hold a number; {fix}")
        found = [pa.field(name, column.type) for name, column in self._columns.items()]
        kept_fields = [f.with_type(NULL) if find(self._options.columns, f.name) else f for f in self._kept]
        return to_note(merge_fields([kept_fields, found], widened))

    def chunks(self) -> Chunks:
        for rows in self._broken.drain():
            rows = self._unskipped(rows, self._dropped)
            for reason in rows["reason"].unique().to_pylist():
                self._scope.reject(rows.filter(pc.equal(rows["reason"], reason)).drop_columns("reason"), reason)
        typed = gathered(rows for rows in in_parallel(self._typed, self._drain()) if rows.num_rows)
        opened = (self._unskipped(self._opened.popleft().load(), self._dropped) for _ in range(len(self._opened)))
        return chain(typed, opened)

    def _rows(self, arrival: Arrival) -> pa.Table:
        (rows, _, numbers, broken, _), start, constants = arrival
        if broken := list(broken):
            places, reasons, texts = zip(*broken, strict=True)
            self._note_broken(pc.add(pa.array(places), start), pa.array(reasons), pa.array(texts))
        origins = pa.arange(start + 1, start + 1 + rows.num_rows) if numbers is None else pc.add(numbers, start)
        constants = {name: value for name, value in constants.items() if not find(rows.column_names, name)}
        columns = [*rows.columns, *(pa.repeat(pa.scalar(value, TEXT), rows.num_rows) for value in constants.values())]
        names = self._names([*rows.column_names, *constants])
        if DOCUMENT not in names:
            self._headers.setdefault(part_of(start), set()).update(names[: rows.num_columns])
        return pa.table([*columns, origins], [*names, AT])

    def _note_broken(self, origins: pa.Array, reasons: pa.Array, texts: pa.Array) -> None:
        with self._scope.batch.lock:
            self._broken.add(pa.table({"reason": reasons, "_text": texts, AT: origins}))

    def _spread(self, rows: pa.Table) -> pa.Table:
        """JSON records as columns of JSON values."""
        documents = whole(rows[DOCUMENT])
        fields, others = json.objects(json.as_json(documents))
        merged, spellings = dict[str, pa.Array](), dict[str, str]()
        for key, values in fields.items():
            same = spellings.get(loosely(key))  # records may differ in how they spell a key
            if same and where(pc.and_(values.is_valid(), merged[same].is_valid())) is None:
                key, values = same, json.as_json(pc.coalesce(merged[same].storage, values.storage))
            merged[key] = values
            spellings.setdefault(loosely(key), key)
        with self._scope.batch.lock:
            names = self._names(merged)
        columns = dict(zip(names, merged.values(), strict=True))
        for name in (name for name in rows.column_names if name != DOCUMENT):
            if name not in columns:
                columns[name] = rows[name]
            elif columns[name].null_count:  # a folder's value stands in where a record has none
                columns[name] = json.as_json(pc.coalesce(columns[name].storage, _as_literals(whole(rows[name]))))
        spread = pa.table(columns)
        if others is None:
            return spread
        reasons = pa.repeat("the record is not a JSON object, or is broken, or gives a key twice", others.true_count)
        self._note_broken(whole(rows[AT]).filter(others), reasons, pc.ascii_rtrim(documents.filter(others), "\n"))
        return spread.filter(pc.invert(others))

    def _strangers(self) -> list[int]:
        """Parts that are plainly something else, such as an error page saved in place of an export."""
        known = {*self._kept.names, *self._names(self._options.columns)}
        parts = (part for part, names in self._headers.items() if self._kept.names and known.isdisjoint(names))
        return [part for part in parts if part not in self._dropped]

    def _forget_dropped(self) -> None:
        dropped, chunks = pa.array(self._dropped, pa.int64()), []
        headed = {name for part, names in self._headers.items() if part not in self._dropped for name in names}
        for chunk in self._chunks:
            gone = where(pc.is_in(parts_of(chunk.held.load([AT])[0]), dropped)) if self._dropped else None
            if gone is not None and gone.false_count:
                rows = chunk.held.load().filter(pc.invert(gone))
                # A column that only the dropped parts had must not outlive them.
                rows = rows.select([n for n in rows.column_names if n in headed or rows[n].null_count < rows.num_rows])
                chunks.append(Raw(self._scratch.hold(rows), chunk.typed.intersection(rows.column_names)))
            elif gone is None:
                chunks.append(chunk)
        self._chunks = chunks

    def _column_names(self, keep_absent: bool) -> list[str]:
        found = dict.fromkeys(name for chunk in self._chunks for name in chunk.held.schema.names if name != AT)
        others = [name for name in found if not find(self._options.columns, name)]
        for name in self._options.columns:
            absent = not find(found, name) and not find(self._kept.names, name)
            if absent and (hint := suggest(name, others)).startswith("did you mean"):
                raise Failure(f"`columns` gives a type to `{name}`, which the files do not have; {hint}")
        kept = [name for name in self._kept.names if keep_absent or name in found]
        declared = self._names(self._options.columns)
        return list(dict.fromkeys([*kept, *found, *declared])) if found else []

    def _drain(self) -> Iterator[tuple[int, Raw]]:
        self._chunks.reverse()
        return ((index, self._chunks.pop()) for index in range(len(self._chunks)))

    def _unskipped(self, rows: pa.Table, dropped: Iterable[int] = ()) -> pa.Table:
        limits = self._skipped | dict.fromkeys(dropped, 2**63 - 1)
        if not limits:
            return rows
        limit = pa.array(limits.values()).take(pc.index_in(parts_of(rows[AT]), pa.array(list(limits))))
        return rows.filter(pc.greater(rows[AT], limit.fill_null(-1)))

    def _typed(self, numbered: tuple[int, Raw]) -> pa.Table:
        index, chunk = numbered
        raw, columns = chunk.held.load(), {}
        unfit = {reason: pa.array(origins) for reason, origins in self._suspects.items()}
        given = dict(zip(raw.column_names, raw.columns, strict=True))
        for name, (kind, converted) in self._columns.items():
            if index in converted:
                columns[name], lost = unpack(converted.pop(index))
            else:
                columns[name], lost = convert(given[name] if name in given else pa.nulls(raw.num_rows), kind)
            if lost is not None:
                unfit[why_unfit(name, kind, self._options.columns)] = whole(raw[AT]).filter(lost)
        rows, raw = self._unskipped(pa.table({**columns, AT: raw[AT]})), self._unskipped(raw) if unfit else raw
        for reason, origins in unfit.items():
            if (lost := where(pc.is_in(raw[AT], origins))) is not None:
                rows, raw = self._scope.check(raw, Errors(lost, reason), rows), raw.filter(pc.invert(lost))
        return rows


def why_unfit(name: str, kind: pa.DataType, declared: Mapping[str, ColumnType]) -> str:
    if found := find(declared, name):
        return declared[found].misfit(name)
    return f"{misfit(name, kind)}; to keep such values, declare it text in `columns`"


def to_note(schema: pa.Schema) -> str:
    """Types as text, to be remembered."""
    return base64.b64encode(schema.serialize()).decode()


def from_note(note: str | None) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note))) if note else pa.schema([])


def _as_literals(text: pa.Array) -> pa.Array:
    return pc.if_else(matches(text, "0|-?[1-9][0-9]*|true|false"), text, json.encode_values(text))
