"""Counts the requests that a run would make. It reads the source and the stored answers, and changes nothing."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from levada.base import sql
from levada.base.errors import Failure
from levada.config.spec import PipelineSpec
from levada.engine.flow import Flow
from levada.engine.protocol import Protocol
from levada.engine.run import describe
from levada.kit.components import Resource
from levada.kit.job import Job
from levada.kit.resources import Resources
from levada.kit.rows import Chunks
from levada.kit.summary import Summary


@dataclass
class Forecast:
    """First tries only: retries and redirects cannot be foreseen."""

    pipeline: str
    read: int = 0
    resources: dict[str, dict[str, int]] = field(default_factory=dict)
    """The `requests` to each resource, and its `cache_hits`."""
    uncounted: list[str] = field(default_factory=list)
    """Why there may be more."""

    @property
    def requests(self) -> int:
        return sum(counts["requests"] for counts in self.resources.values())


def dry_run(spec: PipelineSpec, job_for: Callable[[PipelineSpec], Job]) -> list[Forecast]:
    """One forecast for the pipeline, or for each of its stages."""
    spec.require_source()
    forecasts: list[Forecast] = []
    for number, stage in enumerate(spec.pipelines(), 1):
        forecasts.append(forecast := Forecast(stage.name))
        if number > 1 and not _asking(stage):
            continue
        job = replace(job_for(stage), resources=Resources(dry=True))
        private = spec.anonymizes_after(number)
        sql.limit_memory(job.sql_memory)
        if number > 1:
            forecast.uncounted.append("what the stages before this one would write is not counted")
        try:
            with job.resources:
                _count(Protocol(stage, job, Summary(stage.name), private), _asking(stage), job.resources, forecast)
        except Failure as failure:
            if number == 1:
                raise
            forecast.uncounted.append(describe(failure))  # its source may be yet to come
    return forecasts


def _asking(spec: PipelineSpec) -> dict[int, Resource]:
    """The resources of the steps that have one, by the step's place."""
    found = ((place, getattr(step.action, "resource", None)) for place, step in enumerate(spec.steps))
    return {place: resource for place, resource in found if isinstance(resource, Resource)}


def _counted(chunks: Chunks, forecast: Forecast) -> Chunks:
    for rows in chunks:
        forecast.read += rows.num_rows
        yield rows


def _count(protocol: Protocol, asking: dict[int, Resource], resources: Resources, forecast: Forecast) -> None:
    names: list[str] = []

    def through(flow: Flow, chunks: Chunks) -> None:
        names[:] = flow.names
        deque(flow.run(_counted(chunks, forecast), max(asking, default=-1) + 1), maxlen=0)

    protocol.rehearse(through)
    waiting = 0
    for place, resource in asking.items():
        usage = resources.usage[resource.name]
        forecast.resources[resource.name] = {"requests": usage.requests, "cache_hits": usage.hits}
        if waiting:
            forecast.uncounted.append(
                f"step `{names[place]}` would also ask `{resource.name}` about {waiting:,} rows "
                "that first need an earlier step's answer"
            )
        waiting += resources.withheld[names[place]] if names else 0
