"""Which columns a query takes from its table and which it gives, as far as its text tells."""

from collections.abc import Iterator, Mapping
from typing import Any

Node = dict[str, Any]
Columns = list[str]

UNKNOWN = "<unknown>"
"""Among a query's columns, it stands for any number of those that only running it would show."""


def taken(tree: Node) -> Columns:
    """The names that the query uses before it defines them."""
    return list(_uses(tree, set()))


def _uses(node: Any, defined: set[str]) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _uses(item, defined)
    if not isinstance(node, dict):
        return
    if node.get("class") == "COLUMN_REF":
        first, *rest = node["column_names"]
        name = rest[0] if rest and f"{first.lower()}." in defined else first
        yield from [] if name.lower() in defined else [name]
    elif node.get("class") == "LAMBDA" and (node["syntax_type"] != "SINGLE_ARROW" or _is_lambda(node)):
        yield from _uses(node["expr"], defined | {name.lower() for name in _uses(node["lhs"], set())})
    else:
        yield from node.get("exclude_list", ())
        yield from node.get("using_columns", ())
        yield from (item["key"]["column"] for item in node.get("rename_list", ()))
        for part in sorted(node, key=lambda part: {"cte_map": 0, "from_table": 1, "select_list": 2}.get(part, 3)):
            yield from _uses(node[part], defined)
    names = [*node.get("column_name_alias", ()), *node.get("aliases", ())]
    if "class" in node:
        names += [node.get("alias", ""), *(item["value"] for item in node.get("rename_list", ()))]
    else:
        names.append(f"{node.get('alias') or node.get('table_name')}.")
    defined.update(name.lower() for name in names)


def _is_lambda(arrow: Node) -> bool:
    """An arrow also extracts from JSON. Then its right side does not use its left."""
    return bool(set(_uses(arrow["lhs"], set())) & set(_uses(arrow["expr"], set())))


def given(node: Node, tables: Mapping[str, Columns]) -> Columns:
    """The result's columns, for tables with these."""
    tables = dict(tables)
    for cte in node["cte_map"]["map"]:
        tables[cte["key"].lower()] = _renamed(given(cte["value"]["query_node"], tables), cte["value"]["aliases"])
    if node["type"] == "SET_OPERATION_NODE":
        sides = node["children"] if node["setop_type"] == "UNION_BY_NAME" else node["children"][:1]
        return list(dict.fromkeys(name for side in sides for name in given(side, tables)))
    if node["type"] != "SELECT_NODE":
        return [UNKNOWN]
    sources = list(_sources(node["from_table"], tables))
    return [name for item in node["select_list"] for name in _names(item, sources)]


def _sources(table: Node, tables: Mapping[str, Columns]) -> Iterator[tuple[str, Columns]]:
    if table["type"] == "JOIN":
        yield from _sources(table["left"], tables)
        yield from _sources(table["right"], tables)
        return
    name = table.get("table_name", "").lower()
    columns = given(table["subquery"]["node"], tables) if table["type"] == "SUBQUERY" else tables.get(name, [UNKNOWN])
    yield table["alias"].lower() or name, _renamed(columns, table.get("column_name_alias", []))


def _renamed(columns: Columns, names: Columns) -> Columns:
    return [*names, *columns[len(names) :], *([UNKNOWN] if names and UNKNOWN in columns else [])]


def _names(item: Node, sources: list[tuple[str, Columns]]) -> Columns:
    if item["class"] != "STAR":
        return [item["alias"] or item.get("column_names", [UNKNOWN])[-1]]
    chosen = [columns for alias, columns in sources if item["relation_name"].lower() in ("", alias)]
    gone = {name.lower() for name in item["exclude_list"]} | {
        x["column"].lower() for x in item["qualified_exclude_list"]
    }
    renames = {rename["key"]["column"].lower(): rename["value"] for rename in item["rename_list"]}
    names = [renames.get(name.lower(), name) for columns in chosen for name in columns if name.lower() not in gone]
    return [UNKNOWN] if item["expr"] or not chosen else names
