"""Foreign file formats. Each is recognised by its content and translated to a native pipeline before that is checked.

A dialect is a module with `translate(foreign: Foreign) -> dict`, which gives what a native file would hold. Whatever
it takes over must stay `Text`: that is how a mistake gets its file and line, and how `convert` keeps `${VARIABLES}`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import WrapValidator

from levada.base.errors import Problem
from levada.base.text import Text

_MARKS = {"enrichment": "pipelines", "curation": "dag_name"}
"""Each dialect's module, and the top-level key that only its files have."""

Kept = Annotated[str, WrapValidator(lambda value, validate: value if isinstance(value, Text) else validate(value))]
"""For the `Options` that describe a foreign file: a plain `str` field would forget that its value is `Text`."""


@dataclass
class Foreign:
    data: dict[str, Any]
    path: Path
    input: str | None
    output: str | None
    """As the command gave them. The loader puts both into the translation, so a dialect need not."""
    read: Callable[[Path], Any]
    """Loads one more file in the same way."""
    problems: list[Problem] = field(default_factory=list)
    """Mistakes that did not stop the translation. They are reported with those of its result."""
    unused: list[dict[str, Any]] = field(default_factory=list)
    """Translations of the parts that this run leaves out. They are checked all the same."""


def typesetting(path: Path) -> list[Problem]:
    """What a file has picked up in being copied from a web page. Each dialect's `typesetting` reads the bare text."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(1 << 20)
    except OSError:
        return []
    modules = (module for module, mark in _MARKS.items() if re.search(rf"(?m)(?:^|[\"\u201c]){mark}\W?\s*:", text))
    return [problem for module in modules for problem in import_module(f"{__name__}.{module}").typesetting(path, text)]


def translate(foreign: Foreign) -> dict[str, Any]:
    """The native pipeline, which is the file's own data if no dialect knows it. May raise `Invalid`."""
    for module, mark in _MARKS.items():
        if mark in foreign.data:
            return dict(import_module(f"{__name__}.{module}").translate(foreign))
    return foreign.data
