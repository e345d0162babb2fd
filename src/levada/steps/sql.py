from typing import Any

import duckdb
import pyarrow as pa
from pydantic import Field

from levada.base import sql
from levada.base.arrays import distinct_names
from levada.base.errors import Failure
from levada.base.templates import Template
from levada.base.text import as_code, folder_of
from levada.base.usersql import Select
from levada.kit.batch import Scope
from levada.kit.components import Followed, Step
from levada.kit.expression import mistake, parse_select, with_null_types
from levada.kit.fields import Parsed
from levada.kit.job import Job
from levada.kit.rows import AT, Chunks, Spool, at, numbered
from levada.types.convert import simplify
from levada.types.names import NULL


class Query(Parsed):
    """A SELECT statement, which may be a template."""

    title = "SQL"

    def __init__(self, text: str) -> None:
        super().__init__(as_code(text))
        self.folder = folder_of(text)
        self.template = Template(self.text)
        is_template = any(mark in self.text for mark in ("{{", "{%", "{#"))
        self.fixed = None if is_template else parse_select(text, self.text)

    def undefined(self, job: Job) -> str | None:
        try:
            return self.statement(job).undefined(job.sql_params)
        except Failure as failure:
            return str(failure)

    def statement(self, job: Job) -> Select:
        try:
            return self.fixed or Select(self.template.render(job.variables))
        except ValueError as error:
            raise Failure(str(error)) from None


class Sql(Step):
    """Replaces the rows by the result of a query over the table `input`, which holds all rows of the run.

    An error in the query fails the run. After this step a row's origin is its number in the result.
    """

    example = "sql: select country, sum(amount) as amount from input group by country"
    shorthand = "query"
    can_set_null = False

    query: Query = Field(description="A DuckDB `SELECT`, and a template over `params` and `run`.")

    def reshapes(self) -> bool:
        return True

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        statement = self.query.statement(scope.job)
        needed = _computed_from(statement.tree)
        spool = Spool(scope.batch.scratch, (scope.known(rows, needed) for rows in chunks))
        if not spool.sizes:
            return
        names = [name for name in spool.schema.names if name != AT]
        first = at(scope.batch.origins.add(f"{scope.name}:"), 1)
        schema, params = pa.schema(map(spool.schema.field, names)), statement.bind(scope.job.sql_params)
        if NULL in schema.types:
            schema = with_null_types(schema, lambda empty: sql.query(f"describe {statement.sql}", params, input=empty))
        rows = sql.Scan(schema, lambda: (chunk.cast(schema) for chunk in spool.read(names)))
        try:
            with sql.session(input=rows) as connection:
                connection.execute(f"set session file_search_path = {sql.literal(str(self.query.folder))}")
                for chunk in sql.stream(connection, statement.sql, params):
                    yield numbered(simplify(chunk.rename_columns(distinct_names(chunk.column_names))), first)
                    first += chunk.num_rows
        except (duckdb.Error, OSError) as error:  # an error in mid-stream arrives through Arrow
            raise mistake(error, names) from None

    def follow(self, column: str) -> Followed | None:
        """Only a key that the query plainly selects from `input` is known to be unchanged."""
        tree = self.query.fixed.tree if self.query.fixed else {}
        if tree.get("from_table", {}).get("table_name") != "input" or tree["cte_map"]["map"]:
            return None
        return Followed(column) if any(_passes(item, column.lower()) for item in tree["select_list"]) else None


def _passes(item: dict[str, Any], column: str) -> bool:
    if item["class"] == "STAR":
        changes = [item[part] for part in ("exclude_list", "replace_list", "qualified_exclude_list", "rename_list")]
        return not item["columns"] and f"'{column}'" not in str(changes).lower()
    return [name.lower() for name in item.get("column_names", ())] == [column] and item["alias"].lower() in ("", column)


def _computed_from(tree: Any) -> set[str]:
    """The names that a query reads, other than to make a column of the same name from that one alone."""
    if isinstance(tree, list):
        return {name for node in tree for name in _computed_from(node)}
    if not isinstance(tree, dict):
        return set()
    if tree.get("class") == "COLUMN_REF":
        return {name.lower() for name in tree["column_names"] if name != "input"}
    if tree.get("class") == "LAMBDA" and tree["syntax_type"] == "LAMBDA_KEYWORD":
        return _computed_from(tree["expr"]) - _computed_from(tree["lhs"])
    items = [(item["alias"] or item.get("column_names", [""])[-1], item) for item in tree.get("select_list", ())]
    items += [(entry["key"], entry["value"]) for entry in tree.get("replace_list", ())]
    reads = (own for name, item in items if (own := _computed_from(item)) != {name.lower()})
    return _computed_from([own for key, own in tree.items() if key not in ("select_list", "replace_list")]).union(
        *reads
    )
