from argparse import Namespace
from typing import Any

from levada.cli.maintain import notices, show
from levada.cli.shell import given_params, named_pipeline, say


def main(arguments: Namespace) -> int:
    pipeline = named_pipeline(arguments)
    reports = pipeline.forget(arguments.where, given_params(arguments), date=arguments.date, listener=notices)
    show(reports, arguments, _erased)
    if not any(report.rows_erased or report.events_erased for report in reports):
        say("no row matched; the condition sees values as they are stored, so hashed if a step hashes them")
    return 0


def _erased(report: Any) -> str:
    events = f" and {report.events_erased:,} remembered events" if report.events_erased else ""
    return f"{report.rows_erased:,} rows{events} erased"
