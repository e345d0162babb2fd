"""The few file operations that exactly-once rests on. Each is atomic, or safe to repeat."""

import errno
import fcntl
import filecmp
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from levada.base.errors import Failure


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    with _draft(path) as draft:
        draft.write_bytes(content)
        draft.replace(path)


def create(path: Path, content: bytes) -> bool:
    """Writes the file if it is absent. Of several callers, exactly one gets True."""
    with _draft(path) as draft:
        draft.write_bytes(content)
        return _link(draft, path)


def move(source: Path, target: Path) -> bool:
    """Moves a file, never over another. False if the target holds something else."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        moved = _link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM):  # another disk, or another user's file
            raise
        with _draft(target) as draft:
            moved = _link(shutil.copy2(source, draft), target)
    if moved := moved or filecmp.cmp(source, target, shallow=False):
        source.unlink(missing_ok=True)
    return moved


def _link(source: Path | str, target: Path) -> bool:
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    return True


def prune(folder: Path) -> None:
    """Removes the folder and those below it, where they are empty."""
    for below, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(below).rmdir()


@contextmanager
def lock(path: Path, patience: float, waiting: Callable[[], None]) -> Iterator[None]:
    """Takes turns with other processes. The system frees the lock of a process that dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = None
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if deadline is None:
                    deadline = time.monotonic() + patience
                    waiting()
                if time.monotonic() > deadline:
                    raise Failure("another run of this pipeline is still going; run again when it ends") from None
                time.sleep(0.05)
        yield


def named(folder: Path, name: str) -> Path:
    """The entry of `folder` for a name that may hold any character."""
    return folder / quote(name, safe="").replace(".", "%2E", name.startswith("."))
