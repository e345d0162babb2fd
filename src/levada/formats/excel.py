"""Workbooks. A sheet is spelled out as CSV, so that titles, headers and types are found in the one way."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from levada.base.arrays import find
from levada.base.errors import Unreadable, suggest
from levada.formats.csv import parse
from levada.formats.input import BLOCK, Input, Tasks
from levada.formats.spelling import SHEET

Cells = list[list[Any]]
_THREE_PLACES = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def read(source: Input) -> Tasks:
    with source.open() as stream:
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
            cells = _sheet(book, source)
        except CalamineError as error:
            raise Unreadable("the file is not a whole workbook", str(error)) from None
    if any(type(cell) is float and _THREE_PLACES.fullmatch(repr(cell)) for row in cells for cell in row):
        source.delimiter = SHEET
    return parse(
        source,
        _as_csv(cells),
        "\t",
        source.options.model_copy(update={"quote": '"', "escape": None}),
    )


def _sheet(book: CalamineWorkbook, source: Input) -> Cells:
    def cells(name: str) -> Cells:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False, preserve_errors=True
        )

    if wanted := source.options.sheet:
        if (name := find(book.sheet_names, wanted)) is None:
            raise Unreadable(f"there is no sheet `{wanted}`; {suggest(wanted, book.sheet_names)}")
        return cells(name)
    shown = (
        s for s in book.sheets_metadata if (s.typ, s.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    )
    filled = {sheet.name: rows for sheet in shown if (rows := cells(sheet.name))}
    tables = {
        name: rows for name, rows in filled.items() if any(len(row) - row.count("") > 1 for row in rows)
    } or filled
    if len(tables) > 1:
        raise Unreadable(f"several sheets hold a table; set `sheet` to one of {', '.join(tables)}")
    return next(iter(tables.values()), [])


def _as_csv(cells: Cells) -> Iterator[bytes]:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    for row in cells:
        writer.writerow(map(_spell, row))
        if text.tell() > BLOCK:
            yield text.getvalue().encode()
            text.truncate(text.seek(0))
    yield text.getvalue().encode()


def _spell(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return f"PT{cell.total_seconds():.3f}".rstrip("0").rstrip(".") + "S"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
