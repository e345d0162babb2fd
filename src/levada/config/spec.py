"""What a pipeline file may say."""

import re
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from levada.base.errors import Invalid, Problem, suggest
from levada.base.text import position, untangle
from levada.kit import registry
from levada.kit.batch import OnError
from levada.kit.components import Alert, Followed, Resource, Sink, Source, Step
from levada.kit.expression import Expression
from levada.kit.fields import Location, Share
from levada.kit.named import declare, pipeline_scope
from levada.kit.options import Mistake, Options

_CRON = re.compile(r"@(hourly|daily|weekly|monthly|yearly)|([-\w*/,#?]+ +){4}[-\w*/,#?]+")


def _component(role: registry.Role, value: Any) -> Any:
    """A component from `{kind: options}`, or from its bare kind."""
    value = {value: None} if isinstance(value, str) else value
    if not isinstance(value, dict) or not value:
        raise Invalid(f"expected a {role}, one of {', '.join(registry.kinds(role))}")
    (kind, options), *others = value.items()
    problems = [
        Problem(f"a {role} has one kind; is `{other}` indented too little?", position(other)) for other, _ in others
    ]
    try:
        component = registry.component(role, kind).from_value(options)
        if not problems:
            return component
    except Invalid as error:
        problems += [Problem(problem.message, problem.at or position(kind)) for problem in error.problems]
    except ValueError as error:
        problems.append(Problem(str(error), position(kind)))
    raise Invalid(*problems)


def _of(role: registry.Role) -> PlainValidator:
    return PlainValidator(partial(_component, role))


def _resources(given: Any) -> dict[str, Resource]:
    """Declares each resource to the components that follow."""
    if not isinstance(given := given or {}, dict):
        raise ValueError("expected a mapping of names to resources")
    resources, problems = {}, []
    for name, value in given.items():
        try:
            resources[name] = _component("resource", value)
            resources[name].declared_as(name, value if isinstance(value, str) else next(iter(value)))
        except Invalid as error:
            problems += [Problem(problem.message, problem.at or position(name)) for problem in error.problems]
        declare(name, resources.get(name))
    if problems:
        raise Invalid(*problems)
    return resources


class StepSpec(Options):
    """Every step takes these, as keys beside its kind."""

    action: Annotated[Step, _of("step")]
    name: str = Field("", description="For the summary and the rejects. Default: its kind.")
    when: Expression | None = Field(None, description="A condition. Other rows pass untouched.")
    on_error: OnError = Field("reject", description="What becomes of a row on which the step fails.")

    @model_validator(mode="wrap")
    @classmethod
    def _gather(cls, data: Any, validate: Any) -> Self:
        """Runs before the checks of `Options`, and moves the kind under `action`."""
        if not isinstance(data, dict):
            return validate({"action": data})  # type: ignore[no-any-return]
        common = ("name", "when", "on_error")
        others = [key for key in data if key not in common]
        # A misspelled `on_error` is reported as such, and not as a second kind.
        kinds = [key for key in others if len(others) == 1 or not suggest(key, common).startswith("did")] or others
        beside = {key: value for key, value in data.items() if key not in kinds}
        name = str(kinds[0]).partition("@")[0] if kinds else ""
        return validate({"name": name, **beside, "action": {kind: data[kind] for kind in kinds}})  # type: ignore[no-any-return]

    def mistakes(self) -> Iterator[Mistake]:
        if self.on_error == "set_null" and not self.action.can_set_null:
            yield Mistake("this step gives no value that could be set to null; use `reject` or `fail`", "on_error")

    def follow(self, column: str) -> Followed | None:
        followed = self.action.follow(column)
        return followed if self.when is None or followed == Followed(column) else None


class Rejects(Options):
    """How many rejects are too many. Shares are of the rows that a batch reads."""

    path: Location | None = Field(None, description="The table of rejects. Default: beside the sink.")
    allow: Share = Field(0, description="Up to this share, the run still counts as ok.")
    max: Share | None = Field(None, description="Above this share, the batch fails and is not committed.")


class PipelineSpec(Options):
    """The keys at the top of a pipeline file."""

    name: str = Field(
        "pipeline",
        min_length=1,
        max_length=100,
        description="Its state is kept under this name. Default: the file's stem.",
    )
    description: str | None = Field(None, description="For people.")
    owner: dict[str, str] = Field({}, description="Such as `team` and `email`. Alerts name it.")
    schedule: str | None = Field(None, description="When it is meant to run, as a cron expression in UTC.")
    start_date: date | None = Field(None, description="The first day of the schedule.")
    params: Annotated[dict[str, Any], BeforeValidator(untangle)] = Field(
        {}, description="Parameters with their defaults, which `--set` overrides. One without a value must be set."
    )
    resources: Annotated[dict[str, Resource], PlainValidator(_resources)] = Field(
        {}, description="APIs and databases, by the names that steps use for them. Stages inherit them."
    )
    source: Annotated[Source, _of("source")] | None = Field(None, description="Where rows come from.")
    steps: Annotated[list[StepSpec], BeforeValidator(lambda steps: steps or [])] = Field(
        [], description="What is done to them, in order."
    )
    sink: Annotated[Sink, _of("sink")] = Field({"stdout": {}}, validate_default=True, description="Where they go.")
    stages: list["PipelineSpec"] = Field(
        [], description="Named pipelines that run in order, instead of `source`, `steps` and `sink`."
    )
    alerts: list[Annotated[Alert, _of("alert")]] = Field([], description="Who is told how a run ended.")
    rejects: Rejects = Field(default_factory=Rejects, description="Where rejects go, and how many are too many.")
    state: Location | None = Field(
        None, description="For the cache, and the state of a sink that is no table. Default: `.levada` beside the file."
    )
    independent: bool = Field(
        False, description="Load files even though another pipeline has loaded the same ones into this sink."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _scoped(cls, data: Any, validate: Any) -> Self:
        with pipeline_scope():
            return validate(data)  # type: ignore[no-any-return]

    def mistakes(self) -> Iterator[Mistake]:
        if self.schedule and not _CRON.fullmatch(self.schedule.strip()):
            yield Mistake('expected a cron expression of five fields, such as "0 8 * * *"', "schedule")
        if self.start_date and not self.schedule:
            yield Mistake("`start_date` needs a `schedule`", "start_date")
        yield from self._stage_mistakes()
        if self.source:
            if problem := self.source.suit(self.sink):
                yield Mistake(problem, "source")
            self.sink.suit(self.source)
        yield from self._key_mistakes()

    def _stage_mistakes(self) -> Iterator[Mistake]:
        for key in {"source", "steps", "sink"} & self.model_fields_set if self.stages else ():
            yield Mistake(f"with `stages`, `{key}` belongs inside a stage", key)
        for index, stage in enumerate(self.stages):
            if "name" not in stage.model_fields_set or stage.name in (other.name for other in self.stages[:index]):
                yield Mistake("each stage needs a `name` of its own", "stages", index)
            if stage.stages or not stage.source:
                yield Mistake("a stage needs a `source`, and has no stages itself", "stages", index)

    def _key_mistakes(self) -> Iterator[Mistake]:
        for index, step in enumerate(self.steps):
            for key in step.action.keys_checked_in_sink() if self.checks_sink else ():
                for later in range(index + 1, len(self.steps)):
                    if (followed := self.steps[later].follow(key)) is None:
                        fix = f"move `{step.name}` after this step, or give it `against: batch`"
                        yield Mistake(
                            f"this step may change `{key}`, which is compared with the sink; {fix}", "steps", later
                        )
                        break
                    key = followed.name

    @property
    def checks_sink(self) -> bool:
        return self.sink.holds_keys and self.sink.effect() == "append"

    def require_source(self) -> None:
        if not self.source and not self.stages:
            raise Invalid("the pipeline has no `source`; add one, or give --input")

    def anonymizes_after(self, stage: int) -> bool:
        """Whether a stage after this one, counted from 1, anonymises the rows."""
        return any(step.action.anonymizes for later in self.stages[stage:] for step in later.steps)

    def pipelines(self) -> list["PipelineSpec"]:
        """Itself, or its stages with what they inherit."""
        shared = {key: getattr(self, key) for key in ("owner", "rejects", "state", "independent")}
        return [
            stage.model_copy(
                update={key: value for key, value in shared.items() if key not in stage.model_fields_set}
                | {"name": f"{self.name}.{stage.name}", "params": self.params | stage.params}
                | {"resources": self.resources | stage.resources}
            )
            for stage in self.stages
        ] or [self]
