"""SQL over one row at a time. A row on which it fails is that row's error, and the others go on."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import find, put, require, where, whole
from levada.base.errors import Failure
from levada.base.text import as_code, position
from levada.base.usersql import Select
from levada.kit.batch import Scope
from levada.kit.fields import Parsed
from levada.kit.job import Job
from levada.kit.rows import AT, Errors, visible
from levada.types.convert import simplify
from levada.types.names import JSON, NULL, TEXT, TIMESTAMP

_ROW_ERRORS = (duckdb.DataError, duckdb.InvalidInputException)
_CAST_FIRST = " (a column here is text; `cast` it first, which rejects the rows that do not fit)"
_EXPLAINED = 50  # a message costs a query, so only this many different failures in a chunk get their own


def parse_select(text: str, statement: str) -> Select:
    """Parses a statement made from the option `text`, and says so if YAML has cut the option short."""
    try:
        return Select(statement)
    except ValueError as error:
        at = position(text)
        if at and getattr(text, "plain", False) and (cut := re.match(r"\s*([,#])", at.rest)):
            raise ValueError(f"YAML has cut this SQL at the `{cut[1]}`; put all of it in quotes") from None
        raise error from None


def mistake(error: Exception, columns: list[str]) -> Failure:
    """An error that is no row's fault."""
    if unknown := re.search(r'Referenced column "(.*?)" (?:was )?not found', str(error)):
        try:
            require(columns, unknown[1])
        except Failure as failure:
            return failure
    message = sql.explain(error)
    is_text = re.search(r"(Cannot compare|Cannot mix|No function matches).*VARCHAR", message)
    return Failure(message.partition(" Candidate functions")[0] + (_CAST_FIRST if is_text else ""))


def with_null_types(schema: pa.Schema, bind: Callable[[pa.Table], object]) -> pa.Schema:
    """A column without values has no type yet, and a function such as year() needs one. Finds types that bind."""
    for kind in (NULL, TEXT, TIMESTAMP, pa.float64(), JSON):
        typed = pa.schema(field.with_type(kind) if field.type == NULL else field for field in schema)
        with suppress(duckdb.Error):
            bind(typed.empty_table())
            return typed
    return schema


class Expression(Parsed):
    title = "SQL"

    def __init__(self, text: str) -> None:
        super().__init__(as_code(text))
        if re.fullmatch(r"\d{4}-\d\d-\d\d", self.text):
            raise ValueError(f"SQL reads this as a subtraction; write \"date '{self.text}'\"")
        parsed = parse_select(text, f"select (\n{self.text}\n)")
        if any(node.get("class") == "WINDOW" for node in parsed.nodes):
            raise ValueError("this sees one row at a time; use a `sql` step for a window function")
        self._parsed = parsed
        # DuckDB turns a subquery into a join, which may give the rows in another order.
        self._joins = any(node.get("class") == "SUBQUERY" for node in parsed.nodes)
        self.sql = parsed.sql[len("select ") :]
        self.names = {
            name for node in parsed.nodes if node.get("class") == "COLUMN_REF" for name in node["column_names"]
        }
        parts = [node for node in parsed.nodes if node.get("class") in ("STAR", "COLUMN_REF")]
        self._takes_row = not self._joins and any(node.get("column_names", ["input"]) == ["input"] for node in parts)

    def undefined(self, job: Job) -> str | None:
        return self._parsed.undefined(job.sql_params)

    def evaluate(self, rows: pa.Table, job: Job) -> tuple[pa.Array, Errors | None]:
        """The values, which are null where there are errors."""
        inputs = rows.select([n for n in rows.column_names if n == AT or self._takes_row or find(self.names, n)])
        # DuckDB ignores the case only of ASCII letters.
        inputs = inputs.rename_columns([n if n.isascii() else find(self.names, n) or n for n in inputs.column_names])
        params = self._parsed.bind(job.sql_params)
        try:
            if NULL in inputs.schema.types:
                inputs = inputs.cast(
                    with_null_types(inputs.schema, lambda empty: self._values(self.sql, empty, params))
                )
            try:
                return self._values(self.sql, inputs, params), None
            except _ROW_ERRORS:
                self._values(self.sql, inputs.slice(0, 0), params)
                return self._row_by_row(inputs, params)
        except duckdb.Error as error:
            raise mistake(error, rows.column_names) from None

    def judge(self, rows: pa.Table, scope: Scope) -> tuple[pa.Table, pa.Array]:
        """The rows that go on after `on_error`, and for which of them the condition is true. Null counts as false."""
        values, errors = self.evaluate(rows, scope.job)
        if values.type not in (pa.bool_(), pa.null()):
            raise Failure(f"`{self.text}` must be a condition, which is true or false for each row")
        judged = scope.check(rows, errors, rows.add_column(0, "", values.cast(pa.bool_()).fill_null(False)))
        return judged.remove_column(0), whole(judged[0])

    def _values(self, expression: str, rows: pa.Table, params: Mapping[str, Any]) -> pa.Array:
        order = f"order by {AT}" if self._joins else ""
        if order:
            rows = put(rows, AT, pa.arange(0, rows.num_rows))
        try:
            # The second column makes an aggregate an error.
            second, shown = ("random()", visible(rows)) if self._takes_row else (AT, rows)
            result = sql.query(f"select {expression}, {second} from input {order}", params, input=shown)
        except duckdb.BinderException as error:
            if "GROUP BY" not in str(error):
                raise
            result = None
        if result is None or result.shape != (rows.num_rows, 2):
            raise Failure(f"`{self.text}` must give one value for each row; use a `sql` step to work across rows")
        return simplify(result.select([0]))[0].combine_chunks()

    def _row_by_row(self, rows: pa.Table, params: Mapping[str, Any]) -> tuple[pa.Array, Errors | None]:
        try:
            # The struct tells a failure from a value that is simply null.
            outcomes = self._values(f"try({{'value': {self.sql}}})", rows, params)
            values, failed = outcomes.flatten()[0], outcomes.is_null()
        except duckdb.BinderException:  # TRY refuses random() and subqueries
            values, failed = self._by_halves(rows, params)
        if (mask := where(failed)) is None:
            return values, None
        return values, Errors(mask, f"cannot compute `{self.text}`", self._messages(rows.filter(mask), params))

    def _by_halves(self, rows: pa.Table, params: Mapping[str, Any]) -> tuple[pa.Array, pa.Array]:
        try:
            return self._values(self.sql, rows, params), pa.repeat(False, rows.num_rows)
        except _ROW_ERRORS:
            if rows.num_rows == 1:
                return pa.nulls(1, self._values(self.sql, rows.slice(0, 0), params).type), pa.array([True])
        middle = rows.num_rows // 2
        values, failed = zip(
            self._by_halves(rows[:middle], params), self._by_halves(rows[middle:], params), strict=True
        )
        return pa.concat_arrays(values), pa.concat_arrays(failed)

    def _messages(self, rows: pa.Table, params: Mapping[str, Any]) -> pa.Array:
        inputs = ", ".join(sql.name(name) for name in rows.column_names if name != AT) or "1"
        cases = (
            sql.query(f"select row({inputs})::varchar from input", input=rows)[0].combine_chunks().dictionary_encode()
        )
        messages: list[str | None] = [None] * len(cases.dictionary)
        for case in range(min(len(messages), _EXPLAINED)):
            try:
                self._values(self.sql, rows.slice(pc.index(cases.indices, case).as_py(), 1), params)
            except _ROW_ERRORS as error:
                messages[case] = sql.explain(error)
        return pa.array(messages, pa.string()).take(cases.indices)
