"""What a table's columns become when a batch arrives."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyarrow import types as is_

from levada.base.arrays import find, whole
from levada.base.threads import in_parallel
from levada.kit.rows import Spool
from levada.tables.snapshot import Snapshot
from levada.types.convert import convert, to_text
from levada.types.guess import wider_types
from levada.types.merge import widened
from levada.types.names import JSON, NULL, TEXT, TIMESTAMPTZ, is_number
from levada.types.reading import PLAINLY

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}


def storable(kind: pa.DataType, top: bool = True) -> pa.DataType:
    """The Delta type for a column. Every timestamp is an instant in UTC, which all Delta readers understand."""
    if is_.is_struct(kind):
        return pa.struct([(field.name, storable(field.type, False)) for field in kind])
    if is_.is_map(kind):
        return pa.map_(storable(kind.key_type, False), storable(kind.item_type, False))
    if is_.is_list(kind):
        return pa.list_(storable(kind.value_type, False))
    if is_.is_timestamp(kind):
        return TIMESTAMPTZ
    if kind == JSON or (kind == NULL and not top) or (is_.is_temporal(kind) and not is_.is_date(kind)):
        return TEXT
    return _SIGNED.get(kind, kind)


def evolve(table: Snapshot, rows: Spool, incoming: pa.Schema, declared: Mapping[str, pa.DataType]) -> pa.Schema:
    """The table's columns, then the new ones. A column widens if the batch needs that and no stored value changes."""
    fields = []
    for field in table.schema:
        if (name := find(incoming.names, field.name)) is not None:
            wanted = declared.get(name.lower()) == TEXT and incoming.field(name).type == TEXT
            field = field.with_type(TEXT if wanted else _widen(table, field, rows, incoming.field(name)))
        fields.append(field)
    new = (field.with_type(storable(field.type)) for field in incoming if not find(table.schema.names, field.name))
    return pa.schema([*fields, *new])


def _widen(table: Snapshot, field: pa.Field, rows: Spool, incoming: pa.Field) -> pa.DataType:
    kept, new = field.type, storable(incoming.type)
    if NULL in (kept, new) or kept == new:
        return new if kept == NULL else kept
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
    for kind in ladder:
        stored = (chunk for file in table.files for chunk in table.read(file, [field.name]))
        if only_adds(kept, kind) or not len(_misfits(stored, kind)):
            return kind
    return kept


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
