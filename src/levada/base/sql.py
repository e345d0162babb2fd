"""The process's one DuckDB database, and the quoting that all generated SQL goes through."""

import atexit
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import duckdb.func
import duckdb.sqltypes
import pyarrow as pa

CHUNK_ROWS = 131_072
Params = Mapping[str, Any] | None


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir(), f"levada-{os.urandom(8).hex()}")
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill),
        }
    )
    # Without the second setting, 1 / 0 is infinity.
    database.execute("set global TimeZone = 'UTC'; set global ieee_floating_point_ops = false")
    atexit.register(database.close)
    return database


@contextmanager
def session(**tables: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection of its own, which sees Arrow data under the given names."""
    with _database().cursor() as connection:
        for alias, table in tables.items():
            connection.register(alias, table)
        yield connection


def define(function: str, parameters: str, body: str, compute: Callable[[str], str | None]) -> None:
    """Gives all sessions a macro, whose body may call `compute`, from text to text, as `_<function>`."""
    text, database = duckdb.sqltypes.VARCHAR, _database()
    # Not an Arrow function: after one failure TRY goes row by row, and each call would then cost a table.
    database.create_function(
        f"_{function}",
        lambda value: None if value is None else compute(value),
        [text],
        text,
        null_handling=duckdb.func.FunctionNullHandling.SPECIAL,
    )
    database.execute(f"create macro {function}({parameters}) as {body}")


def refusal(message: str) -> str:
    """An expression that fails with the message, which is SQL too. TRY catches it, as it does not `error()`."""
    return f"('<levada>' || {message} || '</levada>')::boolean::varchar"


def query(statement: str, params: Params = None, /, **tables: Any) -> pa.Table:
    with session(**tables) as connection:
        result = connection.sql(statement, params=params)
        return _keep_json(result.to_arrow_table(), result.types)


def column(expression: str, values: pa.Array, params: Params = None) -> pa.Array:
    """An expression over `v`, for each of the values."""
    return query(f"select {expression} from t", params, t=pa.table({"v": values}))[0].combine_chunks()


def stream(connection: duckdb.DuckDBPyConnection, statement: str, params: Params = None) -> Iterator[pa.Table]:
    """A result in chunks. There is always one, so an empty result keeps its columns."""
    result = connection.sql(statement, params=params)
    kinds, reader, empty = result.types, result.to_arrow_reader(CHUNK_ROWS), True
    for batch in reader:
        empty = False
        yield _keep_json(pa.Table.from_batches([batch]), kinds)
    if empty:
        yield _keep_json(reader.schema.empty_table(), kinds)


def _keep_json(table: pa.Table, kinds: list[Any]) -> pa.Table:
    """DuckDB exports JSON as plain text; marking it keeps it JSON for later steps and sinks."""
    for index, kind in enumerate(kinds):
        if "JSON" in str(kind):
            field = _json_field(table.field(index), kind)
            table = table.set_column(index, field, table[index].cast(field.type))
    return table


def _json_field(field: pa.Field, kind: Any) -> pa.Field:
    if str(kind) == "JSON":
        return field.with_type(pa.json_())
    if kind.id == "list":
        return field.with_type(pa.list_(_json_field(field.type.value_field, kind.children[0][1])))
    if kind.id == "struct":
        return field.with_type(pa.struct(map(_json_field, field.type, (child for _, child in kind.children))))
    return field


@cache
def default_memory() -> int:
    """Most of the machine's memory, or of the container's, as DuckDB finds it."""
    with session() as connection:
        return int(connection.execute("select parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])


def limit_memory(size: int) -> None:
    default_memory()  # read before it is changed
    with session() as connection:
        connection.execute(f"set global memory_limit = '{size}B'")


def explain(error: Exception) -> str:
    """DuckDB's message without its category and its excerpt of generated SQL."""
    if refused := re.search("(?s)<levada>(.*?)</levada>", str(error)):
        return refused[1]
    message = re.split(r"\n+LINE \d+:|\. Use TRY\(", str(error))[0]
    return " ".join(re.sub(r"^[\w ]+ Error: ", "", message).split())


class Scan:
    """Chunks as a table that a query can read more than once, without their being in memory together."""

    def __init__(self, schema: pa.Schema, chunks: Callable[[], Iterable[pa.Table]]) -> None:
        self._schema, self._chunks = schema, chunks

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        def batches() -> Iterator[pa.RecordBatch]:
            for chunk in self._chunks():
                yield from chunk.to_batches()

        return pa.RecordBatchReader.from_batches(self._schema, batches()).__arrow_c_stream__()
