"""`maintain` and `forget`, over all the tables of a pipeline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from levada.base import sql, storage
from levada.base.errors import Failure, Invalid
from levada.calls.answers import discard_answers
from levada.config.spec import PipelineSpec
from levada.engine.side import side_tables
from levada.engine.state import State
from levada.kit.fields import seconds
from levada.kit.job import Job
from levada.tables import erase, upkeep
from levada.tables.forgotten import Forgotten
from levada.tables.people import Condition, among_side_rows, quoting
from levada.tables.snapshot import Snapshot
from levada.tables.upkeep import Report

_PATIENCE = 600


class _Stage(NamedTuple):
    spec: PipelineSpec
    job: Job
    state: State
    table: Path | None
    sides: list[Path]

    @property
    def tables(self) -> list[Path]:
        return [path for path in (self.table, *self.sides) if path and path.exists()]

    @property
    def states(self) -> list[State]:
        """Of all the pipelines that write to its sink."""
        folders = {self.state.folder, *(lock.parent for lock in self.state.folder.parent.glob("*/lock"))}
        return [State(folder.parent, unquote(folder.name)) for folder in sorted(folders) if folder.exists()]


def maintain(spec: PipelineSpec, job_for: Callable[[PipelineSpec], Job], retain: str) -> list[Report]:
    try:
        period = seconds(retain)
    except ValueError as error:
        raise Invalid(f"--retain: {error}") from None
    reports: dict[Path, Report] = {}
    for stage in _stages(spec, job_for):
        for path in stage.tables:
            report = reports.setdefault(path, Report(str(path)))
            with upkeep.taking_turns(path, stage.job):
                upkeep.compact(path, stage.job, report)
                files = upkeep.stored_files(path)
                with _if_idle(stage) as is_idle:
                    is_idle &= path == stage.table or stage.spec.rejects.path is None  # else others may write to it
                    upkeep.delete(path, upkeep.unused(Snapshot(path), files, period, is_idle), report, is_idle)
    return list(reports.values())


def forget(spec: PipelineSpec, job_for: Callable[[PipelineSpec], Job], where: str) -> list[Report]:
    """The sinks are erased last, since a run after a kill finds the people in them again."""
    stages = _stages(spec, job_for)
    condition = Condition(where, stages[-1].job.sql_params)
    reports = {path: Report(str(path)) for stage in stages for path in stage.tables}
    with _alone(stages):
        people = _find(stages, condition)
        groups = [group for own in people.values() for group in own if group.num_rows]
        for path, own in people.items():
            Forgotten(path).add(own[-1])
        schemas = [Snapshot(path).schema for path in people]
        mentions = partial(among_side_rows, people=groups, condition=condition, tables=schemas)
        for stage in stages:
            if groups:
                discard_answers(stage.job, stage.spec.resources, (state.folder for state in stage.states))
            for state in stage.states:
                state.erase(mentions, lambda text: quoting(pa.array([text]), groups) is not None)
        for path in {path for stage in stages for path in stage.sides} & reports.keys():
            erase.erase_rows(path, mentions, reports[path])
        for path in people:
            erase.erase_people(path, condition, stages[-1].job.memory, reports[path])
        for path, report in reports.items():
            erase.erase_past(path, report)
    return list(reports.values())


def _find(stages: list[_Stage], condition: Condition) -> dict[Path, list[pa.Table]]:
    tables = {stage.table: Snapshot(stage.table) for stage in stages if stage.table}
    if not (written := [table for table in tables.values() if not table.is_bare]):
        raise Invalid("the pipeline has not written a Delta table, so there is none to erase from")
    if not any(condition.fits(table.schema) for table in written):
        try:
            condition.columns(written[-1].schema)
        except Failure as unknown:
            raise Invalid(f"--where: {unknown}") from None
    people = {table.path: erase.find_people(table, condition) for table in written if condition.fits(table.schema)}
    for stage in stages:
        if stage.table not in people:
            why = "its table lacks a column of the condition" if stage.table else "its sink is not a Delta table"
            stage.job.notice(f"the output of `{stage.spec.name}` is not erased: {why}")
    return people


def _stages(spec: PipelineSpec, job_for: Callable[[PipelineSpec], Job]) -> list[_Stage]:
    stages = []
    for own in spec.pipelines():
        target = own.sink.open(job := job_for(own))
        sql.limit_memory(job.sql_memory)
        sides = list(side_tables(own, target, job).values())
        stages.append(_Stage(own, job, State(target.state, job.name), target.table, sides))
    return stages


@contextmanager
def _if_idle(stage: _Stage) -> Iterator[bool]:
    """Whether no pipeline is writing to the sink. If so, none starts to meanwhile."""
    with ExitStack() as locks:
        try:
            for state in stage.states:
                locks.enter_context(storage.lock(state.folder / "lock", 0, lambda: None))
        except Failure:
            locks.close()
            yield False
        else:
            yield True


@contextmanager
def _alone(stages: list[_Stage]) -> Iterator[None]:
    job = stages[-1].job
    with ExitStack() as locks:
        for path in sorted({path for stage in stages for path in stage.tables}):
            locks.enter_context(upkeep.taking_turns(path, job))
        for folder in sorted({state.folder for stage in stages for state in stage.states}):
            locks.enter_context(
                storage.lock(folder / "lock", _PATIENCE, lambda: job.notice("waiting for a run to end"))
            )
        yield
