"""From a row for each match to an answer for each key: `ID`, the columns, and `ERROR`, a reason or null."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import blank, where, whole
from levada.connectors.keyed import MISFIT, PLACE

Many = Literal["reject", "first", "list"]
ID, ERROR = "_levada_key", "_levada_error"


def answers_for(ids: pa.Array, rows: pa.Table, many: Many) -> pa.Table:
    keys, places, misfits = pa.arange(0, len(ids)), whole(rows[PLACE]), whole(rows[MISFIT])
    matches, counted = rows.drop_columns([PLACE, MISFIT]), pc.value_counts(places)
    counts = counted.field("counts").take(pc.index_in(keys, counted.field("values")))
    if many == "list":
        offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(counts.fill_null(0))]).cast(pa.int32())
        ordered = matches.take(pc.sort_indices(places)).columns
        columns = [pa.ListArray.from_arrays(offsets, whole(values), mask=counts.is_null()) for values in ordered]
        misfits = misfits.drop_null().take(pc.index_in(keys, places.filter(misfits.is_valid())))
    else:
        first = pc.index_in(keys, places)
        columns, misfits = list(map(whole, matches.take(first).columns)), misfits.take(first)
    errors = pc.binary_join_element_wise("the match's `", misfits, "` has a value that no column can hold", "")
    if many == "reject" and (several := where(pc.greater(counts, 1))) is not None:
        errors = pc.if_else(several, "several rows match; set `many` to `first` or `list` to take them", errors)
    in_error = where(errors.is_valid())
    return pa.table([ids, *(blank(values, in_error) for values in columns), errors], [ID, *matches.column_names, ERROR])
