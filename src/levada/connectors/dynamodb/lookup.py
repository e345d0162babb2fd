"""Whole primary keys go a hundred to a BatchGetItem. A partition key alone, or an index's key, takes a Query each."""

from collections.abc import Iterator
from decimal import Context, Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.base.arrays import find, patch, where
from levada.base.errors import Failure
from levada.connectors.dynamodb.connection import Client
from levada.connectors.keyed import Found, Question, as_key, as_number_key
from levada.connectors.keyed.documents import Document, DocumentFinder
from levada.types.names import TEXT
from levada.types.reading import Reading

Item = dict[str, dict[str, Any]]
_LONGEST = (2048, 1024)  # bytes, of a partition key and of a sort key
_EXACT = Context(prec=1000)


class Route(NamedTuple):
    secondary: str | None
    """The index, if it is not the table itself."""
    key: list[str]
    holds: list[str] | None
    """The attributes, if not all."""


class DynamoFinder(DocumentFinder):
    def __init__(self, client: Client, question: Question, consistent: bool) -> None:
        if not question.columns:
            raise Failure("DynamoDB does not list a table's attributes, so name those you want in `columns`")
        super().__init__(question)
        table = client.call("describe_table", TableName=question.table)["Table"]
        self._client, self._consistent, self._primary = client, consistent, _key(table)
        self.origin = repr((client.endpoint, table.get("TableArn"), consistent))
        self._route = _route(table, question)
        self._names = [find(self._route.key, name) or name for name in question.match]
        types = {attribute["AttributeName"]: attribute["AttributeType"] for attribute in table["AttributeDefinitions"]}
        self._types = [types[name] for name in self._names]
        self._whole = self._route.secondary is None and len(self._names) == len(self._primary)
        self.most_keys = 100 if self._whole else 1

    def key(self, position: int, values: pa.Array, reading: Reading) -> pa.Array:
        """One key that DynamoDB finds invalid would fail its whole request."""
        if self._types[position] == "N":
            keys = as_number_key(values, reading)
            return patch(keys, where(keys.is_valid()), keys, lambda n: pa.array(map(_number, n.to_pylist()), TEXT))
        keys = as_key(values, TEXT if self._types[position] == "S" else pa.binary(), reading)
        size, longest = pc.binary_length(keys), _LONGEST[self._route.key.index(self._names[position])]
        return pc.if_else(pc.and_(pc.greater(size, 0), pc.less_equal(size, longest)), keys, None)

    def find(self, keys: pa.Table) -> Found:
        asked = list(zip(*(values.to_pylist() for values in keys.columns), strict=True))
        if not self._whole:
            return self.found((place, item) for place, key in enumerate(asked) for item in self._query(key))
        places = {key: place for place, key in enumerate(asked)}
        request = {"Keys": list(map(self._typed, asked)), "ConsistentRead": self._consistent}
        answer = self._client.call("batch_get_item", RequestItems={self.question.table: request})
        items = [item for items in answer["Responses"].values() for item in items]
        left = [key for rest in answer.get("UnprocessedKeys", {}).values() for key in rest["Keys"]]
        matches = ((places[self._bare(item)], _document(item)) for item in items)
        return self.found(matches, [places[self._bare(key)] for key in left])

    def _query(self, key: tuple[Any, ...]) -> list[Document]:
        documents = list(map(_document, self._pages(key)))
        # An index gives items with equal keys in no fixed order.
        return sorted(documents, key=lambda document: [document[name] for name in (*self._route.key, *self._primary)])

    def _pages(self, key: tuple[Any, ...]) -> Iterator[Item]:
        request: dict[str, Any] = {
            "TableName": self.question.table,
            "KeyConditionExpression": " and ".join(f"#k{n} = :k{n}" for n in range(len(key))),
            "ExpressionAttributeNames": {f"#k{n}": name for n, name in enumerate(self._names)},
            "ExpressionAttributeValues": {f":k{n}": value for n, value in enumerate(self._typed(key).values())},
            "ConsistentRead": self._consistent,
        }
        # Every item read is paid for, so stop early where the rest cannot change the result.
        most = self.question.most
        enough = most if most != 1 or not (self.question.order or self._route.secondary) else None
        request |= ({"IndexName": self._route.secondary} if self._route.secondary else {}) | (
            {"Limit": enough} if enough else {}
        )
        count = 0
        while True:
            page = self._client.call("query", **request)
            yield from page["Items"]
            count += len(page["Items"])
            if "LastEvaluatedKey" not in page or (enough and count >= enough):
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _typed(self, key: tuple[Any, ...]) -> Item:
        return {name: {kind: value} for name, kind, value in zip(self._names, self._types, key, strict=True)}

    def _bare(self, item: Item) -> tuple[Any, ...]:
        pairs = zip(self._names, self._types, strict=True)
        return tuple(_number(item[name]["N"]) if kind == "N" else item[name][kind] for name, kind in pairs)


def _key(keyed: dict[str, Any]) -> list[str]:
    return [part["AttributeName"] for part in sorted(keyed["KeySchema"], key=lambda part: part["KeyType"])]


def _route(table: dict[str, Any], question: Question) -> Route:
    """The table or the index whose key is what is matched, and that holds what is wanted."""
    routes = [Route(None, _key(table), None)]
    for index in (*table.get("LocalSecondaryIndexes", ()), *table.get("GlobalSecondaryIndexes", ())):
        holds = [*_key(table), *_key(index), *index["Projection"].get("NonKeyAttributes", ())]
        if index.get("IndexStatus", "ACTIVE") in ("ACTIVE", "UPDATING"):
            whole = index["Projection"]["ProjectionType"] == "ALL"
            routes.append(Route(index["IndexName"], _key(index), None if whole else holds))
    matched = sorted(name.lower() for name in question.match)
    fitting = [route for route in routes if sorted(name.lower() for name in route.key[: len(matched)]) == matched]
    if not fitting:
        keys = "; ".join(", ".join(route.key) for route in routes)
        raise Failure(f"`match` must name the key or the partition key of `{question.table}` or of an index: {keys}")
    wanted = [*(question.columns or ()), *(name for name, _ in question.order)]
    # An index leaves out the items that lack its sort key, so one whose whole key is matched is better.
    for route in sorted(fitting, key=lambda route: route.secondary is not None and len(route.key) > len(matched)):
        lacking = [
            n for n in wanted if route.holds and not (find(route.holds, n) or find(route.holds, n.split(".")[0]))
        ]
        if not lacking:
            return route
    raise Failure(
        f"the index `{route.secondary}` does not hold `{lacking[0]}`; look up the table's key first, then the item"
    )


def _number(text: str) -> str | None:
    """One spelling for each number that DynamoDB can hold."""
    number = Decimal(text).normalize(_EXACT)
    fits = len(number.as_tuple().digits) <= 38 and -130 <= number.adjusted() <= 125
    return (f"{number:f}" if number else "0") if fits else None


def _document(item: Item) -> Document:
    return {name: _value(*next(iter(typed.items()))) for name, typed in sorted(item.items())}


def _value(kind: str, value: Any) -> Any:
    match kind:
        case "N":
            return Decimal(value)
        case "M":
            return _document(value)
        case "L":
            return [_value(*next(iter(typed.items()))) for typed in value]
        case "NS" | "SS" | "BS":
            return sorted(_value(kind[0], member) for member in value)
    return None if kind == "NULL" else value
