import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from itertools import chain, count
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import pyarrow as pa
from pydantic import Field

from levada.base import storage
from levada.base.arrays import require
from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.connectors.files.source import FilesSource
from levada.formats import codec_of, format_of
from levada.formats.output import CODECS, reread, without_formulas, write_file
from levada.kit.batch import Batch, Scope
from levada.kit.components import Sink, Source
from levada.kit.fields import Location, Names
from levada.kit.job import Job
from levada.kit.options import Mistake
from levada.kit.rows import Chunks, Spool, visible
from levada.kit.target import NO_COMMIT, Commit, Json, MarkedTarget
from levada.tables.files import by_partition, folder_of, unfit_for_folder
from levada.types.convert import to_text
from levada.types.names import TEXT

_FORMATS = ("csv", "tsv", "json", "ndjson", "parquet", "orc")
_PART = re.compile(r"part-(.+)-\d{6,}-\d{5,}\.\w+")


class FilesSink(Sink):
    """Writes a folder of files, or one file if the path has a known extension. No reader sees half a file.

    One file is replaced by a full load, and gains the new rows in an incremental one.
    """

    example = "files: {path: out/orders, format: parquet, partition_by: day}"
    shorthand = "path"

    path: Location = Field(description="A folder, or a file such as `all.csv` or `all.ndjson.gz`.")
    format: Literal["csv", "tsv", "json", "ndjson", "parquet", "orc"] | None = Field(
        None, description="Default: by the extension, and `parquet` for a folder."
    )
    partition_by: Names = Field([], description="Columns that become folders, such as `day=2026-03-14`.")
    mode: Literal["append", "overwrite", "replace_partitions"] | None = Field(
        None, description="Default: `overwrite` with `load: full`, else `append`."
    )
    spreadsheet: bool = Field(False, description="Put `'` before text that a spreadsheet would take for a formula.")

    @property
    def is_one_file(self) -> bool:
        return format_of(self.path.text) is not None

    def mistakes(self) -> Iterator[Mistake]:
        if self.is_one_file and (
            (self.format or format_of(self.path.text)) not in _FORMATS or codec_of(self.path.text) not in CODECS
        ):
            yield Mistake(f"Levada writes {', '.join(_FORMATS)}, also as .gz, .bz2, .zst or .lz4", "path")
        if self.is_one_file and self.partition_by:
            yield Mistake("`partition_by` needs a folder, and this path is one file", "partition_by")
        if self.mode == "replace_partitions" and not self.partition_by:
            yield Mistake("`mode: replace_partitions` needs `partition_by`", "mode")

    def effect(self) -> str | None:
        return self.mode

    def suit(self, source: Source) -> None:
        self.mode = self.mode or ("append" if source.incremental else "overwrite")

    def open(self, job: Job) -> "FilesTarget":
        return FilesTarget(self, job)


class FilesTarget(MarkedTarget):
    """Files are staged under hidden names, and renamed once the batch's marker is there."""

    def __init__(self, options: FilesSink, job: Job) -> None:
        # Each day's file or folder continues the same pipeline, so the date is no part of its identity.
        super().__init__(job, os.path.relpath(options.path.resolve(replace(job, date=date.min)), job.state))
        self._options, self._path = options, options.path.resolve(job)
        self._folder = self._path.parent if options.is_one_file else self._path
        self._format = options.format or format_of(self._path.name) or "parquet"
        self._staged: dict[str, str] = {}
        self._attempt, self._mark = "", hashlib.sha256(job.name.encode()).hexdigest()[:8]
        self.paths = [self._path]

    def snapshot(self) -> Commit:
        last, draft = super().snapshot(), self.note.get("draft")
        is_deleted = self.note.get("path") == self._here and not self._path.exists()
        if last != NO_COMMIT and is_deleted and not (draft and (self._folder / draft).exists()):
            return NO_COMMIT if self.job.resources.dry else self.start_over()
        return last

    @property
    def _here(self) -> str:
        return os.path.relpath(self._path, self.job.state)

    def stage(self, chunks: Chunks, scope: Scope) -> Json:
        self._staged, self._attempt = {}, f"{scope.batch.number}-{scope.batch.attempt:x}"
        if scope.batch.number == 1 and self._options.mode == "append":
            self._check_is_new()
        self._folder.mkdir(parents=True, exist_ok=True)
        for draft in (self._folder.glob if self._options.is_one_file else self._folder.rglob)(
            f".*.{self._mark}-{scope.batch.number}-*.tmp"
        ):
            draft.unlink()  # left by an attempt that was killed
        texts = set(self.note.get("texts", ()))
        if (first := next(chunks, None)) is not None:
            texts.update(field.name for field in first.schema if field.type == TEXT)
            chunks = chain([first], chunks)
        if self._options.spreadsheet:
            chunks = map(without_formulas, chunks)
        if self._options.is_one_file:
            self._stage_one_file(chunks, scope)
        else:
            self._stage_folder(chunks, scope)
        self.note = {"path": self._here, "draft": next(iter(self._staged), None), "texts": sorted(texts)}
        folders = {Path(name).parent for name in self._staged.values()}
        old = () if self._options.is_one_file or self._options.mode == "append" else self._parts()
        replaced = [str(path) for path in old if self._options.mode == "overwrite" or path.parent in folders]
        removed = sorted(set(replaced) - set(self._staged.values()))
        return {"folder": os.path.relpath(self._folder, self.job.state), "staged": self._staged, "removed": removed}

    def publish(self, receipt: Json) -> None:
        folder = Path(os.path.normpath(self.job.state / receipt["folder"]))
        for draft, name in receipt["staged"].items():
            with suppress(FileNotFoundError):  # renamed by an earlier call
                (folder / draft).replace(folder / name)
        for name in receipt["removed"]:
            (folder / name).unlink(missing_ok=True)
        for name in {Path(name).parts[0] for name in receipt["removed"]}:
            storage.prune(folder / name)

    def discard(self) -> None:
        for draft in self._staged:
            (self._folder / draft).unlink(missing_ok=True)

    def output(self) -> pa.Table | None:
        super().snapshot()
        columns = dict.fromkeys(self.note.get("texts", ()), "text")  # these may only look like numbers or dates
        spelling = {"header": True, "delimiter": "\t" if self._format == "tsv" else ",", "columns": columns}
        source = FilesSource.parse({"path": self._path, "format": self._format, "load": "full", **spelling})
        if (
            not self._path.exists()
            or (plan := source.plan(job := replace(self.job, own_paths=frozenset()), {}, False)) is None
        ):
            return None
        chunks = [visible(rows) for rows in source.read(plan, {}, Scope(Batch(job), "output", "fail")).chunks]
        return pa.concat_tables(chunks) if chunks else None

    def _parts(self) -> list[Path]:
        """The files that a pipeline wrote here. No others are ever removed."""
        return [path.relative_to(self._path) for path in self._path.rglob("part-*") if _PART.fullmatch(path.name)]

    def _check_is_new(self) -> None:
        if self._options.is_one_file:
            has_rows = self._path.exists() and self._path.stat().st_size > 0
        else:
            has_rows = any(_PART.sub(r"\1", path.name) == quote(self.job.name, safe="") for path in self._parts())
        if has_rows:
            raise Failure(
                f"{self._path} has rows, but the state of `{self.job.name}` does not say which. Loading could double "
                f"them: put back {self.job.state} or the pipeline's former name, or move the output away"
            )

    def _draft(self, name: str) -> Path:
        draft = Path(name).with_name(f".{Path(name).name}.{self._mark}-{self._attempt}.tmp")
        self._staged[str(draft)] = name
        return self._folder / draft

    def _stage_one_file(self, chunks: Chunks, scope: Scope) -> None:
        codec, spool = codec_of(self._path.name), Spool(scope.batch.scratch, map(visible, chunks))
        with ExitStack() as opened:
            if self._options.mode == "append" and self._path.exists() and self._path.stat().st_size:
                if not any(spool.sizes):
                    return
                earlier = opened.enter_context(reread(self._path, self._format, codec))
                spool = Spool(scope.batch.scratch, chain(earlier, spool.drain()))
            write_file(self._draft(self._path.name), spool.drain(), spool.schema, self._format, codec)

    def _stage_folder(self, chunks: Chunks, scope: Scope) -> None:
        if (first := next(chunks, None)) is None:
            return
        columns = [require(first.column_names, name) for name in self._options.partition_by]
        stem = f"part-{quote(self.job.name, safe='')}-{scope.batch.number:06}"

        def checked(rows: pa.Table) -> pa.Table:
            for name in columns:
                while problem := next(unfit_for_folder(to_text(rows[name]), name), None):
                    rows = scope.check(rows, problem)
            return visible(rows)

        def write(job: tuple[int, tuple[tuple[str | None, ...], pa.Table]]) -> None:
            number, (partition, rows) = job
            draft = self._draft(f"{folder_of(columns, partition)}{stem}-{number:05}.{self._format}")
            write_file(draft, [rows], rows.schema, self._format, None)

        groups = by_partition(map(checked, chain([first], chunks)), columns, self.job.memory // 5)
        list(in_parallel(write, zip(count(), groups)))
