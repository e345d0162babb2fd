from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import pyarrow as pa
from pyarrow import orc

from levada.base.sql import CHUNK_ROWS
from levada.formats.input import Input, Tasks, typed_piece
from levada.types.merge import conform
from levada.types.names import JSON, NULL, is_moment, text_instead


def read(source: Input) -> Tasks:
    with source.seekable() as file:
        yield from (partial(typed_piece, rows) for rows in reread(file, "orc"))


def write(out: IO[bytes], chunks: Iterable[pa.Table], schema: pa.Schema, format: str) -> None:
    schema = pa.schema(text_instead(pa.struct(schema), _is_missing))
    with orc.ORCWriter(out, compression="snappy") as writer:
        writer.write(schema.empty_table())
        for rows in chunks:
            writer.write(conform(rows, schema)[0])


def _is_missing(kind: pa.DataType) -> bool:
    is_span = pa.types.is_temporal(kind) and not is_moment(kind)
    return is_span or kind in (NULL, JSON) or pa.types.is_unsigned_integer(kind)


def reread(stream: IO[bytes], format: str) -> Iterator[pa.Table]:
    file = orc.ORCFile(stream)
    if not file.nstripes:
        yield file.schema.empty_table()
    for stripe in map(file.read_stripe, range(file.nstripes)):
        for start in range(0, stripe.num_rows, CHUNK_ROWS):
            yield pa.Table.from_batches([stripe.slice(start, CHUNK_ROWS)])
