"""What a table's columns become when a batch arrives."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyarrow import types as is_

from levada.base.arrays import find, whole
from levada.base.threads import in_parallel
from levada.kit.rows import Spool
from levada.tables.snapshot import UNTYPED, Snapshot
from levada.types.convert import convert, to_text
from levada.types.guess import wider_types
from levada.types.merge import widened
from levada.types.names import JSON, NULL, TEXT, TIMESTAMPTZ, is_number
from levada.types.reading import PLAINLY

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}


def storable(kind: pa.DataType) -> pa.DataType:
    """The Delta type for a column. Every timestamp is an instant in UTC, which all Delta readers understand."""
    if is_.is_struct(kind):
        return pa.struct([(field.name, storable(field.type)) for field in kind])
    if is_.is_map(kind):
        return pa.map_(storable(kind.key_type), storable(kind.item_type))
    if is_.is_list(kind):
        return pa.list_(storable(kind.value_type))
    if is_.is_timestamp(kind):
        return TIMESTAMPTZ
    if kind in (JSON, NULL) or (is_.is_temporal(kind) and not is_.is_date(kind)):
        return TEXT
    return _SIGNED.get(kind, kind)


def new_column(field: pa.Field) -> pa.Field:
    is_open = field.type == NULL or is_.is_nested(field.type)
    return pa.field(field.name, storable(field.type), metadata=UNTYPED if is_open else None)


def evolve(table: Snapshot, rows: Spool, incoming: pa.Schema, declared: Mapping[str, pa.DataType]) -> pa.Schema:
    """The table's columns, then the new ones. A column widens if the batch needs that and no stored value changes."""
    fields = []
    for field in table.schema:
        if (name := find(incoming.names, field.name)) is not None:
            new = incoming.field(name)
            is_asked = declared.get(name.lower()) == new.type and _may_become(table, field, storable(new.type))
            field = field.with_type(storable(new.type) if is_asked else _widen(table, field, rows, new))
        fields.append(field)
    new = (new_column(field) for field in incoming if not find(table.schema.names, field.name))
    return pa.schema([*fields, *new])


def _may_become(table: Snapshot, field: pa.Field, kind: pa.DataType) -> bool:
    """A declared type replaces one that inference may have given, if it holds what is stored."""
    is_better = field.type == TEXT or (is_.is_floating(field.type) and is_.is_decimal(kind))
    return kind in (TEXT, field.type) or (is_better and _holds(table, field, kind))


def _widen(table: Snapshot, field: pa.Field, rows: Spool, incoming: pa.Field) -> pa.DataType:
    kept, new = field.type, storable(incoming.type)
    if incoming.type == NULL or kept == new:
        return kept
    if field.metadata == UNTYPED and (bare := _without_text(kept, new)) != kept and _holds(table, field, bare):
        kept = bare
    if kept == NULL:
        return new
    if is_.is_nested(kept):
        ladder = [storable(widened(kept, new))]
    elif field.name in table.partition_by and not is_number(kept):
        return kept  # days would shatter into instants
    else:
        misfits = _misfits(rows.read([incoming.name]), kept)
        if not len(misfits):
            return kept
        wider = [storable(kind) for kind in wider_types(kept, misfits, PLAINLY)]
        lost = {kind: len(_misfits(rows.read([incoming.name]), kind)) for kind in wider if kind != kept}
        ladder = sorted((kind for kind in lost if lost[kind] < len(misfits)), key=lost.__getitem__)
    return next((kind for kind in ladder if only_adds(field.type, kind) or _holds(table, field, kind)), field.type)


def _without_text(kept: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The kept type, with no type wherever it has text and the new one has something else."""
    if is_.is_struct(kept) and is_.is_struct(new):
        given = {field.name.lower(): field.type for field in new}
        return pa.struct([(f.name, _without_text(f.type, given.get(f.name.lower(), f.type))) for f in kept])
    if is_.is_list(kept) and is_.is_list(new):
        return pa.list_(_without_text(kept.value_type, new.value_type))
    return NULL if kept == TEXT != new else kept


def _holds(table: Snapshot, field: pa.Field, kind: pa.DataType) -> bool:
    """Whether the type holds all of the column's stored values."""
    stored = (rows[0] for file in table.files for rows in table.read(file, [field.name]))
    return all(convert(values, kind).lost is None for values in stored)


def _misfits(chunks: Iterator[pa.Table], kind: pa.DataType) -> pa.Array:
    def misfits(rows: pa.Table) -> pa.Array:
        lost = convert(rows[0], kind).lost
        return pa.nulls(0, TEXT) if lost is None else to_text(whole(rows[0]).filter(lost))

    return pa.concat_arrays([pa.nulls(0, TEXT), *in_parallel(misfits, chunks)])


def only_adds(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether files written with the old type can be read with the new one."""
    if is_.is_struct(old) and is_.is_struct(new):
        return all(field.name in new.names and only_adds(field.type, new.field(field.name).type) for field in old)
    if is_.is_list(old) and is_.is_list(new):
        return only_adds(old.value_type, new.value_type)
    return bool(old == new)
