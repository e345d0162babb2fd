"""Rows as an aligned table, for a person to read."""

import pyarrow as pa

from levada.observe.console import printable
from levada.types.convert import simplify, to_text
from levada.types.names import is_number

_WIDEST = 100  # a longer cell is shown whole, but does not widen its column


def print_table(rows: pa.Table) -> None:
    columns = []
    for name, values in zip(rows.column_names, simplify(rows).columns, strict=True):
        texts = values.to_pylist() if pa.types.is_binary(values.type) else to_text(values).to_pylist()
        cells = [printable("" if text is None else str(text)).replace("\n", "\\n") for text in [name, *texts]]
        width = min(max(map(len, cells)), _WIDEST)
        cells.insert(1, "-" * width)
        columns.append([cell.rjust(width) if is_number(values.type) else cell.ljust(width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())
