import json
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict

from levada.cli.shell import EXIT_CODES, given_params, named_pipeline, say, show_traceback
from levada.observe.console import Console, counted, printable
from levada.pipeline import Pipeline, RunFailed


def main(arguments: Namespace) -> int:
    pipeline = named_pipeline(arguments)
    if arguments.dry_run:
        return _forecast(pipeline, arguments)
    with closing(Console()) as console:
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


def _forecast(pipeline: Pipeline, arguments: Namespace) -> int:
    forecasts = pipeline.dry_run(given_params(arguments), date=arguments.date, memory=arguments.memory)
    for forecast in forecasts:
        total = f"{'at least ' if forecast.uncounted else ''}{counted(forecast.requests, 'request')}"
        lines = [f"{forecast.pipeline}: a run would read {counted(forecast.read, 'row')} and make {total}"]
        lines += [
            f"  {name}: {counted(counts['requests'], 'request')}, {counted(counts['cache_hits'], 'cache hit')}"
            for name, counts in forecast.resources.items()
        ]
        say(printable("\n".join([*lines, *(f"  {note}" for note in forecast.uncounted)])))
    if arguments.json:
        parts = [asdict(forecast) for forecast in forecasts]
        whole = {"pipeline": pipeline.spec.name, "stages": parts} if pipeline.spec.stages else parts[0]
        requests, exact = sum(f.requests for f in forecasts), not any(f.uncounted for f in forecasts)
        print(json.dumps({**whole, "status": "ok", "dry_run": True, "requests": requests, "exact": exact}))
    return 0
