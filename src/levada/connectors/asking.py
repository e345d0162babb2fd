"""Gets one answer for each key: from this batch's earlier rows, from the cache, or else from the resource."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import blank, where, whole
from levada.base.errors import Failure
from levada.calls.answers import Answers, digest
from levada.calls.line import UNASKED, Again, Line, Refused
from levada.connectors.keyed import MISFIT, PLACE, Keyed, Question
from levada.kit.batch import Scope
from levada.types import json
from levada.types.names import TEXT

A = TypeVar("A")
B = TypeVar("B")
Many = Literal["reject", "first", "list"]
ID, ERROR = "_levada_key", "_levada_error"
_CACHE_FORMAT = 1
_REMEMBERED = 4_000_000  # each chunk is compared with them all


@dataclass
class _Request:
    keys: pa.Table
    """Those still unanswered, with their `ID`."""
    answers: list[pa.Table] = field(default_factory=list)
    tries: int = 0


class Asker:
    """An answer is a row: `ID`, the columns, and `ERROR`, the reason if the key's rows are in error."""

    def __init__(self, resource: Keyed, question: Question, many: Many, scope: Scope) -> None:
        job, self._resource, self._many = scope.job, resource, many
        self.line, self._dry, self._room = Line.of(job, resource), job.resources.dry, job.memory // 8
        # A dry run reads the table's description too, since that decides how many requests there would be.
        finders = self._call(lambda asked: resource.finder(job, asked), [question])
        try:
            self.finder = finders[0] if finders else resource.finder(job, question)
        except Again as fault:
            raise self._unanswered(fault) from None
        self._size = min(resource.batch_size, self.finder.most_keys or resource.batch_size)
        self._known: list[pa.Table] = []
        self._cache = Answers.of(scope, resource) if resource.cache else None
        self._label = repr((_CACHE_FORMAT, self.finder.origin, question, many, str(self.finder.schema)))

    def answer(self, keys: pa.Table) -> tuple[pa.Table, pa.Array]:
        """Answers, and for each row of keys the position of its own. That is null if the row has a null."""
        ids = _ids(keys)
        distinct = ids.dictionary_encode()
        wanted, answers = distinct.dictionary, [self._reduced(ids[:0], self.finder.nothing())]
        if self._known:
            known = pa.concat_tables(self._known)
            answers.append(known.filter(pc.is_in(known[ID], wanted)))
            wanted = _without(wanted, answers[-1])
        fresh = self._stored(wanted, answers[0])
        wanted = _without(wanted, fresh).sort()  # a database finds neighbouring keys faster
        self.line.usage.misses += len(wanted)
        self.line.usage.hits += len(ids) - ids.null_count - len(wanted)
        asked = pa.table([wanted], keys.column_names) if _is_own_id(keys) else keys.take(pc.index_in(wanted, ids))
        fresh = pa.concat_tables([fresh, *self._ask(asked.append_column(ID, wanted))]).combine_chunks()
        self._remember(fresh)
        found = pa.concat_tables([*answers, fresh])
        return found, pc.index_in(distinct.dictionary, whole(found[ID])).take(distinct.indices)

    def _ask(self, keys: pa.Table) -> list[pa.Table]:
        if self._dry:
            self._call(str, range(0, keys.num_rows, self._size))  # only counted
            nothing = self._reduced(whole(keys[ID]), self.finder.nothing())
            return [nothing.drop_columns(ERROR).append_column(ERROR, pa.repeat(UNASKED.reason, keys.num_rows))]
        answers = []
        while keys.num_rows:
            requests = [_Request(keys[start : start + self._size]) for start in range(0, keys.num_rows, self._size)]
            self._call(self._attempt, requests)
            answers += [rows for request in requests for rows in request.answers]
            keys = pa.concat_tables([keys[:0], *(request.keys for request in requests if request.keys.num_rows)])
        return answers

    def _attempt(self, request: _Request) -> None:
        request.tries += 1
        keys = request.keys
        rows, unanswered = self.finder.find(keys.drop_columns(ID))
        answers, left = self._reduced(whole(keys[ID]), rows), pa.array(unanswered, pa.int64())
        if unanswered:
            answers = answers.filter(pc.invert(pc.is_in(pa.arange(0, keys.num_rows), left)))
        request.keys = keys.take(left)
        if answers.num_rows:
            request.answers.append(answers)
            self._store(answers)
        # A request that has made progress is not given up: its remaining keys start a new one.
        if unanswered and not (request.answers and request.tries >= self._resource.retry.max_tries):
            raise Again("it left some keys unprocessed", sign="busy")

    def _call(self, attempt: Callable[[A], B], requests: Sequence[A]) -> list[B]:
        """A database that cannot answer is no row's fault, so it fails the run. A dry run gets no results."""
        results = self.line.submit(self.line.blocking(attempt), requests).result()
        if not self._dry and (refusal := next((r for r in results if isinstance(r, Refused)), None)):
            raise self._unanswered(refusal)
        return [result for result in results if not isinstance(result, Refused)]

    def _unanswered(self, fault: Refused) -> Failure:
        return Failure(f"`{self._resource.name}` does not answer ({fault.reason}); run again when it does")

    def _reduced(self, ids: pa.Array, rows: pa.Table) -> pa.Table:
        """From a row for each match to a row for each key."""
        keys, places, misfits = pa.arange(0, len(ids)), whole(rows[PLACE]), whole(rows[MISFIT])
        matches, counts = rows.drop_columns([PLACE, MISFIT]), pc.value_counts(places)
        counts = counts.field("counts").take(pc.index_in(keys, counts.field("values")))
        if self._many == "list":
            offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(counts.fill_null(0))]).cast(pa.int32())
            ordered = matches.take(pc.sort_indices(places)).columns
            columns = [pa.ListArray.from_arrays(offsets, whole(values), mask=counts.is_null()) for values in ordered]
            misfits = misfits.drop_null().take(pc.index_in(keys, places.filter(misfits.is_valid())))
        else:
            first = pc.index_in(keys, places)
            columns, misfits = list(map(whole, matches.take(first).columns)), misfits.take(first)
        errors = pc.binary_join_element_wise("the match's `", misfits, "` has a value that no column can hold", "")
        if self._many == "reject" and (several := where(pc.greater(counts, 1))) is not None:
            errors = pc.if_else(several, "several rows match; set `many` to `first` or `list` to take them", errors)
        in_error = where(errors.is_valid())
        return pa.table(
            [ids, *(blank(values, in_error) for values in columns), errors], [ID, *matches.column_names, ERROR]
        )

    def _remember(self, answers: pa.Table) -> None:
        self._known.append(answers)
        known = self._known
        while known and (
            sum(map(len, known)) > _REMEMBERED or sum(t.get_total_buffer_size() for t in known) > self._room
        ):
            del known[0]

    def _digests(self, ids: pa.Array) -> list[bytes]:
        return [digest(self._label + text) for text in json.encode_values(ids).to_pylist()]

    def _stored(self, ids: pa.Array, empty: pa.Table) -> pa.Table:
        stored = self._cache.get(self._digests(ids)).values() if self._cache and len(ids) else ()
        rows = (pa.ipc.read_record_batch(pa.py_buffer(content), empty.schema) for content in stored)
        return pa.concat_tables([empty, pa.Table.from_batches(rows, empty.schema)]).combine_chunks()

    def _store(self, answers: pa.Table) -> None:
        """Each as an Arrow record of its own, which keeps every type exactly."""
        if self._cache:
            for rows in answers.filter(answers[ERROR].is_null()).to_batches():
                contents = (rows.slice(n, 1).serialize().to_pybytes() for n in range(rows.num_rows))
                self._cache.put(list(zip(self._digests(rows[ID]), contents, strict=True)))


def _is_own_id(keys: pa.Table) -> bool:
    kind = keys.schema.types[0]
    return keys.num_columns == 1 and not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _ids(keys: pa.Table) -> pa.Array:
    """One value that stands for each row's key."""
    if _is_own_id(keys):
        return whole(keys[0])
    ids = json.encode(keys) if keys.num_rows else pa.array([], TEXT)
    for values in keys.columns:
        ids = blank(ids, where(values.is_null()))
    return ids


def _without(ids: pa.Array, answers: pa.Table) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, whole(answers[ID])))) if answers.num_rows else ids
