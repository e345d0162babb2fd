"""Text from a pipeline file, which remembers where and how it was typed."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from levada.base.errors import Position


class Text(str):
    """A scalar as typed, with variables filled in. The option that takes it decides its type."""

    at: Position
    plain: bool
    """Whether it stands without quotes."""
    raw: str
    unset: list[str]
    """The variables in it that the environment lacks."""
    parsed: object = None
    """What its option made of it."""


def position(value: object) -> Position | None:
    return value.at if isinstance(value, Text) else None


def rewritten(text: str, change: Callable[[str], str] | str) -> str:
    """Other text that stands where `text` does: a constant, or a function of it, which keeps its variables."""
    if not isinstance(text, Text):
        return change if isinstance(change, str) else change(text)
    result = Text(change if isinstance(change, str) else change(str(text)))
    result.raw = change if isinstance(change, str) else change(text.raw)
    result.at, result.plain = text.at, text.plain and result == text
    result.unset = [] if isinstance(change, str) else text.unset
    return result


def folder_of(value: object) -> Path:
    """What paths in this value are relative to: the file that holds it, or else the current folder."""
    return (value.at.file.parent if isinstance(value, Text) else Path()).absolute()


def as_code(value: str) -> str:
    """The text before variables were filled in: `${NAME}` means nothing in SQL or Python."""
    if isinstance(value, Text):
        value.unset.clear()
        return value.raw
    return value


def typed(text: str) -> bool | int | float | str:
    """The number or boolean that `text` plainly spells, else the text: `NO` and `0123` stay as they are."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"0|-?[1-9][0-9]{0,37}", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text) and len(text) <= 16:
        return float(text)
    return str(text)


def untangle(value: Any) -> Any:
    """Plain Python values for an option that takes any structure. Quoted scalars stay text."""
    if isinstance(value, dict):
        return {str(key): untangle(item) for key, item in value.items()}
    if isinstance(value, list):
        return [untangle(item) for item in value]
    if isinstance(value, Text):
        return typed(value) if value.plain else str(value)
    return value


def texts_in(value: Any) -> Iterator[Text]:
    if isinstance(value, Text):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(item)
