"""Files on their way to the archive. Each batch holds its own in a room of the pending folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from levada.base import storage
from levada.connectors.files.listing import Selection


class Held(NamedTuple):
    name: str
    room: str
    as_read: list[int] | None = None
    """Its size and time, if all its rows are committed."""


class Pending(NamedTuple):
    folder: Path
    selection: Selection

    def left(self) -> list[Held]:
        """Files that some earlier run took and did not put away."""
        rooms = sorted(self.folder.glob("[0-9a-f]" * 16))
        return [Held(name, room.name) for room in rooms for name in self.selection.find((), room)]

    def take(self, name: str, room: str, only_look: bool) -> Path:
        """Moves a file out of the way of new drops, unless an earlier attempt has."""
        dropped, held = self.selection.root / name, self.folder / room / name
        if held.exists() or only_look:
            return held if held.exists() else dropped
        held.parent.mkdir(parents=True, exist_ok=True)
        if dropped.is_symlink():  # a relative link would point elsewhere once it is moved
            held.symlink_to(dropped.resolve())
            held.replace(dropped)
        return dropped.rename(held)

    def put_away(self, files: list[Held], archive: Path | None) -> None:
        """Archives the files that are as they were read, and gives the others back to the source."""
        for name, room, as_read in files:
            with suppress(FileNotFoundError):  # moved by an earlier call
                stat = (held := self.folder / room / name).stat()
                if archive and as_read == [stat.st_size, stat.st_mtime_ns]:
                    next(target for target in _free_names(archive / name) if storage.move(held, target))
                else:
                    storage.move(held, self.selection.root / name)  # if its name is taken, it waits for the next run
        for room in {file.room for file in files}:
            storage.prune(self.folder / room)
        if files and self.folder.name == "_pending":
            with suppress(OSError):
                self.folder.rmdir()


def _free_names(path: Path) -> Iterator[Path]:
    """daily.csv, daily.2.csv, daily.3.csv, ..."""
    yield path
    stem, dot, extensions = path.name.partition(".")
    while len(os.fsencode(stem + extensions)) > 240 and stem:  # room for the number
        stem = stem[:-1]
    yield from (path.with_name(f"{stem}.{number}{dot}{extensions}") for number in count(2))
