"""One pipeline's steps as native ones.

The format turns each key of an answer into a column. Here only the keys that later steps or the signals name are, so
that the columns do not depend on which answers a run happens to get.
"""

import re
from collections.abc import Iterable
from typing import Any

from levada.base import sql
from levada.base.arrays import find
from levada.base.errors import Failure, Problem, suggest
from levada.base.templates import Template
from levada.base.text import as_code, position, rewritten, texts_in
from levada.base.usersql import Select
from levada.dialects.enrichment import columns
from levada.dialects.enrichment.forms import DuckDbAction, RestAction, Step, Variant, parsed
from levada.dialects.enrichment.resources import Resources, given

_TYPES = {
    **dict.fromkeys(["OrganizationName", "CompanyName"], "organization_name"),
    **dict.fromkeys(["CountryCode", "CountryCodeAlpha2", "Country"], "country_code"),
    **dict.fromkeys(["Email", "EmailAddress"], "email"),
    **dict.fromkeys(["Phone", "PhoneNumber"], "phone"),
    **dict.fromkeys(["String", "Text"], "text"),
    "Domain": "domain",
    "PostalAddress": "postal_address",
    "Url": "url",
    "Integer": "bigint",
    "Float": "double",
    "Boolean": "boolean",
    "Date": "date",
    "Timestamp": "timestamp",
}
_NOT_TEXT = ("bigint", "double", "boolean", "date", "timestamp")
_ANSWER = "_answer"
_OTHERS = "<others>"  # among the columns, whatever else the input and the answers hold
_TAG = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_FIELD = re.compile(r"""_\.data\[\d+\](?:\.(\w+)|\[["'](.+?)["']\])|attribute=["'](.+?)["']""")


class Steps:
    def __init__(self, variant: Variant, inputs: list[str], resources: Resources, problems: list[Problem]) -> None:
        self.resources: dict[str, Any] = {}
        self.text_fields: list[str] = []
        self._steps: list[dict[str, Any]] = []
        self._known_resources, self._problems = resources, problems
        self._inputs = [*inputs, *(name for name in variant.names if not find(inputs, name))]
        self._columns = [*self._inputs, _OTHERS]
        self._keys: list[dict[str, str]] = []
        """For each answer that can still be seen, the `derive` step that makes columns of its keys."""
        self._from_answers: list[str] = []
        self._normalise(variant)
        for step in variant.steps:
            if not self._add(step):
                self._columns.append(columns.UNKNOWN)

    @property
    def native(self) -> list[dict[str, Any]]:
        return [step for step in self._steps if all(step.values())]

    def cut_to(self, signals: list[str]) -> None:
        if columns.UNKNOWN not in self._columns:
            self._require_in_answers([name for name in signals if self._keys and not find(self._columns, name)])
        self._take(signals)
        present = [name for name in dict.fromkeys(self._columns) if name not in (_OTHERS, columns.UNKNOWN)]
        fields = [name for name in self._inputs if find(present, name) and not find(signals, name)]
        if columns.UNKNOWN not in self._columns:
            for signal in (name for name in signals if not find(present, name)):
                self._note(f"no step produces the signal `{signal}`; {suggest(signal, present)}", signal)
        if _OTHERS in self._columns and columns.UNKNOWN not in self._columns:
            self._steps.append({"drop": [name for name in present if not find([*fields, *signals], name)]})
        else:
            self._steps.append({"select": [*fields, *signals]})

    def _normalise(self, variant: Variant) -> None:
        types = {}
        for field in variant.input_schema.fields:
            if known := find(_TYPES, field.type.replace("_", "")):
                types[field.name] = _TYPES[known]
            else:
                self._note(f"unknown type `{field.type}`; {suggest(field.type, _TYPES)}", field.type)
        self.text_fields = [name for name, kind in types.items() if kind not in _NOT_TEXT]
        countries = (name for name, kind in types.items() if kind == "country_code")
        self._steps += [{"cast": types}, {"derive": {n: f"replace({sql.name(n)}, 'gb', 'uk')" for n in countries}}]

    def _add(self, data: Any) -> bool:
        """Whether it is known what the step does to the columns."""
        if (step := parsed(Step, data, self._problems)) is None:
            return False
        kind, named = step.action.get("type"), given(name=step.name or None)
        if str(kind).lower() in ("rest", "rest@v1"):
            return self._rest(parsed(RestAction, step.action, self._problems), named)
        if str(kind).lower() in ("duckdb", "duckdb@v1"):
            return self._duckdb(parsed(DuckDbAction, step.action, self._problems), named)
        hint = suggest(str(kind), ["rest@v1", "duckdb@v1"])
        self._note(
            f"unknown action `{kind}`; {hint}" if kind else f"an action needs a `type`; {hint}",
            next(iter(data)) if position(kind) is None else kind,
        )
        return False

    def _rest(self, action: RestAction | None, named: dict[str, str]) -> bool:
        if action is None:
            return False
        status = action.status_resolver and self._status(action.status_resolver)
        request = given(path=action.path, query=action.parameters, headers=action.headers, body=action.body)
        self._take("".join(found) for text in texts_in(request) for found in _FIELD.findall(text))
        if resource := self._known_resources.get(action.resource_name):
            self.resources[action.resource_name] = {"rest": resource.options}
            request = _over_rows(request, one=resource.options.get("batch_size", "1") == "1")
            request |= {part: request.get(part, {}) | more for part, more in resource.beside_key.items()}
            options = given(method=action.method, **request, status=status, split=action.split, match=action.match)
            self._steps.append(named | {"rest": {"resource": action.resource_name, **options, "into": _ANSWER}})
        self._keys.append({})
        self._steps.append({"derive": self._keys[-1]})
        self._columns += [name for name in (_ANSWER,) if name not in self._columns]
        return True

    def _duckdb(self, action: DuckDbAction | None, named: dict[str, str]) -> bool:
        if action is None or (query := self._query(action.query, "input")) is None:
            return False
        text, tree = query
        self._take(columns.taken(tree))
        self._columns = columns.given(tree, {"input": self._columns})
        if _ANSWER not in self._columns:
            self._keys, self._from_answers = [], []
        is_template = re.search(r"\{[{%#]", text)  # it has been filled in, and must not be again
        self._steps.append(
            named | {"sql": rewritten(action.query, "{% raw %}" + text + "{% endraw %}" if is_template else text)}
        )
        return True

    def _status(self, resolver: str) -> str | None:
        """The query over all answers, as an expression over one."""
        if (query := self._query(resolver, "answer")) is None:
            return None
        text, tree = query
        if len(columns.given(tree, {"answer": [columns.UNKNOWN]})) != 1:
            self._note("a status resolver selects one column: ok, empty, retry, reject or abort", resolver)
        names = {name.lower(): name for name in columns.taken(tree) if name != "http_status"}
        keys = ",\n    ".join(f"{_key('response', name)} as {sql.name(name)}" for name in names.values())
        return rewritten(resolver, f"with answer as (\n  select\n    {keys or 'response'}\n)\nfrom (\n{text}\n)")

    def _query(self, template: str, table: str) -> tuple[str, columns.Node] | None:
        try:
            text = Template(as_code(template)).render({"_": {"data": table}})
            text = re.sub(r";(?=(?:\s*--[^\n']*)*\s*\Z)", "", text).strip()
            return text, Select(text).tree
        except (ValueError, Failure) as error:
            self._note(str(error), template)
            return None

    def _take(self, names: Iterable[str]) -> None:
        """Makes columns of the names that can only be keys of an answer. The latest answer that has one wins."""
        for name in names if self._keys else ():
            if not (known := find(self._columns, name)):
                self._columns.append(name)
                self._from_answers.append(name)
            elif not find(self._from_answers, name):
                continue
            for index, keys in enumerate(self._keys):
                value = _key(_ANSWER, name)
                keys.setdefault(known or name, f"coalesce({value}, {sql.name(name)})" if index else value)

    def _require_in_answers(self, signals: list[str]) -> None:
        """Whether the answers have a signal is known only once they are in."""
        self._take(signals)
        for signal in signals:
            found = f"count({sql.name(signal)}) > 0 or bool_or({_position(_ANSWER, signal)} > 0)"
            message = sql.literal(f"no step produces the signal `{signal}`: no answer has that key")
            check = f"select case when count({_ANSWER}) = 0 or {found} then true else error({message}) end from input"
            self._steps.append({"name": "signals", "sql": f"from input\nwhere ({check})"})

    def _note(self, message: str, near: object) -> None:
        self._problems.append(Problem(message, position(near)))


def _position(answer: str, key: str) -> str:
    return f"list_position(json_keys(lower({answer})), {sql.literal(key.lower())})"


def _key(answer: str, key: str) -> str:
    """A top-level value as JSON. As with any column's name, the key's case does not count."""
    return f"nullif(({answer} -> '$.*')[{_position(answer, key)}], 'null')"


def _over_rows(value: Any, one: bool) -> Any:
    """A request's templates, with the native names for `_.data`."""
    if isinstance(value, dict):
        return {key: _over_rows(item, one) for key, item in value.items()}
    if isinstance(value, list):
        return [_over_rows(item, one) for item in value]

    def renamed(tag: re.Match[str]) -> str:
        return re.sub(r"\b_\.data\b(\[0\])?", lambda use: "row" if one and use[1] else f"rows{use[1] or ''}", tag[0])

    return rewritten(value, lambda text: _TAG.sub(renamed, text)) if isinstance(value, str) else value
