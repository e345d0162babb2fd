"""Room for chunks that must wait: in memory while there is some, then on disk."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO

import pyarrow as pa

_SEGMENT = 256 << 20


class _Segment:
    """A file with no name, so it vanishes with its last chunk, or with the process."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(prefix="levada-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class Held:
    """One chunk in the scratch space. Dropping the handle frees the room."""

    def __init__(self, rows: pa.Table, content: pa.Table | tuple[_Segment, int, int]) -> None:
        self.schema: pa.Schema = rows.schema
        self.count: int = rows.num_rows
        self._content = content

    def load(self, columns: Sequence[str] | None = None) -> pa.Table:
        rows = self._content
        if isinstance(rows, tuple):
            segment, start, size = rows
            # Mapped, so that only the columns in use are read.
            view = mmap.mmap(segment.file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
            rows = pa.ipc.open_stream(pa.py_buffer(view)).read_all()
        return rows if columns is None else rows.select(columns)


class Scratch:
    def __init__(self, memory: int) -> None:
        self._free = memory
        self._segment: _Segment | None = None
        self._lock = threading.RLock()

    def hold(self, rows: pa.Table) -> Held:
        size = rows.get_total_buffer_size()
        with self._lock:
            if size > self._free:
                return Held(rows, self._spill(rows))
            self._free -= size
        held = Held(rows, rows)
        weakref.finalize(held, self._release, size).atexit = False
        return held

    def _release(self, size: int) -> None:
        with self._lock:
            self._free += size

    def _spill(self, rows: pa.Table) -> tuple[_Segment, int, int]:
        if self._segment is None or self._segment.file.tell() > _SEGMENT:
            self._segment = _Segment()
        file = self._segment.file
        start = file.seek(-file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        with pa.ipc.new_stream(file, rows.schema) as writer:
            writer.write_table(rows)
        file.flush()
        return self._segment, start, file.tell() - start
