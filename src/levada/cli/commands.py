"""What each command does. Data goes to standard output, and everything else to standard error."""

import json
import os
import re
import shutil
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from levada import formats
from levada.base import secrets
from levada.base.arrays import distinct_names
from levada.base.errors import Invalid
from levada.cli.table import print_table
from levada.engine.run import describe
from levada.kit.summary import OUTCOMES
from levada.observe.console import Console, printable
from levada.pipeline import Pipeline, RunFailed, load

_EXIT_CODES = {"ok": 0, "failed": 1, "rejects": 3}
_IS_PIPELINE = re.compile(
    rb"""(?m)^(?:\xef\xbb\xbf)?(?:source|stages|sink)\s*:|\A\W*\{[\s\S]*"(?:sink|stages|steps)"\s*:"""
)


def run(arguments: Namespace) -> int:
    pipeline = _pipeline(arguments)
    with closing(Console(colour=sys.stderr.isatty() and "NO_COLOR" not in os.environ)) as console:
        try:
            summary = pipeline.run(_params(arguments), date=arguments.date, memory=arguments.memory, listener=console)
        except RunFailed as failure:
            summary = failure.summary
            if arguments.debug and failure.__cause__:
                show_traceback(failure.__cause__)
    if summary.rejected:
        _say(f'  to see them: levada query {arguments.file} "select * from rejects"')
    if arguments.json:
        print(json.dumps(summary.as_dict()))
    return _EXIT_CODES[summary.status]


def validate(arguments: Namespace) -> int:
    paths = [
        file for path in map(Path, arguments.paths) for file in (_pipelines(path, "**/*") if path.is_dir() else [path])
    ]
    if not paths:
        raise Invalid(f"there is no pipeline file in {', '.join(arguments.paths)}")
    problems = []
    for path in paths:
        try:
            load(path)
            _say(f"{path}: ok")
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(*problems)
    return 0


def query(arguments: Namespace) -> int:
    rows = _pipeline(arguments).query(arguments.sql, _params(arguments), date=arguments.date, stage=arguments.stage)
    rows = rows.rename_columns(distinct_names(rows.column_names))
    if format := "ndjson" if arguments.json else "csv" if arguments.csv else None:
        formats.module(format).write(sys.stdout.buffer, [rows], rows.schema, format)
    else:
        print_table(rows)
    return 0


def runs(arguments: Namespace) -> int:
    found = _pipeline(arguments).runs(max(arguments.limit, 1), _params(arguments), date=arguments.date)
    if arguments.json:
        sys.stdout.writelines(json.dumps(summary.as_dict()) + "\n" for summary in found)
    elif found:
        columns = ("started", "pipeline", "status", "seconds", "read", *OUTCOMES, "error")
        print_table(pa.table({column: [summary[column] for summary in found] for column in columns}))
    else:
        _say("the pipeline has not run yet")
    return 0


def init(arguments: Namespace) -> int:
    starter, folder = Path(__file__).with_name("starter"), Path(arguments.folder)
    names = [path.relative_to(starter) for path in starter.rglob("*.*")]
    if taken := [str(folder / name) for name in names if (folder / name).exists()]:
        raise Invalid(f"{', '.join(taken)} would be overwritten; name another folder")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / name, folder / name)
    _say(f"wrote {', '.join(str(folder / name) for name in names)}\nnext: levada run {folder / 'pipeline.yaml'}")
    return 0


def schema(arguments: Namespace) -> int:
    from levada.config.reference import reference
    from levada.config.schema import json_schema

    print(reference() if arguments.markdown else json.dumps(json_schema(), indent=2) + "\n", end="")
    return 0


def explain(error: Exception) -> str:
    return printable(describe(error))


def show_traceback(error: BaseException) -> None:
    _say(secrets.hide("".join(traceback.format_exception(error))))


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _pipelines(folder: Path, pattern: str) -> Iterator[Path]:
    """The files that look like pipelines, as opposed to included parts and data."""
    for path in sorted(folder.glob(pattern)):
        is_hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        if path.suffix.lower() in (".yaml", ".yml", ".json") and not is_hidden and path.is_file():
            with path.open("rb") as file:
                if _IS_PIPELINE.search(file.read(1 << 16)):
                    yield path


def _pipeline(arguments: Namespace) -> Pipeline:
    if arguments.file is None:
        if len(found := list(_pipelines(Path(), "*"))) != 1:
            raise Invalid(
                f"name the pipeline file: {', '.join(map(str, found)) or 'there is none here; try levada init'}"
            )
        arguments.file = found[0]
    return load(arguments.file, input=arguments.input, output=arguments.output)


def _params(arguments: Namespace) -> dict[str, str]:
    if wrong := [text for text in arguments.set if "=" not in text]:
        raise Invalid(f"--set takes NAME=VALUE, not `{wrong[0]}`")
    return dict(text.split("=", 1) for text in arguments.set)
