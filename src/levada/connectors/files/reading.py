"""Reads a batch's files, and decides for each what is new, what was loaded before, and what cannot be read."""

import errno
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from levada import formats
from levada.base.errors import Unreadable
from levada.base.threads import in_parallel
from levada.connectors.files.ledger import Ledger, Loaded, Version
from levada.formats.input import Input, Piece, not_text
from levada.formats.intake import Arrival, Intake
from levada.formats.reader import ReaderOptions
from levada.formats.records import BAD_QUOTE
from levada.kit.batch import Scope
from levada.kit.events import Progress
from levada.kit.rows import AT, at
from levada.tables.files import NULL_FOLDER

_SMALL = 64 << 10
_BAD_ARCHIVE = (EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error)
_BAD_CONTENT = (Unreadable, pa.ArrowException, OSError, UnicodeError, *_BAD_ARCHIVE)


@dataclass
class File:
    name: str
    shown: str
    path: Path
    stat: os.stat_result
    room: str | None
    part: int = 0
    rows: int = 0
    last_fault: str | None = None
    """Why its last line could not be split, if it could not."""
    content: Input | None = None
    error: Unreadable | None = None
    done: bool = False
    """Whether all its rows are accounted for, in this batch or an earlier one."""

    def has_changed(self) -> bool:
        now = self.path.stat()
        return (now.st_size, now.st_mtime_ns) != (self.stat.st_size, self.stat.st_mtime_ns)


def read_files(files: list[File], options: ReaderOptions, ledger: Ledger, intake: Intake, scope: Scope) -> None:
    # Handing a small file to another thread takes longer than parsing it.
    runs = groupby(_tasks(files, options, ledger, scope), lambda task: task[0].stat.st_size < _SMALL)
    pieces = chain.from_iterable((map if is_small else in_parallel)(_attempt, tasks) for is_small, tasks in runs)
    intake.take(_arrivals(pieces))
    repeats = []
    for file in files:
        assert file.content
        intake.delimiters[file.part] = file.content.delimiter
        scope.batch.origins.rename(file.part, file.shown + (":" if file.content.counts_lines else ":row "))
        if (file.error or file.content.ends_within_line) and file.has_changed():
            scope.job.notice(f"{file.shown} is still being written, and is left for the next run")
            file.error = None
        else:
            file.done = file.error is None
        if not file.done:
            intake.drop(file.part)
        elif _take_new_rows(file, file.content, ledger, intake).all and file.room and file.content.size:
            repeats.append(file.shown)
    if repeats:
        scope.job.notice(f"loaded before with the same content, and so only archived: {some_of(repeats)}")
    if titled := [file.shown for file in files if file.done and file.content and file.content.titles]:
        scope.job.notice(f"passed over what stands above the header in {some_of(titled)}")


def some_of(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def refuse(file: File, scope: Scope) -> None:
    assert file.error
    file.done = False
    scope.batch.origins.rename(file.part, file.shown)
    rows = pa.table({"_file": [file.shown], AT: [at(file.part, 0)]})
    scope.reject(rows, file.error.reason, pa.array([file.error.detail or None], pa.string()))


def _take_new_rows(file: File, content: Input, ledger: Ledger, intake: Intake) -> Loaded:
    loaded = ledger.loaded(file.name, file.stat, content)
    if loaded.all:
        intake.drop(file.part)
    elif loaded.rows:
        intake.skip(file.part, at(file.part, loaded.rows))
    if loaded.torn:
        intake.suspect(at(file.part, loaded.rows + 1), "this line grew after its first part had been loaded as a row")
    version = Version(content.digest, content.size, file.rows - max(content.last_line_ends - 1, 0))
    if file.last_fault == BAD_QUOTE and not content.ends_within_line:  # the rest of the cell may yet come
        version = version._replace(rows=version.rows - 1)
    elif content.ends_within_line:
        # Part of a JSON record is never a record, but part of a CSV line may pass for one.
        version = version._replace(ending="broken" if file.last_fault or content.delimiter is None else "row")
    stems = [Version(*content.stem[:2], version.rows - content.stem[2])] if content.stem else []
    ledger.record(file.name, file.stat, [*stems, version])
    return loaded


def _tasks(
    files: list[File], options: ReaderOptions, ledger: Ledger, scope: Scope
) -> Iterator[tuple[File, Callable[[], Piece]]]:
    total, done, sizes = sum(file.stat.st_size for file in files), 0, dict[str, int]()
    for file in files:
        marks = [version.size for version in ledger.versions(file.name, file.stat)]
        file.part = scope.batch.origins.add(file.shown)
        file.content = content = Input(file.path, options, [*marks, *filter(None, [sizes.get(file.name)])])
        try:
            if (format := content.format) is None:
                raise Unreadable("the file's extension does not tell its format; set `format`, or narrow `path`")
            for task in formats.module(format).read(content):
                yield file, task
                scope.job.emit(Progress("reading", done + min(content.size, file.stat.st_size), total))
        except _BAD_CONTENT as error:
            file.error = _unreadable(error, options)
        done, sizes[file.name] = done + file.stat.st_size, content.size


def _attempt(job: tuple[File, Callable[[], Piece]]) -> tuple[File, Piece | None]:
    file, task = job
    try:
        return file, task()
    except _BAD_CONTENT as error:
        assert file.content
        file.error = _unreadable(error, file.content.options)
        return file, None


def _unreadable(error: Exception, options: ReaderOptions) -> Unreadable:
    if isinstance(error, Unreadable):
        return error
    if isinstance(error, UnicodeError):
        return not_text(options)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EACCES, errno.EINVAL):
        raise error  # the machine's fault and not the file's
    return Unreadable("the file is damaged, cut short or not readable", str(error))


def _arrivals(pieces: Iterator[tuple[File, Piece | None]]) -> Iterator[Arrival]:
    for file, piece in pieces:
        if piece is not None:
            yield Arrival(piece, at(file.part, file.rows), _folder_columns(file.name))
            file.rows += piece.span
            file.last_fault = next((broken.reason for broken in piece.broken if broken.number == piece.span), None)


def _folder_columns(name: str) -> dict[str, str | None]:
    """Folders such as `day=2026-03-14` stand for a column."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): None if value == NULL_FOLDER else unquote(value) for key, is_pair, value in pairs if is_pair}
