import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, pairwise
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from levada.base.arrays import distinct_names, find, put, require, whole
from levada.base.errors import Failure
from levada.calls.unanswered import check_unanswered
from levada.connectors.keyed import Keyed, Question
from levada.connectors.keyed.asking import Asker, Promise
from levada.connectors.keyed.documents import type_for
from levada.connectors.keyed.many import ERROR, ID, Many
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step
from levada.kit.fields import Names, listed
from levada.kit.named import Named
from levada.kit.options import Mistake
from levada.kit.rows import Chunks, Errors, Spool
from levada.types.convert import convert

Asking = tuple[pa.Table, Promise]


def _paired(value: Any) -> Any:
    value = listed(value)
    plain = isinstance(value, list) and all(isinstance(name, str | int) for name in value)
    return dict(zip(value, value, strict=True)) if plain else value


Pairs = Annotated[dict[str, str], BeforeValidator(_paired, json_schema_input_type=str | list[str] | dict[str, str])]


class Lookup(Step):
    """Adds columns from the matching row of a database, a search index or a file.

    Each distinct key is asked for once, many in a round trip. No match, or a null in the key, gives nulls.
    """

    example = "lookup: {resource: crm, table: companies, match: {domain: site}, columns: [revenue]}"
    skips_removals = True

    resource: Annotated[Keyed, Named("a `postgres`, `duckdb`, `dynamodb` or `elasticsearch` resource")] = Field(
        description="Where to look."
    )
    table: str | None = Field(None, description="A table, a view or an index. A file or a Delta table needs none.")
    match: Pairs = Field(
        min_length=1, description="For each column of the resource, the row's that it must equal. Or names they share."
    )
    columns: Pairs = Field(
        {}, description="The resource's columns to add, or a new name for each. Default: all that are not matched."
    )
    prefix: str = Field("", description="Goes before the name of each added column.")
    replace: bool = Field(False, description="Whether an added column may take the place of one that the row has.")
    many: Many = Field(
        "reject", description="What several matches give: the row's error, the `first`, or a `list` in each column."
    )
    order_by: Names = Field([], description="Columns of the resource, each with an optional `desc`, for `many`.")

    def mistakes(self) -> Iterator[Mistake]:
        if self.resource.needs_table and not self.table:
            yield Mistake(f"a lookup in `{self.resource.name}` needs `table`")
        if self.order_by and self.many == "reject":
            yield Mistake("`order_by` needs `many: first` or `many: list`", "order_by")
        if distinct_names(self.columns.values()) != list(self.columns.values()):
            yield Mistake("two of `columns` have the same name", "columns")

    def chunk_rows(self) -> int:
        return self.resource.batch_size * max(100, 4 * self.resource.concurrency)

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        terms = (re.split(r"(?i)\s+(asc|desc)$", term.strip()) for term in self.order_by)
        order = [(str(name), "desc" in map(str.lower, direction)) for name, *direction in terms]
        most = {"reject": 2, "first": 1, "list": None}[self.many]
        question = Question(self.table, list(self.match), list(self.columns), order, most)
        asker = Asker(self.resource, question, self.many, scope)
        names = self.writes() or distinct_names(self.prefix + name for name in asker.finder.schema.names)
        chunks = (
            _joined(rows, promise, names, scope) for rows, promise in _ahead(self._asked(chunks, asker, names, scope))
        )
        yield from chunks if asker.finder.typed else _typed(Spool(scope.batch.scratch, chunks), names)

    def writes(self) -> list[str] | None:
        return [self.prefix + name for name in self.columns.values()] or None

    def follow(self, column: str) -> Followed | None:
        return super().follow(column) if self.columns or self.replace else Followed(column)

    def _asked(self, chunks: Chunks, asker: Asker, names: list[str], scope: Scope) -> Iterator[Asking]:
        notice = cache(scope.job.notice)  # each message once
        for rows in chunks:
            if not self.replace and (clash := next((name for name in names if find(rows.column_names, name)), None)):
                raise Failure(
                    f"the rows have a column `{clash}` already; rename the new one, as in "
                    f"`columns: {{{clash}: new_{clash}}}`, or set `prefix` or `replace: true`"
                )
            own = [require(rows.column_names, name) for name in self.match.values()]
            rows = scope.known(rows, own)
            keys = [asker.finder.key(n, whole(rows[name]), scope.batch.reading) for n, name in enumerate(own)]
            for name, values in zip(own, keys, strict=True):
                if values.null_count > rows[name].null_count:
                    notice(f"some values of `{name}` cannot be keys in `{self.resource.name}`, so they match nothing")
            yield rows, asker.ask(pa.table(keys, [f"k{n}" for n in range(len(keys))]))


def _ahead(asked: Iterator[Asking]) -> Iterator[Asking]:
    """Each chunk once the next has been asked for, so that the resource is never idle."""
    return (this for this, _ in pairwise(chain(asked, [None])) if this)


def _joined(rows: pa.Table, promise: Promise, names: list[str], scope: Scope) -> pa.Table:
    answers, places = promise()
    errors = whole(answers[ERROR])
    for reason in errors.drop_null().unique().to_pylist():
        mask = pc.equal(errors, reason).take(places).fill_null(False)
        rows, places = check_unanswered(rows, places, Errors(mask, reason), scope)
    for name, values in zip(names, answers.drop_columns([ID, ERROR]).take(places).columns, strict=True):
        rows = put(rows, name, values)
    return rows


def _typed(spool: Spool, names: list[str]) -> Chunks:
    """Gives each added column of JSON, or of lists of it, one type over the whole batch."""
    if not spool.sizes:
        return
    kinds = {}
    for name in (require(spool.schema.names, name) for name in names):
        is_list = pa.types.is_list(spool.schema.field(name).type)
        kind = type_for(partial(_values, spool, name, is_list))
        kinds[name] = pa.list_(kind) if is_list else kind
    for rows in spool.drain():
        for name, kind in kinds.items():
            rows = put(rows, name, convert(rows[name], kind).values)
        yield rows


def _values(spool: Spool, name: str, is_list: bool) -> Iterator[pa.Array]:
    return (whole(rows[0]).flatten() if is_list else whole(rows[0]) for rows in spool.read([name]))
