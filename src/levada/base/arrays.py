"""Small operations on Arrow arrays and tables that Arrow itself lacks."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.errors import Failure, suggest

# Which rows something applies to, without nulls. None stands for no row, which is the common and cheap case.
Mask: TypeAlias = pa.Array | None


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def where(condition: pa.Array | pa.ChunkedArray) -> Mask:
    return whole(condition).fill_null(False) if pc.any(condition).as_py() else None


def either(*masks: Mask) -> Mask:
    given = [mask for mask in masks if mask is not None]
    return reduce(pc.or_, given) if given else None


def blank(values: pa.Array, mask: Mask) -> pa.Array:
    """The values, with nulls where the mask is set."""
    return values if mask is None else values.take(pc.if_else(mask, None, pa.arange(0, len(values))))


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def content(text: pa.Array) -> bytes:
    """The bytes of all the values together, and perhaps some more. One scan of them can rule out a whole chunk."""
    return bytes(text.buffers()[2] or b"")


def patch(values: pa.Array, mask: Mask, source: pa.Array, make: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Replaces the masked values by what `make` gives for those of `source`, called once per distinct value."""
    if mask is None:
        return values
    distinct = source.filter(mask).dictionary_encode()
    return pc.replace_with_mask(values, mask, make(distinct.dictionary).take(distinct.indices))


def find(names: Iterable[str], wanted: str) -> str | None:
    """The name as it is spelled among `names`. Case does not count, as in SQL."""
    return next((name for name in names if name.lower() == wanted.lower()), None)


def require(names: Iterable[str], wanted: str) -> str:
    names = list(names)
    if (found := find(names, wanted)) is None:
        visible = (name for name in names if not name.startswith("_levada"))
        raise Failure(f"there is no column `{wanted}`; {suggest(wanted, visible)}")
    return found


def put(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Replaces the column of that name, or adds it."""
    if (found := find(rows.column_names, name)) is None:
        return rows.append_column(name, values)
    return rows.set_column(rows.column_names.index(found), found, values)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Numbers the repeats: a, A becomes a, A_2."""
    names = [
        name.replace("\0", "\N{REPLACEMENT CHARACTER}") for name in names
    ]  # a NUL ends a name in Arrow's C interface
    given, taken = {name.lower() for name in names}, dict[str, str]()
    for name in names:
        unique, number = name, 1
        while unique.lower() in taken or (number > 1 and unique.lower() in given):
            number += 1
            unique = f"{name}_{number}"
        taken[unique.lower()] = unique
    return list(taken.values())
