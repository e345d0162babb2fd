import hashlib
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field

from levada.base.errors import Failure, Unreadable
from levada.base.version import VERSION
from levada.connectors.files.archive import Held, Pending
from levada.connectors.files.ledger import Ledger, shared_file
from levada.connectors.files.listing import Selection, select
from levada.connectors.files.reading import File, read_files, refuse, some_of
from levada.formats.intake import Intake
from levada.formats.reader import ReaderOptions
from levada.kit.batch import Scope
from levada.kit.components import Delivery, Sink, Source
from levada.kit.fields import Duration, Location
from levada.kit.job import Job
from levada.kit.options import Mistake
from levada.kit.target import Json

_MOST_FILES = 1_000_000


class FilesSource(Source, ReaderOptions):
    """Reads dropped files: CSV, TSV, JSON, Parquet, ORC, Avro, protobuf and Excel, compressed too, in name order.

    A file that cannot be read is one reject. It stays where it is, and is tried again when it or these options change.
    """

    example = "files: {path: inbox, archive: archive}"
    shorthand = "path"

    path: Location = Field(description="A file, a folder with all below it, or a glob.")
    load: Literal["incremental", "full"] | None = Field(
        None,
        description="`incremental` takes what was not loaded before; `full` takes all files on every run. "
        "Default: `full` for `overwrite`, `replace_partitions` and `stdout`, else `incremental`.",
    )
    archive: Location | None = Field(None, description="The folder that files move to once their rows are committed.")
    pending: Location | None = Field(
        None, description="Where files wait meanwhile, on the same disk. Default: `_pending` in the source's folder."
    )
    wait: Duration | None = Field(None, description="How long to wait for a file at the path, before the run fails.")
    min_age: Duration | None = Field(None, description="Leave younger files, which may still be arriving, for later.")
    _keeps_types: bool = True

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if re.search(r"(?<!\{)\{[^{}%#]*,[^{}]*\}", self.path.text):
            yield Mistake("a glob has no {a,b}; name the folder, or use * ? and [...]", "path")
        if self.pending and not self.archive:
            yield Mistake("`pending` needs `archive`", "pending")
        if self.archive and self.archive.beside(self.archive.text) == self.path.beside(self.path.text):
            yield Mistake("`archive` must be another folder than `path`", "archive")

    def suit(self, sink: Sink) -> str | None:
        effect = sink.effect()
        self._keeps_types = effect != "print" or self.load == "incremental"  # no table holds the earlier ones
        self.load = self.load or ("incremental" if effect in ("append", "merge", None) else "full")
        if self.load == "incremental" and effect in ("overwrite", "replace_partitions"):
            return f"`load: incremental` with `mode: {effect}` would erase earlier rows; use `load: full`"
        if self.load == "full" and effect == "append":
            return (
                "`load: full` with `mode: append` would double the rows; use `load: incremental` or `mode: overwrite`"
            )
        if self.archive and effect == "print":
            return "`archive` with `stdout` would put files away although their rows are stored nowhere"
        return None

    @property
    def incremental(self) -> bool:
        return self.load != "full"

    def place(self, job: Job) -> str:
        return self.path.render(job)

    def plan(self, job: Job, memory: Json, patient: bool) -> Json | None:
        selection, left, arrived = self._look(job, memory, patient)
        newest = time.time() - (self.min_age or -math.inf)
        settled = {name: stat for name, stat in arrived.items() if stat.st_mtime < newest}
        names = self._not_seen(settled, Ledger(memory, selection), job) if self.incremental else list(settled)
        if len(names) > _MOST_FILES:
            raise Failure(f"a run takes at most {_MOST_FILES:,} files; narrow `path`")
        room = f"{time.time_ns():x}" if self.archive else None
        files = sorted([*(file[:2] for file in left), *((name, room) for name in names)], key=lambda file: file[0])
        lacks_rows = any(lacks for path, lacks in job.upstream.items() if path.is_relative_to(selection.start))
        is_partial = lacks_rows or len(settled) < len(arrived)
        was_emptied = selection.start in job.upstream and not (self.incremental or is_partial)
        return {"files": files, "partial": is_partial} if files or was_emptied else None

    def read(self, plan: Json, memory: Json, scope: Scope) -> Delivery:
        selection = select(self.path, scope.job)
        ledger = Ledger(memory, selection, self.incremental)
        intake = Intake(self, scope, memory.get("types") if self._keeps_types else None)
        files = list(self._claim(plan, selection, scope.job))
        read_files(files, self, ledger, intake, scope)
        by_part = {file.part: file for file in files}

        def is_ambiguous(part: int, error: Unreadable) -> None:
            by_part[part].error = error

        types = intake.settle(is_ambiguous, keep_absent=self.incremental)
        for file in files:
            if file.error:
                refuse(file, scope)
                ledger.refuse(file.name, file.stat, self._reader_digest())
        scope.batch.partial = plan["partial"] or sum(file.done for file in files) < len(plan["files"])
        has_content = any(file.done and file.content and file.content.size for file in files)
        if plan["files"] and not (self.incremental or has_content):
            causes = (f"{f.shown}: {f.error.reason if scope.private else f.error}" for f in files if f.error)
            raise Failure(f"no file of this full load can be read ({next(causes, 'they are empty, gone or changing')})")
        held = [Held(f.name, f.room, [f.stat.st_size, f.stat.st_mtime_ns] if f.done else None) for f in files if f.room]
        return Delivery(intake.chunks(), {"held": held}, {"types": types, **ledger.changes})

    def acknowledge(self, receipt: Json, job: Job) -> None:
        archive = self.archive.resolve(job) if self.archive else None
        self._pending(select(self.path, job), job).put_away([Held(*file) for file in receipt["held"]], archive)

    def release(self, plan: Json, job: Job) -> None:
        self.acknowledge({"held": [file for file in plan["files"] if file[1]]}, job)

    def overlap(self, memory: Json, other: Json) -> str | None:
        return shared_file(memory, other)

    def _look(self, job: Job, memory: Json, patient: bool) -> tuple[Selection, list[Held], dict[str, os.stat_result]]:
        """The files left pending and those that have arrived, once there are any or it is no use waiting."""
        deadline, pause = time.monotonic() + (self.wait or 0), 0.0
        while True:
            selection = select(self.path, job)
            left, arrived = self._pending(selection, job).left(), selection.stats(self._not_input(job))
            came_before = bool(selection.fixed) and Ledger(memory, selection).has_any("/".join(selection.fixed))
            is_done = came_before and "run.date" in self.path.template.names
            if left or arrived or is_done or not (self.wait and patient):
                break
            if time.monotonic() > deadline:
                raise Failure(f"no file came to `{self.place(job)}` in {self.wait:g} s")
            if not pause:
                job.notice(f"waiting for a file at `{self.place(job)}`")
            pause = min(2 * pause or 0.05, 5)
            time.sleep(min(pause, max(deadline - time.monotonic(), 0.01)))
        if patient and not left and selection.start not in job.upstream:  # an earlier stage may have written nothing
            selection.check(self.place(job), came_before)
        return selection, left, arrived

    def _pending(self, selection: Selection, job: Job) -> Pending:
        return Pending(self.pending.resolve(job) if self.pending else selection.root / "_pending", selection)

    def _not_input(self, job: Job) -> set[Path]:
        paths = {*job.own_paths, *(place.resolve(job) for place in (self.archive, self.pending) if place)}
        if self.archive and "{" in self.archive.text:  # other days' archives too
            paths.add(self.archive.beside(self.archive.text.partition("{")[0] + "_").parent)
        return paths

    def _not_seen(self, files: dict[str, os.stat_result], ledger: Ledger, job: Job) -> list[str]:
        options = self._reader_digest()
        if refused := {name for name, stat in files.items() if ledger.is_refused(name, stat, options)}:
            job.notice(f"still unreadable, and in the rejects already: {some_of(sorted(refused))}")
        seen = refused | {name for name, stat in files.items() if not self.archive and ledger.is_untouched(name, stat)}
        return [name for name in files if name not in seen]

    def _reader_digest(self) -> str:
        options = self.model_dump_json(include=set(ReaderOptions.model_fields))
        return hashlib.sha256((VERSION + options).encode()).hexdigest()[:12]

    def _claim(self, plan: Json, selection: Selection, job: Job) -> Iterator[File]:
        """The planned files that are still there."""
        pending = self._pending(selection, job)
        for name, room in plan["files"]:
            with suppress(FileNotFoundError):
                path = pending.take(name, room, only_look=job.resources.dry) if room else selection.root / name
                yield File(name, os.fsencode(selection.label + name).decode(errors="replace"), path, path.stat(), room)
