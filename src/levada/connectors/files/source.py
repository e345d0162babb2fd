import hashlib
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath
from typing import Literal

from pydantic import Field

from levada.base import storage
from levada.base.errors import Failure, Unreadable
from levada.base.version import VERSION
from levada.connectors.files.ledger import Ledger, shared_file
from levada.connectors.files.listing import Selection, select
from levada.connectors.files.reading import File, read_files, refuse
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

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if self.pending and not self.archive:
            yield Mistake("`pending` needs `archive`", "pending")
        if self.archive and self.archive.beside(self.archive.text) == self.path.beside(self.path.text):
            yield Mistake("`archive` must be another folder than `path`", "archive")

    def suit(self, sink: Sink) -> str | None:
        effect = sink.effect()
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
        ledger, deadline = Ledger(memory), time.monotonic() + (self.wait or 0)
        for tries in count():
            selection = select(self.path, job)
            left, arrived = self._left_pending(selection, job), self._arrived(selection, job)
            came_before = bool(selection.fixed) and ledger.has_any("/".join(selection.fixed))
            if (
                left
                or arrived
                or not (self.wait and patient)
                or (came_before and "run.date" in self.path.template.names)
            ):
                break
            if time.monotonic() > deadline:
                raise Failure(f"no file came to `{self.place(job)}` in {self.wait:g} s")
            if not tries:
                job.notice(f"waiting for a file at `{self.place(job)}`")
            time.sleep(min(0.05 * 2 ** min(tries, 7), max(deadline - time.monotonic(), 0.01)))
        if patient and not left:
            selection.check(self.place(job), came_before)
        newest = time.time() - (self.min_age or -math.inf)
        settled = {name: stat for name, stat in arrived.items() if stat.st_mtime < newest}
        arrived, is_partial = settled, len(settled) < len(arrived)
        if self.incremental:
            arrived = self._not_seen(arrived, ledger, job)
        if len(arrived) > _MOST_FILES:
            raise Failure(f"a run takes at most {_MOST_FILES:,} files; narrow `path`")
        room = f"{time.time_ns():x}" if self.archive else None
        files = [*left, *([name, room] for name in arrived)]
        return {"files": sorted(files, key=lambda file: file[0]), "partial": is_partial} if files else None

    def read(self, plan: Json, memory: Json, scope: Scope) -> Delivery:
        ledger, intake = Ledger(memory), Intake(self, scope, memory.get("types"))
        files, rooms = self._claim(plan, scope.job)
        read_files(files, self, ledger if self.incremental else None, intake, scope)
        by_part = {file.part: file for file in files}

        def is_ambiguous(part: int, error: Unreadable) -> None:
            by_part[part].error = error

        types = intake.settle(is_ambiguous, keep_absent=self.incremental)
        for file in files:
            if file.error:
                refuse(file, scope)
                ledger.refuse(file.name, file.stat, self._reader_digest())
        scope.batch.partial = plan["partial"] or sum(file.done for file in files) < len(plan["files"])
        if not self.incremental and not any(file.done and file.content and file.content.size for file in files):
            cause = next(
                (f"{file.shown}: {file.error.reason if scope.private else file.error}" for file in files if file.error),
                "they are empty, gone or changing",
            )
            raise Failure(f"none of the files of this full load can be read ({cause})")
        held = [
            [f.name, room, [f.stat.st_size, f.stat.st_mtime_ns] if f.done else None]
            for f, room in zip(files, rooms, strict=True)
            if room
        ]
        return Delivery(
            intake.chunks(), {"held": held}, {"types": types, **(ledger.changes if self.incremental else {})}
        )

    def acknowledge(self, receipt: Json, job: Job) -> None:
        selection = select(self.path, job)
        pending = self._pending(selection, job)
        archive = self.archive.resolve(job) if self.archive else None
        for name, room, as_read in receipt["held"]:
            with suppress(FileNotFoundError):  # moved by an earlier call
                stat = (held := pending / room / name).stat()
                if archive and as_read == [stat.st_size, stat.st_mtime_ns]:
                    next(target for target in _free_names(archive / name) if storage.move(held, target))
                else:
                    storage.move(held, selection.root / name)  # if its name is taken, it waits for the next run
        for room in {room for _, room, _ in receipt["held"]}:
            storage.prune(pending / room)
        if receipt["held"] and not self.pending:
            with suppress(OSError):
                pending.rmdir()

    def release(self, plan: Json, job: Job) -> None:
        self.acknowledge({"held": [[name, room, None] for name, room in plan["files"] if room]}, job)

    def overlap(self, memory: Json, other: Json) -> str | None:
        return shared_file(memory, other)

    def _pending(self, selection: Selection, job: Job) -> Path:
        return self.pending.resolve(job) if self.pending else selection.root / "_pending"

    def _left_pending(self, selection: Selection, job: Job) -> list[list[str]]:
        """Files that some earlier run took and did not put away."""
        rooms = sorted(self._pending(selection, job).glob("[0-9a-f]" * 16))
        return [[name, room.name] for room in rooms for name in selection.find((), room)]

    def _arrived(self, selection: Selection, job: Job) -> dict[str, os.stat_result]:
        skipped = {*job.own_paths, *(place.resolve(job) for place in (self.archive, self.pending) if place)}
        if self.archive and "{" in self.archive.text:  # other days' archives too
            skipped.add(self.archive.beside(self.archive.text.partition("{")[0] + "_").parent)
        found = {}
        for name in selection.find(skipped):
            with suppress(FileNotFoundError):
                found[name] = os.stat(f"{selection.root}/{name}")  # noqa: PTH116
        return found

    def _not_seen(self, files: dict[str, os.stat_result], ledger: Ledger, job: Job) -> dict[str, os.stat_result]:
        options = self._reader_digest()
        if refused := {name for name, stat in files.items() if ledger.is_refused(name, stat, options)}:
            others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
            job.notice(f"still unreadable, and in the rejects already: {min(refused)}{others}")
        seen = refused | {name for name, stat in files.items() if not self.archive and ledger.is_untouched(name, stat)}
        return {name: stat for name, stat in files.items() if name not in seen}

    def _reader_digest(self) -> str:
        options = self.model_dump_json(include=set(ReaderOptions.model_fields))
        return hashlib.sha256((VERSION + options).encode()).hexdigest()[:12]

    def _claim(self, plan: Json, job: Job) -> tuple[list[File], list[str | None]]:
        """The planned files that are still there, moved out of the way of new drops if they are to be archived."""
        selection, files, rooms = select(self.path, job), [], []
        pending, folder = self._pending(selection, job), os.path.relpath(selection.root, self.path.base)
        for name, room in plan["files"]:
            path = pending / room / name if room else selection.root / name
            with suppress(FileNotFoundError):
                if room and not path.exists() and job.resources.dry:
                    path = selection.root / name
                elif room and not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    (selection.root / name).rename(path)
                shown = os.fsencode(os.path.normpath(f"{folder}/{name}")).decode(errors="replace")
                files.append(File(name, shown, path, path.stat()))
                rooms.append(room)
        return files, rooms


def _free_names(path: Path) -> Iterator[Path]:
    """daily.csv, daily.2.csv, daily.3.csv, ..."""
    stem, dot, extensions = PurePath(path).name.partition(".")
    yield path
    while len(os.fsencode(stem + extensions)) > 240 and stem:  # room for the number
        stem = stem[:-1]
    yield from (path.with_name(f"{stem}.{number}{dot}{extensions}") for number in count(2))
