"""What a pipeline keeps between runs. The sink says which batch was committed last; everything here hangs from that.

A record is filed under the commit that it follows or belongs to. What a lost attempt or a deleted table left behind
is therefore never found again, and needs no cleaning up to be harmless.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import storage
from levada.base.arrays import Mask
from levada.base.errors import Failure
from levada.kit.rows import Chunks, Spool
from levada.kit.summary import Summary
from levada.kit.target import Commit, Json

FORMAT = 1
_DIGEST_EVERY = 20


@dataclass
class Plan:
    covers: Json
    """In the source's own terms."""
    place: str
    date: str
    overrides: Json
    failed: bool = False


@dataclass
class Outcome:
    """Stored before the commit, and counting only if the sink then holds its attempt."""

    previous: int
    """The attempt that committed the batch before."""
    life: int
    """The attempt that began this state. A table that is deleted and loaded again has another."""
    plan: Plan
    source: Json
    sink: Json
    memory: Json
    summary: Json
    undone: list[int] = field(default_factory=list)
    """The batches that a restore of the sink has taken back."""


class State:
    read_only = False

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.folder = name, storage.named(folder, name)

    def others(self) -> Iterator["State"]:
        """Of the other pipelines that write to the same sink."""
        folders = (path.parent for path in self.folder.parent.glob("*/batches"))
        return (State(self.folder.parent, unquote(folder.name)) for folder in folders if folder != self.folder)

    def plan(self, after: Commit) -> Plan | None:
        """The unfinished plan for the batch that follows this commit."""
        return Plan(**record) if (record := _read(self._plan(after))) else None

    def propose(self, after: Commit, plan: Plan) -> Plan:
        """Stores the plan, unless another run was first. Returns the one that is stored."""
        return plan if storage.create(self._plan(after), _encode(vars(plan))) else self.plan(after) or plan

    def revise(self, after: Commit, plan: Plan) -> None:
        storage.write(self._plan(after), _encode(vars(plan)))

    def close(self, after: Commit) -> None:
        self._plan(after).unlink(missing_ok=True)

    def outcome(self, commit: Commit) -> Outcome | None:
        record = _read(self._of(commit, "json"))
        return Outcome(**{**record, "plan": Plan(**record["plan"])}) if record else None

    def stage(self, commit: Commit, outcome: Outcome, side_rows: dict[str, Spool]) -> None:
        storage.write(self._of(commit, "json"), _encode({**vars(outcome), "plan": asdict(outcome.plan)}))
        for kind, rows in side_rows.items():
            if rows.sizes:
                with (
                    pa.OSFile(bytes(self._of(commit, kind)), "wb") as file,
                    pa.ipc.new_stream(file, rows.schema) as out,
                ):
                    for chunk in rows.drain():
                        out.write_table(chunk)

    def side_rows(self, commit: Commit, kind: str) -> Chunks:
        with suppress(FileNotFoundError), pa.OSFile(bytes(self._of(commit, kind))) as file:
            yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))

    def sweep(self, commit: Commit) -> None:
        """Removes the batch's staged rows, and all that its other attempts left."""
        for path in (self.folder / "batches").glob(f"{commit.number:06}-*"):
            if path != self._of(commit, "json"):
                path.unlink(missing_ok=True)

    def memory(self, last: Commit, undone: list[int]) -> Json:
        """The source's memory: the entries of every batch that the sink holds, the later over the earlier."""
        digest, layers, commit = _read(self.folder / "memory.json") or {}, [], last
        while True:
            if digest.get("of") == [*commit, undone]:
                layers.append(digest["memory"])
                break
            if (outcome := self.outcome(commit)) is None:
                raise self.lost(commit)
            layers += [] if commit.number in undone else [outcome.memory]
            if commit.attempt == outcome.life:
                break
            commit = Commit(commit.number - 1, outcome.previous)
        memory = {key: value for layer in reversed(layers) for key, value in layer.items()}
        if len(layers) > _DIGEST_EVERY and not self.read_only:
            storage.write(self.folder / "memory.json", _encode({"of": [*last, undone], "memory": memory}))
        return memory

    def memories(self) -> Iterator[Json]:
        """What each of its batches added."""
        return (record["memory"] for path in self.folder.glob("batches/*.json") if (record := _read(path)))

    def lost(self, commit: Commit) -> Failure:
        return Failure(
            f"the sink holds batch {commit.number} of `{self.name}`, but the record of what that loaded is missing "
            f"from {self.folder}. Put the folder back; or delete the sink, to load it again; or take the loaded "
            "files out of the source and give the pipeline a new `name`"
        )

    def record(self, summary: Summary) -> None:
        name = f"{summary.started.replace(':', '')}-{os.urandom(4).hex()}.json"
        storage.write(self.folder / "runs" / name, _encode(summary.as_dict()))

    def runs(self, limit: int) -> list[Summary]:
        """The latest, oldest first."""
        paths = sorted(self.folder.glob("runs/[0-9]*.json"))[-limit:]
        return [Summary(**record) for path in paths if (record := _read(path))]

    def erase(self, among: Callable[[pa.Table], Mask], is_quoted: Callable[[str], bool]) -> None:
        """Removes people from the side rows that wait to be published, and from the errors of past runs."""
        for path in [*self.folder.glob("batches/*.rejects"), *self.folder.glob("batches/*.duplicates")]:
            try:
                rows = pa.ipc.open_stream(path.read_bytes()).read_all()
            except (pa.ArrowInvalid, OSError):  # cut short, so its attempt never committed
                path.unlink()
                continue
            if (mask := among(rows)) is not None:
                with pa.ipc.new_stream(content := pa.BufferOutputStream(), rows.schema) as out:
                    out.write_table(rows.filter(pc.invert(mask)))
                storage.write(path, content.getvalue().to_pybytes())
        for path in self.folder.glob("runs/[0-9]*.json"):
            if (record := _read(path)) and record["error"] and is_quoted(record["error"]):
                storage.write(path, _encode({**record, "error": "(erased by `levada forget`)"}))

    def _plan(self, after: Commit) -> Path:
        return self.folder / "plans" / f"after-{after.attempt:016x}.json"

    def _of(self, commit: Commit, suffix: str) -> Path:
        return self.folder / "batches" / f"{commit.number:06}-{commit.attempt:016x}.{suffix}"


def _encode(record: Json) -> bytes:
    return json.dumps({"format": FORMAT, **record}, separators=(",", ":"), default=str).encode()


def _read(path: Path) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise Failure(f"the state file {path} is damaged; put it back from a backup") from None
    if record.pop("format") > FORMAT:
        raise Failure(f"{path} was written by a later Levada; upgrade to run this pipeline")
    return record
