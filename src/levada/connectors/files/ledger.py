"""What the `files` source remembers of each file, to tell new content from loaded content."""

import os
from functools import cached_property
from typing import Any, Literal, NamedTuple

from levada.formats import codec_of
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
    ending: Literal["whole", "row", "broken"] = "whole"
    """If its last line had no end: whether that line was loaded as a row."""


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
        entries = [self._entry(name), self._entry(name.rpartition(".")[0]) if codec_of(name) else {}]
        # A deleted file's inode is soon used again, so it must also be unchanged or have grown.
        former = self._by_inode.get(stat.st_ino, ())
        entries += [
            entry for entry in former if entry["stamp"][2] == stat.st_mtime_ns or entry["stamp"][1] < stat.st_size
        ]
        return [Version(*version) for entry in entries for version in entry.get("versions", ())]

    @cached_property
    def _by_inode(self) -> dict[int, list[Json]]:
        found: dict[int, list[Json]] = {}
        for key, entry in self._memory.items():
            if key.startswith(_PREFIX) and "stamp" in entry:
                found[entry["stamp"][0]] = [*found.get(entry["stamp"][0], ())[-9:], entry]
        return found

    def loaded(self, name: str, stat: os.stat_result, content: Input) -> Loaded:
        versions = self.versions(name, stat)
        if any(version.digest == content.digest for version in versions):
            return Loaded(all=True)
        for version in sorted(versions, key=lambda version: version.size)[::-1]:
            digest, after = content.prefixes.get(version.size, (None, b""))
            continued = content.counts_lines and after not in b"\r\n"
            if digest == version.digest and not (continued and version.ending == "whole"):
                return Loaded(version.rows - continued, torn=continued and version.ending == "row")
        return Loaded()

    def record(self, name: str, stat: os.stat_result, versions: list[Version]) -> None:
        digests = {version.digest for version in versions}
        earlier = [known for known in self._entry(name).get("versions", ()) if known[0] not in digests]
        self.changes[_PREFIX + name] = {
            "stamp": _stamp(stat),
            "versions": [*earlier[-_VERSIONS:], *map(list, versions)],
        }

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
    return [stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_mode, stat.st_uid, options]
