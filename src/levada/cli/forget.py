from argparse import Namespace

from levada.cli.maintain import notices, show
from levada.cli.shell import given_params, named_pipeline, say


def main(arguments: Namespace) -> int:
    pipeline = named_pipeline(arguments)
    reports = pipeline.forget(arguments.where, given_params(arguments), date=arguments.date, listener=notices)
    show(reports, arguments, lambda report: f"{report.rows_erased:,} rows erased")
    if not any(report.rows_erased for report in reports):
        say("no row matched; the condition sees values as they are stored, so hashed if a step hashes them")
    return 0
