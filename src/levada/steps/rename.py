import pyarrow as pa
from pydantic import Field

from levada.base.arrays import distinct_names, find, require
from levada.base.errors import Failure
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step


class Rename(Step):
    """Renames columns, all at once, so two can swap names."""

    example = "rename: {Order Id: order_id}"
    shorthand = "columns"

    columns: dict[str, str] = Field(description="The new name for each old one.")

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        rows = changes.with_columns(rows, self.columns)
        new = {require(rows.column_names, old): name for old, name in self.columns.items()}
        names = [new.get(name, name) for name in rows.column_names]
        for name, unique in zip(names, distinct_names(names), strict=True):
            if name != unique:
                raise Failure(f"two columns would be named `{name}`; drop one of them first")
        marks = [*((old, None) for old in new), *((new[old], changes.unchanged(rows, old)) for old in new)]
        rows = rows.rename_columns(names)
        for name, mask in marks:
            rows = changes.mark_unchanged(rows, name, mask)
        return rows

    def follow(self, column: str) -> Followed:
        return Followed(self.columns[old] if (old := find(self.columns, column)) else column)
