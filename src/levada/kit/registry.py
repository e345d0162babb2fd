"""The components by name. Each is imported when a pipeline first uses it."""

from importlib import import_module
from typing import Literal

from levada.base.errors import suggest
from levada.kit.components import Component

Role = Literal["source", "step", "sink", "resource", "alert"]

_BUILT_IN: dict[Role, dict[str, str]] = {
    "source": {
        "files": "levada.connectors.files.source:FilesSource",
    },
    "step": {
        "filter": "levada.steps.filter:Filter",
        "derive": "levada.steps.derive:Derive",
        "select": "levada.steps.select:Select",
        "drop": "levada.steps.drop:Drop",
        "rename": "levada.steps.rename:Rename",
        "cast": "levada.steps.cast:Cast",
        "expect": "levada.steps.expect:Expect",
        "sql": "levada.steps.sql:Sql",
        "python": "levada.steps.python:Python",
        "dedupe": "levada.steps.dedupe:Dedupe",
        "rest": "levada.steps.rest:Rest",
        "lookup": "levada.steps.lookup:Lookup",
        "cdc": "levada.steps.cdc:Cdc",
        "anonymize": "levada.steps.anonymize:Anonymize",
    },
    "sink": {
        "delta": "levada.connectors.delta:DeltaSink",
        "files": "levada.connectors.files.sink:FilesSink",
        "stdout": "levada.connectors.stdout:Stdout",
    },
    "resource": {
        "rest": "levada.connectors.rest:RestResource",
        "postgres": "levada.connectors.postgres:Postgres",
        "duckdb": "levada.connectors.duckdb:DuckDb",
        "dynamodb": "levada.connectors.dynamodb:DynamoDb",
        "elasticsearch": "levada.connectors.elasticsearch:Elasticsearch",
    },
    "alert": {
        "slack": "levada.observe.alerts:Slack",
        "webhook": "levada.observe.alerts:Webhook",
        "email": "levada.observe.alerts:Email",
    },
}
ROLES = list(_BUILT_IN)


def kinds(role: Role) -> dict[str, str]:
    """Ours, then those that installed packages list under the entry point `levada.sources`, `levada.steps`, ..."""
    from importlib.metadata import entry_points

    outside = {point.name: point.value for point in entry_points(group=f"levada.{role}s")}
    return _BUILT_IN[role] | {name: place for name, place in outside.items() if name not in _BUILT_IN[role]}


def component(role: Role, kind: str) -> type[Component]:
    """The class for a kind such as `dedupe` or `dedupe@v1`."""
    name, pinned, version = kind.partition("@")
    if (place := _BUILT_IN[role].get(name) or kinds(role).get(name)) is None:
        raise ValueError(f"unknown {role} `{name}`; {suggest(name, kinds(role))}")
    module, _, attribute = place.partition(":")
    try:
        found: type[Component] = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"the {role} `{name}` cannot be loaded: {error}") from None
    if pinned and version != f"v{found.version}":
        raise ValueError(f"`{name}` has no version `{version}`; this Levada has {name}@v{found.version}")
    return found
