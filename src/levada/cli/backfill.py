import json
from argparse import Namespace
from collections import Counter
from contextlib import closing

from levada.base.errors import Invalid
from levada.cli.shell import EXIT_CODES, given_params, named_pipeline, say, show_traceback
from levada.engine.backfill import BackfillSummary, backfill
from levada.kit.events import Event, Finished, Started
from levada.observe.console import Console


def main(arguments: Namespace) -> int:
    if arguments.date:
        raise Invalid("a backfill takes --from and --to, and not --date")
    pipeline, params = named_pipeline(arguments), given_params(arguments)
    with closing(Console()) as console:

        def show(event: Event) -> None:
            """The runs' own summaries are left out for the sum of them."""
            console(Started(pipeline.spec.name) if isinstance(event, Finished) else event)

        console(Started(pipeline.spec.name))
        summary, error = backfill(
            pipeline.spec,
            arguments.first,
            arguments.last,
            lambda day: pipeline.jobs(params, day, arguments.memory, show),
        )
        if error and arguments.debug:
            show_traceback(error)
        console(Finished(summary))
    say(f"  {_progress(summary)}")
    if arguments.json:
        print(json.dumps(summary.as_dict()))
    return EXIT_CODES[summary.status]


def _progress(summary: BackfillSummary) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(summary.dates.values()).items())
    resume = f"; fix the cause and go on with --from {summary.failed_date}" if summary.failed_date else ""
    return f"dates from {min(summary.dates)} to {max(summary.dates)}: {counts}{resume}"
