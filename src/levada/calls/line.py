"""The one way to a service. All steps of a run share it, so its limits hold over all of them together.

A step submits requests with a function that makes one try. The function returns the answer, or raises: `Again` for a
passing fault, `Refused` if the request itself is at fault, and anything else to fail the run.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic
from typing import Any, Literal, Self, TypeVar

from levada.base.errors import Failure
from levada.calls import loop
from levada.calls.pace import Pace
from levada.calls.policy import Rate, Service
from levada.kit.job import Job

A = TypeVar("A")
B = TypeVar("B")

# This many requests out of tries, with no answer to any request meanwhile, are an outage and not bad rows.
_OUTAGE, _OUTAGE_FROM_THE_START = 10, 3
_LEAST_ROOM, _MOST_RESENDS, _OPENED_A_MILLISECOND = 50, 20, 12


class Refused(Exception):
    """An error of the request's rows. `reason` never quotes a value; `detail` may."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        self.reason, self.detail = reason, detail


class Again(Refused):
    """`busy` is a service that pushes back, and `unreachable` one that takes no connection. `after` is its own wish."""

    def __init__(
        self,
        reason: str,
        detail: str | None = None,
        *,
        sign: Literal["fault", "busy", "unreachable"] = "fault",
        after: float = 0,
    ) -> None:
        super().__init__(reason, detail)
        self.sign, self.after = sign, after


class Resend(Again):
    """Nothing is wrong, but the request must go again, as with a new token. That takes no pause and uses no try."""


UNASKED = Refused("a dry run sends no request")


@dataclass(slots=True)
class _Order:
    attempt: Callable[[Any], Awaitable[Any]]
    requests: Sequence[Any]
    results: list[Any]
    left: int
    failed_before: Callable[[Any], bool] | None
    begun: int = 0
    future: Future[list[Any]] = field(default_factory=Future)


@dataclass(slots=True)
class _Call:
    order: _Order
    index: int
    first_started: float
    tries: int = 0
    resends: int = 0
    first_failed: float = 0


@lru_cache
def _pace(service: str, rate: str) -> Pace:
    """A stated rate holds over all that the process runs: stages, the dates of a backfill, calls of `apply`."""
    return Pace(Rate(rate))


class Line:
    """Its state is touched only on the event loop."""

    @classmethod
    def of(cls, job: Job, service: Service) -> "Line":
        return job.resources.shared((cls, service.name), lambda: cls(job, service), first_to_close=True)

    def __init__(self, job: Job, service: Service) -> None:
        self.usage, self._dry = job.resources.usage[service.name], job.resources.dry
        self._service = service
        self._pace = _pace(repr(service), str(service.rate_limit)) if service.rate_limit else Pace(None)
        self._threads = ThreadPoolExecutor(service.concurrency, "levada-call")
        self._orders, self._due = deque[_Order](), deque[_Call]()
        self._unfinished: set[Future[list[Any]]] = set()
        self._workers: set[asyncio.Task[None]] = set()
        self._free, self._unopened, self._room = 0, service.concurrency, max(service.concurrency, _LEAST_ROOM)
        self._timer: asyncio.TimerHandle | None = None
        self._answered, self._doubts = 0.0, 0
        self._error: BaseException | None = None
        loop.allow_connections(service.concurrency)
        job.resources.shared(loop.promptly, loop.promptly)

    def submit(
        self,
        attempt: Callable[[A], Awaitable[B]],
        requests: Sequence[A],
        failed_before: Callable[[A], bool] | None = None,
    ) -> Future[list[B | Refused]]:
        """Returns at once. The results are in the order of the requests, and in a dry run they are all `UNASKED`.

        `failed_before` is asked about a request that is out of tries. If so, that is no sign of an outage.
        """
        order = _Order(attempt, requests, [UNASKED] * len(requests), len(requests), failed_before)
        if self._dry or not requests:
            self.usage.requests += len(requests)
            order.future.set_result(order.results)
        else:
            loop.start(self._accept(order))
        return order.future

    def blocking(self, attempt: Callable[[A], B]) -> Callable[[A], Awaitable[B]]:
        """For a driver that blocks. It runs on at most `concurrency` threads, and must apply `timeout` itself."""
        return lambda request: asyncio.get_running_loop().run_in_executor(self._threads, attempt, request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Sends nothing more, and waits for what is in flight, since that is paid for."""
        loop.start(self._drain()).result()
        self._threads.shutdown()

    async def _drain(self) -> None:
        self._fail(Failure("the run has ended"))
        await asyncio.gather(*self._workers)

    async def _accept(self, order: _Order) -> None:
        self._unfinished.add(order.future)
        self._orders.append(order)
        if self._error:
            self._fail(self._error)
        if self._unopened == self._service.concurrency:
            self._widen()
        self._dispatch()

    def _widen(self) -> None:
        """Requests that all start at once come back at once, and queue behind each other from then on."""
        more = min(self._unopened, _OPENED_A_MILLISECOND)
        self._free, self._unopened = self._free + more, self._unopened - more
        self._dispatch()
        if self._unopened:
            asyncio.get_running_loop().call_later(0.001, self._widen)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._orders.clear()
        while self._unfinished:
            self._unfinished.pop().set_exception(self._error)

    def _dispatch(self) -> None:
        while self._free and (call := self._next()):
            self._free -= 1
            self._workers.add(worker := asyncio.create_task(self._work(call)))
            worker.add_done_callback(self._workers.discard)

    def _next(self) -> _Call | None:
        # New requests wait while many are pausing, so that a service in trouble is not sent every row.
        if self._error or self._timer or not (self._due or (self._orders and self._room > 0)):
            return None
        if wait := self._pace.take(now := monotonic()):
            self._timer = asyncio.get_running_loop().call_later(max(wait, 0.001), self._wake)
            return None
        if self._due:
            self._room += 1
            return self._due.popleft()
        order = self._orders[0]
        order.begun += 1
        if order.begun == len(order.requests):
            self._orders.popleft()
        return _Call(order, order.begun - 1, now)

    def _wake(self) -> None:
        self._timer = None
        self._dispatch()

    def _resume(self, call: _Call) -> None:
        self._due.append(call)
        self._dispatch()

    async def _work(self, call: _Call | None) -> None:
        try:
            while call:
                await self._try(call)
                call = self._next()
                self._dispatch()
        except Exception as error:
            self._fail(error)
        self._free += 1

    async def _try(self, call: _Call) -> None:
        order, usage, started = call.order, self.usage, monotonic()
        usage.requests += 1
        usage.retries += call.first_failed > 0
        call.tries += 1
        try:
            result = await order.attempt(order.requests[call.index])
        except Refused as refusal:
            result = refusal.with_traceback(None)
        usage.took((now := monotonic()) - started)
        if not isinstance(result, Again):
            self._answered, self._doubts = now, 0
            self._pace.note(now, started, refused=False)
        elif self._retries(call, result, started, now):
            return
        else:
            self._check_is_up(call, result)
            result = Refused(f"{result.reason}, and no tries are left", result.detail)
        order.results[call.index] = result
        order.left -= 1
        if not order.left and not self._error:
            self._unfinished.remove(order.future)
            order.future.set_result(order.results)

    def _retries(self, call: _Call, fault: Again, started: float, now: float) -> bool:
        retry = self._service.retry
        call.first_failed = call.first_failed or now
        if isinstance(fault, Resend) and call.resends < _MOST_RESENDS:
            call.tries, call.resends = call.tries - 1, call.resends + 1
            self._room -= 1
            self._due.append(call)
            return True
        if fault.sign == "busy":
            if fault.after > retry.max_time:
                raise Failure(
                    f"`{self._service.name}` asks for a pause of {fault.after:,.0f} s ({fault.reason}), which is "
                    "longer than `retry.max_time`; run again later"
                )
            self._pace.hold(now + fault.after)
            self._pace.note(now, started, refused=True)
        pause = max(retry.pause(call.tries), fault.after + 0.001)
        if call.tries >= retry.max_tries or now + pause > call.first_started + retry.max_time:
            return False
        self._room -= 1
        asyncio.get_running_loop().call_later(pause, self._resume, call)
        return True

    def _check_is_up(self, call: _Call, fault: Again) -> None:
        down = f"`{self._service.name}` seems to be down ({fault.reason}); run again when it is back"
        if fault.sign == "unreachable":
            raise Failure(down)
        failed_before = call.order.failed_before
        is_known = failed_before and failed_before(call.order.requests[call.index])
        if not is_known and self._answered <= call.first_failed:
            self._doubts += 1
        is_last = len(self._unfinished) == call.order.left == 1
        if self._doubts >= (_OUTAGE if self._answered or self.usage.hits else _OUTAGE_FROM_THE_START) or (
            self._doubts and is_last and fault.sign == "busy" and not self._answered
        ):
            hint = ". If it is up, these rows are at fault, and are rejected when they fail again"
            raise Failure(down + hint if failed_before else down)
