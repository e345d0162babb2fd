"""Joins a table to arrays of keys, so that the server's own equality pairs them."""

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import DataError
from psycopg.rows import scalar_row
from pyarrow import types as is_

from levada.base import sql
from levada.base.arrays import blank, matches, where
from levada.base.errors import Failure, suggest
from levada.connectors.keyed import Finder, Found, Question, as_key, as_number_key
from levada.connectors.postgres.connection import Connection, Pool
from levada.connectors.postgres.values import Kind, array_literal, record, split_records
from levada.types.names import JSON, TEXT
from levada.types.reading import Reading

_TABLES = """
    select c.oid, format('%I.%I', nspname, relname), nspname || '.' || relname, relname, pg_table_is_visible(c.oid)
    from pg_class c join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm', 'f')"""
_UNIQUE_KEYS = """
    select array(select attname::text from unnest(indkey[:indnkeyatts - 1]) with ordinality k(attnum, n)
                 join pg_attribute using (attnum) where attrelid = indrelid order by n)
    from pg_index where indrelid = $1 and indisunique and indisvalid and indpred is null and indexprs is null
    order by indisprimary desc, indexrelid"""
_SORTABLE_TEXT = ("text", "varchar", "bpchar", "numeric", "uuid", "time", "interval")
_UUID = r"(?i)\{?(?:[0-9a-f]{4}-?){7}[0-9a-f]{4}\}?"


class PostgresFinder(Finder):
    def __init__(self, pool: Pool, question: Question) -> None:
        self._pool = pool
        with pool.connection() as connection:
            oid, table = _table(connection, question.table or "")
            info = connection.info
            self.origin = repr((info.host, info.port, info.dbname, info.user, table))
            described = {c.name: c for c in connection.execute(f"select * from {table} limit 0").description or ()}
            question = question.resolve(list(described))
            unique_keys = [names for (names,) in connection.execute(_UNIQUE_KEYS, [oid])]
            # With no length or precision: a cast to varchar(3) would cut a key until it matched.
            oids = [described[name].type_code for name in question.match]
            casts = [connection.execute("select format_type($1, -1)", [oid]).fetchall()[0][0] for oid in oids]
        kinds = {name: Kind.of(column) for name, column in described.items()}
        self._keys, self._kinds = [kinds[n] for n in question.match], [kinds[n] for n in question.columns or ()]
        for name, kind in zip(question.match, self._keys, strict=True):
            if kind.arrow == JSON or is_.is_list(kind.arrow):
                raise Failure(f"`{name}` holds JSON or arrays, which cannot be matched; use a view that unpacks it")
        self.schema = pa.schema([(name, kinds[name].arrow) for name in question.columns or ()])
        self._arrays = ", ".join(f"${n}::{cast}[]" for n, cast in enumerate(casts, 1))
        self._statement = self._join(table, question, kinds, unique_keys)

    def _join(self, table: str, question: Question, kinds: dict[str, Kind], unique_keys: list[list[str]]) -> str:
        column = {name: f"t.{sql.name(name)}" for name in kinds}
        keys = {f"k{n}": column[name] for n, name in enumerate(question.match)}
        fields = record(["k.place - 1", *(kinds[name].selected(column[name]) for name in self.schema.names)])
        join = f"""from unnest({self._arrays}) with ordinality k({", ".join(keys)}, place)
            join {table} t on {" and ".join(f"{theirs} = k.{ours}" for ours, theirs in keys.items())}"""
        if any(set(key) <= set(question.match) for key in unique_keys):
            return f"select {fields} {join}"
        # The ties are broken too, or the plan, and so the size of the batch, would decide what is first.
        order = [f"{column[name]} {'desc' if falls else 'asc'} nulls last" for name, falls in question.order]
        order += [column[name] for key in unique_keys[:1] for name in key]
        order += [column[name] + ("" if _sortable(kinds[name]) else "::text") for name in self.schema.names]
        ranked = (
            f"select {fields} r, row_number() over (partition by k.place order by {', '.join(order) or 1}) n {join}"
        )
        return f"select r from ({ranked}) ranked " + (f"where n <= {question.most}" if question.most else "order by n")

    def key(self, position: int, values: pa.Array, reading: Reading) -> pa.Array:
        kind = self._keys[position]
        if kind.name == "numeric" and kind.arrow == TEXT:
            return as_number_key(values, reading)
        keys = as_key(values, kind.arrow, reading)
        if kind.name == "uuid":
            return pc.if_else(matches(keys, _UUID), keys, None)
        return blank(keys, where(pc.match_substring(keys, "\0"))) if kind.arrow == TEXT else keys

    def find(self, keys: pa.Table) -> Found:
        places = pa.arange(0, keys.num_rows)
        with self._pool.connection() as connection:
            try:
                records = self._records(connection, keys)
            except DataError:
                places = pa.array(self._valid(connection, keys, 0), pa.int64())
                records = self._records(connection, keys.take(places)) if len(places) else []
        numbers, *texts = split_records(records, 1 + len(self._kinds))
        columns, misfits = [], pa.nulls(len(numbers), TEXT)
        for name, kind, text in zip(self.schema.names, self._kinds, texts, strict=True):
            values, lost = kind.parse(text)
            columns.append(values)
            misfits = misfits if lost is None else pc.if_else(lost, name, misfits)
        return Found(self.table(places.take(numbers.cast(pa.int64())), columns, misfits))

    def _records(self, connection: Connection, keys: pa.Table) -> list[str]:
        return connection.cursor(row_factory=scalar_row).execute(self._statement, _bound(keys)).fetchall()

    def _valid(self, connection: Connection, keys: pa.Table, start: int) -> list[int]:
        """The keys that the server can read, found by halving. Only it knows what an enum or `inet` accepts."""
        try:
            connection.execute(f"select num_nulls({self._arrays})", _bound(keys))
        except DataError:
            if not (half := keys.num_rows // 2):
                return []
            return self._valid(connection, keys[:half], start) + self._valid(connection, keys[half:], start + half)
        return list(range(start, start + keys.num_rows))


def _bound(keys: pa.Table) -> list[str]:
    return [array_literal(values.combine_chunks()) for values in keys.columns]


def _sortable(kind: Kind) -> bool:
    return kind.name in _SORTABLE_TEXT if kind.arrow == TEXT else kind.arrow != JSON and not is_.is_list(kind.arrow)


def _table(connection: Connection, wanted: str) -> tuple[int, str]:
    """The id and the quoted name of `table` or `schema.table`. An exact spelling wins over one in another case."""
    named = f"{_TABLES} and lower($1) in (lower(relname), lower(nspname || '.' || relname)) order by 2"
    tables: dict[str, tuple[int, str]] = {}
    for oid, quoted, full, short, visible in connection.execute(named, [wanted]):
        tables |= dict.fromkeys([full, short] if visible else [full], (oid, quoted))
    if found := tables.get(wanted) or next((t for name, t in tables.items() if name.lower() == wanted.lower()), None):
        return found
    others = connection.execute(f"{_TABLES} and nspname not in ('pg_catalog', 'information_schema') order by 3")
    names = [short if visible else full for *_, full, short, visible in others]
    raise Failure(f"there is no table `{wanted}`; {suggest(wanted, names)}")
