"""Gets each row its answer: from the store, from an identical request, or else from the API."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from levada.base.errors import Failure
from levada.calls.answers import Answers, digest
from levada.calls.line import UNASKED, Again, Line, Refused, Resend
from levada.calls.suspects import Suspects
from levada.connectors.rest.client import Client
from levada.connectors.rest.pairing import JsonPath, pair
from levada.connectors.rest.part import Row
from levada.connectors.rest.reply import Reply
from levada.connectors.rest.request import Blueprint, Request
from levada.connectors.rest.resource import RestResource
from levada.connectors.rest.status import FAILED, Resolver, usual
from levada.kit.batch import Scope
from levada.kit.events import Progress
from levada.kit.expression import Expression
from levada.kit.rows import Chunks

Answer = bytes | Refused
"""JSON, or no bytes for `empty`."""
_Results = Future[list[list[Answer] | Refused]]

_CHUNKS_AHEAD, _MOST_REDIRECTS, _FUTILE_HALVINGS, _MOST_WASTED = 2, 10, 30, 20


class Pairing(NamedTuple):
    split: JsonPath
    match: Mapping[str, JsonPath]


@dataclass(slots=True)
class _Ask:
    request: Request
    keys: list[bytes]
    rows: list[Row]
    redirects: int = 0


@dataclass
class _Chunk:
    rows: pa.Table
    keys: list[bytes | Refused]
    """For each row, the digest of its request, or why it has none."""
    known: dict[bytes, Answer] = field(default_factory=dict)
    asks: list[_Ask] = field(default_factory=list)
    asked: set[bytes] = field(default_factory=set)
    borrowed: set[bytes] = field(default_factory=set)
    """What an earlier chunk is asking."""
    results: _Results = field(default_factory=Future)


class Fetcher:
    def __init__(
        self, api: RestResource, blueprint: Blueprint, status: Expression | None, pairing: Pairing | None, scope: Scope
    ) -> None:
        job = scope.job
        self._api, self._blueprint, self._status, self._pairing, self._scope = api, blueprint, status, pairing, scope
        self._build, self._resolver = blueprint.builder(job), Resolver(status, job)
        self._client = job.resources.shared((Client, api.name), lambda: Client(api))
        self._client.conceal(*blueprint.api_keys())
        self._stores, self._suspects, self._line = Answers.for_paid(scope, api), Suspects.of(job), Line.of(job, api)
        self._matched = list(pairing.match) if pairing else []
        # A whole answer is judged again when it is used. A part cannot be, so how it was taken out is in its key.
        taking = pairing and (str(status), str(pairing.split), [str(path) for path in pairing.match.values()])
        self._context = digest(f"{api.identity()} {taking}").hex()
        self._window = deque[_Chunk]()
        self._refused: dict[bytes, Refused] = {}
        self._done = self._reused = self._halvings = self._wasted = 0

    def run(self, chunks: Chunks) -> Iterator[tuple[pa.Table, list[Answer]]]:
        """Later chunks are being fetched while the caller works on this one."""
        for rows in chunks:
            self._window.append(self._begin(rows))
            while self._window and (len(self._window) > _CHUNKS_AHEAD or self._window[0].results.done()):
                yield self._finish(self._window.popleft())
        while self._window:
            yield self._finish(self._window.popleft())

    def _begin(self, table: pa.Table) -> _Chunk:
        chunk, wanted, usage = _Chunk(table, []), dict[bytes, _Ask](), self._line.usage
        for row in self._blueprint.rows(table, self._matched):
            try:
                if row is None:
                    raise Refused("a date or a time is infinite, or otherwise does not fit in a request")
                request = self._build(rows := [row])
            except Refused as refusal:
                chunk.keys.append(refusal.with_traceback(None))
                continue
            chunk.keys.append(key := digest(f"{self._context}{(*request, *map(row.get, self._matched))}"))
            if key not in wanted:
                wanted[key] = _Ask(request, [key], rows)
            usage.hits += 1
        chunk.borrowed = {key for earlier in self._window for key in earlier.asked.intersection(wanted)}
        chunk.known = self._stored([key for key in wanted if key not in chunk.borrowed])
        self._reused += len(chunk.known)
        chunk.known |= {key: self._refused[key] for key in wanted if key in self._refused}
        missing = [ask for key, ask in wanted.items() if key not in chunk.known and key not in chunk.borrowed]
        usage.hits, usage.misses = usage.hits - len(missing), usage.misses + len(missing)
        chunk.asked = {ask.keys[0] for ask in missing}
        chunk.asks = missing if self._api.batch_size == 1 else list(self._batched(missing))
        chunk.results = self._submit(chunk.asks)
        return chunk

    def _stored(self, keys: list[bytes]) -> dict[bytes, Answer]:
        found: dict[bytes, bytes] = {}
        for store in self._stores:
            found |= store.get([key for key in keys if key not in found] if found else keys)
        if self._pairing or not found:
            return dict(found)
        replies = [Reply(int(stored[:3]), stored[3:], len(stored) > 3) for stored in found.values()]
        return {
            key: reply.body if status == "ok" else b""
            for key, reply, status in zip(found, replies, self._resolver.resolve(replies), strict=True)
            if status in ("ok", "empty")
        }

    def _batched(self, singles: list[_Ask]) -> Iterator[_Ask]:
        """What a template takes from the first row must hold for all the rows of its request."""
        common = sorted({name for part in self._blueprint.parts() for name in part.of_first})
        groups, size = defaultdict[str, list[_Ask]](list), self._api.batch_size
        for ask in singles:
            groups[repr([ask.rows[0][name] for name in common])].append(ask)
        for some in (group[at : at + size] for group in groups.values() for at in range(0, len(group), size)):
            yield from self._asks([ask.keys[0] for ask in some], [ask.rows[0] for ask in some])

    def _asks(self, keys: list[bytes], rows: list[Row]) -> list[_Ask]:
        """One, unless the rows do not fit in one request. Each is known to fit by itself."""
        try:
            return [_Ask(self._build(rows), keys, rows)]
        except Refused:
            return self._halves(keys, rows)

    def _halves(self, keys: list[bytes], rows: list[Row]) -> list[_Ask]:
        half = len(keys) // 2
        return self._asks(keys[:half], rows[:half]) + self._asks(keys[half:], rows[half:])

    def _finish(self, chunk: _Chunk) -> tuple[pa.Table, list[Answer]]:
        known = chunk.known
        self._narrow(self._collect(chunk.asks, chunk.results, known), known)
        self._refused |= {key: answer for key in chunk.asked if isinstance(answer := known[key], Refused)}
        for later in self._window:
            later.known |= {key: known[key] for key in later.borrowed & chunk.asked}
        return chunk.rows, [key if isinstance(key, Refused) else known.get(key, UNASKED) for key in chunk.keys]

    def _collect(self, asks: list[_Ask], results: _Results, known: dict[bytes, Answer]) -> list[_Ask]:
        """Waits for the answers and notes them. Returns the requests about several rows that were refused."""
        while wait([results], timeout=0.25).not_done:
            self._scope.job.emit(Progress(f"asking {self._api.name}", self._done, None))
        refused = []
        for ask, result in zip(asks, results.result(), strict=True):
            if isinstance(result, Refused):
                refused += [ask] if len(ask.keys) > 1 and result is not UNASKED else []
                result = [result] * len(ask.keys)
            known.update(zip(ask.keys, result, strict=True))
        return refused

    def _narrow(self, refused: list[_Ask], known: dict[bytes, Answer]) -> None:
        """Halves refused requests until only the rows at fault are left.

        While nothing has been answered the pipeline itself may be at fault, so only a few are tried, one by one.
        """
        while refused and self._api.retry.max_tries > 1:
            if not (works := self._done or self._reused) and self._halvings >= _FUTILE_HALVINGS:
                return
            some, refused = (refused, []) if works else (refused[-1:], refused[:-1])
            halves = [half for ask in some for half in self._halves(ask.keys, ask.rows)]
            self._halvings += 1
            refused += self._collect(halves, self._submit(halves), known)

    def _submit(self, asks: list[_Ask]) -> _Results:
        if (known := self._suspects) is None:
            return self._line.submit(self._attempt, asks)
        return self._line.submit(self._attempt, asks, lambda ask: known.repeats(digest(repr(ask.keys))))

    async def _attempt(self, ask: _Ask) -> list[Answer]:
        reply = await self._client.send(ask.request, ask.redirects > 0)
        if reply.location:
            if ask.redirects == _MOST_REDIRECTS:
                raise Refused(f"the request was redirected more than {_MOST_REDIRECTS} times")
            ask.request, ask.redirects = self._client.redirect(ask.request, reply), ask.redirects + 1
            raise Resend(f"HTTP {reply.status}")
        status = await self._resolver.soon(reply) if self._status else usual(reply)
        if status.startswith(FAILED):
            return self._unusable(ask, Refused(FAILED, status.removeprefix(FAILED) or reply.excerpt))
        if status not in ("ok", "empty"):
            raise self._fault(status, reply)
        if status == "ok" and reply.body and not reply.is_json:
            return [Refused("the answer is not JSON", reply.excerpt)] * len(ask.keys)
        body = reply.body if status == "ok" else b""
        if not self._pairing:
            self._store(ask.keys[0], b"%03d%s" % (reply.status, reply.body if reply.is_json else b""))
            self._done += 1
            return [body]
        try:
            answers = pair(body, ask.rows, *self._pairing) if body else [b""] * len(ask.keys)
        except Refused as refusal:
            return self._unusable(ask, refusal.with_traceback(None))
        self._done += len(ask.keys)
        for key, answer in zip(ask.keys, answers, strict=True):
            if isinstance(answer, bytes):
                self._store(key, answer)
        return list(answers)

    def _unusable(self, ask: _Ask, why: Refused) -> list[Answer]:
        """If the step can use no answer at all, its own options are at fault, and it must stop paying for more."""
        self._wasted += 1
        if self._wasted >= _MOST_WASTED and not (self._done or self._reused):
            said = f" ({why.detail})" if why.detail and not self._scope.private else ""
            raise Failure(f"none of the first {_MOST_WASTED} answers could be used: {why.reason}{said}")
        return [why] * len(ask.keys)

    def _store(self, key: bytes, answer: bytes) -> None:
        for store in self._stores:
            store.add(key, answer)

    def _fault(self, status: str, reply: Reply) -> Exception:
        reason = f"HTTP {reply.status}" + ("" if status == usual(reply) else f", for which `status` gave `{status}`")
        if status == "reject":
            return Refused(reason, reply.excerpt)
        if status == "retry":
            is_busy = reply.status in (429, 502, 503, 504) or reply.status < 300
            return Again(reason, reply.excerpt, sign="busy" if is_busy else "fault", after=reply.retry_after)
        said = "" if self._scope.private or not reply.excerpt else f": {reply.excerpt}"
        hint = "; check its `auth`" if reply.status in (401, 403) else ""
        return Failure(f"`{self._api.name}` refuses the requests ({reason}{said}){hint}")
