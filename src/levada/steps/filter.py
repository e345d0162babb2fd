import pyarrow as pa
from pydantic import Field

from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.expression import Expression


class Filter(Step):
    """Keeps the rows for which a condition is true. The others are counted as filtered."""

    example = "filter: \"level = 'error'\""
    shorthand = "condition"

    condition: Expression = Field(description="The condition. Null counts as false.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        return scope.filter(*self.condition.judge(rows, scope))

    def writes(self) -> list[str]:
        return []
