"""The input's columns, which decide how a file is translated."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from levada import formats
from levada.base.arrays import whole
from levada.base.errors import LevadaError
from levada.connectors.files.listing import select
from levada.formats.input import DOCUMENT, Input
from levada.formats.reader import ReaderOptions
from levada.kit.fields import Location
from levada.kit.job import Job
from levada.types import json

_MOST_FILES = 100
_LEFT_TO_THE_RUN = (LevadaError, pa.ArrowException, OSError, EOFError, ValueError)  # it explains them


def columns_of(path: str) -> list[str]:
    """Those at the start of the newest files. There are none if no file can be read."""
    job, columns = Job("", datetime.now(UTC).date(), {}, {}, Path(), 0, print), dict[str, str]()
    with suppress(*_LEFT_TO_THE_RUN):
        selection = select(Location(path), job)
        files = sorted((selection.root / name for name in selection.find(())), key=lambda file: file.stat().st_mtime)
        for file in files[-_MOST_FILES:]:
            with suppress(*_LEFT_TO_THE_RUN):
                columns |= {name.lower(): name for name in _header(Input(file, ReaderOptions()))}
    return list(columns.values())


def _header(file: Input) -> list[str]:
    for task in formats.module(file.format).read(file) if file.format else ():
        if DOCUMENT in (rows := task().rows).column_names:
            return list(json.objects(json.as_json(whole(rows[DOCUMENT])))[0])
        return list(rows.column_names)
    return []
