"""What an enrichment file and a resource file may say. What a native option checks is left to it."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from levada.base.errors import Invalid, Problem
from levada.base.text import position
from levada.dialects import Kept
from levada.kit.fields import listed
from levada.kit.options import Options

Form = TypeVar("Form", bound=Options)


def parsed(form: type[Form], data: Any, problems: list[Problem]) -> Form | None:
    """Notes the mistakes. Unknown keys are then passed over, so that the mistakes further in are found as well."""
    try:
        return form.parse(data)
    except Invalid as error:
        at = position(next(iter(data), None) if isinstance(data, dict) else data)
        problems += [Problem(problem.message, problem.at or at) for problem in error.problems]
    if isinstance(data, dict) and data.keys() - form.model_fields.keys():
        return parsed(form, {key: value for key, value in data.items() if key in form.model_fields}, [])
    return None


class File(Options):
    name: Kept | None = None
    description: Kept | None = None
    pipelines: list[Any] = Field(min_length=1)
    signals: Annotated[list[Kept], BeforeValidator(listed)]


class InputField(Options):
    name: Kept
    type: Kept


class InputSchema(Options):
    fields: list[InputField] = Field(min_length=1)


class Variant(Options):
    """One of a file's `pipelines`."""

    input_schema: InputSchema
    steps: list[Any]

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.input_schema.fields]


class Step(Options):
    name: Kept | None = None
    action: dict[Kept, Any]


class DuckDbAction(Options):
    type: Kept
    query: Kept


class RestAction(Options):
    type: Kept
    resource_name: Kept
    method: Any = None
    path: Any = None
    parameters: dict[Kept, Any] = Field({})
    headers: dict[Kept, Any] = Field({})
    body: Any = None
    status_resolver: Kept | None = None
    split: Any = None
    match: Any = None


class Auth(Options):
    type: Literal["api_key", "bearer", "basic", "oauth2"]
    parameters: dict[Kept, Kept] = Field(min_length=1)
    add_to: Literal["query_parameters", "headers"] = "headers"


class Connector(Options):
    type: Kept
    base_url: Kept
    headers: Any = None
    auth: Auth | None = None
    timeout_seconds: Kept | None = None


class RetryPolicy(Options):
    type: Literal["exponential"] = "exponential"
    max_tries: Any = None
    max_time: Kept | None = None


class Resource(Options):
    name: Kept
    connector: Connector
    retry_policy: RetryPolicy = Field(default_factory=RetryPolicy)
    batch_size: Any = None
    concurrency: Any = None
    rate_limit: Any = None
    cache: Any = None
