"""Secrets that a pipeline holds, so that no message repeats one."""

import re
from functools import cache
from urllib.parse import quote, quote_plus

_SHORTEST = 4  # hiding anything shorter would blank out ordinary words
_known: set[str] = set()


def keep(secret: str) -> None:
    if len(secret) >= _SHORTEST:
        _known.update((str(secret), quote(secret, safe=""), quote_plus(secret)))
        _pattern.cache_clear()


def hide(message: str) -> str:
    return _pattern().sub("***", message) if _known else message


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(_known, key=len, reverse=True))))
