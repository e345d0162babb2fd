from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base.arrays import find, put, where, whole
from levada.base.errors import Failure, suggest
from levada.base.threads import in_parallel
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.fields import ColumnType, Names
from levada.kit.options import Mistake
from levada.kit.rows import AT, Chunks
from levada.steps.cdc.columns import Columns
from levada.steps.cdc.events import NO_CHANGE
from levada.steps.cdc.logical import LogicalType
from levada.steps.cdc.rows import MESSAGE, PROBLEM, TABLE, open_messages
from levada.types.names import TEXT

Operation = Literal["create", "update", "read", "delete", "truncate"]
_ONLY_FOR = {
    "flat": ("operation", "operations", "position", "time"),
    "debezium": ("flattened", "decimals", "placeholder"),
}


class Cdc(Step):
    """Turns change events into rows that know their operation, position and time.

    It adds the columns `_op`, `_position`, `_subposition` and `_time`, by which `scd1` and `scd2` sinks apply them.
    Tombstones, heartbeats and messages about transactions or schemas are counted as filtered.
    """

    example = 'cdc: {format: debezium, columns: {born: date, price: "decimal(10,2)"}}'
    shorthand = "format"
    can_set_null = False

    format: Literal["debezium", "maxwell", "canal", "flat"] = Field("debezium", description="`flat` is plain rows.")
    table: Names = Field(
        [],
        description="The table to take, such as `orders` or `shop.orders`; events of others are filtered. "
        "A list or a pattern such as `orders_*` merges tables, and adds the column `_table`.",
    )
    columns: dict[str, LogicalType] = Field(
        {},
        description="Types for the columns that should not be inferred. For numbers that count time: `date`, "
        "`timestamp_ms`, `timestamp_us`, `timestamp_ns`, `time_ms`, `time_us`, `time_ns`.",
    )
    key: Names = Field([], description="The columns of which a change makes another row. Default: the sink's key.")
    column: str | None = Field(None, description="The column that holds the event, if that is not the whole record.")
    flattened: bool = Field(False, description="Debezium: the messages are rows, though without `__op` or `__deleted`.")
    decimals: Literal["precise", "string"] = Field(
        "precise", description="Debezium: `string` if declared decimals come as digits in quotes and not as base64."
    )
    placeholder: str = Field(changes.PLACEHOLDER, min_length=1, description="Debezium: the mark of an unchanged value.")
    operation: str | None = Field(None, description="Flat: the column with the operation. Default: all are updates.")
    operations: dict[str | bool, Operation] = Field(
        {}, description="Flat: what its values mean, besides `insert`, `update`, `delete`, `truncate`, or initials."
    )
    position: Names = Field([], max_length=2, description="Flat: one or two integer columns that give the order.")
    time: str | None = Field(None, description="Flat: the column with the time of the change.")

    def mistakes(self) -> Iterator[Mistake]:
        for format, options in _ONLY_FOR.items():
            for option in self.model_fields_set.intersection(options) if format != self.format else ():
                yield Mistake(f"`{option}` is for `format: {format}`", option)
        if self.table and self.format == "flat":
            yield Mistake("plain rows name no table; choose among them with a `filter` before this step", "table")

    def reshapes(self) -> bool:
        return True

    def opener(self, scope: Scope) -> Callable[[pa.Table], pa.Table] | None:
        return None if self.format == "flat" else partial(open_messages, self, scope)

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        note, tables = scope.recall() or {}, dict[str, None]()
        columns = Columns(scope, note.get("types"), self.declared(scope))
        for rows, names in in_parallel(partial(self._changes, scope), chunks):
            columns.add(rows)
            tables |= dict.fromkeys(names)
        table = self._check_tables(list(tables), note.get("table") if scope.batch.incremental else None, scope)
        scope.remember({"types": columns.settle(), "table": table})
        yield from (changes.with_columns(rows, self.key) for rows in columns.chunks())  # truncates bring no column

    def wants(self, table: str) -> bool:
        name = f".{table.lower()}"
        return not self.table or any(fnmatchcase(name, f"*.{wanted.lower()}") for wanted in self.table)

    def declared(self, scope: Scope) -> Mapping[str, ColumnType]:
        sources = scope.batch.columns
        return {**{name: kind for name, kind in sources.items() if not find(self.columns, name)}, **self.columns}

    def is_base64(self, kind: pa.DataType) -> bool:
        if pa.types.is_decimal(kind):
            return self.format == "debezium" and self.decimals == "precise"
        return self.format in ("debezium", "maxwell")

    @property
    def not_an_event(self) -> str:
        if self.format == "flat":
            return "the operation is unknown (see `operations`), or the position is no `bigint` (see `order_by`)"
        return f"the record is broken, or is no {self.format.capitalize()} event; check `format` and `column`"

    @property
    def _merges(self) -> bool:
        return len(self.table) > 1 or any(sign in name for name in self.table for sign in "*?[")

    def _changes(self, scope: Scope, rows: pa.Table) -> tuple[pa.Table, list[str]]:
        """The rows that are changes, and the tables that were met."""
        rows = rows if PROBLEM in rows.column_names else open_messages(self, scope, rows)
        tables = rows[TABLE].cast(TEXT) if self._merges else None
        names = [name for name in whole(rows[TABLE]).unique().to_pylist() if name]
        rows = rows if tables is None else put(rows, "_table", tables)
        if self._merges and scope.key and where(pc.equal(rows[changes.OP], changes.TRUNCATE)) is not None:
            raise Failure("a truncate of one table would empty all that are merged here; load each by itself")
        if MESSAGE in rows.column_names:
            for reason in rows[PROBLEM].drop_null().unique().to_pylist():
                faulty = rows.filter(pc.equal(rows[PROBLEM], reason))
                scope.reject(pa.table({"_text": faulty[MESSAGE], AT: faulty[AT]}), reason)
            rows = rows.filter(rows[PROBLEM].is_null()).drop_columns(MESSAGE)
        rows = rows.drop_columns([TABLE, PROBLEM])
        others = where(pc.equal(rows[changes.OP], NO_CHANGE))
        return rows if others is None else scope.filter(rows, pc.invert(others)), names

    def _check_tables(self, met: list[str], earlier: str | None, scope: Scope) -> str | None:
        """The one table that is loaded, by its fullest name."""
        taken = sorted(filter(self.wants, met), key=len, reverse=True)
        if met and not taken and not self._merges and not (earlier and self.wants(earlier)):
            hint = suggest(self.table[0].rpartition(".")[2], (name.rpartition(".")[2] for name in met))
            if hint.startswith("did you mean") and "." not in self.table[0]:
                raise Failure(f"no event is of the table `{self.table[0]}`; {hint} If not, add its database")
            scope.job.notice(f"no event is of the table `{self.table[0]}`; {hint}")
        if earlier and self.wants(earlier):
            taken = sorted([*taken, earlier], key=len, reverse=True)
        if not self._merges and any(not f".{taken[0]}".endswith(f".{name}") for name in taken):
            names = ", ".join(sorted(set(taken))[:10])
            raise Failure(f"the events are of several tables ({names}); name one in `table`, or list those to merge")
        return taken[0] if taken else earlier
