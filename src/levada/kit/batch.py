"""One attempt at one batch. Every row that leaves the flow does so through a `Scope`, which counts it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import secrets
from levada.base.arrays import Mask, distinct_names, where, whole
from levada.base.errors import Failure
from levada.base.scratch import Scratch
from levada.kit import changes
from levada.kit.fields import ColumnType
from levada.kit.job import Job
from levada.kit.rows import AT, Chunks, Errors, Origins, Spool, visible
from levada.kit.summary import Summary
from levada.types import json
from levada.types.names import TEXT
from levada.types.reading import PLAINLY

OnError = Literal["reject", "set_null", "fail"]


class HeldKeys(NamedTuple):
    schema: pa.Schema
    arriving: Callable[[], Chunks]
    """The batch's keys, row by row, as they would reach the sink."""
    stored: Callable[[], Chunks]


class Batch:
    def __init__(self, job: Job, number: int = 0, attempt: int = 0) -> None:
        self.job, self.number, self.attempt = job, number, attempt
        self.scratch = Scratch(job.memory // 4)
        self.origins = Origins()
        self.tally = Summary(job.name)
        self.rejects, self.duplicates = Spool(self.scratch), Spool(self.scratch)
        self.reading = PLAINLY
        """How the source says that numbers and dates are spelled."""
        self.declared: dict[str, pa.DataType] = {}
        """The types that the pipeline has asked for by name, by lower-case column."""
        self.expected: dict[str, ColumnType] = {}
        """The types to which steps will cast columns that nothing has used until then, by lower-case column."""
        self.incremental = True
        """Whether it adds to what earlier batches brought."""
        self.partial = False
        """Whether the source has left out some of what it was to read, without rejecting it."""
        self.keeps: Callable[[str], bool] = lambda column: False
        """Whether every step passes this column on as it came."""
        self.opener: Callable[[pa.Table], pa.Table] | None = None
        """What the first step wants done with whole JSON records. It takes the results, whatever their columns."""
        self.columns: Mapping[str, ColumnType] = {}
        """The source's own `columns`, if they have fallen to that step with the records."""
        self.memory: Mapping[str, Any] = {}
        self.learned: dict[str, Any] = {}
        """What steps noted in earlier batches, and what they add if this one commits."""
        self.left = Counter[str]()
        """How many rows have left the flow, by the scope in which they did."""
        self.lock = threading.Lock()


@dataclass(frozen=True)
class Scope:
    """The batch as one source, step or sink sees it. Its methods may be called from several threads."""

    batch: Batch
    name: str
    on_error: OnError = "reject"
    held_by_sink: Callable[[Spool, list[str], float | None], HeldKeys | None] | None = None
    """Given the rows, their key columns and an age. Set if the step checks keys and the sink can tell."""
    private: bool = False
    """Whether its rows may hold values that are yet to be anonymised, which nothing may store or show.

    True for the source and the steps up to the last `anonymize`, and for the stages before one that has it.
    """
    key: Sequence[str] = ()
    """The columns by which the sink applies change events, if it does."""
    feeds_key: Callable[[str], bool] = lambda column: False
    """Whether a column that this step gives becomes one of them."""

    @property
    def job(self) -> Job:
        return self.batch.job

    def recall(self) -> Any:
        """What this step last asked to `remember`, in a batch that was committed."""
        return self.batch.memory.get(f"step:{self.name}")

    def remember(self, note: Any) -> None:
        self.batch.learned[f"step:{self.name}"] = note

    def check(self, rows: pa.Table, errors: Errors | None, result: pa.Table | None = None) -> pa.Table:
        """Applies `on_error` to the rows in error. Returns what goes on, of `result` if the step has changed them.

        Deletes and truncates always go on, since only their keys mean anything.
        """
        result = rows if result is None else result
        if errors is None or self.on_error == "set_null":
            return result
        mask, reason, details = errors
        if (removals := changes.removals(rows)) is not None:
            details = details and details.filter(pc.invert(removals).filter(mask))
            if (mask := where(pc.and_not(mask, removals))) is None:
                return result
        self.reject(rows.filter(mask), reason, details)
        return result.filter(pc.invert(mask))

    def known(self, rows: pa.Table, columns: Iterable[str], or_none: bool = False) -> pa.Table:
        """The rows that have all these columns' values, `or_none` of them. A change event may leave one out."""
        columns = sorted(columns)
        lacks, lacks_all = changes.lacking(rows, columns)
        if or_none and lacks_all is not None:
            lacks = where(pc.and_not(lacks, lacks_all))
        if lacks is None:
            return rows
        names = ", ".join(f"`{name}`" for name in columns if changes.unchanged(rows, name) is not None)
        reason = f"this step needs {names}, which the event leaves out as unchanged; set REPLICA IDENTITY FULL"
        strict = replace(self, on_error="reject") if self.on_error == "set_null" else self
        return strict.check(rows, Errors(lacks, reason))

    def reject(self, rows: pa.Table, reason: str, details: pa.Array | None = None) -> None:
        batch, count = self.batch, rows.num_rows
        reasons = pa.repeat(reason := secrets.hide(reason), count)
        if details is not None and not self.private:
            distinct = details.dictionary_encode()
            hidden = pa.array([secrets.hide(detail) for detail in distinct.dictionary.to_pylist()], TEXT)
            reasons = pc.binary_join_element_wise(reasons, hidden.take(distinct.indices), ": ", null_handling="skip")
        origins = batch.origins.describe(whole(rows[AT]))
        if self.on_error == "fail":
            raise Failure(f"{reasons[0]} (at {origins[0]})")
        steps = pa.repeat(self.name, count)
        values = pa.repeat("{}", count) if self.private else json.encode(visible(rows))
        rejects = pa.table({"reason": reasons, "step": steps, "origin": origins, "row": values})
        with batch.lock:
            batch.rejects.add(rejects)
            batch.left[self.name] += count
            batch.tally.add(Summary(self.name, rejected=count, reasons={f"{self.name}: {reason}": count}))

    def filter(self, rows: pa.Table, keep: pa.Array) -> pa.Table:
        kept = rows.filter(keep)
        with self.batch.lock:
            self.batch.tally.filtered += rows.num_rows - kept.num_rows
            self.batch.left[self.name] += rows.num_rows - kept.num_rows
        return kept

    def set_aside(self, rows: pa.Table, duplicates: Mask) -> pa.Table:
        """Moves the masked rows to the duplicates, and returns the others."""
        if duplicates is not None and (removals := changes.removals(rows)) is not None:
            duplicates = where(pc.and_not(duplicates, removals))
        if duplicates is None:
            return rows
        batch, aside = self.batch, (rows.select([AT]) if self.private else rows).filter(duplicates)
        ours = [pa.repeat(self.name, aside.num_rows), batch.origins.describe(whole(aside[AT]))]
        names = distinct_names([*visible(aside).column_names, "_step", "_origin"])
        with batch.lock:
            batch.duplicates.add(pa.table([*visible(aside).columns, *ours], names))
            batch.tally.duplicates += aside.num_rows
            batch.left[self.name] += aside.num_rows
        return rows.filter(pc.invert(duplicates))
