"""One file on its way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from levada import formats

CODECS = (None, "gzip", "bz2", "zstd", "lz4")


def write_lines(out: IO[bytes], lines: pa.Array, before: str = "", after: str = "\n") -> None:
    if len(lines):
        joined = pc.binary_join_element_wise(before, lines, after, "")
        out.write(joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()])


def write_file(path: Path, chunks: Iterable[pa.Table], schema: pa.Schema, format: str, codec: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(pa.OSFile(bytes(path), "wb"), codec) as out:
        formats.module(format).write(out, chunks, schema, format)


@contextmanager
def reread(path: Path, format: str, codec: str | None) -> Iterator[Iterator[pa.Table]]:
    """The rows of a file that `write_file` wrote, in a form that it writes back unchanged."""
    with pa.input_stream(pa.OSFile(bytes(path)), codec) as stream:
        yield formats.module(format).reread(stream, format)
