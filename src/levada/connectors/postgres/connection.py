"""A pool of connections to PostgreSQL, and what its errors mean for a run."""

import math
import os
import re
import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from levada.base.errors import Failure
from levada.calls.line import Again

# Values travel as text, so their spelling must not depend on the server's settings.
_SETTINGS = """set TimeZone = 'UTC'; set DateStyle = 'ISO, YMD'; set IntervalStyle = 'iso_8601';
    set extra_float_digits = 3; set bytea_output = 'hex'; set jit = off"""
# By SQLSTATE: connections, rollbacks, resources, locks, and shutdowns and timeouts.
_PASSING = ("08", "40", "53", "55P03", "57")
# libpq gives no SQLSTATE for a refused login.
_REFUSALS = ("authentication failed", "no password supplied", "does not exist", "pg_hba.conf", "permission denied")
# A bare @ or / in a password, with which a part of it would be taken for a host or a port.
_UNESCAPED = re.compile(r"\w+://(?:[^/@]*@[^?]*@|[^@/]*:[^@]*/[^?]*@)")


class Connection(psycopg.Connection[Any]):
    """The server enforces the timeout. This hangs up on one that is too far gone to do so."""

    patience: float

    def wait(self, *arguments: Any, **options: Any) -> Any:
        (timer := threading.Timer(self.patience, self._hang_up)).start()
        try:
            return super().wait(*arguments, **options)
        finally:
            timer.cancel()

    def _hang_up(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


class Pool:
    """Opens as many connections as are used at once."""

    def __init__(self, url: str, timeout: float, **given: Any) -> None:
        stated = _parsed(url, given)
        defaults = {"application_name": "levada", "connect_timeout": max(math.ceil(timeout), 2)}
        self._options: dict[str, Any] = {**defaults, **stated, "client_encoding": "UTF8"}
        self._patience = timeout + 1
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
        connection = Connection.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
        )
        connection.patience = self._patience
        connection.execute(self._settings)
        return connection


def _parsed(url: str, given: dict[str, Any]) -> dict[str, Any]:
    with suppress(psycopg.Error):  # its message quotes the URL, password and all
        if not _UNESCAPED.match(url):
            return conninfo_to_dict(url, **given)
    raise Failure(
        "`url` should look like postgresql://user:password@host:5432/database; "
        "give a password that holds @, / or % as `password`"
    )


def _explained(error: psycopg.Error) -> Exception:
    message = error.diag.message_primary or str(error).strip().partition("\n")[0]
    if error.sqlstate:
        passing = error.sqlstate.startswith(_PASSING)
    else:
        passing = isinstance(error, psycopg.OperationalError) and not any(words in message for words in _REFUSALS)
    if error.sqlstate == "57014":
        message += "; index the matched columns, or raise `timeout`"
    return Again(message, sign="fault" if error.sqlstate else "unreachable") if passing else Failure(message)
