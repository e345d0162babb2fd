"""One file on its way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from levada import formats
from levada.types.convert import to_text
from levada.types.names import JSON, TEXT

CODECS = (None, "gzip", "bz2", "zstd", "lz4")


def write_lines(out: IO[bytes], lines: pa.Array, before: str = "", after: str = "\n") -> None:
    if len(lines):
        joined = pc.binary_join_element_wise(before, lines, after, "")
        out.write(joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()])


def without_formulas(rows: pa.Table) -> pa.Table:
    def inert(text: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(text, r"^[-=+@\t\r]", r"'\0", max_replacements=1)

    columns = [inert(to_text(values)) if values.type in (TEXT, JSON) else values for values in rows.columns]
    return pa.table(columns, inert(pa.array(rows.column_names)).to_pylist())


def write_file(path: Path, chunks: Iterable[pa.Table], schema: pa.Schema, format: str, codec: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(pa.OSFile(bytes(path), "wb"), codec) as out:
        formats.module(format).write(out, chunks, schema, format)


@contextmanager
def reread(path: Path, format: str, codec: str | None) -> Iterator[Iterator[pa.Table]]:
    """The rows of a file that `write_file` wrote, in a form that it writes back unchanged."""
    with pa.input_stream(pa.OSFile(bytes(path)), codec) as stream:
        yield formats.module(format).reread(stream, format)
