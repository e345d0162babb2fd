import pyarrow as pa
from pydantic import Field

from levada.base.arrays import require
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.fields import Names


class Drop(Step):
    """Removes columns."""

    example = "drop: [scratch, note]"
    shorthand = "columns"

    columns: Names = Field(description="The columns to remove.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        rows = changes.with_columns(rows, self.columns)
        return rows.drop_columns(list({require(rows.column_names, name) for name in self.columns}))

    def writes(self) -> list[str]:
        return self.columns
