"""Chains a pipeline's steps over a batch's chunks, counting the rows into and out of each."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import distinct_names, either, whole
from levada.base.errors import Failure
from levada.base.scratch import Held
from levada.base.threads import in_parallel
from levada.config.spec import StepSpec
from levada.kit.batch import Batch, HeldKeys, Scope
from levada.kit.components import Followed
from levada.kit.rows import AT, Chunks, Errors, Spool
from levada.kit.summary import OUTCOMES
from levada.kit.target import Target
from levada.types.convert import convert, misfit
from levada.types.merge import conform, merge_fields


class StepFailure(Failure):
    """A failure that names its step."""


class Flow:
    """`target` is the sink in which steps may look for keys."""

    def __init__(self, steps: Sequence[StepSpec], batch: Batch, target: Target | None = None) -> None:
        self._steps, self._batch, self._target = steps, batch, target
        self._names = distinct_names(["source", "sink", *(step.name for step in steps)])[2:]
        self._passed = [0] * (len(steps) + 1)
        self._private = max((n for n, s in enumerate(steps, 1) if getattr(s.action, "anonymizes", False)), default=0)
        """How many steps see values that are yet to be anonymised."""
        self.source_scope = Scope(batch, "source", private=self._private > 0)

    def run(self, chunks: Chunks) -> Chunks:
        chunks = self._counted(chunks, 0)
        for index, (step, name) in enumerate(zip(self._steps, self._names, strict=True)):
            checks_sink = self._target and step.action.keys_checked_in_sink()
            held_by_sink = partial(self._held_keys, index) if checks_sink else None
            scope = Scope(self._batch, name, step.on_error, held_by_sink, private=index < self._private)
            chunks = self._counted(_named(step, chunks, scope), index + 1)
        return chunks

    def account(self) -> None:
        """Fills in the batch's tally once the sink has taken all rows, and refuses one that does not add up."""
        tally, passed = self._batch.tally, self._passed
        tally.read = passed[0] + self._batch.left["source"]
        tally.written = passed[-1] - self._batch.left["sink"]
        gained = 0
        for index, (step, name) in enumerate(zip(self._steps, self._names, strict=True)):
            tally.steps[name] = {"in": passed[index], "out": passed[index + 1]}
            if step.action.reshapes():
                gained += passed[index + 1] + self._batch.left[name] - passed[index]
        if (missing := tally.read + gained - sum(tally[outcome] for outcome in OUTCOMES)) != 0:
            raise Failure(f"a component has not accounted for {missing} rows, so nothing was committed: {tally.steps}")

    def _counted(self, chunks: Chunks, place: int) -> Chunks:
        for rows in chunks:
            self._passed[place] += rows.num_rows
            yield rows

    def _held_keys(self, index: int, spool: Spool, keys: list[str], within: float | None) -> HeldKeys | None:
        assert self._target
        target, paths = self._target, [_followed(key, self._steps[index + 1 :]) for key in keys]
        if (schema := target.key_types([path[-1].name for path in paths])) is None:
            return None

        def as_stored(rows: pa.Table) -> pa.Table:
            columns = []
            for values, path, field in zip(map(whole, rows.columns), paths, schema, strict=True):
                for followed in path:
                    values = followed.change(values, Scope(self._batch, "sink")) if followed.change else values
                columns.append(convert(values, field.type).values)
            return pa.table(columns, schema.names)

        arriving = Spool(self._batch.scratch, in_parallel(as_stored, spool.read(keys)))
        return HeldKeys(
            arriving.schema, arriving.read, partial(_stored, target, arriving.schema, _bounds(arriving), within)
        )


def _stored(target: Target, schema: pa.Schema, bounds: tuple[object, object], within: float | None) -> Chunks:
    return (conform(rows, schema)[0] for rows in target.keys(schema, bounds, within))


def _bounds(keys: Spool) -> tuple[object, object]:
    kind = keys.schema.types[0]
    if not (pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_date(kind)):
        return None, None
    ends = [end.as_py() for rows in keys.read() for end in pc.min_max(rows[0]).values() if end.is_valid]
    return min(ends, default=None), max(ends, default=None)


def _followed(key: str, later: Sequence[StepSpec]) -> list[Followed]:
    path = [Followed(key)]
    for step in later:
        followed = step.follow(path[-1].name)
        assert followed, "checked when the pipeline was loaded"
        path.append(followed)
    return path


def _named(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    try:
        yield from _conditionally(step, chunks, scope) if step.when else step.action.run(chunks, scope)
    except StepFailure:
        raise
    except Failure as failure:
        raise StepFailure(f"step `{scope.name}`: {failure}") from failure


def _conditionally(step: StepSpec, chunks: Chunks, scope: Scope) -> Chunks:
    assert step.when
    scratch, untouched = scope.batch.scratch, deque[Held]()

    def matching(judged: tuple[pa.Table, pa.Array]) -> pa.Table:
        rows, holds = judged
        untouched.append(scratch.hold(rows.filter(pc.invert(holds))))
        return rows.filter(holds)

    results = step.action.run(map(matching, in_parallel(partial(step.when.judge, scope=scope), chunks)), scope)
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
