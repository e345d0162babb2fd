import shutil
from argparse import Namespace
from pathlib import Path

from levada.base.errors import Invalid
from levada.cli.shell import say


def main(arguments: Namespace) -> int:
    starter, folder = Path(__file__).with_name("starter"), Path(arguments.folder)
    names = [path.relative_to(starter) for path in starter.rglob("*.*")]
    if taken := [str(folder / name) for name in names if (folder / name).exists()]:
        raise Invalid(f"{', '.join(taken)} would be overwritten; name another folder")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / name, folder / name)
    say(f"wrote {', '.join(str(folder / name) for name in names)}\nnext: levada run {folder / 'pipeline.yaml'}")
    return 0
