"""The manual's reference page, made from the components."""

import json
from collections.abc import Iterator
from textwrap import dedent
from typing import Any

from levada.config.schema import components, json_schema

_WORDS = {"string": "text", "integer": "whole number", "object": "mapping"}
_OWN = {"source", "step", "sink", "alert"}


def reference() -> str:
    definitions = json_schema()["$defs"]
    blocks = [
        "# Reference",
        "`levada schema --markdown` writes this page from the components.",
        "## The pipeline file",
        _table(definitions["PipelineSpec"]),
        "### `rejects`",
        *_section(definitions["Rejects"]),
    ]
    tabled = {"PipelineSpec", "Rejects", *_OWN}
    for role, kinds in components().items():
        blocks += [f"## {role.capitalize()}s", *(_section(definitions["StepSpec"]) if role == "step" else ())]
        for kind, cls in kinds.items():
            own = definitions[cls.__name__]
            blocks += [f"### `{kind}` {role}", own["description"], f"```yaml\n{dedent(cls.example).strip()}\n```"]
            if len(cls.model_fields) > bool(cls.shorthand):
                blocks.append(_table(own))
            for name in _nested(own, definitions, tabled):
                blocks += [f"#### {name}", *_section(definitions[name])]
    return "\n\n".join(blocks) + "\n"


def _nested(schema: Any, definitions: dict[str, Any], tabled: set[str]) -> Iterator[str]:
    """The groups of options that this one refers to, and that have no table yet."""
    if isinstance(schema, dict) and (name := schema.get("$ref", "").rpartition("/")[2]) and name not in tabled:
        tabled.add(name)
        yield name
        schema = definitions[name]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _nested(part, definitions, tabled)


def _section(schema: dict[str, Any]) -> list[str]:
    return [*filter(None, [schema.get("description")]), _table(schema)]


def _table(schema: dict[str, Any]) -> str:
    required, rows = schema.get("required", ()), []
    for name, option in sorted(schema["properties"].items(), key=lambda item: item[0] not in required):
        default, meaning = option.get("default"), option.get("description", "")
        if name in required:
            meaning = f"Required. {meaning}"
        elif default not in (None, [], {}, "") and "Default" not in meaning:
            meaning += f" Default: `{default if isinstance(default, str) else json.dumps(default)}`."
        rows.append(f"| `{name}` | {_takes(option)} | {meaning.replace('|', chr(92) + '|')} |")
    return "\n".join(["| Option | Takes | Meaning |", "|---|---|---|", *rows])


def _takes(option: dict[str, Any]) -> str:
    if "anyOf" in option:
        return " or ".join(dict.fromkeys(_takes(form) for form in option["anyOf"] if form.get("type") != "null"))
    if "enum" in option or "const" in option:
        return ", ".join(f"`{choice}`" for choice in option.get("enum") or [option["const"]])
    if "$ref" in option:
        return {"PipelineSpec": "pipeline", "Rejects": "mapping"}.get(name := option["$ref"].rpartition("/")[2], name)
    if option.get("type") == "array":
        return f"list of {_takes(option['items'])}"
    word = option.get("format") or option.get("type", "any value")
    return str({**_WORDS, "password": "secret", "time span": "duration"}.get(word, word))
