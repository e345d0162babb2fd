"""A sink's side of the batch protocol."""

import hashlib
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from levada.base import storage
from levada.base.errors import Conflict
from levada.kit.batch import Scope
from levada.kit.job import Job
from levada.kit.rows import Chunks

Json = dict[str, Any]


class Commit(NamedTuple):
    number: int
    attempt: int


NO_COMMIT = Commit(0, 0)


class Target(ABC):
    """The engine calls `snapshot`, `stage`, `commit` and `publish`, in that order, for each batch."""

    state: Path
    """The folder for the state of the pipelines that write here."""
    paths: Sequence[Path] = ()
    """What it writes."""
    table: Path | None = None
    """The Delta table among them, for upkeep."""

    def side_table(self, kind: str, job: Job) -> Path:
        """Where the `rejects` or the `duplicates` go."""
        return self.state / kind

    @abstractmethod
    def snapshot(self) -> Commit:
        """Looks at the sink afresh, and returns this pipeline's last commit in it."""

    def restored(self, receipt: Json) -> dict[int, bool]:
        """If the sink was rolled back after the batch with this receipt: for each batch, whether it still holds it."""
        return {}

    def key_types(self, names: Sequence[str]) -> pa.Schema | None:
        """The stored types of these columns, or None if the sink has no rows with them."""
        return None

    def keys(self, schema: pa.Schema, bounds: tuple[Any, Any], within: float | None) -> Iterator[pa.Table]:
        """At least the stored keys whose first column lies in `bounds`, written in the last `within` seconds."""
        return iter(())

    @abstractmethod
    def stage(self, chunks: Chunks, scope: Scope) -> Json:
        """Writes the rows where no reader sees them, rejecting those that do not fit. Returns a receipt."""

    @abstractmethod
    def commit(self, commit: Commit) -> None:
        """Records the rows and `commit` in one transaction. Raises Conflict if the snapshot no longer holds."""

    def publish(self, receipt: Json) -> None:  # noqa: B027
        """Finishes a committed batch. Called at least once, perhaps by a later process."""

    def discard(self) -> None:  # noqa: B027
        """Removes what was staged for a batch that will not commit."""

    def output(self) -> object | None:
        """What the sink holds, as Arrow data, if it can be read back."""
        return None


class MarkedTarget(Target):
    """For a sink without transactions. The commit point is a marker that only one attempt can create."""

    def __init__(self, job: Job, identity: str) -> None:
        self.job = job
        self.state = job.state / hashlib.sha256(identity.encode()).hexdigest()[:12]
        self._markers = storage.named(self.state, job.name) / "commits"
        self.note: Json = {}
        """Stored with a commit, and read back by `snapshot`."""

    def side_table(self, kind: str, job: Job) -> Path:
        return self._markers.with_name(kind)

    def snapshot(self) -> Commit:
        if (last := max(self._markers.glob("[0-9]*"), default=None)) is None:
            return NO_COMMIT
        marker = json.loads(last.read_bytes())
        self.note = marker["note"]
        return Commit(*marker["commit"])

    def commit(self, commit: Commit) -> None:
        content = json.dumps({"commit": commit, "note": self.note}).encode()
        if not storage.create(self._markers / f"{commit.number:012}", content):
            raise Conflict("another run has committed this batch")

    def start_over(self) -> Commit:
        shutil.rmtree(self._markers)
        return NO_COMMIT
