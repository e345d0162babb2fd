"""Counts the requests that a run would make. It reads the source and the stored answers, and changes nothing."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from levada.base import sql
from levada.base.errors import Failure, Invalid
from levada.config.spec import PipelineSpec
from levada.engine.flow import Flow
from levada.engine.privacy import discreet
from levada.engine.protocol import Protocol
from levada.engine.run import describe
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
    for number, stage in enumerate(spec.pipelines(), 1):
        forecasts.append(forecast := Forecast(stage.name))
        if number > 1 and not _asking(stage):
            continue
        job = replace(job_for(stage), resources=Resources(dry=True))
        private = any(step.action.anonymizes for later in spec.stages[number:] for step in later.steps)
        sql.limit_memory(job.memory * 3 // 10)
        if number > 1:
            forecast.uncounted.append("what the stages before this one would write is not counted")
        try:
            with job.resources:
                _Rehearsal(stage, job, Summary(stage.name), private).count(forecast)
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


class _Rehearsal(Protocol):
    def count(self, forecast: Forecast) -> None:
        asking, resources = _asking(self._spec), self._job.resources
        self.state.read_only = True
        position, spec = self._position(), self._spec
        memory, names = dict(position.memory), list[str]()
        for number, (covers, job) in enumerate(self._plans(position.last, memory), position.last.number + 1):
            batch = Batch(job, number)
            batch.memory, target = memory, self._target if spec.checks_sink else None
            flow = Flow(spec.steps, batch, target, spec.sink.merge_key(), self._private)
            with discreet("the source") if flow.source_scope.private else nullcontext():
                delivery = self._source.read(covers, memory, flow.source_scope)
                deque(flow.run(_counted(delivery.chunks, forecast), max(asking, default=-1) + 1), maxlen=0)
            memory |= delivery.memory | batch.learned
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
