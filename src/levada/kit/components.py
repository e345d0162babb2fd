"""The sorts of component. Each is one class with its options, its documentation and its behaviour.

A class's docstring is its page in the reference, and `example` is shown there and checked by the tests.
The engine owns retries and the order of commits; a component only does its own part.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from levada.base.arrays import find
from levada.base.threads import in_parallel
from levada.kit.batch import Scope
from levada.kit.fields import ColumnType
from levada.kit.job import Job
from levada.kit.options import Options
from levada.kit.rows import Chunks
from levada.kit.summary import Summary
from levada.kit.target import Json, Target


class Component(Options):
    example: ClassVar[str]
    version: ClassVar[int] = 1
    shorthand: ClassVar[str | None] = None
    """The option that may stand alone, as in `sql: select ...`. A component's only option always does."""

    @classmethod
    def from_value(cls, value: Any) -> Any:
        if cls.shorthand and (len(cls.model_fields) == 1 or not isinstance(value, dict)):
            value = {cls.shorthand: value}
        return cls.parse({} if value is None else value)


class Resource(Component):
    """An outside system, declared once under `resources` and named by those that use it."""

    _name: str = ""
    _kind: str = ""

    def declared_as(self, name: str, kind: str) -> None:
        self._name, self._kind = str(name), kind.partition("@")[0]

    @property
    def name(self) -> str:
        return self._name

    @property
    def kind(self) -> str:
        return self._kind


class Delivery(NamedTuple):
    """What a source makes of a plan. The two mappings may be filled in until the last chunk is taken."""

    chunks: Chunks
    receipt: Json
    """What `acknowledge` will need."""
    memory: Json
    """Entries to add to the source's memory, or to replace in it, if the batch commits."""


class Source(Component):
    """Its memory is a mapping that the engine commits with the rows and hands back on the next run."""

    def suit(self, sink: "Sink") -> str | None:
        """Takes defaults from the sink. Returns a message if the two together would erase or double rows."""
        return None

    @property
    def incremental(self) -> bool:
        """Whether a run takes only what earlier runs have not."""
        return True

    @abstractmethod
    def place(self, job: Job) -> str:
        """What this run reads, in words. Runs with another date or other parameters may read elsewhere."""

    @abstractmethod
    def plan(self, job: Job, memory: Json, patient: bool) -> Json | None:
        """What the next batch covers, or None if there is nothing. Only a `patient` call may wait for data."""

    @abstractmethod
    def read(self, plan: Json, memory: Json, scope: Scope) -> Delivery:
        """May be called again with the same plan, after a crash or a failure."""

    def acknowledge(self, receipt: Json, job: Job) -> None:
        """Called after the commit, at least once."""

    def release(self, plan: Json, job: Job) -> None:
        """Called when the batch has failed."""

    def overlap(self, memory: Json, other: Json) -> str | None:
        """Names something that both of these memories have loaded."""
        return None


class Step(Component):
    """Implement `apply` if each row is handled by itself, and `run` if not."""

    can_set_null: ClassVar[bool] = True
    anonymizes: ClassVar[bool] = False
    """Whether the steps up to this one see personal data that nothing may store or show."""
    skips_removals: ClassVar[bool] = False
    """Whether the deletes and truncates of a change log go round it."""

    def reshapes(self) -> bool:
        """Whether it may add, merge or reorder rows. A step that does not yields one chunk for each that it takes."""
        return False

    def opener(self, scope: Scope) -> Callable[[pa.Table], pa.Table] | None:
        """What a source should do with whole JSON records, in the column `DOCUMENT`, if this is the first step."""
        return None

    def chunk_rows(self) -> int | None:
        """The most rows that it wants in a chunk, if it makes them much larger."""
        return None

    def cut(self, chunks: Chunks, scope: Scope) -> Chunks:
        """Its input, in chunks of the size that it wants."""
        if (most := self.chunk_rows()) is None:
            return chunks
        return (rows.slice(start, most) for rows in chunks for start in range(0, max(rows.num_rows, 1), most))

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        return in_parallel(lambda rows: self.apply(rows, scope), chunks)

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        raise NotImplementedError

    def writes(self) -> Sequence[str] | None:
        """The columns that it may change or remove. None means that it cannot tell."""
        return None

    def follow(self, column: str) -> "Followed | None":
        """What becomes of a key column here, or None if that depends on more than the column."""
        written = self.writes()
        return None if written is None or find(written, column) else Followed(column)

    def asks_for(self) -> Mapping[str, ColumnType]:
        """The types that it gives to columns, so that a source need not infer others first."""
        return {}

    def keys_checked_in_sink(self) -> Sequence[str]:
        """The columns that it compares with what an appending sink holds."""
        return ()


class Followed(NamedTuple):
    name: str
    change: Callable[[pa.Array, Scope], pa.Array] | None = None


class Sink(Component):
    holds_keys: ClassVar[bool] = False
    """Whether its target can tell `dedupe` which keys it has."""

    @abstractmethod
    def effect(self) -> str | None:
        """`append`, `overwrite`, `replace_partitions` or `print`; None if that is to follow from the source."""

    def suit(self, source: Source) -> None:
        """Takes defaults from the source."""

    def merge_key(self) -> Sequence[str]:
        """The columns by which it applies change events, if it does."""
        return ()

    @abstractmethod
    def open(self, job: Job) -> Target:
        """Touches nothing yet."""


class Alert(Component):
    on: Sequence[str]

    @abstractmethod
    def send(self, summary: Summary, owner: Mapping[str, str]) -> None: ...
