import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base.arrays import find, put
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.expression import Expression


class Filter(Step):
    """Keeps the rows for which a condition is true. The others are counted as filtered.

    After `cdc`, deletes and truncates pass, and a row that does not match leaves an SCD table. A condition that names
    `_op`, `_time` or a position chooses among the events themselves.
    """

    example = "filter: \"level = 'error'\""
    shorthand = "condition"

    condition: Expression = Field(description="The condition. Null counts as false.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        names = self.condition.names
        judged, holds = self.condition.judge(changes.with_columns(scope.known(rows, names), names), scope)
        rows = judged.select(rows.column_names)
        if not changes.are_changes(rows.schema) or any(find(changes.TYPES, name) for name in names):
            return scope.filter(rows, holds)
        if (removals := changes.removals(rows)) is not None:
            holds = pc.or_(holds, removals)
        if scope.key:
            return put(rows, changes.OP, pc.if_else(holds, rows[changes.OP], changes.DELETE))
        return scope.filter(rows, holds)

    def writes(self) -> list[str]:
        return []
