"""A scratch folder with a pipeline in it, run in the test's own process."""

import json
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest
from deltalake import DeltaTable

import levada
from levada.cli import call
from levada.kit.events import Notice, Reached

PROTOCOL_STEPS = ("planned", "staged", "committed", "published", "acknowledged")


class Killed(BaseException):
    """Nothing in the engine catches this, so it leaves what a kill would."""


class Printed(NamedTuple):
    code: int
    out: str
    err: str


def ndjson(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def counts(summary):
    return {name: summary[name] for name in ("read", "written", "filtered", "duplicates", "rejected") if summary[name]}


def needs(condition, how):
    """Skips a test whose server is not installed, and says how to get it. In CI that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(how)


class Project:
    def __init__(self, root):
        self.root = Path(root)
        self.notices = []

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def pipeline(self, *steps, files=(), delta=(), file="pipeline.yaml", **keys):
        """From `inbox` to the table `out`, unless told otherwise."""
        (self.root / "inbox").mkdir(exist_ok=True)
        source, sink = {"files": {"path": "inbox", **dict(files)}}, {"delta": {"path": "out", **dict(delta)}}
        self.write(file, json.dumps({"source": source, "steps": steps, "sink": sink, **keys}, indent=1))
        return self

    def run(self, file="pipeline.yaml", *, killed_when=None, **arguments):
        def listen(event):
            if isinstance(event, Notice):
                self.notices.append(event.message)
            if isinstance(event, Reached) and event.step == killed_when:
                raise Killed

        return levada.load(self.root / file).run(listener=listen, **arguments)

    def kill(self, step, **arguments):
        with pytest.raises(Killed):
            self.run(killed_when=step, **arguments)

    def failure(self, **arguments):
        """The message of a run that must fail."""
        with pytest.raises(levada.RunFailed) as raised:
            self.run(**arguments)
        assert "unexpected" not in str(raised.value), raised.value.__cause__
        return str(raised.value)

    def mistakes(self, file="pipeline.yaml"):
        with pytest.raises(levada.Invalid) as raised:
            levada.load(self.root / file)
        return str(raised.value).replace(f"{self.root}/", "")

    def command(self, *arguments):
        out, err = (TextIOWrapper(BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with chdir(self.root), redirect_stdout(out), redirect_stderr(err):
            code = call(list(map(str, arguments)))
        return Printed(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    def table(self, name="out"):
        return pa.table(DeltaTable(self.root / name).scan())

    def rows(self, name="out", by=None):
        """Without Levada's own columns, sorted by `by` or else by the first column."""
        if not (self.root / name / "_delta_log").exists():
            return []
        rows = [{k: v for k, v in row.items() if not k.startswith("_")} for row in self.table(name).to_pylist()]
        by = by or next((name for row in rows for name in row), None)
        return sorted(rows, key=lambda row: (row[by] is not None, row[by]))

    def column(self, column, name="out", by=None):
        return [row[column] for row in self.rows(name, by)]

    def files(self, folder):
        top = self.root / folder
        return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())
