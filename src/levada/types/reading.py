"""What is known about how some text is to be read."""

from typing import Literal, NamedTuple


class Reading(NamedTuple):
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a number that reads either way (1,234)."""
    day_first: bool | None = None
    """The order, for a date that reads either way (01/02/2026)."""
    date_format: tuple[str, ...] = ()
    asked: bool = False
    """The pipeline names the type, so `007` may become 7."""
    strict: bool = False
    """A type is on trial, so the spelling must suit it too: `7.0` does not make a column of integers."""


PLAINLY = Reading()
