import pyarrow as pa
from pydantic import Field

from levada.base.arrays import put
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
            values, errors = expression.evaluate(rows, scope.job)
            rows = scope.check(rows, errors, put(rows, name, values))
        return rows

    def writes(self) -> list[str]:
        return list(self.columns)
