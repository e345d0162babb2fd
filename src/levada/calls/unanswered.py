"""What becomes of the rows for which a resource gave no answer."""

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import whole
from levada.calls.line import UNASKED
from levada.kit.batch import Scope
from levada.kit.rows import Errors


def check_unanswered(rows: pa.Table, places: pa.Array, errors: Errors, scope: Scope) -> tuple[pa.Table, pa.Array]:
    """The rows that go on, and their `places` among the answers. Those that a dry run left unasked are no errors."""
    marked = rows.add_column(0, "", places)
    if errors.reason == UNASKED.reason:
        scope.job.resources.withhold(scope, errors.mask.true_count)
        marked = scope.filter(marked, pc.invert(errors.mask))
    else:
        marked = scope.check(rows, errors, marked)
    return marked.remove_column(0), whole(marked[0])
