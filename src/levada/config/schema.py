"""The JSON Schema of pipeline files, made from the components."""

import inspect
from typing import Any

from pydantic.json_schema import models_json_schema

from levada.config.spec import PipelineSpec
from levada.kit import registry
from levada.kit.components import Component
from levada.kit.options import Options


def components() -> dict[registry.Role, dict[str, type[Component]]]:
    return {role: {kind: registry.component(role, kind) for kind in registry.kinds(role)} for role in registry.ROLES}


def json_schema() -> dict[str, Any]:
    known = components()
    classes: list[type[Options]] = [PipelineSpec, *(cls for kinds in known.values() for cls in kinds.values())]
    definitions = models_json_schema([(cls, "validation") for cls in classes])[1]["$defs"]
    for role, kinds in known.items():
        choices = {
            name: _options(cls, definitions) for kind, cls in kinds.items() for name in (kind, f"{kind}@v{cls.version}")
        }
        common = definitions["StepSpec"]["properties"] if role == "step" else {}
        common.pop("action", None)
        mapping = {"type": "object", "properties": choices | common, "additionalProperties": False}
        definitions[role] = {
            "anyOf": [mapping | {"oneOf": [{"required": [name]} for name in choices]}, {"enum": list(choices)}]
        }
    keys = definitions["PipelineSpec"]["properties"]
    for role in known:
        one = {"$ref": f"#/$defs/{role}"}
        name = role if role in keys else f"{role}s"
        keys[name] = {
            "description": keys[name]["description"],
            **(
                one
                if role in keys
                else {"type": "object", "additionalProperties": one}
                if role == "resource"
                else {"type": "array", "items": one}
            ),
        }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "Levada pipeline", "$ref": "#/$defs/PipelineSpec", "$defs": definitions}


def _options(cls: type[Component], definitions: dict[str, Any]) -> dict[str, Any]:
    forms = [] if cls.shorthand and len(cls.model_fields) == 1 else [{"$ref": f"#/$defs/{cls.__name__}"}]
    if cls.shorthand:
        forms.append(definitions[cls.__name__]["properties"][cls.shorthand])
    if "required" not in definitions[cls.__name__]:
        forms.append({"type": "null"})
    return {"description": inspect.getdoc(cls), "anyOf": forms}
