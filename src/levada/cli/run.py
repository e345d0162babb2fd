import json
import os
import sys
from argparse import Namespace
from contextlib import closing

from levada.cli.shell import EXIT_CODES, given_params, named_pipeline, say, show_traceback
from levada.observe.console import Console
from levada.pipeline import RunFailed


def main(arguments: Namespace) -> int:
    pipeline = named_pipeline(arguments)
    with closing(Console(colour=sys.stderr.isatty() and "NO_COLOR" not in os.environ)) as console:
        try:
            summary = pipeline.run(
                given_params(arguments), date=arguments.date, memory=arguments.memory, listener=console
            )
        except RunFailed as failure:
            summary = failure.summary
            if arguments.debug and failure.__cause__:
                show_traceback(failure.__cause__)
    if summary.rejected:
        say(f'  to see them: levada query {arguments.file} "select * from rejects"')
    if arguments.json:
        print(json.dumps(summary.as_dict()))
    return EXIT_CODES[summary.status]
