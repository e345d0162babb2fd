"""Enrichment files: `pipelines`, each with the fields it takes and its steps, and the `signals` that come out."""

import re
from pathlib import Path
from typing import Any

from levada.base.arrays import find
from levada.base.errors import Invalid, Position, Problem
from levada.dialects import Foreign
from levada.dialects.enrichment.forms import File, Variant, parsed
from levada.dialects.enrichment.inputs import columns_of
from levada.dialects.enrichment.resources import Resources
from levada.dialects.enrichment.steps import Steps
from levada.kit.options import locate


def translate(foreign: Foreign) -> dict[str, Any]:
    if (file := parsed(File, foreign.data, foreign.problems)) is None:
        raise Invalid
    variants = [variant for given in file.pipelines if (variant := parsed(Variant, given, foreign.problems))]
    if not variants:
        raise Invalid
    columns = columns_of(foreign.input) if foreign.input else []
    fitting = [v for v in variants if not columns or all(find(columns, name) for name in v.names)]
    if not fitting and len(variants) == len(file.pipelines):
        wanted = " or ".join(f"({', '.join(variant.names)})" for variant in variants)
        message = f"the input must have the fields {wanted}, and it has ({', '.join(columns)})"
        foreign.problems.append(Problem(message, locate(foreign.data, ["pipelines"])))
    chosen, resources = (fitting or variants)[0], Resources(foreign)

    def native(variant: Variant) -> dict[str, Any]:
        # The others are checked as if the input had their fields too.
        steps = Steps(variant, columns, resources, foreign.problems)
        steps.cut_to(file.signals)
        # Read as text, a phone number keeps its leading zeros.
        as_text = dict.fromkeys(steps.text_fields, "text") if columns and variant is chosen else {}
        keys = {
            "name": file.name,
            "description": file.description,
            "resources": steps.resources,
            "source": {"files": {"path": foreign.input, "columns": as_text}} if as_text else None,
            "steps": steps.native,
        }
        return {key: value for key, value in keys.items() if value}

    foreign.unused += [native(variant) for variant in variants if variant is not chosen]
    return native(chosen)


def typesetting(path: Path, text: str) -> list[Problem]:
    """Web pages drop a space from the start of each line, which leaves a list item's keys out of line."""
    lines, item = text.splitlines(), None
    for number, line in enumerate(lines, 1):
        item = re.match(r" *- (?=input_schema:)", line) or item
        if item and (key := re.match(r" *(?=steps:)", line)) and key.end() == item.end() - 1:
            message = "`steps` must line up with `input_schema`; add one space to it and to each line inside it"
            return [Problem(message, Position(path, number, key.end(), len("steps"), line))]
    return []
