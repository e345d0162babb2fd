import json
import sys
from argparse import Namespace

import pyarrow as pa

from levada.cli.shell import given_params, named_pipeline, say
from levada.cli.table import print_table
from levada.kit.summary import OUTCOMES


def main(arguments: Namespace) -> int:
    found = named_pipeline(arguments).runs(max(arguments.limit, 1), given_params(arguments), date=arguments.date)
    if arguments.json:
        sys.stdout.writelines(json.dumps(summary.as_dict()) + "\n" for summary in found)
    elif found:
        columns = ("started", "pipeline", "status", "seconds", "read", *OUTCOMES, "error")
        print_table(pa.table({column: [summary[column] for summary in found] for column in columns}))
    else:
        say("the pipeline has not run yet")
    return 0
