"""The event loop on which all calls are made. It has a thread of its own, so the caller may be inside another loop."""

import asyncio
import gc
import os
import resource
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")
_YOUNG_OBJECTS, _TURN = 100_000, 0.0005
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


def allow_connections(count: int) -> None:
    """Many systems let a process open only 256 or 1,024 files unless it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 4 * count + 1024):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


@contextmanager
def promptly() -> Iterator[None]:
    """By default the garbage collector and the other threads keep answers waiting: 1% each, with 1,000 in flight."""
    with ExitStack() as restore:
        if 0 < gc.get_threshold()[0] < _YOUNG_OBJECTS:
            restore.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_YOUNG_OBJECTS)
        if sys.getswitchinterval() > 2 * _TURN:
            restore.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_TURN)
        yield
