"""Who was erased from a table, kept as salted digests so that late rows can be turned away."""

import json
import os
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql, storage
from levada.base.arrays import Mask, find, require, where, whole
from levada.base.errors import Failure
from levada.kit.batch import Scope
from levada.types.canonical import spelled
from levada.types.names import TEXT

FORMAT = 1


class Forgotten:
    def __init__(self, table: Path) -> None:
        self._path = table / "_levada" / ".forgotten.json"
        record = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        if record.get("format", FORMAT) > FORMAT:
            raise Failure(f"{self._path} was written by a later Levada; upgrade to run this pipeline")
        self._salt: str = record.get("salt") or os.urandom(16).hex()
        self.digests = {tuple(names): pa.array(own, TEXT) for names, own in record.get("digests", ())}
        """By the columns that identify a person."""

    def add(self, people: pa.Table) -> None:
        if not people.num_rows:
            return
        names = tuple(name.lower() for name in people.column_names)
        known = self.digests.get(names, pa.array([], TEXT))
        self.digests[names] = pc.unique(pa.concat_arrays([known, self._digest(people, names)]))
        digests = [[names, sorted(own.to_pylist())] for names, own in self.digests.items()]
        storage.write(self._path, json.dumps({"format": FORMAT, "salt": self._salt, "digests": digests}).encode())

    def among(self, rows: pa.Table) -> Mask:
        rows = leaves(rows) if self.digests else rows
        masks = [
            pc.is_in(self._digest(rows, names), digests)
            for names, digests in self.digests.items()
            if all(find(rows.column_names, name) for name in names)
        ]
        return where(reduce(pc.or_, masks)) if masks else None

    def keep_out(self, rows: pa.Table, scope: Scope) -> pa.Table:
        return rows if (mask := self.among(rows)) is None else scope.filter(rows, pc.invert(mask))

    def _digest(self, rows: pa.Table, names: Sequence[str]) -> pa.Array:
        texts = {f"v{n}": spelled(rows[require(rows.column_names, name)]) for n, name in enumerate(names)}
        statement = f"select sha256($salt || json_array({', '.join(texts)})) from people"
        return whole(sql.query(statement, {"salt": self._salt}, people=pa.table(texts))[0])


def leaves(rows: pa.Table) -> pa.Table:
    """With the fields of structs as columns of their own, by dotted name."""
    return leaves(rows.flatten()) if any(map(pa.types.is_struct, rows.schema.types)) else rows
