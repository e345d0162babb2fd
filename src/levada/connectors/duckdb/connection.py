"""A DuckDB database of a resource's own, apart from the one in which steps run their SQL."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from levada.base import sql
from levada.base.errors import Failure
from levada.calls.line import Again


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"


def connect(file: Path | None, memory: int) -> duckdb.DuckDBPyConnection:
    """A file is opened for reading only. Without one, the database is empty and in memory."""
    spill = sql.literal(str(Path(tempfile.gettempdir(), f"levada-{os.urandom(8).hex()}")))
    with explained():
        # Connections to one file share a database, and must be opened alike.
        database = duckdb.connect(
            file or ":memory:", read_only=bool(file), config={"autoinstall_known_extensions": False}
        )
        database.execute(f"set global TimeZone = 'UTC'; set global memory_limit = '{memory}B'")
        database.execute(f"set global temp_directory = {spill}")
    return database


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if "Could not set lock" in str(error):
            raise Again("another process is writing to the database") from None
        raise Failure(sql.explain(error)) from None
