"""The base of everything that a pipeline file configures. It turns validation errors into plain, located problems."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import ErrorDetails

from levada.base.errors import Invalid, Position, Problem, suggest
from levada.base.text import position

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a mapping of names to values",
    "model": "a mapping of options",
    "date": "a date such as 2026-03-14",
}


class Mistake(ValueError):
    """Raised by a check across options, naming the path to the option at fault."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    def mistakes(self) -> Iterator[Mistake]:
        """Checks across options, made once each option is right by itself."""
        return iter(())

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            options = validate(data)
        except ValidationError as error:
            raise Invalid(*_problems(error.errors(), data, cls)) from None
        if problems := [Problem(str(mistake), locate(data, mistake.path)) for mistake in options.mistakes()]:
            raise Invalid(*problems)
        return options

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None


def _problems(errors: list[ErrorDetails], data: Any, model: type[Options]) -> Iterator[Problem]:
    fields = [field.alias or name for name, field in model.model_fields.items()]
    hints = [suggest(str(error["loc"][-1]), fields) for error in errors if error["type"] == "extra_forbidden"]
    seen = set()
    for error in errors:
        path, kind = error["loc"], error["type"]
        label = f"`{path[0]}`" if path else "this"
        at = locate(data, path, key=kind == "extra_forbidden")
        if isinstance(inner := error.get("ctx", {}).get("error"), Invalid):
            yield from (Problem(problem.message, problem.at or at) for problem in inner.problems)
        elif kind == "extra_forbidden":
            yield Problem(f"unknown option {label}; {suggest(str(path[0]), fields)}", at)
        elif kind == "missing":
            if f"did you mean {label}?" not in hints:  # already reported, as a misspelling
                yield Problem(f"the option {label} is required")
        elif (path[:1], at) not in seen:  # a union fails once for each member
            seen.add((path[:1], at))
            yield Problem(f"{label}: {_reason(error)}" if path else _reason(error), at)


def _reason(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["input"] is None:
        return "it has no value; give one or remove it"
    if error["type"] == "literal_error":
        choices = re.findall("'([^']*)'", error["ctx"]["expected"])
        return f"`{error['input']}` is not a choice; {suggest(str(error['input']), choices)}"
    if expected := _EXPECTED.get(error["type"].split("_")[0]):
        return f"expected {expected}"
    return error["msg"].replace("Input should", "it should")


def locate(data: Any, path: Sequence[str | int], key: bool = False) -> Position | None:
    """The position of the value at `path`, or of the nearest thing on the way there that has one."""
    at = position(data)
    for part in path:
        if isinstance(data, dict) and part in data:
            at, data = position(next(name for name in data if name == part)) or at, data[part]
        elif isinstance(data, list) and isinstance(part, int):
            data = data[part]
            at = position(next(iter(data), None) if isinstance(data, dict) else data) or at
    return at if key else position(data) or at
