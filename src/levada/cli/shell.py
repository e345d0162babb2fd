"""What the commands share. Data goes to standard output, and everything else to standard error."""

import re
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from levada.base import secrets
from levada.base.errors import Invalid
from levada.engine.run import describe
from levada.observe.console import printable
from levada.pipeline import Pipeline, load

EXIT_CODES = {"ok": 0, "failed": 1, "rejects": 3}
_IS_PIPELINE = re.compile(
    rb"""(?m)^(?:\xef\xbb\xbf)?(?:source|stages|sink|pipelines)\s*:|\A\W*\{[\s\S]*"(?:sink|stages|steps|pipelines|dag_name)"\s*:"""
)


def explain(error: Exception) -> str:
    return printable(describe(error))


def show_traceback(error: BaseException) -> None:
    say(secrets.hide("".join(traceback.format_exception(error))))


def say(message: str) -> None:
    print(message, file=sys.stderr)


def pipeline_files(folder: Path, pattern: str) -> Iterator[Path]:
    """The files that look like pipelines, as opposed to included parts and data."""
    for path in sorted(folder.glob(pattern)):
        is_hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        if path.suffix.lower() in (".yaml", ".yml", ".json") and not is_hidden and path.is_file():
            with path.open("rb") as file:
                if _IS_PIPELINE.search(file.read(1 << 16)):
                    yield path


def named_pipeline(arguments: Namespace) -> Pipeline:
    if arguments.file is None:
        if len(found := list(pipeline_files(Path(), "*"))) != 1:
            raise Invalid(
                f"name the pipeline file: {', '.join(map(str, found)) or 'there is none here; try levada init'}"
            )
        arguments.file = found[0]
    return load(arguments.file, input=arguments.input, output=arguments.output)


def given_params(arguments: Namespace) -> dict[str, str]:
    if wrong := [text for text in arguments.set if "=" not in text]:
        raise Invalid(f"--set takes NAME=VALUE, not `{wrong[0]}`")
    return dict(text.split("=", 1) for text in arguments.set)
