"""The `levada` command. Each subcommand is a module with a `main`, loaded only when it is run."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import levada
from levada.base import secrets


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="levada", description="Declarative data pipelines, run exactly once.")
    top.add_argument("--version", action="version", version=f"levada {levada.__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, does: str, *, of_pipeline: bool = False) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=does, description=does.capitalize() + ".", allow_abbrev=False)
        if of_pipeline:
            own.add_argument("file", nargs="?", metavar="FILE", help="the pipeline (default: the one in this folder)")
            own.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="set a parameter")
            own.add_argument("--date", help="the run's date, such as 2026-03-14 (default: today in UTC)")
            own.add_argument("--input", metavar="PATH", help="read these files instead")
            own.add_argument("--output", metavar="PATH", help="write this file or Delta table instead")
            own.add_argument("--json", action="store_true", help="print the result as JSON lines")
        own.add_argument("--debug", action="store_true", help="show the traceback of an error")
        return own

    run = command("run", "load what the source has, and stop", of_pipeline=True)
    run.add_argument("--memory", metavar="SIZE", help="stay near this much memory, such as 2GB")
    run.add_argument("--dry-run", action="store_true", help="count the requests that a run would make; change nothing")

    backfill = command("backfill", "run a pipeline for each date of a range", of_pipeline=True)
    backfill.add_argument("--from", dest="first", metavar="DATE", help="the first date (default: `start_date`)")
    backfill.add_argument("--to", dest="last", metavar="DATE", help="the last date (default: today in UTC)")
    backfill.add_argument("--memory", metavar="SIZE", help="stay near this much memory, such as 2GB")

    validate = command("validate", "check pipeline files, and name every mistake")
    validate.add_argument("paths", nargs="+", metavar="PATH", help="a pipeline file, or a folder of them")

    query = command("query", "run SQL over a pipeline's output, rejects and duplicates", of_pipeline=True)
    query.add_argument("sql", metavar="SQL", help='such as "select * from rejects"')
    query.add_argument("--csv", action="store_true", help="print the result as CSV")
    query.add_argument("--stage", help="the stage to look at (default: the last)")

    runs = command("runs", "list a pipeline's latest runs", of_pipeline=True)
    runs.add_argument("--limit", type=int, default=20, help="how many (default: 20)")

    maintain = command("maintain", "compact a pipeline's tables and delete their unused files", of_pipeline=True)
    maintain.add_argument("--retain", default="7d", metavar="DURATION", help="keep versions this long (default: 7d)")

    forget = command("forget", "erase a person from a pipeline's tables for good", of_pipeline=True)
    forget.add_argument("--where", required=True, metavar="SQL", help='the rows to erase, such as "id = 42"')

    convert = command("convert", "print a foreign pipeline file as a native one")
    convert.add_argument("file", metavar="FILE", help="an enrichment or curation file")
    convert.add_argument("--input", metavar="PATH", help="the files to read, where the format names none")
    convert.add_argument("--output", metavar="PATH", help="the file or Delta table to write")

    init = command("init", "write a pipeline that works, with a sample to load")
    init.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="where (default: here)")

    schema = command("schema", "print the JSON Schema of pipeline files")
    schema.add_argument("--markdown", action="store_true", help="print the reference page instead")
    return top


def call(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit code."""
    arguments, rest = parser().parse_known_args(argv)
    if arguments.command == "query" and arguments.file is None and len(rest) == 1 and not rest[0].startswith("-"):
        arguments.file, arguments.sql = arguments.sql, rest[0]  # argparse loses its way at FILE --flag SQL
    elif rest:
        parser().error(f"unrecognized arguments: {' '.join(rest)}")
    from levada.cli import shell

    try:
        return int(import_module(f"{__name__}.{arguments.command}").main(arguments))
    except BrokenPipeError:
        return 1
    except KeyboardInterrupt:
        print("interrupted; the next run goes on from here", file=sys.stderr)
        return 1
    except Exception as error:
        if arguments.debug:
            shell.show_traceback(error)
        print(secrets.hide(shell.explain(error)), file=sys.stderr)
        return 2 if isinstance(error, levada.Invalid) else 1


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # most objects here are modules and classes, which never become garbage
    code = call()
    gc.freeze()  # spares the last collection, over all that was imported
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.exit(code)
    os._exit(code)
