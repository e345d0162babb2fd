"""One pool of threads for work on chunks. Arrow and DuckDB release the interpreter lock, so threads scale."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

A = TypeVar("A")
B = TypeVar("B")
_PREFIX = "levada-chunk"


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(pa.cpu_count(), _PREFIX)


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`: lazy and in order, but a few items ahead."""
    items = iter(items)
    first = list(islice(items, 2))
    # A pool thread that waited for the pool could wait for ever.
    if len(first) < 2 or threading.current_thread().name.startswith(_PREFIX):
        yield from map(work, chain(first, items))
        return
    running: deque[Future[B]] = deque(_pool().submit(work, first.pop(0)) for _ in range(2))
    try:
        for item in items:
            running.append(_pool().submit(work, item))
            if len(running) > min(pa.cpu_count(), 16) + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])
