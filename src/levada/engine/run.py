"""A whole run: its stages in order, its record, and its alerts."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

from levada.base import secrets, sql
from levada.base.errors import LevadaError
from levada.config.spec import PipelineSpec
from levada.engine.protocol import Protocol, discard_unfinished
from levada.kit.events import Finished, Started
from levada.kit.job import Job
from levada.kit.summary import Summary

_OCCASIONS = {"ok": "success", "rejects": "rejects", "failed": "failure"}


def run(
    spec: PipelineSpec, job_for: Callable[[PipelineSpec], Job], private: bool = False, is_stage: bool = False
) -> tuple[Summary, Exception | None]:
    """The summary, and what made the run fail if it did. `private` says that a later stage anonymises the rows."""
    job, began, error = job_for(spec), time.monotonic(), None
    summary, protocol = Summary(spec.name, started=datetime.now(UTC).isoformat(timespec="milliseconds")), None
    upstream, lacks_rows, is_dated = dict[Path, bool](), False, False

    def stage_job(stage: PipelineSpec) -> Job:
        return replace(job_for(stage), upstream=upstream, is_fed_by_date=is_dated)

    for number, stage in enumerate(spec.pipelines() if spec.stages else (), 1):
        part, error = run(stage, stage_job, spec.anonymizes_after(number), is_stage=True)
        summary.add(part)
        summary.stages.append(part)
        if error:
            break
        own = job_for(stage)
        if stage.source and not stage.source.incremental:
            lacks_rows |= not part.batches  # its output is then that of some earlier run
            is_dated |= stage.source.place(own) != stage.source.place(replace(own, date=date.min))
        upstream |= dict.fromkeys(stage.sink.open(own).paths, lacks_rows or summary.rejected > 0)
    if not spec.stages:
        job.emit(Started(spec.name))
        try:
            sql.limit_memory(job.sql_memory)
            protocol = Protocol(spec, job, summary, private)
            with job.resources:
                protocol.run()
        except Exception as failure:
            error, summary.status, summary.error = failure, "failed", describe(failure)
    if not error and not is_stage:
        for stage in spec.pipelines():
            discard_unfinished(stage, job_for(stage))
    summary.seconds = round(time.monotonic() - began, 3)
    if protocol:
        summary.resources = job.resources.report()
        with suppress(OSError):  # the history is no reason to fail a run
            protocol.state.record(summary)
    _alert(spec, summary, job)
    job.emit(Finished(summary))
    return summary, error


def describe(error: BaseException) -> str:
    if isinstance(error, LevadaError):
        return secrets.hide(str(error))
    if isinstance(error, OSError):
        return secrets.hide(f"{error.strerror}: {error.filename}" if error.filename else str(error))
    return secrets.hide(f"unexpected {type(error).__name__}: {error} (--debug shows where)")


def _alert(spec: PipelineSpec, summary: Summary, job: Job) -> None:
    for alert in spec.alerts:
        if _OCCASIONS[summary.status] in alert.on:
            try:
                alert.send(summary, spec.owner)
            except Exception as error:  # an alert that cannot be sent never changes the outcome
                job.notice(f"the {type(alert).__name__.lower()} alert could not be sent: {error}")
