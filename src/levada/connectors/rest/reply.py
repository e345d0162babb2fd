"""What an API answered."""

import time
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json

from levada.base import secrets


class Reply(NamedTuple):
    status: int
    body: bytes
    is_json: bool
    retry_after: float = 0
    location: str | None = None

    @property
    def is_passing(self) -> bool:
        return self.status in (408, 429) or self.status >= 500

    @property
    def excerpt(self) -> str | None:
        return " ".join(secrets.hide(self.body[:10_000].decode(errors="replace")).split())[:300] or None


def is_json(body: bytes) -> bool:
    try:
        from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError:
        return False
    return True


def wait_asked(retry_after: str) -> float:
    """The header holds seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if moment := parsedate_tz(retry_after):
            return max(mktime_tz(moment) - time.time(), 0)
        return max(0, float(retry_after))
    return 0
