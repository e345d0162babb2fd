import hashlib
from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base import sql
from levada.base.arrays import either, find, put, require, where, whole
from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step
from levada.kit.fields import Secret
from levada.kit.options import Mistake
from levada.kit.rows import Chunks, Errors, Spool
from levada.types import json
from levada.types.canonical import spelled
from levada.types.convert import Converted, convert
from levada.types.names import JSON, NULL, TEXT, TIMESTAMPTZ, is_moment, is_number
from levada.types.nested import Rewrite, ways

Method = Literal["hash", "sha256", "start_of_year", "delete", "mask"]

_DIGESTS = ("hash", "sha256")
_BLOCK = 64  # of SHA-256, in bytes
_MARKS = [changes.PLACEHOLDER, b64encode(changes.PLACEHOLDER.encode()).decode()]
_TWINS = {"after": "before", "before": "after", "data": "old"}
"""Where a change event that has not been through `cdc` holds a second copy of its row."""


class Anonymize(Step):
    """Replaces or removes personal data. Null stays null.

    `hash` is HMAC-SHA-256 with `key`, and `sha256` the plain digest, both in hex. `mask` turns characters into `*`,
    but for the last four of a text of nine or more. `start_of_year` gives 1 January. `delete` removes the column.

    A row that is set aside before this step, or by it, keeps its origin and none of its values.
    """

    example = 'anonymize: {key: "${PII_KEY}", columns: {email: hash, born: start_of_year, address.street: delete}}'
    anonymizes = True

    columns: dict[str, Method] = Field(
        min_length=1, description="A method for each column, or for a dotted path into structs, lists, maps and JSON."
    )
    key: Secret | None = Field(None, description="The secret for `hash`. With another key, all hashes change.")

    def mistakes(self) -> Iterator[Mistake]:
        if "hash" in self.columns.values() and not (self.key and self.key.get_secret_value()):
            yield Mistake('`hash` needs a secret `key`, such as "${PII_KEY}"; `sha256` needs none', "columns")

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        for name, method in self.columns.items():
            if method not in _DIGESTS and scope.feeds_key(name):
                raise Failure(f"`{name}` is the sink's key, and `{method}` would merge different rows; use `hash`")
        # A misspelled path would let values through, so nothing goes on until each has been met, now or before.
        met, suspect, waiting = set(scope.recall() or ()), set[str](), list[Spool]()
        for rows, found, missed in in_parallel(partial(self._anonymized, scope), chunks):
            met, suspect = met | found, suspect | missed
            waiting.append(Spool(scope.batch.scratch, [rows]))
            while waiting and suspect <= met:
                yield from waiting.pop(0).drain()
        if unknown := sorted(suspect - met):
            raise Failure(f"no row has the field `{unknown[0]}`; check its spelling")
        scope.remember(sorted(met))

    def _anonymized(self, scope: Scope, rows: pa.Table) -> tuple[pa.Table, set[str], set[str]]:
        """The rows, the paths that they have, and those that they lack although the column holds something."""
        found, missed = set[str](), set[str]()
        for name, method in self.columns.items():
            parts = name.split(".")
            if (second := find(rows.column_names, f"{name}_2")) and not find(self.columns, second):
                fix = "give it a method too, or `rename` it first if it is not personal"
                raise Failure(f"`{second}` may be a second `{name}`, as a repeated header is read; {fix}")
            if not ways(parts, rows.column_names):
                rows = changes.with_columns(rows, parts[:1])
                require(rows.column_names, parts[0])
            for column, *path in [way for twin in _twins(parts) for way in ways(twin, rows.column_names)]:
                values = whole(rows[column])
                if not path and method == "delete":
                    rows = rows.drop_columns(column)
                    continue
                rewrite = Rewrite(None if method == "delete" else partial(self._change, name, scope))
                result, lost = rewrite.at(path, values)
                if rewrite.found:
                    found.add(name)
                elif _holds_rows(rows, values):
                    missed.add(name)
                reason = f"`{name}` is not a date" if method == "start_of_year" else f"`{column}` is not JSON"
                rows = scope.check(rows, None if lost is None else Errors(lost, reason), put(rows, column, result))
        return rows, found, missed

    def _change(self, name: str, scope: Scope, values: pa.Array) -> Converted:
        if self.columns[name] == "start_of_year":
            return _start_of_year(name, values, scope)
        if self.columns[name] != "mask" and values.type == pa.binary():
            return Converted(self._digest(name, values), None)
        text = sql.column("hex(v)", values) if values.type == pa.binary() else spelled(values)
        result = sql.column(_MASK, text) if self.columns[name] == "mask" else self._digest(name, text)
        # Before `cdc`, the mark of an unchanged value is still in the value's place.
        marks = either(*(where(pc.equal(text, mark)) for mark in _MARKS))
        return Converted(result if marks is None else pc.if_else(marks, text, result), None)

    def _digest(self, name: str, values: pa.Array) -> pa.Array:
        if self.columns[name] == "sha256":
            return sql.column("sha256(v)", values)
        assert self.key
        key = self.key.get_secret_value().encode()
        key = (hashlib.sha256(key).digest() if len(key) > _BLOCK else key).ljust(_BLOCK, b"\0")
        pads = {"inner": bytes(byte ^ 0x36 for byte in key), "outer": bytes(byte ^ 0x5C for byte in key)}
        return sql.column("sha256($outer || unhex(sha256($inner || v)))", values.cast(pa.binary()), pads)

    def writes(self) -> list[str]:
        return [part for name in self.columns for part in (name, name.partition(".")[0])]

    def follow(self, column: str) -> Followed | None:
        if (name := find(self.columns, column)) and self.columns[name] in _DIGESTS:
            return Followed(column, lambda values, scope: self._change(name, scope, values).values)
        return super().follow(column)


_MASK = "if(length(v) > 8, repeat('*', length(v) - 4) || v[-4:], repeat('*', length(v)))"


def _twins(path: list[str]) -> list[list[str]]:
    """The path, and then the same for the other copy in a change event."""
    place = int(path[0].lower() == "payload")
    if len(path) > place + 1 and (twin := _TWINS.get(path[place].lower())):
        return [path, [*path[:place], twin, *path[place + 1 :]]]
    return [path]


def _holds_rows(rows: pa.Table, values: pa.Array) -> bool:
    """Deletes do not count, since they may bring only a key."""
    removals = changes.removals(rows)
    values = values if removals is None else values.filter(pc.invert(removals))
    return bool(values.null_count < len(values))


def _start_of_year(name: str, values: pa.Array, scope: Scope) -> Converted:
    if is_number(values.type):
        raise Failure(f"`{name}` holds numbers and not dates; give it the type `date` in `columns`")
    if values.type == NULL:
        return Converted(values, None)
    if is_moment(values.type):
        return Converted(pc.floor_temporal(values, unit="year"), None)
    text = json.unquote(values) if values.type == JSON else convert(values, TEXT).values
    moments, lost = convert(text, TIMESTAMPTZ, scope.batch.reading._replace(day_first=True))  # the same year either way
    return Converted(pc.floor_temporal(moments, unit="year").cast(pa.date32()), lost)
