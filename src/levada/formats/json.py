"""JSON lines, and JSON over several lines: an array of records, one record, or records one after another."""

import codecs
import io
import json
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.errors import Unreadable
from levada.base.sql import CHUNK_ROWS
from levada.formats.input import DOCUMENT, Input, Piece, Tasks, check_length, line_end, not_text
from levada.formats.output import write_lines
from levada.types.json import encode

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # only finds where values end


def read(source: Input) -> Tasks:
    text = source.text()
    head = next(text)
    if b"\0" in head[:4]:
        raise not_text(source.options)
    source.counts_lines = _is_lines(head)
    text = chain([head], text)
    rest = b""
    for more in map(source.saw_lines, text if source.counts_lines else _as_lines(text)):
        block = rest + more
        cut = line_end(block)
        check_length(len(rest := block[cut:]))
        if cut:
            yield partial(_piece, block, cut, source)
    if rest:
        yield partial(_piece, rest + b"\n", len(rest) + 1, source)


def _is_lines(head: bytes) -> bool:
    """Whether there is one record to a line. The first may be a broken one, so the next two are looked at too."""
    lines = (line[0].rstrip() for line in re.finditer(rb"[^\r\n]+", head))
    first, *others = list(islice(filter(None, lines), 3)) or [b"{}"]
    if first.lstrip().startswith(b"[") or first.endswith((b"[", b"{")):
        return False
    return _is_record(first) or any(line.startswith(b"{") and _is_record(line) for line in others)


def _is_record(line: bytes) -> bool:
    try:
        _DECODER.decode(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def _piece(block: bytes, end: int, source: Input) -> Piece:
    if b"\r" in block:
        block = block[:end].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        lines = _split(block)
    except pa.ArrowInvalid:
        raise not_text(source.options) from None
    rows, numbers = pa.table({DOCUMENT: lines}), pa.arange(1, len(lines) + 1)
    empty = pc.match_substring_regex(lines, r"^\s*$")
    if empty.true_count:
        rows, numbers = rows.filter(pc.invert(empty)), numbers.filter(pc.invert(empty))
    return Piece(rows, len(lines), numbers)


def _split(block: bytes) -> pa.Array:
    """The lines, each with its line end, in place. Arrow's own splitting takes ten times as long."""
    ends = array("i", accumulate(map(len, io.BytesIO(block)), initial=0))
    if not block.endswith(b"\n"):  # the next block has the unfinished line
        ends.pop()
    lines = pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(block))
    lines.validate(full=True)
    return lines


def _as_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The records, one to a line, each as it was written."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    text, line, expected = "", 1, "{["  # what may come next; a brace stands for any value
    for block in chain(filter(None, blocks), [b""]):
        text, start, records = text + decode(block, not block), 0, []
        while (start := _SPACE.match(text, start).end()) < len(text):  # type: ignore[union-attr]
            if text[start] in expected and text[start] != "{":
                expected, start = {"[": "{]", ",": "{]", "]": "{["}[text[start]], start + 1
                continue
            try:
                if "{" not in expected:
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, start)
                end = _DECODER.raw_decode(text, start)[1]
            except json.JSONDecodeError as error:
                if block and (len(text) - error.pos < 16 or error.msg.startswith("Unterminated")):
                    break  # the rest of it is in the next block
                raise Unreadable(f"the JSON is broken on line {line + error.lineno - 1}: {error.msg}") from None
            except RecursionError:
                raise Unreadable("the JSON is nested too deeply") from None
            records.append(text[start:end].replace("\n", " ").replace("\r", " ") + "\n")
            start, expected = end, ",]" if "]" in expected else expected
        text, line = text[start:], line + text.count("\n", 0, start)
        check_length(len(text))
        yield "".join(records).encode()
    if "]" in expected:
        raise Unreadable("the JSON ends before its array is closed")


def write(out: IO[bytes], chunks: Iterable[pa.Table], schema: pa.Schema, format: str) -> None:
    lines = (_lines(rows) for rows in chunks if rows.num_rows)
    if format == "ndjson":
        for some in lines:
            write_lines(out, some)
        return
    out.write(b"[")
    for number, some in enumerate(lines):
        write_lines(out, some[:1], ",\n" if number else "\n", "")
        write_lines(out, some[1:], ",\n", "")
    out.write(b"\n]\n")


def _lines(rows: pa.Table) -> pa.Array:
    if DOCUMENT not in rows.column_names:
        return encode(rows)
    return pc.coalesce(rows[DOCUMENT].combine_chunks(), encode(rows.drop_columns(DOCUMENT)))


def reread(stream: pa.NativeFile, format: str) -> Iterator[pa.Table]:
    """What `write` wrote, with each record as it stands."""
    records = (line.rstrip(b",\n") for line in io.BufferedReader(stream) if line.startswith(b"{"))
    while some := list(islice(records, CHUNK_ROWS)):
        yield pa.table({DOCUMENT: pa.array(some, pa.string())})
