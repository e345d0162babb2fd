"""One attempt at one batch. Every row that leaves the flow does so through a `Scope`, which counts it."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base import secrets
from levada.base.arrays import Mask, distinct_names, whole
from levada.base.errors import Failure
from levada.base.scratch import Scratch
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

    True for the source and the steps up to the last `anonymize`.
    """

    @property
    def job(self) -> Job:
        return self.batch.job

    def check(self, rows: pa.Table, errors: Errors | None, result: pa.Table | None = None) -> pa.Table:
        """Applies `on_error` to the rows in error. Returns what goes on, of `result` if the step has changed them."""
        result = rows if result is None else result
        if errors is None or self.on_error == "set_null":
            return result
        self.reject(rows.filter(errors.mask), errors.reason, errors.details)
        return result.filter(pc.invert(errors.mask))

    def reject(self, rows: pa.Table, reason: str, details: pa.Array | None = None) -> None:
        batch, count = self.batch, rows.num_rows
        reasons = pa.repeat(reason := secrets.hide(reason), count)
        if details is not None:
            distinct = details.dictionary_encode()
            hidden = pa.array([secrets.hide(detail) for detail in distinct.dictionary.to_pylist()], TEXT)
            reasons = pc.binary_join_element_wise(reasons, hidden.take(distinct.indices), ": ", null_handling="skip")
        origins = batch.origins.describe(whole(rows[AT]))
        if self.on_error == "fail":
            raise Failure(f"{reasons[0]} (at {origins[0]})")
        steps = pa.repeat(self.name, count)
        rejects = pa.table({"reason": reasons, "step": steps, "origin": origins, "row": json.encode(visible(rows))})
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
        if duplicates is None:
            return rows
        batch, aside = self.batch, rows.filter(duplicates)
        ours = [pa.repeat(self.name, aside.num_rows), batch.origins.describe(whole(aside[AT]))]
        names = distinct_names([*visible(aside).column_names, "_step", "_origin"])
        with batch.lock:
            batch.duplicates.add(pa.table([*visible(aside).columns, *ours], names))
            batch.tally.duplicates += aside.num_rows
            batch.left[self.name] += aside.num_rows
        return rows.filter(pc.invert(duplicates))
