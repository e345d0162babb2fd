"""CSV and TSV. Every cell is read as text; types come later, from all of a column's values."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from csv import Error as CsvError
from functools import partial, reduce
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from levada.base.arrays import blank, where, whole
from levada.base.errors import Failure, Unreadable
from levada.formats.input import LONGEST_RECORD, Broken, Input, Piece, Tasks, not_text
from levada.formats.layout import Layout, find_layout, split_record
from levada.formats.output import write_lines
from levada.formats.reader import ReaderOptions
from levada.formats.records import Block, blocks, count_lines
from levada.types.convert import convert, to_text
from levada.types.names import TEXT

_SAMPLE_LINES = 50
_NUMBER = "_levada_number"
_UNITS = "this is a row of units, not data"
_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|sum):?\s*")
_TOTALS_LINE = re.compile(rb'(?i)\n[,;|\t" ]*(?:grand )?(?:totals?|sum):?[,;|\t" ][^\n]*\s*\Z')


def read(source: Input) -> Tasks:
    source.counts_lines = True
    delimiter = source.options.delimiter
    return parse(source, source.text(), "\t" if delimiter is None and source.options.format == "tsv" else delimiter)


def parse(source: Input, text: Iterator[bytes], delimiter: str | None, options: ReaderOptions | None = None) -> Tasks:
    options, text = options or source.options, map(partial(_seen, source), text)
    head = next(text, b"")
    lines = _sample(head, options.skip + _SAMPLE_LINES)
    if any(b"\0" in line for line in lines[:1]):
        raise not_text(options)
    if head.startswith(b'{"') and source.options.format is None:
        raise Unreadable("the file looks like JSON; set `format: json`")
    layout = find_layout([line.decode() for line in lines], options, delimiter)
    if layout is None:
        if re.search(rb"[^\s,;|]", head[sum(map(len, lines)) :]) or any(text):
            raise Unreadable(f"no table starts in the first {len(lines)} lines; set `skip`")
        return
    source.delimiter, source.titles = source.delimiter or layout.delimiter, layout.titles
    units = [Broken(layout.lines, _UNITS, lines[layout.lines - 1].decode().rstrip())] if layout.has_units else []
    body = head[sum(map(len, lines[: layout.lines])) :]
    yield partial(Piece, _empty(layout), layout.lines, broken=units)
    for number, block in enumerate(blocks(chain([body], text), layout, options)):
        yield partial(_piece, block, layout, options, source.counts_lines, is_all=block.last and not number)


def _seen(source: Input, block: bytes) -> bytes:
    if totals := _TOTALS_LINE.search(block, max(len(block) - 4096, 0)):
        source.saw_lines(block[: totals.start() + 1])
        source.before_totals()
    source.saw_lines(block[totals.start() + 1 :] if totals else block)
    return block


def _sample(head: bytes, count: int) -> list[bytes]:
    size = 1 << 16
    while len(lines := head[:size].splitlines(keepends=True)) <= count and size < len(head):
        size *= 8
    return lines[: min(count, len(lines) - (len(head) > 1 << 20 and len(lines) > 1))]


def _empty(layout: Layout) -> pa.Table:
    return pa.table({name: pa.nulls(0, TEXT) for name in layout.names if name not in layout.unnamed})


def _piece(block: Block, layout: Layout, options: ReaderOptions, counts_lines: bool, is_all: bool) -> Piece:
    _check_utf8(block.content, options)
    odd: list[csv.InvalidRow] = []
    rows = csv.read_csv(
        pa.BufferReader(block.content),
        csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=2 * LONGEST_RECORD),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char=block.quoted and options.quote,
            escape_char=options.escape or False,
            newlines_in_values=block.quoted or bool(options.escape),
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: odd.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(layout.names, TEXT), null_values=[""], strings_can_be_null=True
        ),
    )
    span = rows.num_rows + len(odd)
    numbers, starts = pa.arange(1, span + 1), [row.number for row in odd]
    is_odd = pc.is_in(numbers, pa.array(starts, pa.int64())) if odd else None
    if block.quoted and counts_lines and (lines := count_lines(bytes(block.content))) != span:
        numbers, span = _first_lines(rows, odd, is_odd), lines
    if is_odd is not None:
        numbers, starts = numbers.filter(pc.invert(is_odd)), numbers.filter(is_odd).to_pylist()
    rows, broken = _mend(rows.append_column(_NUMBER, numbers), zip(starts, odd, strict=True), layout, options)
    rows = _tidy(rows, layout, options)
    while block.last and (footer := _note(rows) or _total_row(rows, is_all)):
        rows, broken = rows[:-1], [*broken, footer]
    return Piece(rows.drop_columns(_NUMBER), span, whole(rows[_NUMBER]), block.broken + broken)


def _check_utf8(content: bytes | memoryview, options: ReaderOptions) -> None:
    offsets = pa.array([0, len(content)], pa.int32()).buffers()[1]
    try:
        pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(content)]).cast(TEXT)
    except pa.ArrowInvalid:
        raise not_text(options) from None


def _first_lines(rows: pa.Table, odd: list[csv.InvalidRow], is_odd: pa.Array | None) -> pa.Array:
    """The line on which each record starts, when some hold line breaks."""

    def breaks(text: pa.Array) -> pa.Array:
        return pc.count_substring_regex(text, r"\r\n?|\n").fill_null(0).cast(pa.int64())

    inner = reduce(pc.add, (breaks(whole(column)) for column in rows.columns))
    if is_odd is not None:
        inner = pc.replace_with_mask(pa.repeat(0, len(is_odd)), pc.invert(is_odd), inner)
        inner = pc.replace_with_mask(inner, is_odd, breaks(pa.array([row.text for row in odd])))
    return pc.subtract(pc.cumulative_sum(pc.add(inner, 1)), inner)


def _mend(
    rows: pa.Table, odd: Iterable[tuple[int, csv.InvalidRow]], layout: Layout, options: ReaderOptions
) -> tuple[pa.Table, list[Broken]]:
    """Takes back the rows that only have empty cells too many, or only lack unnamed ones."""
    mended, broken = [], []
    for number, row in odd:
        cells: list[str] | None = None
        with suppress(CsvError):
            cells = next(split_record([row.text], layout.delimiter, options), [])
        if cells is not None and not "".join(cells).strip():
            continue
        if (
            cells
            and not "".join(cells[len(layout.names) :]).strip()
            and layout.unnamed.issuperset(layout.names[len(cells) :])
        ):
            mended.append(
                {**{name: cell or None for name, cell in zip(layout.names, cells, strict=False)}, _NUMBER: number}
            )
        else:
            reason = f"the header has {row.expected_columns} fields, and the line has {row.actual_columns}"
            broken.append(Broken(number, reason, row.text))
    if mended:
        rows = pa.concat_tables([rows, pa.Table.from_pylist(mended, rows.schema)]).sort_by(_NUMBER)
    return rows, broken


def _tidy(rows: pa.Table, layout: Layout, options: ReaderOptions) -> pa.Table:
    """Without empty rows, repeats of the header, and columns that have neither a name nor a value."""
    cells = rows.columns[:-1]
    if len(cells) == 1:
        rows = rows.filter(pc.invert(pc.utf8_is_space(cells[0])))
    elif all(column.null_count for column in cells):
        rows = rows.filter(reduce(pc.or_, (column.is_valid() for column in cells)))
    named = [(index, name) for index, name in enumerate(layout.header) if name]
    if len(named) > 1 and pc.any(pc.starts_with(rows[named[1][0]], named[1][1])).as_py():
        # In files that were joined, each header may still have its byte-order mark.
        repeats = reduce(pc.and_, (pc.equal(pc.utf8_trim(rows[n], "\ufeff "), name) for n, name in named))
        rows = rows.filter(pc.invert(repeats.fill_null(False)))
    if options.nulls:
        words = pa.array(options.nulls)
        cells = [blank(whole(column), where(pc.is_in(column, words))) for column in rows.columns[:-1]]
        rows = pa.table([*cells, rows[-1]], rows.column_names)
    return rows.drop_columns([name for name in layout.unnamed if rows[name].null_count == rows.num_rows])


def _note(rows: pa.Table) -> Broken | None:
    """A last row with a few words in its first cell and nothing else, under an empty row."""
    if rows.num_rows < 2 or rows.num_columns < 3:
        return None
    first, *others, number = (column[-1].as_py() for column in rows.columns)
    is_note = first and " " in first.strip() and not any(others) and number > rows[-1][-2].as_py() + 1
    return Broken(number, "this is a note under the table, not data", first) if is_note else None


def _total_row(rows: pa.Table, is_all: bool) -> Broken | None:
    """A last row that is labelled as a total and holds a column's sum, or any number if not all rows are here."""
    if rows.num_rows < (3 if is_all else 1):
        return None
    *cells, number = (column[-1].as_py() for column in rows.columns)
    if not _TOTAL.fullmatch(next(filter(None, cells), "")):
        return None
    for column in rows.columns[:-1]:
        *terms, total = convert(column, pa.float64()).values.to_pylist()
        if total and (not is_all or math.isclose(math.fsum(filter(None, terms)), total, rel_tol=1e-6)):
            return Broken(number, "this is a row of totals, not data", ",".join(cell or "" for cell in cells))
    return None


def write(out: IO[bytes], chunks: Iterable[pa.Table], schema: pa.Schema, format: str) -> None:
    delimiter = "\t" if format == "tsv" else ","
    header = pa.table([[name] for name in schema.names], schema.names)
    for rows in chain([header], chunks) if schema.names else ():
        cells = [_quoted(name, rows[name], delimiter) for name in rows.column_names]
        if len(cells) == 1:
            cells = [cells[0].fill_null('""')]  # an empty line would not count as a row
        write_lines(out, pc.binary_join_element_wise(*cells, delimiter, null_handling="replace"))


def _quoted(name: str, values: pa.Array, delimiter: str) -> pa.Array:
    if (text := to_text(values)).null_count > values.null_count and pa.types.is_binary(values.type):
        raise Failure(f"`{name}` holds bytes that are not text; use `derive` with to_base64(), or write Parquet")
    if (special := where(pc.match_substring_regex(text, f'["\r\n{delimiter}]|^$'))) is None:
        return text
    return pc.if_else(special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text)


def reread(stream: IO[bytes], format: str) -> Iterator[pa.Table]:
    """What `write` wrote, as text."""
    parsing = csv.ParseOptions(delimiter="\t" if format == "tsv" else ",", newlines_in_values=True)
    as_text = csv.ConvertOptions(
        default_column_type=TEXT, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    reader = csv.open_csv(stream, csv.ReadOptions(block_size=LONGEST_RECORD), parsing, as_text)
    yield reader.schema.empty_table()
    yield from (pa.Table.from_batches([batch]) for batch in reader)
