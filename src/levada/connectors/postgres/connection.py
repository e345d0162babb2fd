"""A pool of connections to PostgreSQL, and what its errors mean for a run."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from levada.base.errors import Failure
from levada.calls.line import Again

Connection = psycopg.Connection[Any]

# Values travel as text, so their spelling must not depend on the server's settings.
_SETTINGS = """set TimeZone = 'UTC'; set DateStyle = 'ISO, YMD'; set IntervalStyle = 'iso_8601';
    set extra_float_digits = 3; set bytea_output = 'hex'; set jit = off"""
# By SQLSTATE: connections, rollbacks, resources, locks, and shutdowns and timeouts.
_PASSING = ("08", "40", "53", "55P03", "57")
# libpq gives no SQLSTATE for a refused login.
_REFUSALS = ("authentication failed", "no password supplied", "does not exist", "pg_hba.conf", "permission denied")


class Pool:
    """Opens as many connections as are used at once."""

    def __init__(self, url: str, timeout: float, **given: Any) -> None:
        try:
            stated = conninfo_to_dict(url, **given)
        except psycopg.Error:  # its message quotes the URL, password and all
            raise Failure("`url` should look like postgresql://user:password@host:5432/database") from None
        patience = max(math.ceil(timeout), 2)
        # The server enforces the timeout. These notice a server that has vanished without a word.
        defaults = {"connect_timeout": patience, "keepalives_idle": patience, "tcp_user_timeout": patience * 2000}
        self._options: dict[str, Any] = {"application_name": "levada", "keepalives_interval": 2, **defaults, **stated}
        self._options["client_encoding"] = "UTF8"
        self._settings = f"{_SETTINGS}; set statement_timeout = {math.ceil(timeout * 1000)}"
        self._idle = deque[Connection]()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """In autocommit mode. Statements take their values as $1, $2, ..., so a name may hold a `%`."""
        connection = None
        try:
            connection = self._take()
            yield connection
        except psycopg.Error as error:
            raise _explained(error) from None
        finally:
            if connection and connection.closed:
                self.close()  # what ended one has most likely ended the others
            elif connection:
                self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        # Prepared statements would not survive a pooler such as PgBouncer.
        connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
        )
        connection.execute(self._settings)
        return connection


def _explained(error: psycopg.Error) -> Exception:
    message = error.diag.message_primary or str(error).strip().partition("\n")[0]
    if error.sqlstate:
        passing = error.sqlstate.startswith(_PASSING)
    else:
        passing = isinstance(error, psycopg.OperationalError) and not any(words in message for words in _REFUSALS)
    if error.sqlstate == "57014":
        message += "; index the matched columns, or raise `timeout`"
    return Again(message, sign="fault" if error.sqlstate else "unreachable") if passing else Failure(message)
