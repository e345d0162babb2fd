"""A run for each date of a range. It keeps no state of its own: a run that is repeated loads nothing twice."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

from levada.base.errors import Invalid
from levada.config.spec import PipelineSpec
from levada.engine.run import run
from levada.kit.job import Job
from levada.kit.summary import Summary

Jobs = Callable[[date | str | None], Callable[[PipelineSpec], Job]]

_MOST_DAYS = 36_525
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass
class BackfillSummary(Summary):
    """The sum of the runs."""

    dates: dict[str, str] = field(default_factory=dict)
    """The status of each date's run, or `not run` for those after a failure."""

    @property
    def failed_date(self) -> str | None:
        return next((day for day, status in self.dates.items() if status == "failed"), None)


def backfill(
    spec: PipelineSpec, first: date | str | None, last: date | str | None, jobs: Jobs
) -> tuple[BackfillSummary, Exception | None]:
    """The summary, and what stopped the backfill if something did."""
    spec.require_source()
    if not (first := first or spec.start_date):
        raise Invalid("give the first date with --from, since the pipeline has no `start_date`")
    days = _days(spec.schedule, jobs(first)(spec).date, jobs(last)(spec).date)
    if len(days) > 1:
        for stage in spec.pipelines()[:1]:
            _check_dates_get_their_rows(stage, jobs(days[0])(stage), jobs(days[-1])(stage))
    began, error = time.monotonic(), None
    summary = BackfillSummary(spec.name, started=datetime.now(UTC).isoformat(timespec="milliseconds"))
    summary.dates = dict.fromkeys(map(str, days), "not run")
    for number, day in enumerate(days, 1):
        jobs(day)(spec).notice(f"{day} ({number} of {len(days)})")
        part, error = run(spec, jobs(day))
        summary.add(part)
        summary.dates[str(day)] = part.status
        if error:
            summary.error = f"the run of {day} failed: {part.error}"
            break
    summary.seconds = round(time.monotonic() - began, 3)
    return summary, error


def _days(schedule: str | None, first: date, last: date) -> list[date]:
    if first > last:
        raise Invalid(f"the first date, {first}, is after the last, {last}")
    if (last - first).days > _MOST_DAYS or not 1 < first.year <= last.year < 9900:
        raise Invalid(f"{first} to {last} is more than a backfill takes, which is 100 years; check the dates")
    if schedule is None:
        return [first + timedelta(count) for count in range((last - first).days + 1)]
    if not (days := list(_scheduled(schedule, first, last))):
        raise Invalid(f"the schedule `{schedule}` has no date from {first} to {last}")
    return days


def _scheduled(schedule: str, day: date, last: date) -> Iterator[date]:
    """Each date once, however many times the schedule has within it."""
    from cronsim import CronSim, CronSimError

    expression = _NICKNAMES.get(schedule.strip(), schedule).replace("?", "*")
    while True:
        try:
            moment = next(CronSim(expression, datetime(day.year, day.month, day.day) - timedelta(seconds=1)), None)
        except CronSimError as error:
            raise Invalid(f"the schedule `{schedule}` is no cron expression: {str(error).lower()}") from None
        if moment is None or moment.date() > last:
            return
        yield moment.date()
        day = moment.date() + timedelta(1)


def _check_dates_get_their_rows(spec: PipelineSpec, first: Job, last: Job) -> None:
    """The first run would take every date's rows for good, and then filter, label or file them as its own."""
    assert spec.source
    if spec.source.incremental and spec.source.place(first) == spec.source.place(last):
        parts = (part.model_dump_json(warnings=False) for part in (*(step.action for step in spec.steps), spec.sink))
        if any(re.search(r"\$run_date|run\.date", text) for text in (*parts, *(str(step.when) for step in spec.steps))):
            raise Invalid(
                f"the pipeline uses the run's date, but its source does not, so the run of {first.date} would take the "
                "rows of all dates. Put {{ run.date }} in the source's path, or load in full with `replace_partitions`"
            )
