"""Joins a table to the keys."""

import duckdb
import pyarrow as pa

from levada.base import sql
from levada.base.arrays import find, whole
from levada.base.errors import Failure, suggest
from levada.connectors.duckdb.connection import explained
from levada.connectors.keyed import Finder, Found, Question, as_key
from levada.types.convert import simplify
from levada.types.reading import Reading

_AS_TEXT = ("hugeint", "uhugeint", "bignum", "bit", "time with time zone", "union")  # no plain type holds all values
_TABLES = """
    select table_catalog, table_schema, table_name, table_type = 'BASE TABLE' from information_schema.tables
    where table_catalog = current_database()"""


class DuckFinder(Finder):
    def __init__(
        self, database: duckdb.DuckDBPyConnection, table: str, numbered: bool, question: Question, origin: str
    ) -> None:
        """`table` is quoted. It is `numbered` if it has row ids, which a view has not."""
        self._database, self.origin = database, origin
        with explained(), database.cursor() as connection:
            relation = connection.sql(f"from {table}")
            types = dict(zip(relation.columns, relation.types, strict=True))
        question = question.resolve(list(types))
        names = question.columns or ()
        column = {name: f"t.{sql.name(name)}" for name in types}
        value = {name: column[name] + ("::varchar" if types[name].id in _AS_TEXT else "") for name in types}

        def plain_types(names: list[str]) -> list[pa.DataType]:
            return list(
                self._query(f"select {', '.join(map(value.__getitem__, names))} from {table} t limit 0").schema.types
            )

        self._key_types = plain_types(list(question.match))
        self.schema = pa.schema(zip(names, plain_types(list(names)) if names else (), strict=True))
        keys = {name: f"keys.k{n}" for n, name in enumerate(question.match)}
        keys |= {name: f"try_cast({key} as uuid)" for name, key in keys.items() if types[name].id == "uuid"}
        equal = " and ".join(f"{value[name]} = {key}" for name, key in keys.items())
        moments = [name for name in names if types[name].id.startswith(("date", "timestamp"))]
        misfit = "".join(f"if(isinf({column[name]}), {sql.literal(name)}, null), " for name in moments)
        order = [f"{column[name]} {'desc' if falls else 'asc'} nulls last" for name, falls in question.order]
        order += ["t.rowid"] * numbered + [column[name] for name in names] * (
            not numbered or bool(find(types, "rowid"))
        )
        rank = f"row_number() over (partition by keys.place order by {', '.join(order) or 1})"
        self._statement = f"""
            select keys.place, {"".join(f"{value[name]}, " for name in names)} coalesce({misfit} null::varchar)
            from keys join {table} t on {equal}
            {f"qualify {rank} <= {question.most}" if question.most else f"order by {rank}"}"""

    def key(self, position: int, values: pa.Array, reading: Reading) -> pa.Array:
        return as_key(values, self._key_types[position], reading)

    def find(self, keys: pa.Table) -> Found:
        names = [*(f"k{n}" for n in range(keys.num_columns)), "place"]
        rows = self._query(self._statement, pa.table([*keys.columns, pa.arange(0, keys.num_rows)], names))
        places, *columns, misfits = map(whole, rows.columns)
        return Found(self.table(places, columns, misfits))

    def _query(self, statement: str, keys: pa.Table | None = None) -> pa.Table:
        with explained(), self._database.cursor() as connection:
            if keys is not None:
                connection.register("keys", keys)
            return pa.concat_tables(map(simplify, sql.stream(connection, statement)))


def find_table(database: duckdb.DuckDBPyConnection, wanted: str | None) -> tuple[str, bool]:
    """The quoted name of `table` or `schema.table`, and whether it is a table and not a view."""
    with explained(), database.cursor() as connection:
        listed = connection.execute(_TABLES).fetchall()
    tables: dict[str, tuple[str, bool]] = {}
    for catalog, schema, name, is_table in listed:
        spellings = [name, f"main.{name}"] if schema == "main" else [f"{schema}.{name}"]
        tables |= dict.fromkeys(spellings, (".".join(map(sql.name, (catalog, schema, name))), is_table))
    if (found := find(tables, wanted or "")) is None:
        problem = f"there is no table `{wanted}`" if wanted else "a database needs `table`"
        raise Failure(f"{problem}; {suggest(wanted or '', (name for name in tables if not name.startswith('main.')))}")
    return tables[found]
