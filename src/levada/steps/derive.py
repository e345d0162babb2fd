import pyarrow as pa
from pydantic import Field

from levada.base.arrays import blank, put
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.expression import Expression


class Derive(Step):
    """Adds columns, or replaces them. Each expression may use the columns derived before it."""

    example = 'derive: {day: "created_at::date", per_store: "revenue / stores"}'
    shorthand = "columns"

    columns: dict[str, Expression] = Field(description="An expression for each column.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        for name, expression in self.columns.items():
            # What is made only from values that a change event leaves unchanged is itself unchanged.
            rows = scope.known(rows, expression.names, or_none=True)
            unchanged = changes.lacking(rows, expression.names)[1]
            values, errors = expression.evaluate(changes.with_columns(rows, expression.names), scope.job)
            result = changes.mark_unchanged(put(rows, name, blank(values, unchanged)), name, unchanged)
            rows = scope.check(rows, errors, result)
        return rows

    def writes(self) -> list[str]:
        return list(self.columns)
