"""Values as the text and the JSON of a request or an answer, with every number exactly as it is."""

import base64
import json
import os
import re
from datetime import date, time
from decimal import Decimal
from typing import Any

# The json module writes no number but an int or a float, so a decimal travels through it as a marked string.
_MARK = os.urandom(8).hex()
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


def _as_string(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{_MARK}{value}"
    if isinstance(value, date | time):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_string).encode


def dumps(value: Any) -> str:
    text = _encode(value)
    return _MARKED.sub(r"\1", text) if _MARK in text else text


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def spell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
    if type(value) is int:
        return str(value)
    return dumps(value) if isinstance(value, bool | float | list | tuple | dict) else _as_string(value)


def for_jinja(value: Any) -> Any:
    """Jinja takes a decimal for a float. One that a float would change goes in as text."""
    if isinstance(value, dict):
        return {key: for_jinja(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_jinja(item) for item in value]
    if not isinstance(value, Decimal):
        return value
    if value.as_tuple().exponent == 0:
        return int(value)
    return value if Decimal(repr(float(value))) == value else spell(value)
