"""Keeps values that are yet to be anonymised out of messages and out of DuckDB's spill files."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from levada.base import sql
from levada.base.errors import Failure, LevadaError

# These speak of code, columns and connections. Any other library's error may quote a value.
_WITHOUT_VALUES = {
    *("BinderException", "CatalogException", "ParserException"),
    *("NameError", "ImportError", "ModuleNotFoundError", "MemoryError", "OperationalError"),
}
_FIX = "move `anonymize` earlier"
_lock, _holders = threading.RLock(), set[object]()


@contextmanager
def discreet(place: str) -> Iterator[None]:
    """An error comes out as a failure that quotes no value and has no cause, but still shows where it arose."""
    try:
        yield
    except Withheld:
        raise
    except Exception as error:
        *_, first = chain = list(_causes(error))
        if any(type(cause).__name__ == "OutOfMemoryException" for cause in chain):
            message = f"{place} ran out of memory, and may not put personal data on disk; {_FIX}, or raise --memory"
        elif quoting := next((cause for cause in chain if _may_quote(cause)), None):
            message = f"{place} failed with {type(quoting).__name__}, whose message may quote personal data; "
            message += f"to see it, {_FIX}, or run without that step on made-up rows"
        else:  # a file without a header has values for column names, so they are not listed
            message = re.sub(r"; choose from .*", "", str(error))
        raise Withheld(message).with_traceback(first.__traceback__) from None


class Withheld(Failure):
    """A failure that is safe to show."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _may_quote(error: BaseException) -> bool:
    is_system = isinstance(error, OSError) and error.errno is not None
    return not (is_system or isinstance(error, LevadaError) or type(error).__name__ in _WITHOUT_VALUES)


@contextmanager
def unspilled() -> Iterator[None]:
    """DuckDB's spill files outlive a killed process, so it gets no room for them. Our own have no names."""
    with _lock, sql.session() as connection:
        _holders.add(holder := object())
        connection.execute("set global max_temp_directory_size = '0B'")
    try:
        yield
    finally:
        with _lock, sql.session() as connection:
            _holders.remove(holder)
            if not _holders:
                connection.execute("reset global max_temp_directory_size")
