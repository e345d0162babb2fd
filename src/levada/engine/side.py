"""Publishes a committed batch's rejects and duplicates."""

from itertools import chain
from pathlib import Path

import pyarrow as pa

from levada.base import sql
from levada.base.arrays import distinct_names
from levada.config.spec import PipelineSpec
from levada.engine.state import Outcome, State
from levada.kit.job import Job
from levada.kit.target import Commit, Target


def side_tables(spec: PipelineSpec, target: Target, job: Job) -> dict[str, Path]:
    rejects = spec.rejects.path.resolve(job) if spec.rejects.path else target.side_table("rejects", job)
    return {"rejects": rejects, "duplicates": target.side_table("duplicates", job)}


def publish_side_rows(
    spec: PipelineSpec, target: Target, state: State, commit: Commit, outcome: Outcome, job: Job
) -> None:
    assert spec.source
    labels = {"_pipeline": job.name, "_batch": commit.number, "_place": outcome.plan.place}
    replaces = None
    if not spec.source.incremental:  # a full load replaces the side rows of the last one from the same place
        replaces = f"_pipeline = {sql.literal(job.name)} and _place = {sql.literal(outcome.plan.place)}"

    def labelled(rows: pa.Table) -> pa.Table:
        names = distinct_names([*labels, *rows.column_names])
        columns = [*rows.columns, *(pa.repeat(value, rows.num_rows) for value in labels.values())]
        return pa.table(columns, [*names[len(labels) :], *labels])

    for kind, path in side_tables(spec, target, job).items():
        chunks = map(labelled, state.side_rows(commit, kind))
        if (first := next(chunks, None)) is not None or (replaces and path.exists()):
            from levada.tables.side import publish  # only a run with side rows pays for loading Delta

            rows = chunks if first is None else chain([first], chunks)
            publish(path, rows, f"levada/{job.name}/{outcome.life:x}", commit.number, replaces, job.memory)
