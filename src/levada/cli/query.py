import sys
from argparse import Namespace

from levada import formats
from levada.base.arrays import distinct_names
from levada.cli.shell import given_params, named_pipeline
from levada.cli.table import print_table


def main(arguments: Namespace) -> int:
    rows = named_pipeline(arguments).query(
        arguments.sql, given_params(arguments), date=arguments.date, stage=arguments.stage
    )
    rows = rows.rename_columns(distinct_names(rows.column_names))
    if format := "ndjson" if arguments.json else "csv" if arguments.csv else None:
        formats.module(format).write(sys.stdout.buffer, [rows], rows.schema, format)
    else:
        print_table(rows)
    return 0
