import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base import sql
from levada.base.arrays import require, where
from levada.base.threads import in_parallel
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.fields import Duration, Names
from levada.kit.rows import Chunks, Errors, Spool

_PLACE = "_levada_place"


class Dedupe(Step):
    """Keeps one row for each key, and moves the others to the duplicates.

    With a sink that appends to a table, a key that the table already holds is a duplicate too.
    A row with a null in its key is rejected.
    """

    example = "dedupe: {key: order_id}"
    shorthand = "key"
    can_set_null = False

    key: Names = Field(min_length=1, description="The columns that identify a row.")
    keep: Literal["first", "last"] = Field("first", description="Which of a batch's rows with one key stays.")
    order_by: Names = Field(
        [], description="Columns, each with an optional `desc`, that say what is first. Default: the order of arrival."
    )
    against: Literal["sink", "batch"] = Field("sink", description="With `batch`, the sink is not checked.")
    within: Duration | None = Field(None, description="Check only the rows that reached the sink this recently.")

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        spool = Spool(scope.batch.scratch, in_parallel(lambda rows: self._with_keys(rows, scope), chunks))
        if not spool.sizes:
            return
        places = self._duplicates(spool, scope)

        def separate(chunk: pa.Table) -> pa.Table:
            rows, own = chunk.drop_columns(_PLACE), chunk[_PLACE]
            if not len(own):
                return rows
            low, high = (bisect_left(places, n, key=lambda p: p.as_py()) for n in (own[0].as_py(), own[-1].as_py() + 1))
            return scope.set_aside(rows, where(pc.is_in(own, places[low:high])))

        yield from in_parallel(separate, _placed(spool.drain()))

    def _with_keys(self, rows: pa.Table, scope: Scope) -> pa.Table:
        for name in self.key:
            if (values := rows[require(rows.column_names, name)]).null_count:
                rows = scope.check(rows, Errors(where(values.is_null()), f"the key `{name}` is null"))
        return rows

    def _duplicates(self, spool: Spool, scope: Scope) -> pa.Array:
        """The places in the spool of the rows that go, in order."""
        names = spool.schema.names
        keys = list(dict.fromkeys(require(names, name) for name in self.key))
        order = [self._ordering(term, names) for term in self.order_by]
        needed = list(dict.fromkeys([*keys, *(name for name, _ in order)]))
        key = ", ".join(map(sql.name, keys))
        terms = [f"{sql.name(name)} {'desc' if falls else 'asc'} nulls last" for name, falls in order]
        ranking = ", ".join([*terms, f"{_PLACE} {'desc' if self.keep == 'last' else 'asc'}"])
        # Few keys repeat, so only their rows are ranked.
        statement = f"""
            select {_PLACE} from batch
            semi join (select {key} from batch group by all having count(*) > 1) using ({key})
            qualify row_number() over (partition by {key} order by {ranking}) > 1"""
        tables = {"batch": _scan(pa.schema(map(spool.schema.field, needed)), lambda: spool.read(needed))}
        if scope.held_by_sink and (held := scope.held_by_sink(spool, keys, self.within)):
            tables |= {"arriving": _scan(held.schema, held.arriving), "stored": sql.Scan(held.schema, held.stored)}
            key = ", ".join(map(sql.name, held.schema.names))
            # The inner join comes first, so that memory follows the size of the batch and not of the table.
            statement += f"""
                union select {_PLACE} from arriving
                semi join (from stored semi join arriving using ({key})) using ({key})"""
        return sql.query(f"from ({statement}) order by 1", **tables)[0].combine_chunks()

    def _ordering(self, term: str, names: list[str]) -> tuple[str, bool]:
        """A column, and whether the row that stays has its highest value."""
        name, *direction = re.split(r"(?i)\s+(asc|desc)$", term.strip())
        return require(names, name), ("desc" in map(str.lower, direction)) != (self.keep == "last")

    def writes(self) -> list[str]:
        return []

    def keys_checked_in_sink(self) -> list[str]:
        return self.key if self.against == "sink" else []


def _placed(chunks: Chunks) -> Chunks:
    start = 0
    for rows in chunks:
        yield rows.append_column(_PLACE, pa.arange(start, start := start + rows.num_rows))


def _scan(schema: pa.Schema, chunks: Callable[[], Chunks]) -> sql.Scan:
    return sql.Scan(schema.append(pa.field(_PLACE, pa.int64())), lambda: _placed(chunks()))
