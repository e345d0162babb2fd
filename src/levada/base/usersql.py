"""SQL that a user wrote: checked when the pipeline loads, and guarded against silent rounding."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from levada.base import sql
from levada.base.errors import Failure, suggest

_WHOLE = re.compile(r"(?i)u?(tiny|small|big|huge)?int(eger|\d+)?|long|short|signed")
# DuckDB rounds 1.75 to 2 when it casts. A few units in the last place are only the noise of binary fractions.
_NUMBER = "try_cast(_x as double)"
_GUARD = f"""select case when abs({_NUMBER} - round({_NUMBER})) > 1e-15 * greatest(1, abs({_NUMBER}))
    then {{otherwise}} else _x end"""
_REFUSE = "cast_to_type(_x || ' is not a whole number; use round() to round it', _x)"

ON_FIRST_USE: dict[str, Callable[[str], None]] = {}
"""Functions of Levada's own by name, each with what defines it once a statement calls it."""
_defining = threading.Lock()


class Select:
    """One SELECT statement."""

    def __init__(self, text: str) -> None:
        self.tree = _parse(text)
        self.nodes = list(_walk(self.tree))
        self.parameters = {node["identifier"] for node in self.nodes if node.get("class") == "PARAMETER"}
        with _defining:
            for function in ON_FIRST_USE.keys() & {node.get("function_name", "").lower() for node in self.nodes}:
                ON_FIRST_USE[function](function)
                del ON_FIRST_USE[function]
        guarded = deepcopy(self.tree)
        casts = [node for node in _walk(guarded) if _may_round(node)]
        for cast in reversed(casts):
            cast["child"] = _guarded(cast["child"], cast["try_cast"])
        self.sql = _call("json_deserialize_sql", json.dumps({"statements": [{"node": guarded}]})) if casts else text

    def undefined(self, params: Mapping[str, Any]) -> str | None:
        unknown = min(self.parameters - params.keys(), default=None)
        return unknown and f"there is no parameter `{unknown}`; {suggest(unknown, params)}"

    def bind(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the `$names` that the statement uses."""
        if problem := self.undefined(params):
            raise Failure(problem)
        return {name: params[name] for name in self.parameters}


def _call(function: str, text: str) -> str:
    with sql.session() as connection:
        return str(connection.execute(f"select {function}({sql.literal(text)})").fetchall()[0][0])


def _parse(text: str) -> dict[str, Any]:
    parsed = json.loads(_call("json_serialize_sql", text))
    if parsed["error"] and parsed["error_type"] == "parser":
        raise ValueError(f"this SQL does not parse: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise ValueError("expected one SELECT statement")
    return dict(parsed["statements"][0]["node"])


def _walk(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _walk(child)


def _may_round(node: dict[str, Any]) -> bool:
    if node.get("class") != "CAST" or not _WHOLE.fullmatch(node["type_expr"].get("type_name", "")):
        return False
    child = node["child"]
    is_null = child.get("literal", {}).get("kind") == "NULL_LITERAL"
    return not is_null and child.get("function_name") not in ("floor", "ceil", "ceiling", "unnest")


@cache
def _guard(try_cast: bool) -> str:
    return json.dumps(_parse(_GUARD.format(otherwise="null" if try_cast else _REFUSE))["select_list"][0])


def _guarded(value: dict[str, Any], try_cast: bool) -> Any:
    return json.loads(_guard(try_cast), object_hook=lambda node: value if node.get("column_names") == ["_x"] else node)
