"""What the `files` source remembers of each file, to tell new content from loaded content."""

import os
from functools import cached_property
from typing import Any, NamedTuple

from levada.formats.input import Input
from levada.kit.target import Json

_PREFIX = "file:"
_VERSIONS = 1_000


class Version(NamedTuple):
    """A content that was loaded under some name."""

    digest: str
    size: int
    rows: int
    """The number of its last line or record."""
    open_row: bool
    """Whether it ended within a row that was loaded."""


class Loaded(NamedTuple):
    """How much of a file was loaded before."""

    rows: int = 0
    all: bool = False
    torn: bool = False
    """The next row was loaded when only its start had been written."""


class Ledger:
    def __init__(self, memory: Json) -> None:
        self._memory = memory
        self.changes: Json = {}

    def _entry(self, name: str) -> dict[str, Any]:
        entry: dict[str, Any] = self.changes.get(_PREFIX + name) or self._memory.get(_PREFIX + name, {})
        return entry

    def has_any(self, start: str) -> bool:
        return any(key.startswith(_PREFIX + start) for key in self._memory)

    def is_untouched(self, name: str, stat: os.stat_result) -> bool:
        return self._entry(name).get("stamp") == _stamp(stat)

    def is_refused(self, name: str, stat: os.stat_result, options: str) -> bool:
        """Whether this very file could not be read with these very options."""
        return self._entry(name).get("refused") == _refusal(stat, options)

    def versions(self, name: str, stat: os.stat_result) -> list[Version]:
        """The contents loaded under this name, or under the name that this file had before."""
        former = self._by_identity.get(tuple(_stamp(stat)[:3]), {})
        return [Version(*version) for entry in (self._entry(name), former) for version in entry.get("versions", ())]

    @cached_property
    def _by_identity(self) -> dict[tuple[int, ...], Json]:
        entries = (entry for key, entry in self._memory.items() if key.startswith(_PREFIX))
        return {tuple(entry["stamp"][:3]): entry for entry in entries if "stamp" in entry}

    def loaded(self, name: str, stat: os.stat_result, content: Input) -> Loaded:
        versions = self.versions(name, stat)
        if any(version.digest == content.digest for version in versions):
            return Loaded(all=True)
        for version in sorted(versions, key=lambda version: -version.size):
            digest, before, after = content.prefixes.get(version.size, (None, b"", b""))
            if digest == version.digest:
                continued = content.counts_lines and not {before, after} & {b"\r", b"\n"}
                return Loaded(version.rows - continued, torn=continued and version.open_row)
        return Loaded()

    def record(self, name: str, stat: os.stat_result, version: Version) -> None:
        earlier = [known for known in self._entry(name).get("versions", ()) if known[0] != version.digest]
        self.changes[_PREFIX + name] = {"stamp": _stamp(stat), "versions": [*earlier[-_VERSIONS:], list(version)]}

    def refuse(self, name: str, stat: os.stat_result, options: str) -> None:
        versions = self._memory.get(_PREFIX + name, {}).get("versions", [])
        self.changes[_PREFIX + name] = {"refused": _refusal(stat, options), "versions": versions}


def shared_file(memory: Json, other: Json) -> str | None:
    for key in sorted(memory.keys() & other.keys()):
        if key.startswith(_PREFIX) and {v[0] for v in memory[key]["versions"]} & {v[0] for v in other[key]["versions"]}:
            return key.removeprefix(_PREFIX)
    return None


def _stamp(stat: os.stat_result) -> list[int]:
    """The change time shows a rewrite that kept the size and put the modification time back."""
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _refusal(stat: os.stat_result, options: str) -> list[int | str]:
    return [stat.st_size, stat.st_mtime_ns, stat.st_mode, stat.st_uid, options]
