"""What an answer means: `ok`, `empty`, `retry`, `reject` or `abort`."""

import asyncio
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.errors import Failure, suggest
from levada.connectors.rest.reply import Reply
from levada.kit.expression import Expression
from levada.kit.job import Job
from levada.kit.rows import numbered
from levada.types.json import as_json
from levada.types.names import TEXT

STATUSES = ("ok", "empty", "retry", "reject", "abort")
FAILED = "cannot compute `status` for the answer"
"""Stands in for a status, and is followed by the SQL's error."""
_GATHER = 0.002  # one query for all answers of this time costs about what a query for one does


def usual(reply: Reply) -> str:
    if 200 <= reply.status < 300:
        return "ok"
    return "retry" if reply.is_passing else "abort" if reply.status in (401, 403) else "reject"


class Resolver:
    def __init__(self, status: Expression | None, job: Job) -> None:
        self._status, self._job = status, job
        self._waiting: list[tuple[Reply, asyncio.Future[str]]] = []
        # What it gives for an answer that it knows nothing of. A mistake in the SQL shows before any request.
        self._otherwise = status and self._evaluate(status, [Reply(200, b"", False)])[0][0]
        if self._otherwise not in ("ok", "empty", "reject") or "http_status" in str(status).lower():
            self._otherwise = None

    def _evaluate(self, status: Expression, replies: Sequence[Reply]) -> tuple[list[Any], dict[int, str]]:
        bodies = as_json(pa.array([reply.body if reply.is_json else None for reply in replies], TEXT))
        rows = pa.table({"response": bodies, "http_status": pa.array([r.status for r in replies], pa.int32())})
        values, errors = status.evaluate(numbered(rows, 0), self._job)
        if errors is None:
            return values.to_pylist(), {}
        details = errors.details.to_pylist() if errors.details else repeat(None)
        places = pc.indices_nonzero(errors.mask).to_pylist()
        return values.to_pylist(), {n: f"{FAILED}{text or ''}" for n, text in zip(places, details, strict=False)}

    def resolve(self, replies: Sequence[Reply]) -> list[str]:
        if self._status is None:
            return [usual(reply) for reply in replies]
        words, failed = self._evaluate(self._status, replies)
        if unknown := [word for word in words if word is not None and word not in STATUSES]:
            if f"'{unknown[0]}'" not in self._status.text:  # it is from an answer, and may be personal
                raise Failure(f"`status` gave a value that is none of {', '.join(STATUSES)}")
            raise Failure(f"`status` gave `{unknown[0]}`, which is no status; {suggest(str(unknown[0]), STATUSES)}")
        return list(map(self._decided, map(usual, replies), words, map(failed.get, range(len(words)))))

    def _decided(self, default: str, word: str | None, failure: str | None) -> str:
        if failure and default == "ok":
            return failure
        # An `else` is written with the API's own answers in mind, and must not pass an outage off as one.
        return default if word is None or (word == self._otherwise and default in ("retry", "abort")) else word

    def soon(self, reply: Reply) -> asyncio.Future[str]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(_GATHER, self._settle)
        self._waiting.append((reply, future := loop.create_future()))
        return future

    def _settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            statuses = self.resolve([reply for reply, _ in waiting])
        except Exception as error:
            for _, future in waiting:
                future.set_exception(error)
            return
        for (_, future), status in zip(waiting, statuses, strict=True):
            future.set_result(status)
