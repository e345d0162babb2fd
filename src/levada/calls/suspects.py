"""Tells bad rows from an outage. Requests that always fail look like one when a run has no others to make."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from levada.base import storage
from levada.kit.job import Job

FORMAT = 1
_KEPT = 2  # bytes of a digest: enough to know a request again, and too few to tell whom it was about


class Suspects:
    """The requests that have run out of tries, in this run and back to the last that ended well."""

    @classmethod
    def of(cls, job: Job) -> "Suspects | None":
        if (home := job.home) is None or job.resources.dry:
            return None
        return job.resources.shared(cls, lambda: _kept(home / "suspects.json"))

    def __init__(self, earlier: set[str]) -> None:
        self.earlier, self.latest = earlier, set[str]()

    def repeats(self, digest: bytes) -> bool:
        """Notes one, and says whether an earlier run has done so too."""
        self.latest.add(mark := digest[:_KEPT].hex())
        return mark in self.earlier


@contextmanager
def _kept(path: Path) -> Iterator[Suspects]:
    suspects = Suspects(set())
    with suppress(FileNotFoundError, ValueError, KeyError):  # without them a run only fails once more
        suspects.earlier.update(json.loads(path.read_bytes())["marks"])
    try:
        yield suspects
    except BaseException:
        suspects.latest |= suspects.earlier
        raise
    finally:
        if suspects.latest != suspects.earlier:
            with suppress(OSError):
                storage.write(path, json.dumps({"format": FORMAT, "marks": sorted(suspects.latest)}).encode())
