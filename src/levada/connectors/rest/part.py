"""One template of a request, and how it is filled in."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import minijinja

from levada.base import secrets
from levada.base.errors import Failure, Invalid, Problem
from levada.base.templates import Template
from levada.base.text import Text, position, untangle
from levada.calls.line import Refused
from levada.connectors.rest.values import for_jinja, spell
from levada.kit.fields import Parsed
from levada.kit.job import Job

Row = dict[str, Any]
Fill = Callable[[Sequence[Row]], Any]

_ONE_EXPRESSION = re.compile(r"(?s)\{\{(?:(?!\{\{|\{%).)*\}\}\n?")
_ONE_COLUMN = re.compile(r"\{\{\s*(?:row|rows\[0\])\.([^\W\d]\w*)\s*\}\}\n?")
_COLUMN = re.compile(
    r"""(?<![.\w])(?:(?:row|rows\[0\])(?:\.([^\W\d]\w*+)(?!\()|\[\s*["']([^"'\\]+)["']\s*\])"""
    r"""|rows\s*\|\s*map\(attribute\s*=\s*["'](\w+)["'])"""
)
_TAG = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
_SECRET_NAME = re.compile(r"(?i)key|token|secret|passw|authorization").search


def _variables(text: object) -> dict[str, str]:
    names = re.findall(r"\$\{(\w+)", text.raw) if isinstance(text, Text) else ()
    return {
        name: value for name in names if not (value := os.environ.get(name, "")).startswith(("http://", "https://"))
    }


def keep_variables(text: object) -> None:
    """What a request takes from the environment may be a secret."""
    for value in _variables(text).values():
        secrets.keep(value)


def keys_among(named: Iterable[tuple[str, str]]) -> list[str]:
    """The values that are keys by their name and their look, though they are not given under `auth`."""
    words = (word for name, value in named if _SECRET_NAME(name) for word in value.split()[-1:])
    return [word for word in words if len(word) >= 20 or (len(word) >= 12 and re.search("[0-9]", word))]


def escape(text: str) -> str:
    return text if _UNRESERVED(text) else quote(text, safe="")


def _in_text(value: Any) -> str:
    if value is None:
        raise Refused("a template prints a null; give the step a `when`, or write `{{ row.name or '' }}`")
    return spell(value)


def in_path(value: Any) -> str:
    if value is None or value == "":
        raise Refused("a value in `path` is null or empty; give the step a `when` to pass such rows by")
    return escape(spell(value))


class Part(Parsed):
    """A template over `row`, `rows`, `params` and `run`."""

    title = "template"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        keep_variables(text)
        self.variables = _variables(text)
        self._template = Template(self.text)
        code = " ".join(_TAG.findall(self.text))
        self.columns = {"".join(name) for name in _COLUMN.findall(code)}
        self.of_first = {"".join(use.groups("")) for use in _COLUMN.finditer(code) if use[0].startswith("rows[0]")}
        self.sees_all = bool(re.search(r"\brows?\b", _COLUMN.sub("", code)))
        self.sees_one_row = any(name.partition(".")[0] == "row" for name in self._template.names)
        self.is_expression = bool(_ONE_EXPRESSION.fullmatch(self.text))

    def undefined(self, job: Job) -> str | None:
        return self._template.undefined({**job.variables, "row": None, "rows": None})

    def as_text(self, job: Job, write: Callable[[Any], str] = _in_text) -> Fill:
        return self._guarded(self._as_text(job, write))

    def _guarded(self, fill: Fill) -> Fill:
        """Jinja's filters and its `~` turn a null into the word None. A 0 in its place shows whether they did."""
        if not re.search(r"[|~%(]", " ".join(_TAG.findall(self.text))) or "none" in self.text.lower():
            return fill

        def guarded(rows: Sequence[Row]) -> Any:
            fewer = count = _nones(value := fill(rows))
            if count:
                with suppress(Refused):
                    fewer = _nones(fill(_without_nulls(list(rows))))
            return _in_text(None) if fewer < count else value

        return guarded

    def _as_text(self, job: Job, write: Callable[[Any], str]) -> Fill:
        if "{" not in self.text:
            return lambda rows: self.text
        pieces = _ONE_COLUMN.split(self.text) if not self.text.endswith("\n") else [self.text]
        if len(pieces) == 3 and "{" not in pieces[0] + pieces[2]:  # the common case needs no Jinja
            before, column, after = pieces
            return lambda rows: before + write(rows[0][column]) + after
        environment = self._template.printing_with(write)
        if write is in_path:  # which escapes already
            environment.add_filter("urlencode", lambda value: value)
        return partial(_render, environment, job.variables)

    def as_value(self, job: Job) -> Fill:
        """One expression keeps its type."""
        if whole := _ONE_COLUMN.fullmatch(self.text):
            column = whole[1]
            return lambda rows: rows[0][column]
        if not self.is_expression:
            return self.as_text(job)
        printed = threading.local()
        render = self._as_text(job, lambda value: setattr(printed, "value", value) or "")  # type: ignore[func-returns-value]

        def fill(rows: Sequence[Row]) -> Any:
            render(rows)
            return printed.value

        return self._guarded(fill)


def _nones(value: Any) -> int:
    if isinstance(value, str):
        return value.lower().count("none")
    return sum(map(_nones, value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    return list(map(_without_nulls, value)) if isinstance(value, list) else 0 if value is None else value


def _render(environment: minijinja.Environment, variables: Mapping[str, Any], rows: Sequence[Row]) -> str:
    rows = [for_jinja(row) for row in rows]
    try:
        return environment.render_template("template", row=rows[0], rows=rows, **variables)
    except minijinja.TemplateError as error:
        if error.kind in ("UnknownFilter", "UnknownTest", "UnknownFunction"):  # no row is to blame
            raise Failure(f"a template has a mistake: {error.detail}") from None
        raise Refused("cannot fill in a template", error.message) from None


def structure(given: Any) -> Any:
    """A YAML structure with a `Part` for each text."""
    if isinstance(given, dict):
        return {str(key): structure(item) for key, item in given.items()}
    if isinstance(given, list):
        return [structure(item) for item in given]
    if not isinstance(value := untangle(given), str):
        return value
    try:
        return Part._from_option(given)
    except ValueError as error:
        raise Invalid(Problem(str(error), position(given))) from None


def parts(tree: Any) -> Iterator[Part]:
    if isinstance(tree, Part):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from parts(child)
