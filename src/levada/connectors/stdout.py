import sys

from levada.base.errors import Failure
from levada.base.threads import in_parallel
from levada.kit.batch import Scope
from levada.kit.components import Sink
from levada.kit.job import Job
from levada.kit.rows import Chunks, visible
from levada.kit.target import Json, MarkedTarget
from levada.types.json import encode


class Stdout(Sink):
    """Prints rows as JSON lines. This is the default sink. After a crash, a batch may be printed again."""

    example = "stdout: {}"

    def effect(self) -> str:
        return "print"

    def open(self, job: Job) -> "StdoutTarget":
        return StdoutTarget(job, "stdout")


class StdoutTarget(MarkedTarget):
    def stage(self, chunks: Chunks, scope: Scope) -> Json:
        try:
            for lines in in_parallel(lambda rows: encode(visible(rows)).to_pylist(), chunks):
                print("\n".join(lines), end="\n" if lines else "", file=sys.stdout, flush=True)
        except BrokenPipeError:
            raise Failure("standard output was closed before all rows were printed") from None
        return {}
