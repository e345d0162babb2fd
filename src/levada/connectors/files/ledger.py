"""What the `files` source remembers of each file, to tell new content from loaded content."""

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from levada.connectors.files.listing import Selection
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
    """Entries are filed under the files' paths. A full load only adds to them, in case an incremental one follows."""

    def __init__(self, memory: Json, selection: Selection, consult: bool = True) -> None:
        self._memory, self._selection, self.consult = memory, selection, consult
        self._prefix = _PREFIX + selection.label
        self.changes: Json = {}

    def _entry(self, name: str) -> dict[str, Any]:
        entry: dict[str, Any] = self.changes.get(self._prefix + name) or self._memory.get(self._prefix + name, {})
        return entry

    def has_any(self, start: str) -> bool:
        return any(key.startswith(self._prefix + start) for key in self._memory)

    def is_untouched(self, name: str, stat: os.stat_result) -> bool:
        return self._entry(name).get("stamp") == _stamp(stat)

    def is_refused(self, name: str, stat: os.stat_result, options: str) -> bool:
        """Whether this very file could not be read with these very options."""
        return self._entry(name).get("refused") == _refusal(stat, options)

    def versions(self, name: str, stat: os.stat_result) -> list[Version]:
        """The contents loaded under this name, or under the name that this file had before."""
        if not self.consult:
            return []
        by_inode, by_name = self._former
        entries = [self._entry(name), self._entry(name.rpartition(".")[0]) if codec_of(name) else {}]
        entries += by_name.get(name, ())
        for former, entry in by_inode.get(stat.st_ino, ())[-10:]:
            # A deleted file's inode is soon used again. So the file must be unchanged, or be named as rotated logs are.
            stem, _, extension = map(re.escape, former.rpartition("."))
            is_rotated = re.fullmatch(rf"{stem}([-._][-\d]+\.{extension}|\.{extension}[-._].+)", name)
            entries += [entry] if entry["stamp"][2] == stat.st_mtime_ns or is_rotated else []
        return [Version(*version) for entry in entries for version in entry.get("versions", ())]

    @cached_property
    def _former(self) -> tuple[dict[int, list[tuple[str, Json]]], dict[str, list[Json]]]:
        """Entries by inode, and by name where their folder is gone: it may be this one, moved."""
        by_inode, by_name = defaultdict(list), defaultdict(list)
        is_gone = cache(lambda label: not (self._selection.base / label).exists())
        for key, entry in self._memory.items():
            if key.startswith(_PREFIX) and "stamp" in entry:
                name = key.removeprefix(_PREFIX + entry["folder"])
                by_inode[entry["stamp"][0]].append((name, entry))
                if is_gone(entry["folder"]):
                    by_name[name].append(entry)
        return by_inode, by_name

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
        kept = [*earlier[-_VERSIONS:], *map(list, versions)]
        self.changes[self._prefix + name] = {"folder": self._selection.label, "stamp": _stamp(stat), "versions": kept}

    def refuse(self, name: str, stat: os.stat_result, options: str) -> None:
        versions = self._memory.get(self._prefix + name, {}).get("versions", [])
        self.changes[self._prefix + name] = {"refused": _refusal(stat, options), "versions": versions}


def shared_file(memory: Json, other: Json) -> str | None:
    """A file that both have loaded, with the same name and content."""

    def contents(entries: Json) -> dict[tuple[str, str], str]:
        paths = {key.removeprefix(_PREFIX): entry for key, entry in entries.items() if key.startswith(_PREFIX)}
        return {
            (path.rpartition("/")[2], v[0]): path for path, entry in paths.items() for v in entry["versions"] if v[1]
        }

    theirs = contents(other)
    return next((path for content, path in contents(memory).items() if content in theirs), None)


def _stamp(stat: os.stat_result) -> list[int]:
    """The change time shows a rewrite that kept the size and put the modification time back."""
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _refusal(stat: os.stat_result, options: str) -> list[int | str]:
    return [stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_mode, stat.st_uid, options]
