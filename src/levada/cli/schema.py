import json
from argparse import Namespace


def main(arguments: Namespace) -> int:
    from levada.config.reference import reference
    from levada.config.schema import json_schema

    print(reference() if arguments.markdown else json.dumps(json_schema(), indent=2) + "\n", end="")
    return 0
