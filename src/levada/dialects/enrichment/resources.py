"""The resource files beside an enrichment file."""

import re
from typing import Any, NamedTuple

from levada.base import secrets
from levada.base.errors import Problem, suggest
from levada.base.text import position, rewritten, texts_in
from levada.dialects import Foreign
from levada.dialects.enrichment.forms import Auth, Resource, parsed


class Translated(NamedTuple):
    options: dict[str, Any]
    beside_key: dict[str, dict[str, str]]
    """An API key's further parts, which each step must add to its `query` or `headers`."""


class Resources:
    def __init__(self, foreign: Foreign) -> None:
        self._problems = foreign.problems
        self._files: dict[str, list[dict[str, Any]]] = {}
        self._unset = {}
        for path in sorted((foreign.path.parent / "resources").rglob("*")):
            if path.suffix.lower() in (".yaml", ".yml", ".json") and isinstance(data := foreign.read(path), dict):
                self._files.setdefault(str(data.setdefault("name", path.stem)), []).append(data)
                # The folder is shared, and a pipeline needs only the variables of the resources that it uses.
                for text in texts_in(data):
                    self._unset[id(text)], text.unset = text.unset, []

    def get(self, name: str) -> Translated | None:
        if name not in self._files:
            message = f"there is no resource `{name}` in the folder `resources` beside this file"
            self._problems.append(Problem(f"{message}; {suggest(name, self._files)}", position(name)))
            return None
        data, *others = self._files[name]
        self._problems += [Problem(f"another file defines `{name}` too", position(other["name"])) for other in others]
        for text in texts_in(data):
            text.unset = self._unset[id(text)]
        kind = data["connector"].get("type") if isinstance(data.get("connector"), dict) else None
        if isinstance(kind, str) and kind.lower() not in ("rest", "rest@v1"):
            message = f"unknown connector `{kind}`; this format has `REST@v1`, and a native file has `lookup`"
            self._problems.append(Problem(message, position(kind)))
            return None
        resource = parsed(Resource, data, self._problems)
        return _translated(resource) if resource else None


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, {})}


def _translated(resource: Resource) -> Translated:
    connector, retry = resource.connector, resource.retry_policy
    auth, beside_key = _auth(connector.auth) if connector.auth else (None, {})
    options = given(
        base_url=connector.base_url,
        headers=connector.headers,
        auth=auth,
        timeout=_duration(connector.timeout_seconds),
        retry=given(max_tries=retry.max_tries, max_time=_duration(retry.max_time)),
        batch_size=resource.batch_size,
        concurrency=resource.concurrency,
        rate_limit=resource.rate_limit,
        cache=resource.cache,
    )
    return Translated(options, beside_key)


def _auth(auth: Auth) -> tuple[dict[str, Any], dict[str, dict[str, str]]]:
    if auth.type != "api_key":
        return {auth.type: auth.parameters.get("token") if auth.type == "bearer" else auth.parameters}, {}
    parts, in_query = dict(auth.parameters), auth.add_to == "query_parameters"
    for value in parts.values():
        secrets.keep(value)
    name = max(parts, key=lambda name: bool(re.search("(?i)key|secret|token", name)))
    key = {"name": name, "value": parts.pop(name), "in": "query" if in_query else "header"}
    return {"api_key": key}, {"query" if in_query else "headers": parts}


def _duration(seconds: str | None) -> str | None:
    return seconds and (seconds if seconds[-1].isalpha() else rewritten(seconds, "{}s".format))
