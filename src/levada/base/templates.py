"""Sandboxed Jinja templates. They reach only the values they are given, and an undefined name is an error."""

from collections.abc import Callable, Mapping
from typing import Any

import minijinja

from levada.base.errors import Failure, suggest

_FUEL = 1_000_000  # instructions; stops a template that loops without end
_FUNCTIONS = {"range", "dict", "namespace"}


class Template:
    def __init__(self, text: str) -> None:
        self.text = str(text)
        self.names: set[str] = set()
        try:
            self._environment = self.printing_with(None)
            self.names = self._environment.undeclared_variables_in_template("template", nested=True) - _FUNCTIONS
        except minijinja.TemplateError as error:
            raise ValueError(f"this template does not parse: {error.detail or error.message}") from None

    def printing_with(self, write: Callable[[Any], str] | None) -> minijinja.Environment:
        """An environment that holds this as `template`, and turns each value that it prints into text by `write`."""
        environment = minijinja.Environment(
            undefined_behavior="strict", fuel=_FUEL, keep_trailing_newline=True, finalizer=write
        )
        environment.add_template("template", self.text)
        return environment

    def undefined(self, values: Mapping[str, Any]) -> str | None:
        """A message about the first name that the template uses and `values` lacks."""
        for dotted in sorted(self.names):
            scope: Any = values
            for part in dotted.split(".")[:2]:
                if isinstance(scope, Mapping) and part not in scope:
                    return f"`{dotted}` is not defined; {suggest(part, scope)}"
                scope = scope[part] if isinstance(scope, Mapping) else None
        return None

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return self._environment.render_template("template", **values)
        except minijinja.TemplateError as error:
            raise Failure(self.undefined(values) or f"cannot fill in a template: {error.message}") from None
