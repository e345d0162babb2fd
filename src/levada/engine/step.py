"""Runs one step: on the rows that `when` chooses, without losing change events, and naming it if it fails."""

from collections import Counter, deque
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import either
from levada.base.errors import Failure
from levada.base.scratch import Held
from levada.base.threads import in_parallel
from levada.config.spec import StepSpec
from levada.engine.privacy import Withheld, discreet
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.rows import AT, Chunks, Errors, Spool
from levada.types.convert import misfit
from levada.types.merge import conform, merge_fields


class StepFailure(Failure):
    """A failure that names its step."""


def run_step(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    with discreet(f"step `{scope.name}`") if scope.private else nullcontext():
        try:
            yield from _keeping_events(step, chunks, scope) if scope.key else _results(step, chunks, scope)
        except (StepFailure, Withheld):
            raise
        except Failure as failure:
            raise StepFailure(f"step `{scope.name}`: {failure}") from failure


def _keeping_events(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    """A sink that applies change events goes wrong without a sign if a step loses some, or what orders them."""
    needed, count = set[str](), Counter[str]()

    def watched(rows: pa.Table) -> pa.Table:
        if changes.are_changes(rows.schema):
            needed.update(changes.TYPES.keys() & rows.column_names)
            count["in"] += rows.num_rows
        return rows

    for rows in _results(step, map(watched, chunks), scope):
        if lost := ", ".join(f"`{name}`" for name in changes.TYPES if name in needed and name not in rows.column_names):
            raise Failure(f"the sink needs {lost} to apply change events, so keep them, as `columns('^_')` does in SQL")
        count["out"] += rows.num_rows
        yield rows
    if count["out"] + scope.batch.left[scope.name] < count["in"]:
        raise Failure("it drops change events, which would leave stale rows in the table; use a `filter` step for that")


def _results(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    chunks = step.action.cut(chunks, scope)
    if step.action.skips_removals and not step.when:
        if (first := next(chunks, None)) is None:
            return iter(())
        chunks = chain([first], chunks)
        if changes.are_changes(first.schema):
            return _conditionally(step, chunks, scope)
    return _conditionally(step, chunks, scope) if step.when else step.action.run(chunks, scope)


def _chosen(step: StepSpec, scope: Scope, rows: pa.Table) -> tuple[pa.Table, pa.Array]:
    """The rows that go on, and to which of them the step applies."""
    holds = pa.repeat(True, rows.num_rows)
    if step.when:
        # A previous value that stands may be from a time when the condition came out the other way.
        rows = scope.known(rows, {*step.when.names, *(step.action.writes() or ())})
        if step.action.anonymizes and scope.on_error == "set_null":  # a row in doubt must not pass as it is
            scope = replace(scope, on_error="reject")
        judged, holds = step.when.judge(changes.with_columns(rows, step.when.names), scope)
        rows = judged.select(rows.column_names)
    if (removals := changes.removals(rows)) is not None and step.action.skips_removals:
        return rows, pc.and_not(holds, removals)
    if removals is None or not step.when:
        return rows, holds
    in_doubt = pc.and_(removals, step.when.evaluate(judged, scope.job)[0].is_null())
    key = next(filter(scope.feeds_key, step.action.writes() or ()), None)
    if key and pc.any(pc.and_(in_doubt, pc.equal(rows[changes.OP], changes.DELETE))).as_py():
        raise Failure(
            f"a delete holds too little for `when` to tell what became of its key `{key}`; "
            "remove `when`, or set REPLICA IDENTITY FULL"
        )
    if step.action.anonymizes:  # a delete may have stand-ins for the values that the condition reads
        return rows, pc.or_(holds, removals if scope.key and not key else in_doubt)
    return rows, holds


def _conditionally(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    scratch, untouched = scope.batch.scratch, deque[Held]()

    def matching(judged: tuple[pa.Table, pa.Array]) -> pa.Table:
        rows, holds = judged
        untouched.append(scratch.hold(rows.filter(pc.invert(holds))))
        return rows.filter(holds)

    results = step.action.run(map(matching, in_parallel(partial(_chosen, step, scope), chunks)), scope)
    if not step.action.reshapes():
        yield from (_rejoin(untouched.popleft().load(), rows, scope) for rows in results)
        return
    spool = Spool(scratch, results)
    while untouched:
        spool.add(untouched.popleft().load())
    yield from spool.drain()


def _rejoin(untouched: pa.Table, touched: pa.Table, scope: Scope) -> pa.Table:
    schema, parts = merge_fields([untouched.schema, touched.schema]), []
    for rows in (untouched, touched):
        fitted, lost = conform(rows, schema)
        if (mask := either(*lost.values())) is not None:
            reason = misfit(name := next(iter(lost)), schema.field(name).type)
            fitted = scope.check(rows, Errors(mask, reason), fitted)
        parts.append(fitted)
    return pa.concat_tables(parts).sort_by(AT)
