import re
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from levada.base import sql
from levada.base.arrays import require, where
from levada.base.threads import in_parallel
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.fields import Duration, Names
from levada.kit.repeats import may_repeat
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
        goes = np.zeros(sum(spool.sizes), bool)
        goes[self._duplicates(spool, scope).to_numpy()] = True
        masks = (where(pa.array(part)) for part in np.split(goes, np.cumsum(spool.sizes)[:-1]))
        yield from in_parallel(lambda pair: scope.set_aside(*pair), zip(spool.drain(), masks, strict=True))

    def _with_keys(self, rows: pa.Table, scope: Scope) -> pa.Table:
        for name in self.key:
            if (values := rows[require(rows.column_names, name)]).null_count:
                rows = scope.check(rows, Errors(where(values.is_null()), f"the key `{name}` is null"))
        return rows

    def _duplicates(self, spool: Spool, scope: Scope) -> pa.Array:
        """The places in the spool of the rows that go."""
        names = spool.schema.names
        keys = list(dict.fromkeys(require(names, name) for name in self.key))
        order = [self._ordering(term, names) for term in self.order_by]
        needed = list(dict.fromkeys([*keys, *(name for name, _ in order)]))
        key = ", ".join(map(sql.name, keys))
        terms = [f"{sql.name(name)} {'desc' if falls else 'asc'} nulls last" for name, falls in order]
        ranking = ", ".join([*terms, f"{_PLACE} {'desc' if self.keep == 'last' else 'asc'}"])
        statement = (
            f"select {_PLACE} from suspects qualify row_number() over (partition by {key} order by {ranking}) > 1"
        )
        test = may_repeat(spool, keys, scope.job.memory // 5)
        suspects = Spool(
            scope.batch.scratch, in_parallel(lambda rows: rows.filter(test(rows)), _placed(spool.read(needed)))
        )
        tables = {"suspects": sql.Scan(suspects.schema, suspects.read)}
        if scope.held_by_sink and (held := scope.held_by_sink(spool, keys, self.within)):
            placed = held.schema.append(pa.field(_PLACE, pa.int64()))
            tables["arriving"] = sql.Scan(placed, lambda: _placed(held.arriving()))
            tables["stored"] = sql.Scan(held.schema, held.stored)
            key = ", ".join(map(sql.name, held.schema.names))
            # The inner join comes first, so that memory follows the size of the batch and not of the table.
            statement += f"""
                union all select {_PLACE} from arriving
                semi join (from stored semi join arriving using ({key})) using ({key})"""
        return sql.query(statement, **tables)[0]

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
