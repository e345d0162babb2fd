from contextlib import closing
from pathlib import Path

import duckdb
from pydantic import Field

from levada.connectors.duckdb.connection import connect, is_database
from levada.connectors.duckdb.lookup import DuckFinder, find_table
from levada.connectors.duckdb.reading import load
from levada.connectors.keyed import Finder, Keyed, Question
from levada.formats.reader import ReaderOptions
from levada.kit.fields import Location
from levada.kit.job import Job


class DuckDb(Keyed, ReaderOptions):
    """Local data: a DuckDB database, a Delta table, or files, which are read as the `files` source reads them."""

    example = "duckdb: {path: reference/companies.csv}"
    shorthand = "path"
    needs_table = False

    path: Location = Field(description="A database, a Delta table, a file, a folder or a glob.")
    concurrency: int = Field(1, ge=1, le=64, description="The most queries at once. Each uses all cores.")
    batch_size: int = Field(1_000_000, ge=1, description="The most keys in one query.")

    def database(self, job: Job, file: Path | None) -> duckdb.DuckDBPyConnection:
        """The run's connection to the file, or to an empty database."""
        return job.resources.shared((DuckDb, self.name, file), lambda: closing(connect(file, job.memory // 4)))

    def finder(self, job: Job, question: Question) -> Finder:
        if is_database(path := self.path.resolve(job)):
            database = self.database(job, path)
            table, numbered = find_table(database, question.table)
        else:
            database, question = self.database(job, None), question._replace(table=question.table or self.path.text)
            table, numbered = load(database, self.path, self, question, job), True
        return DuckFinder(database, table, numbered, question, str(path))
