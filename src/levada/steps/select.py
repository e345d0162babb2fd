import pyarrow as pa
from pydantic import Field

from levada.base.arrays import find, require
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step
from levada.kit.fields import Names
from levada.kit.rows import AT


class Select(Step):
    """Keeps these columns, in this order. After `cdc`, the columns that describe each change stay too."""

    example = "select: [order_id, day, amount]"
    shorthand = "columns"

    columns: Names = Field(min_length=1, description="The columns to keep.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        rows = changes.with_columns(rows, self.columns)
        ours = [name for name in changes.TYPES if name in rows.column_names and changes.are_changes(rows.schema)]
        return rows.select([*dict.fromkeys(require(rows.column_names, name) for name in (*self.columns, *ours)), AT])

    def follow(self, column: str) -> Followed | None:
        return Followed(column) if find(self.columns, column) else None
