"""The event loop on which all calls are made. It has a thread of its own, so the caller may be inside another loop."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")
_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="levada-calls", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop.cache_clear)


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())
