import pyarrow as pa
from pydantic import Field

from levada.base.arrays import find, put, require
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step
from levada.kit.fields import ColumnType
from levada.kit.rows import Errors


class Cast(Step):
    """Converts columns to other types.

    A value that would be rounded or cut is its row's error. To round, use `derive` with `round`.
    """

    example = 'cast: {quantity: integer, cost: "decimal(10,2)"}'
    shorthand = "columns"

    columns: dict[str, ColumnType] = Field(description="A type for each column.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        rows = changes.with_columns(rows, self.columns)
        for name, kind in self.columns.items():
            values, lost = kind.convert(rows[require(rows.column_names, name)], scope.batch.reading)
            errors = None if lost is None else Errors(lost, kind.misfit(name))
            rows = scope.check(rows, errors, put(rows, name, values))
            scope.batch.declared[name.lower()] = kind.arrow
        return rows

    def asks_for(self) -> dict[str, ColumnType]:
        return self.columns

    def follow(self, column: str) -> Followed:
        if (name := find(self.columns, column)) is None:
            return Followed(column)
        return Followed(column, lambda values, scope: self.columns[name].convert(values, scope.batch.reading).values)
