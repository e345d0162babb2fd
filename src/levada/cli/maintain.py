import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from levada.cli.shell import given_params, named_pipeline, say
from levada.kit.events import Notice
from levada.observe.console import printable


def main(arguments: Namespace) -> int:
    pipeline = named_pipeline(arguments)
    reports = pipeline.maintain(given_params(arguments), retain=arguments.retain, date=arguments.date, listener=notices)
    show(reports, arguments, lambda r: f"{r.files_joined:,} files joined into {r.files_written:,}")
    if not reports:
        say("the pipeline has not written a Delta table")
    return 0


def notices(event: object) -> None:
    if isinstance(event, Notice):
        say(printable(event.message))


def show(reports: Iterable[Any], arguments: Namespace, done: Callable[[Any], str]) -> None:
    for report in reports:
        freed = f"{report.files_deleted:,} unused files deleted ({report.bytes_freed / 1e6:,.1f} MB)"
        say(printable(f"{os.path.relpath(report.table)}: {done(report)}, {freed}"))
        if arguments.json:
            print(json.dumps(asdict(report)))
