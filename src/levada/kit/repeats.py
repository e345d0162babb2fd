"""Finds the few rows whose key may repeat. Sorting hashes is several times as quick as grouping by key."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from levada.base import sql
from levada.base.threads import in_parallel
from levada.kit.rows import Spool

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


def may_repeat(spool: Spool, keys: list[str], memory: int) -> Callable[[pa.Table], pa.Array]:
    """A test for chunks of the spool. It passes every row whose key repeats, and a few others."""

    def hashes(rows: pa.Table) -> NDArray[np.uint64]:
        values = rows[keys[0]]
        if len(keys) > 1 or not pa.types.is_integer(values.type):
            values = sql.query(f"select hash({', '.join(map(sql.name, keys))}) from t", t=rows.select(keys))[0]
        return np.asarray(values.to_numpy(), np.uint64) * _SCATTER

    count = sum(spool.sizes)
    shift = np.uint64(64 - min(max(count.bit_length() + 1, 10), (memory // 4).bit_length()))
    seen_twice = np.zeros(2 ** (64 - int(shift)), bool)
    passes = 16 * count // memory + 1  # each sorts a share of the hashes
    for share in range(passes):
        chunks = in_parallel(hashes, spool.read(keys))
        some = np.concatenate([h if passes == 1 else h[(h >> np.uint64(32)) % passes == share] for h in chunks])
        some.sort()
        seen_twice[some[1:][some[1:] == some[:-1]] >> shift] = True
    return lambda rows: pa.array(seen_twice[hashes(rows) >> shift])
