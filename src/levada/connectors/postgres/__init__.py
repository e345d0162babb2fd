from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from pydantic import Field

from levada.connectors.keyed import Finder, Keyed, Question, password_in
from levada.kit.fields import Secret
from levada.kit.job import Job
from levada.kit.options import Mistake

if TYPE_CHECKING:
    from levada.connectors.postgres.connection import Pool


class Postgres(Keyed):
    """A PostgreSQL database. It needs `levada[postgres]`.

    What is not given here is taken from the `PG*` variables and `~/.pgpass`, as `psql` does.
    """

    example = 'postgres: {url: "postgresql://reader@db.example.com/crm", password: "${CRM_PASSWORD}"}'
    shorthand = "url"

    url: Secret | None = Field(None, description="A URL or a connection string. The next five options override it.")
    host: str | None = Field(None, description="The server's name or address.")
    port: int | None = Field(None, description="Default: 5432.")
    database: str | None = Field(None, description="The database's name.")
    user: str | None = Field(None, description="Who logs in.")
    password: Secret | None = Field(None, description="As it is, with no URL escapes.")
    concurrency: int = Field(4, ge=1, le=1000, description="The most connections, over all steps.")
    batch_size: int = Field(10_000, ge=1, description="The most keys in one query.")

    def mistakes(self) -> Iterator[Mistake]:
        password_in(self._url())
        if not (self.url or self.host or self.database):
            yield Mistake("give `url`, or `host` and `database`")

    def credential(self) -> str:
        return self.password.get_secret_value() if self.password else password_in(self._url())

    def pool(self, job: Job) -> "Pool":
        """The run's connections."""
        self.require_driver("psycopg")
        from levada.connectors.postgres.connection import Pool

        password = self.password.get_secret_value() if self.password else None
        given = {"host": self.host, "port": self.port, "dbname": self.database, "user": self.user, "password": password}
        return job.resources.shared((Pool, self.name), lambda: closing(Pool(self._url(), self.timeout, **given)))

    def finder(self, job: Job, question: Question) -> Finder:
        pool = self.pool(job)
        from levada.connectors.postgres.lookup import PostgresFinder

        return PostgresFinder(pool, question)

    def _url(self) -> str:
        return self.url.get_secret_value() if self.url else ""
