"""Values as text that does not change when their column widens, which is what a lasting digest needs."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import sql
from levada.types.convert import to_text
from levada.types.names import is_number


def spelled(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Without trailing zeros, a time of midnight, the mark of UTC, or fields that are null."""
    text, kind = to_text(values), values.type
    if is_.is_struct(kind):
        return sql.column("json_merge_patch('{}', v)::varchar", text)
    if is_.is_timestamp(kind) or (is_number(kind) and not is_.is_integer(kind)):
        text = pc.replace_substring_regex(text, r"(?:\.0*|(\.\d*[1-9])0*)?Z?$", r"\1", max_replacements=1)
    return pc.replace_substring_regex(text, r"[ T]00:00:00$", "") if is_.is_timestamp(kind) else text
