"""The people that a condition names, and where else they are mentioned."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from hashlib import sha256
from itertools import islice, product
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from levada.base import sql
from levada.base.arrays import Mask, either, find, require, where, whole
from levada.base.errors import Failure, Invalid
from levada.base.usersql import Select
from levada.tables.forgotten import leaves
from levada.tables.side import fields_of
from levada.types import json
from levada.types.canonical import spelled
from levada.types.convert import convert
from levada.types.names import TEXT

_MOST_NAMED = 100_000
_LABELS = {"_step", "_origin", "_pipeline", "_batch", "_place"}


class Condition:
    def __init__(self, text: str, params: Mapping[str, Any]) -> None:
        try:
            self._select = Select(f"select (\n{text}\n) from input")
        except ValueError as error:
            raise Invalid(f"--where: {error}") from None
        nodes, self._params = self._select.nodes, self._select.bind(params)
        self._paths = [node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF"]
        if not self._paths or any(node.get("class") in ("WINDOW", "SUBQUERY") for node in nodes):
            raise Invalid('--where must be a condition on the columns of one row, such as "id = 42"')
        literals = (node["literal"].get("text") for node in nodes if node.get("class") == "CONSTANT")
        texts = dict.fromkeys(filter(None, [*literals, *map(str, self._params.values())]))
        is_hashed = any(node.get("function_name") == "sha256" for node in nodes)
        self._constants = [*texts, *(sha256(text.encode()).hexdigest() for text in texts if is_hashed)]

    def fits(self, schema: pa.Schema) -> bool:
        return all(find(schema.names, path[0]) for path in self._paths)

    def columns(self, schema: pa.Schema) -> list[str]:
        return list(dict.fromkeys(require(schema.names, path[0]) for path in self._paths))

    def holds(self, rows: pa.Table) -> Mask:
        try:
            result = sql.query(self._select.sql, self._params, input=rows.select(self.columns(rows.schema)))
        except duckdb.Error as error:
            raise Failure(f"--where: {sql.explain(error)}") from None
        if result.schema.types != [pa.bool_()] or result.num_rows != rows.num_rows:
            raise Invalid("--where must be true or false for each row")
        return where(result[0])

    def values(self, rows: pa.Table) -> pa.Table:
        """What the condition reads of each row, with nested fields by dotted name."""
        flat, paths = leaves(rows.select(self.columns(rows.schema))), [".".join(p).lower() + "." for p in self._paths]
        names = {name: f"{name.lower()}." for name in flat.column_names}
        return flat.select(
            [n for n, own in names.items() if any(own.startswith(p) or p.startswith(own) for p in paths)]
        )

    def named(self, schema: pa.Schema) -> pa.Table:
        """Rows made of the condition's own constants that meet it: people who may not have arrived yet."""
        names = self.columns(schema)
        mixes = list(islice(product(self._constants, repeat=len(names)), _MOST_NAMED))
        texts = (pa.array([mix[n] for mix in mixes], TEXT) for n in range(len(names)))
        typed = [convert(own, schema.field(name).type).values for name, own in zip(names, texts, strict=True)]
        return kept(rows := pa.table(typed, names).drop_null(), self.holds(rows))


def among_side_rows(
    rows: pa.Table, people: Sequence[pa.Table], condition: Condition, tables: Iterable[pa.Schema]
) -> Mask:
    """The rejects, or the duplicates, that mention one of the people, or would meet the condition in such a table."""
    if "_origin" in rows.column_names:
        texts, masks = json.encode(rows.drop_columns(list(_LABELS.intersection(rows.column_names)))), []
    else:
        texts, masks = whole(rows["row"]), [quoting(whole(rows["reason"]), people)]
    for schema in tables:
        shown, is_whole = _shown(texts, pa.schema(map(schema.field, condition.columns(schema))))
        masks.append(_among(is_whole, condition.holds(shown.filter(is_whole))))
    for group in people:
        shown, is_whole = _shown(texts, group.schema)
        masks.append(where(pc.is_in(_spelling(shown), _spelling(group.drop_null()))))
        # Searching compares every text with every person, so it is kept for the rows that lack the columns.
        masks.append(_among(lacks := pc.invert(is_whole), mentioning(texts.filter(lacks), [group])))
    return either(*masks)


def _shown(texts: pa.Array, columns: pa.Schema) -> tuple[pa.Table, pa.Array]:
    """These columns of rows in JSON, and which rows have a value for each."""
    fields = fields_of(texts, columns.names)
    shown = pa.table([convert(fields[field.name], field.type).values for field in columns], columns.names)
    return shown, reduce(pc.and_, (whole(own).is_valid() for own in shown.columns))


def _among(some: pa.Array, of_those: Mask) -> Mask:
    return None if of_those is None else pc.replace_with_mask(some, some, of_those)


def _spelling(people: pa.Table) -> pa.Array:
    return json.encode(_as_text(people))


def _as_text(people: pa.Table) -> pa.Table:
    return pa.table(list(map(spelled, people.columns)), people.column_names)


def quoting(messages: pa.Array, people: Iterable[pa.Table]) -> Mask:
    """The messages that hold a value long enough to be someone's own."""
    singles, kinds = (spelled(own) for group in people for own in group.columns), messages.unique()
    mask = mentioning(kinds, (pa.table({"": own.filter(pc.greater(pc.utf8_length(own), 5))}) for own in singles))
    return None if mask is None else pc.is_in(messages, kinds.filter(mask))


def kept(rows: pa.Table, mask: Mask) -> pa.Table:
    return rows.schema.empty_table() if mask is None else rows.filter(mask)


def distinct(parts: Iterable[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(parts, promote_options="permissive")
    return rows.take(pc.index_in((texts := _spelling(rows)).unique(), texts))


def mentioning(texts: pa.Array, people: Iterable[pa.Table]) -> Mask:
    """The JSON texts that show all of one person's values: each under its name, or anywhere if the name is absent.

    That finds them in a nested change event too, and in a line that could not be split into columns.
    """
    rows, found = pa.table({"n": pa.arange(0, len(texts)), "doc": texts}), [pa.array([], pa.int64())]
    for group in people:
        tests = []
        for number, name in enumerate(group.column_names):
            label = f"""'(?i:"' || regexp_escape({sql.literal(name.rpartition(".")[2])}) || ')\\\\*"\\s*:\\s*'"""
            value = f"(to_json(v{number})::varchar)[2:-2]"
            start = f"""if(regexp_matches(doc, {label}), {label} || '\\\\*"?', '(^|\\\\[nt]|[^\\w.@-])')"""
            exact = f"regexp_matches(doc, {start} || regexp_escape({value}) || '(\\.0+)?($|[^\\w.@-])')"
            tests.append(f"case when contains(doc, {value}) then {exact} end")
        named = _as_text(group).rename_columns([f"v{number}" for number in range(group.num_columns)]).drop_null()
        statement = f"select distinct n from texts, people where v0 <> '' and {' and '.join(tests)}"
        found.append(whole(sql.query(statement, texts=rows, people=named)[0]))
    return where(pc.is_in(rows["n"], pa.concat_arrays(found)))
