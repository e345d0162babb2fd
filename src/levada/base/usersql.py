"""SQL that a user wrote: checked when the pipeline loads, and guarded against casts that change a value silently."""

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
_MOMENT = re.compile(r"(?i)date(time)?|timestamp(_[mnu]?s)?")
# What a cast is given in place of its value `_x`. DuckDB would round 1.75 to 2, and would drop a text's UTC offset.
# A few units in a number's last place are only the noise of binary fractions.
_NUMBER = "try_cast(_x as double)"
_IS_FRACTION = f"abs({_NUMBER} - round({_NUMBER})) > 1e-15 * greatest(1, abs({_NUMBER}))"
_REFUSED = "cast_to_type(_x || ' is not a whole number; use round() to round it', _x)"
_HAS_OFFSET = r"typeof(_x) = 'VARCHAR' and regexp_matches(_x::varchar, ':\d\d(\.\d+)?[-+]\d\d')"
_IN_UTC = "coalesce(cast_to_type(try_cast(_x::varchar as timestamptz)::timestamp::varchar, _x), _x)"
# TRY refuses error(), and each failing row would then cost a query of its own.
_ERROR = f"case when {sql.refusal('_x')} is null then null end"
_UNGUARDED = {"random", "unnest"}  # a guard works its value out several times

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
        casts = [(node, guard) for node in _walk(guarded) if (guard := _guard_for(node))]
        for cast, guard in reversed(casts):
            cast["child"] = _guarded(cast["child"], guard)
        errors = [node for node in _walk(guarded) if node.get("function_name") == "error" and node["arguments"]]
        for call in errors:
            failing = _guarded(call["arguments"][0]["expression"], _ERROR) | {"alias": call["alias"]}
            call.clear()
            call.update(failing)
        tree = json.dumps({"statements": [{"node": guarded}]})
        self.sql = _call("json_deserialize_sql", tree) if casts or errors else text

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
        raise ValueError("expected one SELECT statement (a PIVOT must list its values with IN)")
    return dict(parsed["statements"][0]["node"])


def _walk(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _walk(child)


def _guard_for(node: dict[str, Any]) -> str | None:
    if node.get("class") != "CAST" or any(part.get("function_name") in _UNGUARDED for part in _walk(node["child"])):
        return None
    kind, child = node["type_expr"].get("type_name", ""), node["child"]
    if child.get("literal", {}).get("kind") == "NULL_LITERAL":
        return None
    if _WHOLE.fullmatch(kind) and child.get("function_name") not in ("floor", "ceil", "ceiling"):
        return f"case when {_IS_FRACTION} then {'null' if node['try_cast'] else _REFUSED} else _x end"
    if _MOMENT.fullmatch(kind) and child["class"] != "CONSTANT":
        return f"case when {_HAS_OFFSET} then {_IN_UTC} else _x end"
    return None


@cache
def _parsed_guard(guard: str) -> str:
    return json.dumps(_parse(f"select {guard}")["select_list"][0])


def _guarded(value: dict[str, Any], guard: str) -> Any:
    return json.loads(_parsed_guard(guard), object_hook=lambda n: value if n.get("column_names") == ["_x"] else n)
