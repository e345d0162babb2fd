"""Chains a pipeline's steps over a batch's chunks, counting the rows into and out of each."""

import re
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import distinct_names, find, whole
from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.config.spec import StepSpec
from levada.engine.privacy import unspilled
from levada.engine.step import run_step
from levada.kit.batch import Batch, HeldKeys, Scope
from levada.kit.components import Followed
from levada.kit.fields import ColumnType
from levada.kit.rows import Chunks, Spool
from levada.kit.summary import OUTCOMES
from levada.kit.target import Target
from levada.types.convert import convert
from levada.types.merge import conform


class Flow:
    """`target` is the sink in which steps may look for keys, and `key` is what it applies change events by.

    `private` says that a later stage is to anonymise these rows.
    """

    def __init__(
        self,
        steps: Sequence[StepSpec],
        batch: Batch,
        target: Target | None = None,
        key: Sequence[str] = (),
        private: bool = False,
    ) -> None:
        self._steps, self._batch, self._target, self._key = steps, batch, target, key
        self.names = distinct_names(["source", "sink", *(step.name for step in steps)])[2:]
        self._passed = [0] * (len(steps) + 1)
        self._private = max((n for n, step in enumerate(steps, 1) if private or step.action.anonymizes), default=0)
        """How many steps see values that are yet to be anonymised."""
        self.source_scope = Scope(batch, "source", private=private or self._private > 0)
        self.sink_scope = Scope(batch, "sink", private=private)
        batch.expected = _expected(steps)
        batch.keeps = lambda column: all(step.follow(column) == Followed(column) for step in steps)
        if steps and not steps[0].when:
            batch.opener = steps[0].action.opener(self._scope(0))

    def run(self, chunks: Chunks, upto: int | None = None) -> Chunks:
        """The output of all steps, or of the first `upto`."""
        chunks = self._counted(chunks, 0)
        for index, step in enumerate(self._steps[:upto]):
            chunks = self._counted(run_step(step, chunks, self._scope(index)), index + 1)
            if index + 1 == self._private:
                chunks = _unspilled(chunks)
        return chunks

    def _scope(self, index: int) -> Scope:
        step = self._steps[index]
        checks_sink = self._target and step.action.keys_checked_in_sink()
        return Scope(
            self._batch,
            self.names[index],
            step.on_error,
            held_by_sink=partial(self._held_keys, index) if checks_sink else None,
            private=index < self._private,
            key=self._key,
            feeds_key=partial(self._feeds_key, index),
        )

    def _feeds_key(self, index: int, column: str) -> bool:
        for step in self._steps[index + 1 :]:
            column = followed.name if (followed := step.follow(column)) else column
        return find(self._key, column) is not None

    def account(self) -> None:
        """Fills in the batch's tally once the sink has taken all rows, and refuses one that does not add up."""
        tally, passed = self._batch.tally, self._passed
        tally.read = passed[0] + self._batch.left["source"]
        tally.written = passed[-1] - self._batch.left["sink"]
        gained = 0
        for index, (step, name) in enumerate(zip(self._steps, self.names, strict=True)):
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


def _expected(steps: Sequence[StepSpec]) -> dict[str, ColumnType]:
    """The types that steps will ask for, of the columns that no step looks at before."""
    expected: dict[str, ColumnType] = {}
    for index, step in enumerate(steps):
        for name, kind in () if step.when else step.action.asks_for().items():
            if all(_ignores(earlier, name) for earlier in steps[:index]):
                expected[name.lower()] = kind
    return expected


def _ignores(step: StepSpec, column: str) -> bool:
    options = f"{step.when or ''} {[*step.action.model_dump(mode='json').values()]}"
    return step.follow(column) == Followed(column) and not re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", options)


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


def _unspilled(chunks: Chunks) -> Chunks:
    with unspilled():
        yield from chunks
