"""Counts the requests that a run would make. It reads the source and the stored answers, and changes nothing."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from levada.base import sql
from levada.base.errors import Failure, Invalid
from levada.config.spec import PipelineSpec
from levada.engine.flow import Flow
from levada.engine.protocol import Protocol
from levada.kit.batch import Batch
from levada.kit.components import Resource
from levada.kit.job import Job
from levada.kit.resources import Resources
from levada.kit.rows import Chunks
from levada.kit.summary import Summary
from levada.kit.target import Commit, Json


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
    if not spec.source and not spec.stages:
        raise Invalid("the pipeline has no `source`; add one, or give --input")
    forecasts: list[Forecast] = []
    for stage in spec.pipelines():
        job, forecast = replace(job_for(stage), resources=Resources(dry=True)), Forecast(stage.name)
        sql.limit_memory(job.memory * 3 // 10)
        if forecasts and _asking(stage):
            forecast.uncounted.append("what the stages before this one would write is not counted")
        try:
            with job.resources:
                _Rehearsal(stage, job, Summary(stage.name)).count(forecast)
        except Failure as failure:
            if not forecasts:
                raise
            forecast.uncounted += [str(failure)] if _asking(stage) else []  # its source may be yet to come
        forecasts.append(forecast)
    return forecasts


def _asking(spec: PipelineSpec) -> dict[int, Resource]:
    """The resources of the steps that have one, by the step's place."""
    found = ((place, getattr(step.action, "resource", None)) for place, step in enumerate(spec.steps))
    return {place: resource for place, resource in found if isinstance(resource, Resource)}


def _counted(chunks: Chunks, forecast: Forecast) -> Chunks:
    for rows in chunks:
        forecast.read += rows.num_rows
        yield rows


class _Rehearsal(Protocol):
    def count(self, forecast: Forecast) -> None:
        asking, resources = _asking(self._spec), self._job.resources
        self.state.read_only = True
        position = self._position()
        memory, number, names = position.memory, position.last.number, list[str]()
        for covers, job in self._plans(position.last, memory):
            batch = Batch(job, number := number + 1)
            flow = Flow(self._spec.steps, batch, self._target if self._spec.checks_sink else None)
            delivery = self._source.read(covers, memory, flow.source_scope)
            deque(flow.run(_counted(delivery.chunks, forecast), max(asking, default=-1) + 1), maxlen=0)
            memory.update(delivery.memory)
            names = flow._names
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

    def _plans(self, last: Commit, memory: Json) -> Iterator[tuple[Json, Job]]:
        """A plan that an earlier run left for another place comes first. One for this place is planned anew."""
        plan = self.state.plan(last)
        if plan and plan.place != self._source.place(self._job):
            yield plan.covers, self._as_planned(plan)
        if covers := self._source.plan(self._job, memory, patient=False):
            yield covers, self._job
