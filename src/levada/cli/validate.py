from argparse import Namespace
from pathlib import Path

from levada.base.errors import Invalid
from levada.cli.shell import pipeline_files, say
from levada.pipeline import load


def main(arguments: Namespace) -> int:
    paths = [
        file
        for path in map(Path, arguments.paths)
        for file in (pipeline_files(path, "**/*") if path.is_dir() else [path])
    ]
    if not paths:
        raise Invalid(f"there is no pipeline file in {', '.join(arguments.paths)}")
    problems = []
    for path in paths:
        try:
            load(path)
            say(f"{path}: ok")
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(*problems)
    return 0
