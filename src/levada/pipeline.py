"""The Python API. The command is a thin shell over it."""

import datetime
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import pyarrow as pa

from levada.base import sql
from levada.base.arrays import distinct_names
from levada.base.errors import Failure, Invalid, suggest
from levada.base.text import typed
from levada.base.usersql import Select
from levada.config.load import load_spec
from levada.config.spec import PipelineSpec
from levada.engine import run as engine
from levada.engine.dry_run import Forecast, dry_run
from levada.engine.flow import Flow
from levada.engine.side import side_tables
from levada.engine.state import State
from levada.kit.batch import Batch
from levada.kit.events import Listener
from levada.kit.fields import size
from levada.kit.job import Job
from levada.kit.rows import Spool, at, numbered, visible
from levada.kit.summary import Summary as Summary
from levada.types.objects import from_frame

if TYPE_CHECKING:
    from levada.tables.upkeep import Report

Params = Mapping[str, Any] | None
Date = datetime.date | str | None

_LEAST_MEMORY = 500_000_000
_NO_REJECTS = pa.schema(dict.fromkeys(("reason", "step", "origin", "row"), pa.string()))
_NO_DUPLICATES = pa.schema(dict.fromkeys(("_step", "_origin"), pa.string()))


class Result(NamedTuple):
    output: pa.Table
    rejects: pa.Table
    duplicates: pa.Table
    summary: Summary


class RunFailed(Failure):
    def __init__(self, summary: Summary) -> None:
        super().__init__(summary.error)
        self.summary = summary


class RowsRejected(Failure):
    def __init__(self, result: Result) -> None:
        super().__init__(f"{'; '.join(result.summary.main_reasons())}; `process` returns the rejects with the output")
        self.result = result


class Pipeline:
    """A checked pipeline. It takes the keys of a pipeline file; paths are relative to the current folder."""

    def __init__(self, **keys: Any) -> None:
        self._adopt(PipelineSpec.parse(keys), Path.cwd(), [])

    def _adopt(self, spec: PipelineSpec, home: Path, files: list[Path]) -> None:
        self.spec, self._home, self._files = spec, home, frozenset(Path(os.path.abspath(file)) for file in files)  # noqa: PTH100

    def __repr__(self) -> str:
        return f"<Pipeline {self.spec.name}>"

    def run(
        self, params: Params = None, *, date: Date = None, memory: str | None = None, listener: Listener | None = None
    ) -> Summary:
        """Loads what the source has, and returns the summary. Raises `RunFailed`, which holds it, if the run fails."""
        self.spec.require_source()
        summary, error = engine.run(self.spec, self.jobs(params, date, memory, listener))
        if error:
            raise RunFailed(summary) from error
        return summary

    def backfill(
        self,
        first: Date = None,
        last: Date = None,
        params: Params = None,
        *,
        memory: str | None = None,
        listener: Listener | None = None,
    ) -> Summary:
        """Runs each date of the range, or each that the schedule has. Raises `RunFailed` at the first that fails."""
        from levada.engine.backfill import backfill

        summary, error = backfill(self.spec, first, last, lambda day: self.jobs(params, day, memory, listener))
        if error:
            raise RunFailed(summary) from error
        return summary

    def dry_run(self, params: Params = None, *, date: Date = None, memory: str | None = None) -> list[Forecast]:
        """How many requests a run would make, stage by stage. It makes none, and changes nothing."""
        return dry_run(self.spec, self.jobs(params, date, memory))

    def apply(self, frame: Any, params: Params = None, *, date: Date = None) -> pa.Table:
        """The steps' output for an Arrow table or a data frame. Raises `RowsRejected` above `rejects.allow`."""
        result = self.process(frame, params, date=date)
        if result.summary.status == "rejects":
            raise RowsRejected(result)
        return result.output

    def process(self, frame: Any, params: Params = None, *, date: Date = None) -> Result:
        """Like `apply`, and with the rejects and the duplicates. Neither touches the source or the sink."""
        if self.spec.stages:
            raise Invalid("a pipeline of stages has no steps of its own to apply")
        batch, rows = Batch(self.jobs(params, date)(self.spec)), from_frame(frame)
        rows = numbered(rows.rename_columns(distinct_names(rows.column_names)), at(batch.origins.add("row "), 1))
        flow = Flow(self.spec.steps, batch)
        chunks = (rows.slice(start, sql.CHUNK_ROWS) for start in range(0, max(rows.num_rows, 1), sql.CHUNK_ROWS))
        with batch.job.resources:
            output = pa.concat_tables(map(visible, flow.run(chunks)))
        batch.tally.resources = batch.job.resources.report()
        flow.account()
        batch.tally.judge(self.spec.rejects.allow)
        return Result(output, _table(batch.rejects, _NO_REJECTS), _table(batch.duplicates, _NO_DUPLICATES), batch.tally)

    def query(self, statement: str, params: Params = None, *, date: Date = None, stage: str | None = None) -> pa.Table:
        """SQL over `output`, `rejects` and `duplicates`: those of the last stage, unless another is named."""
        from levada.tables.snapshot import Snapshot

        stages = dict(zip([part.name for part in self.spec.stages], self.spec.pipelines(), strict=False))
        if stage and stage not in stages:
            raise Invalid(f"there is no stage `{stage}`; {suggest(stage, stages)}")
        spec = stages[stage] if stage else self.spec.pipelines()[-1]
        job = self.jobs(params, date)(spec)
        target = spec.sink.open(job)
        try:
            select = Select(statement)
        except ValueError as error:
            raise Invalid(str(error)) from None
        named = {node["table_name"].lower() for node in select.nodes if node.get("type") == "BASE_TABLE"}
        tables: dict[str, Any] = {"rejects": _NO_REJECTS.empty_table(), "duplicates": _NO_DUPLICATES.empty_table()}
        for name, path in side_tables(spec, target, job).items():
            if name in named and (dataset := Snapshot(path).dataset()) is not None:
                tables[name] = dataset
        if "output" in named and tables.setdefault("output", target.output()) is None:
            raise Failure("there is no output to query: the pipeline has not written any, or its sink cannot be read")
        try:
            return sql.query(select.sql, select.bind(job.sql_params), **tables)
        except duckdb.Error as error:
            raise Failure(sql.explain(error)) from error

    def runs(self, limit: int = 20, params: Params = None, *, date: Date = None) -> list[Summary]:
        """The latest runs, oldest first. Each stage has its own."""
        job_for = self.jobs(params, date)
        states = (State(spec.sink.open(job_for(spec)).state, spec.name) for spec in self.spec.pipelines())
        return sorted((run for state in states for run in state.runs(limit)), key=lambda run: run.started)[-limit:]

    def maintain(
        self, params: Params = None, *, retain: str = "7d", date: Date = None, listener: Listener | None = None
    ) -> list["Report"]:
        """Compacts the pipeline's tables, and deletes the files that no version as recent as `retain` needs."""
        from levada.engine import upkeep

        return upkeep.maintain(self.spec, self.jobs(params, date, listener=listener), retain)

    def forget(
        self, where: str, params: Params = None, *, date: Date = None, listener: Listener | None = None
    ) -> list["Report"]:
        """Erases the people whom the condition names from the pipeline's tables, and from all their old versions."""
        from levada.engine import upkeep

        return upkeep.forget(self.spec, self.jobs(params, date, listener=listener), where)

    def jobs(
        self, params: Params, date: Date, memory: str | None = None, listener: Listener | None = None
    ) -> Callable[[PipelineSpec], Job]:
        """Checks a run's arguments before anything is touched, and gives the job of the pipeline or of a stage."""
        try:
            day = (
                datetime.date.fromisoformat(re.split("[T ]", str(date))[0])
                if date
                else datetime.datetime.now(datetime.UTC).date()
            )
        except ValueError:
            raise Invalid(f"`{date}` is not a date such as 2026-03-14") from None
        try:
            limit = int(size(memory)) if memory else sql.default_memory()
        except ValueError as error:
            raise Invalid(f"memory: {error}") from None
        if memory and limit < _LEAST_MEMORY:
            raise Invalid("a run needs at least 500MB of memory")
        return partial(self._job, day, self._overrides(params or {}), limit, listener or (lambda event: None))

    def _overrides(self, params: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {name: value for spec in self.spec.pipelines() for name, value in spec.params.items()}
        problems = [f"there is no parameter `{name}`; {suggest(name, defaults)}" for name in params.keys() - defaults]
        unset = (name for name, value in defaults.items() if value is None and name not in params)
        if problems := problems + [f"the parameter `{name}` has no value; give --set {name}=..." for name in unset]:
            raise Invalid(*problems)
        # From a command line everything is text. It stays text where the default is.
        return {
            k: typed(v) if isinstance(v, str) and not isinstance(defaults[k], str) else v for k, v in params.items()
        }

    def _job(
        self, day: datetime.date, overrides: dict[str, Any], memory: int, emit: Listener, spec: PipelineSpec
    ) -> Job:
        job = Job(spec.name, day, spec.params, overrides, self._home / ".levada", memory, emit, self._files)
        return replace(job, state=spec.state.resolve(job)) if spec.state else job


def load(path: str | os.PathLike[str], *, input: str | None = None, output: str | None = None) -> Pipeline:
    """Reads and checks a pipeline file. `input` and `output` replace the paths of its source and its sink."""
    spec, files = load_spec(Path(path), input, output)
    pipeline = Pipeline.__new__(Pipeline)
    pipeline._adopt(spec, Path(path).absolute().parent, files)
    return pipeline


def _table(spool: Spool, empty: pa.Schema) -> pa.Table:
    return pa.concat_tables(spool.drain()) if spool.sizes else empty.empty_table()
