from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from levada.base.errors import Unreadable
from levada.base.sql import CHUNK_ROWS
from levada.formats.input import BLOCK, Input, Tasks, typed_piece
from levada.types.merge import conform
from levada.types.names import text_instead


def read(source: Input) -> Tasks:
    with source.seekable() as file:
        parquet = pq.ParquetFile(
            file, coerce_int96_timestamp_unit=_int96_unit(file), pre_buffer=False, buffer_size=BLOCK
        )
        yield from (partial(typed_piece, rows) for rows in _chunks(parquet))


def _chunks(parquet: pq.ParquetFile) -> Iterator[pa.Table]:
    if not parquet.metadata.num_rows:
        yield parquet.schema_arrow.empty_table()
        return
    # The footer gives only encoded sizes, and a dictionary can hide a thousandfold.
    sample = next(parquet.iter_batches(128))
    for batch in parquet.iter_batches(max(1, min(CHUNK_ROWS, len(sample) * BLOCK // max(sample.nbytes, 1)))):
        yield pa.Table.from_batches([batch])


def _int96_unit(file: pa.NativeFile) -> str:
    """Spark's old timestamps wrap around past 2262 as nanoseconds, and lose digits as microseconds."""
    coarse = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
    if not (paths := [column.path for column in coarse.schema if column.physical_type == "INT96"]):
        return "us"
    fine, cut, wraps = pq.ParquetFile(file), False, False
    for pair in zip(coarse.iter_batches(columns=paths), fine.iter_batches(columns=paths), strict=True):
        for micros, nanos in zip(*(_leaves(batch.to_struct_array()) for batch in pair), strict=True):
            cut = cut or pc.any(pc.not_equal(pc.multiply(micros, 1000), nanos)).as_py()
            wraps = wraps or pc.any(pc.greater(pc.abs(micros), 2**63 // 1000)).as_py()
    if cut and wraps:
        raise Unreadable("no timestamp type holds both the nanoseconds and the distant years in this file")
    return "ns" if cut else "us"


def _leaves(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_nested(values.type):
        for child in values.flatten() if pa.types.is_struct(values.type) else [values.values]:
            yield from _leaves(child)
    elif pa.types.is_timestamp(values.type):
        yield values.cast(pa.int64())


def write(out: IO[bytes], chunks: Iterable[pa.Table], schema: pa.Schema, format: str) -> None:
    schema = pa.schema(text_instead(pa.struct(schema), pa.types.is_interval))
    with pq.ParquetWriter(out, schema) as writer:
        for rows in chunks:
            writer.write_table(conform(rows, schema)[0])


def reread(stream: IO[bytes], format: str) -> Iterator[pa.Table]:
    return _chunks(pq.ParquetFile(stream))
