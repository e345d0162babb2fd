"""Copies the columns that a lookup needs, from files or a Delta table, so that each chunk of keys finds them ready."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa

from levada.base import sql
from levada.base.errors import Failure, suggest
from levada.connectors.duckdb.connection import explained
from levada.connectors.files.source import FilesSource
from levada.connectors.keyed import Question
from levada.formats.reader import ReaderOptions
from levada.kit.batch import Batch, Scope
from levada.kit.events import Notice
from levada.kit.fields import Location
from levada.kit.job import Job
from levada.kit.rows import Chunks, visible
from levada.tables.snapshot import Snapshot
from levada.types.names import NULL, TEXT


def load(
    database: duckdb.DuckDBPyConnection, place: Location, options: ReaderOptions, question: Question, job: Job
) -> str:
    """Returns the name of the new table, which has the rows in their order."""
    path, table = place.resolve(job), f"t{os.urandom(8).hex()}"
    if path.is_dir() and not _is_delta(path) and question.table != place.text:
        path = _entry(path, question.table or "")
        place = Location("{% raw %}" + str(path) + "{% endraw %}")
    chunks = _delta(path, question) if _is_delta(path) else _files(place, options, question, job)
    with explained(), database.cursor() as connection:
        for number, rows in enumerate(chunks):
            connection.register("chunk", _typed(rows))
            connection.execute(f"insert into {table} from chunk" if number else f"create table {table} as from chunk")
    return sql.name(table)


def _typed(rows: pa.Table) -> pa.Table:
    """DuckDB would make integers of a column of nothing but nulls."""
    return rows.cast(pa.schema(field.with_type(TEXT) if field.type == NULL else field for field in rows.schema))


def _is_delta(path: Path) -> bool:
    return (path / "_delta_log").is_dir()


def _entry(folder: Path, table: str) -> Path:
    """A folder's files and folders are its tables, by their names with or without the extension."""
    entries = sorted(folder.iterdir())
    named = [e for e in entries if e.name == table] or [e for e in entries if e.name.partition(".")[0] == table]
    if len(named) != 1:
        raise Failure(f"{folder} has no one table `{table}`; {suggest(table, (entry.name for entry in entries))}")
    return named[0]


def _needed(question: Question, names: list[str]) -> list[str]:
    question = question.resolve(names)
    needed = {*question.match, *(question.columns or ()), *(name for name, _ in question.order)}
    return [name for name in names if name in needed]


def _delta(path: Path, question: Question) -> Chunks:
    snapshot = Snapshot(path)
    names = _needed(question, snapshot.schema.names)
    files = sorted(snapshot.files, key=lambda file: (file.modified, file.path))
    empty = pa.schema(map(snapshot.schema.field, names)).empty_table()
    return chain([empty], (rows for file in files for rows in snapshot.read(file, names)))


def _files(place: Location, options: ReaderOptions, question: Question, job: Job) -> Chunks:
    """A line that cannot be read fails the run, since it might have been some row's match."""
    given = {name: getattr(options, name) for name in ReaderOptions.model_fields}
    source = FilesSource.model_construct(path=place, load="full", **given)
    batch = Batch(replace(job, emit=lambda event: job.emit(event) if isinstance(event, Notice) else None))
    plan = source.plan(job, {}, patient=True)
    chunks = map(visible, source.read(plan, {}, Scope(batch, "lookup", "fail")).chunks if plan else ())
    if (first := next(chunks, None)) is None:
        raise Failure(f"`{place.render(job)}` holds no rows to look up")
    if batch.partial:
        raise Failure(f"a file of `{place.render(job)}` is still being written; run again when it is whole")
    names = _needed(question, first.column_names)
    return (rows.select(names) for rows in chain([first], chunks))
