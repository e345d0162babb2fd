"""Gets one answer for each key: from this batch's earlier rows, from the cache, or else from the resource."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import blank, either, where, whole
from levada.base.errors import Failure
from levada.calls.answers import Answers
from levada.calls.line import UNASKED, Again, Line, Refused
from levada.connectors.keyed import Keyed, Question
from levada.connectors.keyed.cache import Cache
from levada.connectors.keyed.many import ERROR, ID, Many, answers_for
from levada.kit.batch import Scope
from levada.types import json

A = TypeVar("A")
B = TypeVar("B")
_REMEMBERED = 4_000_000  # each chunk is compared with them all

Promise = Callable[[], tuple[pa.Table, pa.Array]]
"""Waits. Gives answers, and for each row the position of its own, or null if its key has a null."""


@dataclass
class _Request:
    keys: pa.Table
    """Those still unanswered, with their `ID`."""
    answers: list[pa.Table] = field(default_factory=list)
    tries: int = 0


class _Asked(NamedTuple):
    ids: pa.Array
    answers: Callable[[], pa.Table]
    """Waits for them. They are in the order of `ids`."""


class Asker:
    def __init__(self, resource: Keyed, question: Question, many: Many, scope: Scope) -> None:
        job, self._resource, self._many = scope.job, resource, many
        self._line, self._dry, self._room = Line.of(job, resource), job.resources.dry, job.memory // 8
        finders = self._submit(lambda asked: resource.finder(job, asked), [question])()
        try:  # a dry run reads the table's description too, since that decides how many requests there would be
            self.finder = finder = finders[0] if finders else resource.finder(job, question)
        except Again as fault:
            raise self._unanswered(fault) from None
        self._size = min(resource.batch_size, finder.most_keys or resource.batch_size)
        self._earlier, self._count, self._bytes = deque[_Asked](), 0, 0
        label = finder.origin, question, many, str(finder.schema)
        self._cache = Cache(Answers.of(scope, resource), *label) if resource.cache else None

    def ask(self, keys: pa.Table) -> Promise:
        """Returns at once, so that one chunk is prepared while the resource works on another."""
        ids = _ids(keys)
        distinct, places = _distinct(ids)
        empty, shared = self._no_match(ids[:0]), self._shared(distinct)
        wanted = _without(distinct, [asked.ids.filter(mask) for asked, mask in shared])
        new = []
        if self._cache and len(wanted) and (stored := self._cache.get(wanted, empty.schema)):
            new.append(_Asked(whole(stored[ID]), lambda: stored))
            wanted = _without(wanted, [new[0].ids])
        if len(wanted):
            own = pa.table([wanted], keys.column_names) if _is_own_id(keys) else keys.take(pc.index_in(wanted, ids))
            new.append(_Asked(wanted, self._fetch(own.append_column(ID, wanted))))
        self._earlier += new
        self._line.usage.misses += len(wanted)
        self._line.usage.hits += len(ids) - ids.null_count - len(wanted)

        def wait() -> tuple[pa.Table, pa.Array]:
            earlier = (asked.answers().filter(mask) for asked, mask in shared)
            answers = pa.concat_tables([empty, *earlier, *(asked.answers() for asked in new)])
            if new:
                self._forget(new[-1].answers())
            found = whole(answers[ID])
            return answers, places if found == distinct else pc.index_in(distinct, found).take(places)

        return wait

    def _shared(self, ids: pa.Array) -> list[tuple[_Asked, pa.Array]]:
        """Where these keys are among the earlier ones. Hashing these is cheaper than hashing those."""
        found, start, shared = pc.is_in(pa.chunked_array([a.ids for a in self._earlier], ids.type), ids), 0, []
        for asked in self._earlier:
            if (mask := where(found[start : (start := start + len(asked.ids))])) is not None:
                shared.append((asked, mask))
        return shared

    def _forget(self, latest: pa.Table) -> None:
        """Drops the oldest answers that there is no room for, going by the average size of all so far."""
        self._count, self._bytes = self._count + latest.num_rows, self._bytes + latest.get_total_buffer_size()
        most = min(_REMEMBERED, self._room * self._count // self._bytes)
        count = sum(len(asked.ids) for asked in self._earlier)
        while count > most:
            count -= len(self._earlier.popleft().ids)

    def _fetch(self, keys: pa.Table) -> Callable[[], pa.Table]:
        ids = whole(keys[ID])
        requests = [_Request(keys[start : start + self._size]) for start in range(0, len(ids), self._size)]
        finished = self._submit(self._attempt, requests)

        @cache
        def wait() -> pa.Table:
            if self._dry:
                return self._no_match(ids).drop_columns(ERROR).append_column(ERROR, pa.repeat(UNASKED.reason, len(ids)))
            finished()
            while unfinished := [request for request in requests if request.keys.num_rows]:
                self._submit(self._attempt, unfinished)()
            answers = pa.concat_tables(rows for request in requests for rows in request.answers).combine_chunks()
            requests.clear()
            return answers if whole(answers[ID]) == ids else answers.take(pc.index_in(ids, whole(answers[ID])))

        return wait

    def _attempt(self, request: _Request) -> None:
        keys = request.keys
        rows, unanswered = self.finder.find(keys.drop_columns(ID))
        answers, left = answers_for(whole(keys[ID]), rows, self._many), pa.array(unanswered, pa.int64())
        if unanswered:
            answers = answers.filter(pc.invert(pc.is_in(pa.arange(0, keys.num_rows), left)))
        request.keys = keys.take(left)
        request.answers.append(answers)
        if self._cache:
            self._cache.put(answers)
        request.tries += 1
        # A request that still makes progress on its last try is not given up, but sent anew.
        if unanswered and not (answers.num_rows and request.tries % self._resource.retry.max_tries == 0):
            raise Again("it left some keys unprocessed", sign="busy")

    def _submit(self, attempt: Callable[[A], B], requests: Sequence[A]) -> Callable[[], list[B]]:
        """A database that cannot answer is no row's fault, so it fails the run. A dry run gets no results."""
        future = self._line.submit(self._line.blocking(attempt), requests)

        def wait() -> list[B]:
            results = future.result()
            if not self._dry and (refusal := next((r for r in results if isinstance(r, Refused)), None)):
                raise self._unanswered(refusal)
            return [result for result in results if not isinstance(result, Refused)]

        return wait

    def _unanswered(self, fault: Refused) -> Failure:
        return Failure(f"`{self._resource.name}` does not answer ({fault.reason}); run again when it does")

    def _no_match(self, ids: pa.Array) -> pa.Table:
        return answers_for(ids, self.finder.nothing(), self._many)


def _is_own_id(keys: pa.Table) -> bool:
    kind = keys.schema.types[0]
    return keys.num_columns == 1 and not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _ids(keys: pa.Table) -> pa.Array:
    """One value that stands for each row's key."""
    if _is_own_id(keys):
        return whole(keys[0])
    ids = json.encode(keys) if keys.num_rows else pa.array([], pa.string())
    return blank(ids, either(*(where(values.is_null()) for values in keys.columns)))


def _distinct(ids: pa.Array) -> tuple[pa.Array, pa.Array]:
    """In order, since a database finds neighbouring keys faster, and the place of each id among them."""
    encoded = ids.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).cast(pa.int32())
    return encoded.dictionary.take(order), pc.inverse_permutation(order).take(encoded.indices)


def _without(ids: pa.Array, others: list[pa.Array]) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, pa.concat_arrays(others)))) if others else ids
