import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base.arrays import where
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.expression import Expression
from levada.kit.rows import Errors


class Expect(Step):
    """Rejects the rows for which a condition is false or null, under the condition's name."""

    example = 'expect: {cost_is_positive: "cost >= 0"}'
    shorthand = "conditions"
    can_set_null = False

    conditions: dict[str, Expression] = Field(description="A condition for each name. The first that fails counts.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        for name, condition in self.conditions.items():
            rows = scope.known(rows, condition.names, or_none=True)
            judged, holds = condition.judge(changes.with_columns(rows, condition.names), scope)
            rows = judged.select(rows.column_names)
            if (checked_before := changes.lacking(rows, condition.names)[1]) is not None:
                holds = pc.or_(holds, checked_before)
            if (failed := where(pc.invert(holds))) is not None:
                rows = scope.check(rows, Errors(failed, f"expected {name}"))
        return rows

    def writes(self) -> list[str]:
        return []
