"""Gives the events' columns one type each: over all values of the batch, and in keeping with earlier batches."""

from collections.abc import Mapping

import pyarrow as pa

from levada.base.arrays import find, matches, put, where, whole
from levada.base.errors import Failure, suggest
from levada.base.threads import in_parallel
from levada.formats.inference import Column, Inference, Raw, unpack
from levada.formats.intake import from_note, to_note, why_unfit
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.fields import ColumnType
from levada.kit.rows import AT, Chunks, Errors
from levada.steps.cdc.layout import INTEGER, STRING
from levada.steps.cdc.rows import PRESUMED
from levada.types.convert import convert
from levada.types.merge import widened
from levada.types.names import JSON, NULL, TEXT

_PRESUMABLE = {TEXT: STRING, pa.int64(): INTEGER}


class Columns:
    def __init__(self, scope: Scope, remembered: str | None, declared: Mapping[str, ColumnType]) -> None:
        self._scope, self._kept, self._declared = scope, from_note(remembered), declared
        self._spelled = {name.lower(): name for name in self._kept.names}
        self._chunks: dict[int, Raw] = {}
        self._presumed: set[int] = set()
        self._columns: dict[str, Column] = {}
        self._ours = {name: kind for name, kind in changes.TYPES.items() if name != changes.UNCHANGED}

    def add(self, rows: pa.Table) -> None:
        if rows.num_rows:
            if PRESUMED in rows.column_names:
                self._presumed.add(len(self._chunks))
                rows = rows.drop_columns(PRESUMED)
            rows = rows.rename_columns([self._spelled.setdefault(name.lower(), name) for name in rows.column_names])
            typed = frozenset(field.name for field in rows.schema if field.type != JSON)
            self._chunks[len(self._chunks)] = Raw(self._scope.batch.scratch.hold(rows), typed)
            if changes.UNCHANGED in typed:
                self._ours = dict(changes.TYPES)

    def settle(self) -> str:
        """Returns the types to remember."""
        batch, found = self._scope.batch, [n for n in self._spelled.values() if n not in (*changes.TYPES, AT)]
        if not batch.incremental:
            found = [name for name in found if any(name in chunk.held.schema.names for chunk in self._chunks.values())]
        absent = [name for name in self._declared if not find(found, name)]
        for name in absent:
            if (hint := suggest(name, (n for n in found if not find(self._declared, n)))).startswith("did you mean"):
                raise Failure(f"`columns` gives a type to `{name}`, which the events do not have; {hint}")
        self._retract([name for name in found if not find(self._declared, name) and not self._is_as_presumed(name)])
        inference = Inference(list(self._chunks.values()), batch.reading._replace(decimal="."), {}, batch.scratch)
        for name in (*found, *absent):
            kept = self._kept.field(name).type if name in self._kept.names else NULL
            declared = self._declared[given] if (given := find(self._declared, name)) else None
            column = inference.column(name, kept, declared)
            if inference.refused:  # a date that reads either way stays as the database has it
                column, inference.refused = Column(TEXT, {}), {}
            if declared:
                batch.declared[name.lower()] = declared.arrow
            elif not column.converted and _same_sort(kept, column.type):
                column = Column(widened(kept, column.type), {})
            self._columns[name] = column
        return to_note(pa.schema((name, column.type) for name, column in self._columns.items()))

    def _is_as_presumed(self, name: str) -> bool:
        """Whether looking at all of a column's values as JSON would give the type that some chunks have taken early."""
        having = {n: chunk.held for n, chunk in self._chunks.items() if name in chunk.held.schema.names}
        kinds = {having[n].schema.field(name).type for n in self._presumed & having.keys()} & _PRESUMABLE.keys()
        if len(kinds) != 1 or not {field.type for field in self._kept if field.name == name} <= {NULL, *kinds}:
            return not kinds
        kind = kinds.pop()
        others = (whole(held.load([name])[0]) for held in having.values() if held.schema.field(name).type == JSON)
        return not any(matches(values.storage, _PRESUMABLE[kind]).false_count for values in others)

    def _retract(self, names: list[str]) -> None:
        for index in self._presumed if names else ():
            rows, typed = self._chunks[index].held.load(), self._chunks[index].typed
            for name in typed.intersection(names):
                rows = put(rows, name, convert(rows[name], JSON).values)
            self._chunks[index] = Raw(self._scope.batch.scratch.hold(rows), typed.difference(names))

    def chunks(self) -> Chunks:
        if not self._chunks and not self._scope.batch.number:  # `Pipeline.apply` needs the columns all the same
            types = {name: column.type for name, column in self._columns.items()}
            return iter([pa.schema(types | self._ours | {AT: pa.int64()}).empty_table()])
        return (rows for rows in in_parallel(self._typed, list(self._chunks)) if rows.num_rows)

    def _typed(self, index: int) -> pa.Table:
        raw, columns, errors = self._chunks.pop(index).held.load(), {}, []
        given, absent = dict(zip(raw.column_names, raw.columns, strict=True)), pa.nulls(raw.num_rows)
        for name, (kind, converted) in self._columns.items():
            result = unpack(converted.pop(index)) if index in converted else convert(given.get(name, absent), kind)
            columns[name] = result.values
            if result.lost is not None:
                errors.append(Errors(result.lost, why_unfit(name, kind, self._declared)))
        ours = {name: convert(given.get(name, absent), kind).values for name, kind in self._ours.items()}
        rows = pa.table({**columns, **ours, AT: raw[AT]})
        left = pa.table({"place": pa.arange(0, raw.num_rows)})
        for mask, reason, _ in errors:
            if (here := where(mask.take(left[0]))) is not None:
                left = self._scope.check(raw.take(left[0]), Errors(here, reason), left)
        return rows.take(left[0]) if errors else rows


def _same_sort(kept: pa.DataType, new: pa.DataType) -> bool:
    """A column that the database has changed to another sort of type follows it."""
    return bool(widened(kept, new) == widened(new, kept))
