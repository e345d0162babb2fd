"""A search narrows the index to candidates, and their own values pair them with the keys.

So a match is always exact, even on a field whose analyser would find `Acme Labs` for `acme`.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.errors import Failure
from levada.connectors.elasticsearch.connection import Client
from levada.connectors.keyed import Found, Question, as_key
from levada.connectors.keyed.documents import Document, DocumentFinder, pick
from levada.types.convert import to_text
from levada.types.names import TEXT, TIMESTAMPTZ
from levada.types.reading import PLAINLY, Reading

_ANALYSED = ("text", "match_only_text")
_TYPES = {
    **dict.fromkeys(("keyword", "wildcard", "constant_keyword", *_ANALYSED), TEXT),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "unsigned_long": pa.uint64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "scaled_float": pa.float64(),
    "date": TIMESTAMPTZ,
    "date_nanos": pa.timestamp("ns", "UTC"),
}
_INSTANT = "strict_date_optional_time_nanos"
_CLAUSES = 1024 // 3  # in one query; a comparison of numbers counts up to three times
_TERMS = 65_536
_LONGEST_TERM = 8191  # characters that surely fit Lucene's 32,766 bytes


class Field(NamedTuple):
    path: str
    kind: pa.DataType
    exact: str | None
    """The field, or its subfield, that holds whole values of up to `longest` characters."""
    longest: int
    analysed: bool

    def is_term(self, key: str) -> bool:
        # The limit counts UTF-16 units.
        return bool(self.exact) and not self.is_moment and len(key.encode("utf-16-le")) <= 2 * self.longest

    @property
    def is_moment(self) -> bool:
        return bool(pa.types.is_timestamp(self.kind))

    def query(self, key: str) -> dict[str, Any]:
        if self.is_term(key):
            return {"term": {self.exact: key}}
        if self.is_moment:
            return {"range": {self.path: {"gte": key, "lte": key, "format": _INSTANT}}}
        if self.analysed:
            return {"match_phrase": {self.path: {"query": key, "zero_terms_query": "all"}}}
        return {"bool": {"must_not": {"exists": {"field": self.path}}}}  # too long to have been indexed

    def keys(self, documents: list[Document], hits: list[dict[str, Any]]) -> list[list[str]]:
        """The keys that each hit answers to. A field may hold several values, and `"7"` in a field of numbers."""
        if self.is_moment:  # the source may spell it in any way
            held = [hit.get("fields", {}).get(self.path, []) for hit in hits]
        else:
            held = [list(_texts(pick(document, self.path))) for document in documents]
        lists = pa.array(held, pa.list_(TEXT))
        keys = _spelled(as_key(lists.values, self.kind, PLAINLY))
        return pa.ListArray.from_arrays(lists.offsets, keys).to_pylist()  # type: ignore[no-any-return]


class SearchFinder(DocumentFinder):
    def __init__(self, client: Client, question: Question) -> None:
        self._client, self._index, self.origin = client, question.table or "", client.origin
        mappings = client.mappings(self._index)
        if not mappings:
            raise Failure(f"no index matches `{self._index}`")
        if not all(mapping.get("_source", {}).get("enabled", True) for mapping in mappings):
            raise Failure(f"`{self._index}` does not keep the `_source` of its documents, so it has no values to give")
        indices = [{"_id": {"type": "keyword"}, **dict(_fields(mapping))} for mapping in mappings]
        names = list(dict.fromkeys(name for fields in indices for name in fields))
        parents = {
            f"{n}.{sub}": n for fields in indices for n, spec in fields.items() for sub in spec.get("fields", ())
        }
        question = question._replace(match=[parents.get(name, name) for name in question.match])
        if any(str(mapping.get("dynamic")).lower() == "false" for mapping in mappings):  # it keeps unlisted fields
            names += question.columns or ()
        resolved = question.resolve(names)
        columns = [name for name in resolved.columns or () if question.columns or "." not in name]
        super().__init__(resolved._replace(columns=columns))
        self._fields = [_field(name, indices) for name in resolved.match]
        self._most_clauses = _CLAUSES // len(self._fields)
        self.most_keys = _TERMS if len(self._fields) == 1 and self._fields[0].is_term("") else self._most_clauses

    def key(self, position: int, values: pa.Array, reading: Reading) -> pa.Array:
        keys = as_key(values, self._fields[position].kind, reading)
        if self._fields[position].path == "_id":  # the cluster refuses to look for an empty one
            return pc.if_else(pc.equal(keys, ""), None, keys)
        return _spelled(pc.if_else(pc.is_finite(keys), keys, None) if pa.types.is_floating(keys.type) else keys)

    def find(self, keys: pa.Table) -> Found:
        places = {key: place for place, key in enumerate(zip(*(c.to_pylist() for c in keys.columns), strict=True))}
        # The source is fetched whole: the cluster rounds long numbers when it picks fields from it.
        moments = [{"field": field.path, "format": _INSTANT} for field in self._fields if field.is_moment]
        searches = ({"query": query, "docvalue_fields": moments} for query in self._queries(list(places)))
        by_id = {(hit["_id"], hit["_index"]): hit for s in searches for hit in self._client.hits(self._index, s)}
        hits = [by_id[name] for name in sorted(by_id)]
        documents = [{**hit.get("_source", {}), "_id": hit["_id"]} for hit in hits]
        held = zip(documents, *(field.keys(documents, hits) for field in self._fields), strict=True)
        return self.found(
            (places[key], document) for document, *values in held for key in set(product(*values)) if key in places
        )

    def _queries(self, keys: list[tuple[str, ...]]) -> Iterator[dict[str, Any]]:
        first = self._fields[0]
        if len(self._fields) == 1 and (terms := [key for (key,) in keys if first.is_term(key)]):
            yield {"terms": {first.exact: terms}}
            keys = [key for key in keys if not first.is_term(key[0])]
        clauses = [{"bool": {"filter": list(map(Field.query, self._fields, key))}} for key in keys]
        for start in range(0, len(clauses), self._most_clauses):
            yield {"constant_score": {"filter": {"bool": {"should": clauses[start : start + self._most_clauses]}}}}


def _fields(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, spec in mapping.get("properties", {}).items():
        yield prefix + name, spec
        for path, inner in _fields(spec, f"{prefix}{name}."):
            yield path, {"type": "nested"} if spec.get("type") == "nested" else inner


def _field(path: str, indices: list[dict[str, Any]]) -> Field:
    ways = set()
    for spec in (fields[path] for fields in indices if path in fields):
        if (kind := spec.get("type", "object")) not in _TYPES:
            raise Failure(f"`{path}` is of the type `{kind}`; match on text, a number, a date or a boolean")
        forms = {path: spec, **{f"{path}.{name}": form for name, form in spec.get("fields", {}).items()}}
        whole = (name for name, form in forms.items() if form["type"] == "keyword" and form.get("index", True))
        exact = next(whole, None) if kind in _ANALYSED else path
        ways.add(
            Field(path, _TYPES[kind], exact, forms[exact or path].get("ignore_above", _LONGEST_TERM), kind in _ANALYSED)
        )
    if len(ways) != 1:
        raise Failure(f"`{path}` must be mapped, and in the same way in every index; name one index in `table`")
    return ways.pop()


def _spelled(keys: pa.Array) -> pa.Array:
    text = to_text(keys)
    return pc.replace_substring(text, " ", "T") if pa.types.is_timestamp(keys.type) else text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif value is not None:
        yield str(value).lower() if isinstance(value, bool) else str(value)
