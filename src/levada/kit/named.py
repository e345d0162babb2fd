"""Options that name a resource. The name is looked up as the pipeline loads, and the option holds the resource."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import core_schema

from levada.base.errors import Invalid, suggest
from levada.kit.components import Resource

# None stands for a resource with mistakes of its own, which have been reported.
_in_sight: ContextVar[Mapping[str, Resource | None]] = ContextVar("resources")


@contextmanager
def pipeline_scope() -> Iterator[None]:
    """What is declared inside is seen by the stages inside, and by nothing outside."""
    token = _in_sight.set(_in_sight.get({}))
    try:
        yield
    finally:
        _in_sight.reset(token)


def declare(name: str, resource: Resource | None) -> None:
    _in_sight.set({**_in_sight.get({}), name: resource})


@dataclass(frozen=True)
class Named:
    """As in `resource: Annotated[RestResource, Named("a `rest` resource")]`."""

    wanted: str

    def __get_pydantic_core_schema__(self, sort: type[Resource], _: object) -> core_schema.CoreSchema:
        typed_as = core_schema.str_schema(metadata={"pydantic_js_updates": {"format": "resource name"}})
        return core_schema.no_info_plain_validator_function(
            partial(self._find, sort), json_schema_input_schema=typed_as
        )

    def _find(self, sort: type[Resource], name: Any) -> Resource:
        if not isinstance(name, str):
            raise ValueError("expected the name of one of the pipeline's `resources`")
        known = _in_sight.get({})
        fitting = [other for other, resource in known.items() if resource is None or isinstance(resource, sort)]
        hint = suggest(name, fitting) if fitting else f"declare {self.wanted} under `resources`"
        if name not in known:
            raise ValueError(f"there is no resource `{name}`; {hint}")
        if (resource := known[name]) is None:
            raise Invalid
        if name not in fitting:
            raise ValueError(f"`{name}` is a `{resource.kind}` resource, and this needs {self.wanted}; {hint}")
        return resource
