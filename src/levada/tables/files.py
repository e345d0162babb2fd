"""Parquet data files, written in parallel and in bounded memory, with the statistics that Delta readers prune by."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from levada.base.arrays import content, where, whole
from levada.base.threads import in_parallel
from levada.kit.rows import Errors
from levada.types.convert import to_text

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
WRITTEN = "_levada_written"
"""When each row first reached the table, in milliseconds. A file of rewritten rows keeps this in its footer."""
_FILE_BYTES = 128 << 20  # in memory; a file is a few times smaller
_LONGEST_BOUND, _LONGEST_NAME = 64, 255

Partition = tuple[str | None, ...]
"""A partition's values, as Delta spells them."""


class DataFile(NamedTuple):
    path: str
    """Within the table's folder."""
    size: int
    partition: Partition
    modified: int
    stats: str = ""
    low: Mapping[str, Any] = {}
    high: Mapping[str, Any] = {}


def spell(values: pa.Array) -> pa.Array:
    """Partition values as text."""
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us")).cast(pa.string())
    return to_text(values)


def folder_of(columns: Sequence[str], partition: Partition) -> str:
    pairs = zip(columns, partition, strict=True)
    return "".join(f"{quote(name, safe='')}={NULL_FOLDER if v is None else quote(v, safe='')}/" for name, v in pairs)


def unfit_for_folder(text: pa.Array, column: str) -> Iterator[Errors]:
    sizes = pc.binary_length(text)
    if (empty := where(pc.equal(sizes, 0))) is not None:
        yield Errors(empty, f"an empty `{column}` would become a null partition; derive it with nullif({column}, '')")
    room = _LONGEST_NAME - len(quote(column, safe="") + "=")
    if pc.any(pc.greater(sizes, room // 3)).as_py():
        escaped = pc.replace_substring_regex(text.cast(pa.binary()), r"[^-\w.~]", "%00")
        if (long := where(pc.greater(pc.binary_length(escaped), room))) is not None:
            yield Errors(long, f"`{column}` is too long for the name of a partition's folder")


def by_partition(
    chunks: Iterable[pa.Table], columns: Sequence[str], memory: int
) -> Iterator[tuple[Partition, pa.Table]]:
    """A file's worth of rows at a time, without the partition columns. A partition's rows keep their order."""
    waiting: dict[Partition, list[pa.Table]] = {}
    sizes: dict[Partition, int] = {}
    held = 0
    for size, slices in in_parallel(lambda rows: (rows.get_total_buffer_size(), split(rows, columns)), chunks):
        held += size
        total = sum(rows.num_rows for rows in slices.values())
        for partition, rows in slices.items():
            waiting.setdefault(partition, []).append(rows)
            sizes[partition] = sizes.get(partition, 0) + size * rows.num_rows // total
        # Slices share their chunk's memory, so it is free only when all partitions are written.
        full = list(waiting) if held > memory else [p for p in slices if sizes[p] > _FILE_BYTES]
        for partition in full:
            del sizes[partition]
            yield partition, pa.concat_tables(waiting.pop(partition))
        held = held if waiting else 0
    while waiting:
        partition, tables = waiting.popitem()
        yield partition, pa.concat_tables(tables)


def split(rows: pa.Table, columns: Sequence[str]) -> dict[Partition, pa.Table]:
    if not columns or not rows.num_rows:
        return {(): rows} if rows.num_rows else {}
    codes = _codes(rows[columns[0]])
    for name in columns[1:]:
        codes = _codes(pc.add(pc.multiply(codes, rows.num_rows), _codes(rows[name])))
    order = pc.sort_indices(codes)
    ends = pc.run_end_encode(codes.take(order)).run_ends.to_pylist()
    starts = [0, *ends[:-1]]
    firsts = order.take(starts)
    partitions = zip(*(spell(whole(rows[name].take(firsts))).to_pylist() for name in columns), strict=True)
    body = rows.drop_columns(list(columns))
    body = body.take(order) if len(ends) > 1 else body
    return {partition: body[start:end] for partition, start, end in zip(partitions, starts, ends, strict=True)}


def _codes(values: pa.Array) -> pa.Array:
    """A small number for each distinct value."""
    return whole(values).dictionary_encode(null_encoding="encode").indices.cast(pa.int64())


def write_files(
    folder: Path, prefix: str, chunks: Iterable[pa.Table], columns: Sequence[str], memory: int
) -> Iterator[DataFile]:
    def write(job: tuple[int, tuple[Partition, pa.Table]]) -> DataFile:
        number, (partition, rows) = job
        return write_file(folder, f"{prefix}-{number:05}", rows, columns, partition)

    return in_parallel(write, zip(count(), by_partition(chunks, columns, memory)))


def write_file(folder: Path, stem: str, rows: pa.Table, columns: Sequence[str], partition: Partition) -> DataFile:
    name = f"{folder_of(columns, partition)}{stem}.parquet"
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    footers: list[pq.FileMetaData] = []
    written, runs = time.time_ns() // 10**6, None
    if WRITTEN in rows.column_names:
        runs, rows = pc.run_end_encode(whole(rows[WRITTEN])), rows.drop_columns(WRITTEN)
        written = pc.max(runs.values).as_py()
    encoding = {"use_dictionary": _repetitive(rows), "compression": _codecs(rows)}
    options = {**encoding, "store_schema": False, "metadata_collector": footers}
    with pa.OSFile(bytes(path), "wb") as file, pq.ParquetWriter(file, rows.schema, **options) as writer:
        writer.write_table(rows)
        if runs is not None:
            writer.add_key_value_metadata({WRITTEN: json.dumps([runs.run_ends.to_pylist(), runs.values.to_pylist()])})
    return DataFile(name, path.stat().st_size, partition, written, _stats(footers[0], rows.schema))


def times_written(file: DataFile, footer: pq.FileMetaData) -> pa.Array:
    ends, times = json.loads((footer.metadata or {}).get(WRITTEN.encode(), f"[[{footer.num_rows}], [{file.modified}]]"))
    return pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(ends, times)) if footer.num_rows else pa.arange(0, 0)


def _repetitive(rows: pa.Table) -> list[str] | bool:
    """The columns worth a dictionary. Building one for the others and giving it up is a third of a write's time."""
    sample = rows[:2048]
    if sample.num_rows < 2048 or any(pa.types.is_nested(kind) for kind in rows.schema.types):
        return True
    return [name for name in sample.column_names if pc.count_distinct(sample[name]).as_py() < 1500]


def _codecs(rows: pa.Table) -> dict[str, str] | str:
    """No compression for text that would not shrink, such as hashes: trying takes longer than all else in a write."""
    if rows.num_rows < 2048 or any(pa.types.is_nested(kind) for kind in rows.schema.types):
        return "snappy"

    def shrinks(values: pa.ChunkedArray) -> bool:
        sample = content(pa.concat_arrays(values[:256].chunks)) if values.type == pa.string() else b""
        return len(sample) < 4096 or len(pa.compress(sample, "snappy")) < 0.9 * len(sample)

    return {name: "snappy" if shrinks(rows[name]) else "none" for name in rows.column_names}


def _stats(footer: pq.FileMetaData, schema: pa.Schema) -> str:
    stats: dict[str, Any] = {"numRecords": footer.num_rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
    flat = {field.name for field in list(schema)[:32] if not pa.types.is_nested(field.type)}  # Delta's default reach
    for index in range(footer.num_columns):
        column = footer.schema.column(index)
        if column.name != column.path or column.name not in flat:
            continue
        parts = [group.column(index).statistics for group in groups]
        if all(part and part.has_null_count for part in parts):
            stats["nullCount"][column.name] = sum(part.null_count for part in parts)
        if all(part and part.has_min_max for part in parts) and (bounds := _bounds(parts)):
            stats["minValues"][column.name], stats["maxValues"][column.name] = bounds
    return json.dumps(stats)


def _bounds(parts: list[pq.Statistics]) -> tuple[Any, Any] | None:
    """Left out where JSON cannot say them exactly, and for floats, whose NaN they would hide."""
    try:
        low, high = min(part.min for part in parts), max(part.max for part in parts)
        if isinstance(low, datetime):  # in milliseconds, rounded outwards
            moments = (low, high + timedelta(microseconds=999))
            low, high = (moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z" for moment in moments)
    except (OverflowError, ValueError):
        return None
    if isinstance(low, date):
        return low.isoformat(), high.isoformat()
    if type(low) is int or (isinstance(low, str) and max(len(low), len(high)) <= _LONGEST_BOUND):
        return low, high
    return None
