"""Takes apart the answer to a request about several rows, and gives each row its part."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from levada.calls.line import Refused
from levada.connectors.rest.part import Row
from levada.connectors.rest.values import dumps, loads, spell
from levada.kit.fields import Parsed

_STEP = r'\.([^.\[\]"*]+)|\."([^"]*)"|\[([0-9]+)\]'


class JsonPath(Parsed):
    title = "JSON path"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if not re.fullmatch(rf"\$(?:{_STEP})*", path := self.text.removesuffix("[*]")):
            raise ValueError('expected a JSON path such as `$`, `$.data.items` or `$.results[0]."first name"`')
        self._steps = [int(index) if index else bare or quoted for bare, quoted, index in re.findall(_STEP, path)]

    def find(self, value: Any) -> Any:
        for step in self._steps:
            if isinstance(step, int):
                value = value[step] if isinstance(value, list) and step < len(value) else None
            else:
                value = value.get(step) if isinstance(value, dict) else None
        return value


def pair(body: bytes, rows: Sequence[Row], split: JsonPath, match: Mapping[str, JsonPath]) -> list[bytes | Refused]:
    """JSON for each row, which is empty for a row without an answer."""
    if not isinstance(items := split.find(loads(body)), list):
        raise Refused(f"the answer has no list at `{split}`; check `split`")
    if not match:
        if len(items) != len(rows):
            reason = "the answer's list is not as long as the request's; pair them with `match`"
            raise Refused(reason, f"{len(items)} answers for {len(rows)} rows")
        return [b"" if item is None else dumps(item).encode() for item in items]
    by_key = defaultdict[tuple[str | None, ...], set[bytes]](set)
    for item in items:
        if None not in (key := tuple(_key(path.find(item)) for path in match.values())):
            by_key[key].add(dumps(item).encode())
    if not by_key and any(item is not None for item in items):
        raise Refused("no item of the answer has the keys that `match` names")
    found = (by_key.get(tuple(_key(row[column]) for column in match), {b""}) for row in rows)
    return [min(some) if len(some) == 1 else Refused("several different answers match the row") for some in found]


def _key(value: Any) -> str | None:
    """7, 7.0 and "7" are one key, since APIs return ids in any of these ways."""
    if value is None:
        return None
    if isinstance(value, float | Decimal):
        return re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", str(value))
    return spell(value)
