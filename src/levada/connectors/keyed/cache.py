"""Answers for later runs. Each is stored as an Arrow record of its own, which keeps every type exactly."""

import pyarrow as pa

from levada.calls.answers import Answers, digest
from levada.connectors.keyed.many import ERROR, ID
from levada.types import json

_FORMAT = 1


class Cache:
    def __init__(self, store: Answers, *label: object) -> None:
        """`label` is all that decides an answer, besides its key."""
        self._store, self._label = store, repr((_FORMAT, *label))

    def get(self, ids: pa.Array, schema: pa.Schema) -> pa.Table:
        stored = self._store.get(self._digests(ids)).values()
        rows = (pa.ipc.read_record_batch(pa.py_buffer(content), schema) for content in stored)
        return pa.Table.from_batches(rows, schema).combine_chunks()

    def put(self, answers: pa.Table) -> None:
        for rows in answers.filter(answers[ERROR].is_null()).to_batches():
            contents = (rows.slice(n, 1).serialize().to_pybytes() for n in range(rows.num_rows))
            self._store.put(list(zip(self._digests(rows[ID]), contents, strict=True)))

    def _digests(self, ids: pa.Array) -> list[bytes]:
        return [digest(self._label + text) for text in json.encode_values(ids).to_pylist()]
