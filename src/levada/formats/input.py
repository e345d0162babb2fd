"""One file on its way in: its bytes, a fingerprint of its content, and the pieces that a format makes of it."""

import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import xxhash

from levada.base.errors import Unreadable
from levada.formats import codec_of, format_of
from levada.formats.reader import ReaderOptions
from levada.types.convert import simplify

BLOCK = 8 << 20
LONGEST_RECORD = 64 << 20
_LINE_ENDS = re.compile(rb"[\r\n]*")
DOCUMENT = "_levada_document"


class Broken(NamedTuple):
    """A record that cannot be split into columns."""

    number: int
    reason: str
    text: str


class Piece(NamedTuple):
    """Some of a file's rows. They are numbered from 1 within the piece, so pieces can be parsed in any order."""

    rows: pa.Table
    """Columns with types of their own if `typed`; else text, or whole JSON records in the column `DOCUMENT`."""
    span: int
    """How many lines or records the piece covers."""
    numbers: pa.Array | None = None
    """Each row's number, where they are not consecutive."""
    broken: Iterable[Broken] = ()
    typed: bool = False


Tasks = Iterator[Callable[[], Piece]]
"""What a format's `read` gives. The calls run on several threads."""


class Input:
    def __init__(self, path: Path, options: ReaderOptions, marks: Iterable[int] = ()) -> None:
        self.path, self.options = path, options
        self.counts_lines = False
        self.delimiter: str | None = None
        self.size = 0
        self.titles = False
        self.prefixes: dict[int, tuple[str, bytes]] = {}
        """For each of the `marks` inside the content: the digest up to there, and the byte that follows."""
        self.stem: tuple[str, int, int] | None = None
        """Of the content before a last row of totals: its digest, its size, and how many lines follow."""
        self._line_ends, self._is_totals = b"", False
        self._marks, self._hash = sorted(set(marks)), xxhash.xxh3_128()

    @property
    def format(self) -> str | None:
        if self.options.proto:
            return "protobuf"
        if self.options.format is None and codec_of(self.path.name) == "zip":
            with zipfile.ZipFile(self.path) as archive:
                return format_of(_only_member(archive))
        return {"jsonl": "ndjson"}.get(self.options.format or "", self.options.format) or format_of(self.path.name)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def last_line_ends(self) -> int:
        return len(self._line_ends.replace(b"\r\n", b"\n"))

    @property
    def ends_within_line(self) -> bool:
        return self.counts_lines and self.size > 0 and not self._line_ends

    def saw(self, content: bytes | memoryview) -> None:
        """A format passes the content through here, in a form that only gains a tail when rows are appended."""
        done, view = 0, memoryview(content)
        while self._marks and (cut := self._marks[0] - self.size) < len(view):
            self._hash.update(view[done:cut])
            self.prefixes[self._marks.pop(0)] = (self.digest, bytes(view[cut : cut + 1]))
            done = cut
        self._hash.update(view[done:])
        self.size += len(view)

    def saw_lines(self, text: bytes) -> bytes:
        """The kind of line end, and those after the last line, are no part of the content."""
        start, end = _LINE_ENDS.match(text).end(), len(text)  # type: ignore[union-attr]
        self._line_ends += text[:start]
        if start < end:
            while text[end - 1] in b"\r\n":
                end -= 1
            self.saw(b"\n" * self.last_line_ends)
            self.saw(text[start:end].replace(b"\r\n", b"\n") if b"\r" in text else memoryview(text)[start:end])
            self._line_ends, self.stem = text[end:], self.stem if self._is_totals else None
            self._is_totals = False
        return text

    def before_totals(self) -> None:
        """A file that grows keeps its totals last, so what comes before them is worth recognising too."""
        self.stem, self._is_totals = (self.digest, self.size, self.last_line_ends), True

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as opened:
            stream: IO[bytes] = opened.enter_context(self.path.open("rb"))
            if (codec := codec_of(self.path.name)) == "zip":
                stream = _unzipped(zipfile.ZipFile(stream))
            elif codec:
                stream = lzma.open(stream) if codec == "xz" else pa.input_stream(stream, codec)  # noqa: SIM115
            yield stream

    def text(self) -> Iterator[bytes]:
        """The file as UTF-8, in blocks."""
        with self.open() as stream:
            if self.options.encoding != "utf-8":
                stream = pa.transcoding_input_stream(pa.input_stream(stream), self.options.encoding, "utf-8")
            is_plain = isinstance(stream, io.BufferedReader)
            # Asking for a whole block costs a large allocation, which adds up over many small files.
            size = min(BLOCK, os.fstat(stream.fileno()).st_size + 4096) if is_plain else BLOCK

            def read() -> bytes:
                """Up to a line's end where that is easy to find, which spares the parser a copy."""
                further = os.pread(stream.fileno(), 1024, stream.tell() + size).find(b"\n") + 1 if is_plain else 0
                return stream.read(size + further)

            yield read().removeprefix(b"\xef\xbb\xbf")
            yield from iter(read, b"")

    @contextmanager
    def seekable(self) -> Iterator[pa.NativeFile]:
        """For binary formats, whose content is their bytes."""
        with self.open() as stream:
            if codec_of(self.path.name):
                self.saw(content := stream.read())
                file = pa.BufferReader(content)
            else:
                file = pa.OSFile(bytes(self.path))
                for block in iter(lambda: stream.read(BLOCK), b""):
                    self.saw(block)
        with file:
            yield file


def _unzipped(archive: zipfile.ZipFile) -> IO[bytes]:
    try:
        return archive.open(_only_member(archive))
    except RuntimeError:
        raise Unreadable("the zip archive has a password or a rare compression method; unpack it") from None


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise Unreadable(f"the zip archive holds {len(names)} files; unpack it, or zip each file by itself")
    return names[0]


def line_end(block: bytes) -> int:
    """Where the block's last whole line ends."""
    return block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1


def check_length(unfinished: int) -> None:
    if unfinished > LONGEST_RECORD:
        raise Unreadable(f"one record is longer than the limit of {LONGEST_RECORD >> 20} MB")


def not_text(options: ReaderOptions) -> Unreadable:
    return Unreadable(
        f"the file is not {options.encoding} text; set `encoding`, such as `encoding: cp1252` or `utf-16`"
    )


def typed_piece(rows: pa.Table) -> Piece:
    return Piece(simplify(rows), rows.num_rows, typed=True)
