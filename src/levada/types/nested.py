"""Changes or removes a field within structs, maps, lists and JSON, and leaves all else as it is."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import blank, either, where
from levada.types import json
from levada.types.convert import Converted, convert
from levada.types.merge import common_type
from levada.types.names import JSON, TEXT


class Rewrite:
    """Without `change`, the field is removed. A list on the way stands for each of its elements."""

    def __init__(self, change: Callable[[pa.Array], Converted] | None) -> None:
        self._change = change
        self.found = False
        """Whether the field was there."""

    def at(self, path: Sequence[str], values: pa.Array) -> Converted:
        kind = values.type
        if is_.is_list(kind):
            elements, lost = self.at(path, values.flatten())
            lists = pa.ListArray.from_arrays(json.offsets_of(values), elements, mask=values.is_null())
            return Converted(lists, lost and json.owners(lists, lost))
        if not path:
            assert self._change
            self.found = True
            return self._change(values)
        if is_.is_struct(kind):
            return self._struct(path, values)
        if is_.is_map(kind):
            return self._map(path, values)
        if kind == JSON:
            return self._json(path, values)
        if kind == TEXT:
            broken = where(pc.invert(sql.column("json_valid(v)", values)))
            result, lost = self._json(path, json.as_json(blank(values, broken)))
            return Converted(result.storage, either(broken, lost))
        return Converted(values, None)

    def _struct(self, path: Sequence[str], values: pa.Array) -> Converted:
        fields, lost = dict(zip(values.type.names, values.flatten(), strict=True)), None
        for name, *rest in ways(path, list(fields)):
            if self._removes(rest):
                self.found = True
                del fields[name]
            else:
                fields[name], more = self.at(rest, fields[name])
                lost = either(lost, more)
        if not fields:
            return Converted(pa.nulls(len(values)), None)
        return Converted(pa.StructArray.from_arrays(fields.values(), list(fields), mask=values.is_null()), lost)

    def _map(self, path: Sequence[str], values: pa.Array) -> Converted:
        lost = None
        for key, *rest in _splits(path):
            values, more = self._entry(key, rest, values)
            lost = either(lost, more)
        return Converted(values, lost)

    def _entry(self, key: str, path: Sequence[str], values: pa.Array) -> Converted:
        lists = values.cast(pa.list_(values.type.field(0).type))
        (keys, items), offsets, lost = lists.flatten().flatten(), json.offsets_of(lists), None
        if (chosen := where(pc.equal(pc.utf8_lower(keys.cast(TEXT)), key.lower()))) is None:
            return Converted(values, None)
        if self._removes(path):
            self.found, kept = True, pc.invert(chosen)
            counts = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(kept.cast(pa.int32()))])
            keys, items, offsets = keys.filter(kept), items.filter(kept), counts.take(offsets)
        else:
            changed, lost = self.at(path, blank(items, pc.invert(chosen)))
            kind = JSON if items.type == JSON else common_type(items.type, changed.type)
            both = pa.concat_arrays([convert(items, kind).values, convert(changed, kind).values])
            items = both.take(pc.add(pa.arange(0, len(keys)), pc.if_else(chosen, len(keys), 0)))
        maps = pa.MapArray.from_arrays(offsets, keys, items, mask=values.is_null())
        return Converted(maps, lost and json.owners(lists, lost))

    def _json(self, path: Sequence[str], values: pa.Array) -> Converted:
        text, lost = values.storage, None
        if (arrays := where(pc.match_substring_regex(text, r"^\s*\["))) is not None:
            lists, lost = self.at(path, json.arrays(json.as_json(blank(text, pc.invert(arrays)))))
            text = pc.if_else(arrays, _joined("[]", lists, _literals(lists.flatten())), text)
        if (objects := where(pc.match_substring_regex(text, r"^\s*\{"))) is not None:
            maps, more = self._map(path, json.entries(values))
            lists = maps.cast(pa.list_(maps.type.field(0).type))
            keys, items = lists.flatten().flatten()
            pairs = pc.binary_join_element_wise(json.encode_values(keys), _literals(items), ":")
            text, lost = pc.if_else(objects, _joined("{}", lists, pairs), text), either(lost, more)
        # A string may itself hold JSON, as a database's JSON column does in a change event.
        if (quoted := where(pc.match_substring_regex(text, r'^\s*"\s*[{\[]'))) is not None:
            inner, more = self.at(path, json.unquote(json.as_json(blank(text, pc.invert(quoted)))))
            text, lost = pc.if_else(quoted, json.encode_values(inner), text), either(lost, more)
        return Converted(json.as_json(text), lost)

    def _removes(self, path: Sequence[str]) -> bool:
        return self._change is None and not path


def ways(path: Sequence[str], names: Sequence[str]) -> list[list[str]]:
    """The path from each of the names with which it may start."""
    return [[name, *rest] for first, *rest in _splits(path) for name in names if name.lower() == first.lower()]


def _splits(path: Sequence[str]) -> list[list[str]]:
    """A name may have dots of its own."""
    return [[".".join(path[:count]), *path[count:]] for count in range(len(path), 0, -1)]


def _literals(values: pa.Array) -> pa.Array:
    return convert(values, JSON).values.storage.fill_null("null")


def _joined(brackets: str, lists: pa.Array, parts: pa.Array) -> pa.Array:
    inside = pc.binary_join(pa.ListArray.from_arrays(json.offsets_of(lists), parts, mask=lists.is_null()), ",")
    return pc.binary_join_element_wise(brackets[0], inside, brackets[1], "")
