"""Which files a path names, and what each is called."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from levada.base.errors import Failure, suggest
from levada.formats import format_of
from levada.kit.fields import Location
from levada.kit.job import Job

_ALL = ("**", "*")
_WILDCARD = re.compile(r"[*?\[]")
# Hidden files, uploads in progress, office locks, and what other writers leave beside their data.
_NOT_DATA = re.compile(
    r"(?is)\..*|~\$.*|.*\.(tmp|part|partial|filepart|crdownload|crc)|readme(\.\w+)?|thumbs\.db|desktop\.ini"
)
_MARKERS = re.compile(r"_(SUCCESS|metadata|common_metadata|committed_\d+|started_\d+)")


class Selection(NamedTuple):
    root: Path
    """The folder that all runs have in common. A file's name is its path within it."""
    label: str
    """The root as the pipeline says it, to put before a name: `inbox/`."""
    base: Path
    """What that is relative to."""
    fixed: tuple[str, ...]
    """The steps from the root to the file or folder that this run reads."""
    pattern: tuple[str, ...]
    """The rest of a glob. It is empty for a file or a whole folder."""

    @property
    def start(self) -> Path:
        return self.root.joinpath(*self.fixed)

    def find(self, skipped: Collection[Path], root: Path | None = None) -> list[str]:
        """The names of the files, in name order."""
        start, prefix = (root or self.root).joinpath(*self.fixed), "".join(f"{part}/" for part in self.fixed)
        if start.is_file():
            return [prefix[:-1]]
        found = _walk(str(start), prefix, self.pattern or _ALL, set(map(str, skipped))) if start.is_dir() else ()
        return sorted(set(found))

    def stats(self, skipped: Collection[Path]) -> dict[str, os.stat_result]:
        if self.start in skipped:
            raise Failure(f"the pipeline would read its own output from {self.start}; write to another path")
        found = {}
        for name in self.find(skipped):
            with suppress(FileNotFoundError):
                found[name] = os.stat(f"{self.root}/{name}")  # noqa: PTH116
        # A link such as latest.csv is not a second file.
        places = Counter((stat.st_dev, stat.st_ino) for stat in found.values())
        twins = [name for name, stat in found.items() if places[stat.st_dev, stat.st_ino] > 1]
        links = {name for name in twins if (self.root / name).is_symlink()}
        return {name: stat for name, stat in found.items() if name not in links or len(links) == len(twins)}

    def check(self, shown: str, loaded_before: bool) -> None:
        """An empty folder is fine, and so is one whose files were archived. A missing one is a mistake."""
        if self.start.exists() or (loaded_before and self.root.is_dir()):
            return
        missing = next(path for path in (self.start, *self.start.parents) if path.parent.exists())
        hint = suggest(missing.name, (path.name for path in missing.parent.iterdir()))
        raise Failure(
            f"there is nothing at `{shown}`" + (f"; {hint}" if hint.startswith("did") else "; check the path")
        )


def select(location: Location, job: Job) -> Selection:
    path = location.resolve(job)
    literal = 0 if not path.is_relative_to(location.base) else len(location.base.parts)
    while literal < len(path.parts) and (
        not _WILDCARD.search(path.parts[literal]) or Path(*path.parts[: literal + 1]).exists()
    ):
        literal += 1
    start, pattern = Path(*path.parts[:literal]), path.parts[literal:]
    root = (
        start.parent if not pattern and (start.is_file() or (format_of(start.name) and not start.is_dir())) else start
    )
    if "{" in location.text:
        constant = location.beside(
            str(PurePath(*takewhile(lambda part: "{" not in part, PurePath(location.text).parts)))
        )
        root = constant if root.is_relative_to(constant) else root
    label = str(root) if PurePath(location.text).is_absolute() else os.path.relpath(root, location.base)
    deep = (("**", part[1:]) if part.startswith("**") and part != "**" else (part,) for part in pattern)  # **.csv
    fixed = start.relative_to(root).parts
    return Selection(root, "" if label == "." else label.rstrip("/") + "/", location.base, fixed, tuple(chain(*deep)))


def _walk(folder: str, prefix: str, pattern: tuple[str, ...], skipped: set[str]) -> Iterator[str]:
    first, rest = pattern[0], pattern[1:]
    if first == "**":
        yield from _walk(folder, prefix, rest or ("*",), skipped)
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if entry.path not in skipped and not _NOT_DATA.fullmatch(entry.name)]
    for entry in entries:
        if entry.name == "_delta_log":
            raise Failure(
                f"{folder} is a Delta table, whose files include rows that it has deleted; read it as a table"
            )
        matches = first == "**" or fnmatchcase(entry.name.lower(), first.lower())
        if entry.is_dir():
            is_work = entry.name.startswith("_") and "=" not in entry.name
            loops = entry.is_symlink() and Path(folder).resolve().is_relative_to(Path(entry.path).resolve())
            is_every_file = pattern == ("*",)  # any other glob that names a folder takes all below it
            if matches and not is_every_file and not is_work and not loops:
                yield from _walk(
                    entry.path, f"{prefix}{entry.name}/", pattern if first == "**" else rest or _ALL, skipped
                )
        elif matches and not rest and entry.is_file() and not _MARKERS.fullmatch(entry.name):
            yield prefix + entry.name
