"""Finds the table in a file that people saved: its delimiter, its header, and what stands above."""

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from levada.base.arrays import distinct_names
from levada.base.errors import Unreadable
from levada.formats.reader import ReaderOptions
from levada.types.json import MAX_COLUMNS

_TITLE_ROWS = 30
_NO_DELIMITER = "\x1f"
_VALUE = re.compile(r"(?i)[-+(]?[0-9][-+0-9.,:/ T]*[Z)]?|true|false")
_MEASURE = (
    r"[kmcµ]?(?:g|m[23²³]?|s|l|wh?|v|hz|pa|b)|t|h|min|sec|days?|lbs?|ft|mph|pcs|[gt]b|eur|usd|gbp|chf|[sdn][eko]k|°[cf]"
)
_UNIT = re.compile(rf"(?i)[-%€$£¥°]|\[[^][]*\]|\([^()]*\)|(?:{_MEASURE})(?:/(?:{_MEASURE}))?")
_YEAR = re.compile(r"(19|20)[0-9]{2}")

Row = list[str]


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    unnamed: frozenset[str]
    """Columns without a name in the header. They are left out if they are empty too."""
    header: Row
    lines: int
    """How many lines come before the first row of data."""
    padded: bool
    """Whether a space follows each delimiter."""
    titles: bool = False
    """Whether rows with something in them were passed over above the header."""
    has_units: bool = False
    """Whether the last of those lines is a row of units."""


def find_layout(lines: list[str], options: ReaderOptions, delimiter: str | None) -> Layout | None:
    """None if the lines hold no table."""
    skip = options.skip
    if stated := re.fullmatch(r'(?i)"?sep=(.)"?\s*', lines[skip] if len(lines) > skip else ""):  # Excel's hint
        delimiter, skip = stated[1], skip + 1
    lines, detected = lines[skip:], delimiter is None
    delimiter = _detect(lines, options) if delimiter is None else delimiter or _NO_DELIMITER
    rows, ends = _split(lines, delimiter, options)
    filled = [index for index, row in enumerate(rows) if _filled(row)]
    if not filled:
        return None
    if options.header is False or isinstance(options.header, list):
        names = options.header or [""] * _usual_width(rows)
        return _layout(delimiter, names, [], skip, padded=False)
    index = (
        filled[0] if options.header else _header(rows, filled, is_prose=delimiter + " " in lines[ends[filled[0]] - 1])
    )
    line = lines[ends[index] - 1]
    padded = delimiter not in " \t" and 0 < line.count(delimiter + " ") == len(rows[index]) - 1
    if detected and index == 1 and _may_be_one_column(rows, padded):
        fix = "set `skip: 1` if it is a title, or `delimiter: none` if the file has one column"
        raise Unreadable(f"line {skip + 1} could be a title or the header; {fix}")
    if options.header is None:
        _check_header(rows, index, skip + ends[index])
    below = [row for row in rows[index + 1 :] if _filled(row)]
    trailing = [""] * (_usual_width(below) - len(rows[index]))  # data rows that end with a delimiter
    if any(_filled(row[len(rows[index]) :]) for row in below):
        trailing = []
    has_units = options.header is None and _is_units(rows[index + 1 : index + 9])
    layout = _layout(delimiter, rows[index] + trailing, rows[index], skip + ends[index + has_units], padded)
    used = (
        {name for row in below for name, cell in zip(layout.names, row, strict=False) if cell} if layout.unnamed else ()
    )
    return layout._replace(unnamed=layout.unnamed.difference(used), has_units=has_units, titles=index > filled[0])


def _layout(delimiter: str, cells: Row, header: Row, lines: int, padded: bool) -> Layout:
    if len(cells) > MAX_COLUMNS:
        raise Unreadable(f"the file has more than the limit of {MAX_COLUMNS:,} columns")
    names = distinct_names(cell or f"column{number}" for number, cell in enumerate(cells, 1))
    unnamed = frozenset(name for name, cell in zip(names, cells, strict=True) if header and not cell)
    return Layout(delimiter, names, unnamed, header, lines, padded)


def split_record(lines: list[str], delimiter: str, options: ReaderOptions) -> Any:
    """A `csv.reader` over the lines."""
    quote, escape = options.quote or None, options.escape or None
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote,
        escapechar=escape,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )


def _split(lines: list[str], delimiter: str, options: ReaderOptions) -> tuple[list[Row], list[int]]:
    """Rows, and the line on which each ends."""
    reader, rows, ends = split_record(lines, delimiter, options), [], []
    with suppress(csv.Error):  # a very long field only ends the sample
        for row in reader:
            rows.append(list(map(str.strip, row)))
            ends.append(reader.line_num)
    return rows, ends


def _detect(lines: list[str], options: ReaderOptions) -> str:
    """The delimiter that gives the most rows the same width. A comma comes last, being common inside values."""
    text = "".join(lines)
    candidates = [delimiter for delimiter in "\t;|," if delimiter in text]
    if candidates in ([], [","]):
        return ","
    scores = {}
    for delimiter in candidates:
        rows = [row for row in _split(lines, delimiter, options)[0] if _filled(row) and not row[0].startswith("#")]
        width = _usual_width(rows)
        alike = sum(len(row) == width for row in rows)
        if width > 1 and (alike > 1 or len(rows[0]) == width):
            scores[delimiter] = (len(rows[0]) == width and alike > len(rows) / 2, alike, width)
    return max(scores, key=scores.__getitem__, default=",")


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if _filled(row))
    return max(widths, key=widths.__getitem__, default=0)


def _is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _is_year(cell: str) -> bool:
    return _YEAR.fullmatch(cell) is not None


def _is_names(row: Row) -> bool:
    """Words, perhaps with years among them."""
    values = [cell for cell in row if _is_value(cell)]
    return len(values) < _filled(row) and all(map(_is_year, values))


def _above_values(rows: list[Row], index: int) -> bool:
    """Whether some column has a word in this row and numbers or dates under it."""
    below = [row for row in rows[index + 1 : index + 8] if _filled(row)]
    columns = ([row[n] for row in below if len(row) > n and row[n]] for n in range(len(rows[index])))
    return any(
        name and not _is_value(name) and sum(map(_is_value, cells)) * 2 > len(cells)
        for name, cells in zip(rows[index], columns, strict=True)
    )


def _header(rows: list[Row], filled: list[int], is_prose: bool) -> int:
    """The first row with something in it, unless a later one plainly heads the table and those above do not."""
    width = _usual_width([rows[index] for index in filled[-10:]])
    above: list[Row] = []  # without comments
    for index in filled[:_TITLE_ROWS]:
        row, widest = rows[index], max(map(_filled, above), default=0)
        if row[0].startswith("#") and (len(row) != width or _filled(row) == 1 < width or row[0][1:2] == " "):
            continue
        if not above and _filled(row) >= width and (_filled(rows[index + 1]) if rows[index + 1 :] else True):
            return index
        if above and _is_names(row) and len(row) >= width - 1:
            apart, typed = not _filled(rows[index - 1]), _above_values(rows, index)
            below = [_filled(rows[n]) for n in filled if n > index][:10]
            is_wider = _filled(row) > widest and sum(count > widest for count in below) * 2 >= len(below)
            if is_wider and (apart or typed or (widest == 1 and below)):
                return index
            if _filled(row) == widest and apart and typed and len(above) == 1 and is_prose:
                return index
        if _filled(row) > 1 and len(row) == width and _above_values(rows[index : index + 2], 0):
            break  # the data has begun
        above.append(row)
    return next((index for index in filled if above and rows[index] is above[0]), index)


def _is_units(rows: list[Row]) -> bool:
    """Whether the first row has only units, each above a column of numbers, and nothing above the others."""
    if len(rows) < 3 or not _filled(rows[0]) > 0 or len({len(row) for row in rows}) > 1 or len(rows[0]) < 2:
        return False
    columns = [cells for cells in zip(*rows, strict=True) if cells[0]]
    are_units = all(_UNIT.fullmatch(unit) and all(map(_is_value, below)) for unit, *below in columns)
    return are_units and any(cell.strip("-") for cell in rows[0])


def _may_be_one_column(rows: list[Row], padded: bool) -> bool:
    """Such as `name` above `Smith, Ann` and `Doe, Bo`."""
    if len(rows[0]) != 1 or rows[0][0].startswith("#") or _above_values(rows, 1):
        return False
    return padded or len(rows[1]) == 2


def _check_header(rows: list[Row], index: int, line: int) -> None:
    below = next((row for row in rows[index + 1 :] if _filled(row)), rows[index])
    for name, cell in zip(rows[index], below, strict=False):
        if _is_value(name) and _shape(name) == _shape(cell) and _is_year(name) <= _is_year(cell):
            fix = "set `header: false` or a list of names if the file has no header, or `header: true` if it has"
            raise Unreadable(f"line {line} looks like data and not like column names; {fix}")


def _shape(cell: str) -> str:
    """Alike for two numbers, for two dates, and for two booleans."""
    if not _is_value(cell):
        return "text"
    return "date" if re.search(r"[0-9][-/:][0-9]", cell) else "number" if re.search("[0-9]", cell) else "boolean"
