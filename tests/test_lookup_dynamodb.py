import sys
from decimal import Decimal

import pyarrow as pa
import pytest
from lookups import QUICKLY, ServerSuite, failure, look, new_name, with_options
from services import Moto


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with Moto() as server:
            yield server


@pytest.fixture
def resource(server):
    credentials = {"access_key_id": server.key, "secret_access_key": server.secret}
    return {"dynamodb": {"endpoint": server.url, "region": server.region, **credentials, **QUICKLY}}


@pytest.fixture(scope="module")
def fill(server):
    from boto3.dynamodb.types import TypeSerializer

    client, typed = server.client("dynamodb"), TypeSerializer().serialize

    def schema(key):
        return [{"AttributeName": n, "KeyType": kind} for n, kind in zip(key, ("HASH", "RANGE"), strict=False)]

    def fill(rows, key, name=None, index=None, projection="ALL"):
        name = name or new_name()
        secondary = {"IndexName": "other", "KeySchema": schema([index]), "Projection": {"ProjectionType": projection}}
        client.create_table(
            TableName=name,
            KeySchema=schema(key),
            AttributeDefinitions=[
                {"AttributeName": n, "AttributeType": next(iter(typed(rows[0][n])))} for n in (*key, index) if n
            ],
            BillingMode="PAY_PER_REQUEST",
            **({"GlobalSecondaryIndexes": [secondary]} if index else {}),
        )
        for start in range(0, len(rows), 25):
            puts = [{"PutRequest": {"Item": typed(row)["M"]}} for row in rows[start : start + 25]]
            client.batch_write_item(RequestItems={name: puts})
        return name

    return fill


class TestDynamoDb(ServerSuite):
    def restore(self, fill, rows, key, table):
        fill(rows, key, table)


def test_a_hundred_keys_go_in_a_request(resource, fill):
    table = fill([{"id": n, "v": -n} for n in range(250)], ["id"])
    result = look(resource, {"id": list(range(250))}, table=table, match="id", columns="v")
    assert result.output["v"].to_pylist() == [-n for n in range(250)]
    assert result.summary.resources["db"]["requests"] == 1 + 3


@pytest.mark.parametrize("tries", [1, 5])
def test_unprocessed_keys_are_asked_again(resource, fill, tries):
    table = fill([{"id": n, "v": n, "ballast": "x" * 390_000} for n in range(45)], ["id"])  # over 16 MB
    resource = with_options(resource, retry={"max_tries": tries, "backoff": "10ms"})
    result = look(resource, {"id": list(range(45))}, table=table, match="id", columns="v")
    assert result.output["v"].to_pylist() == list(range(45))
    assert result.summary.resources["db"]["requests"] == 1 + 2


def test_a_query_reads_all_its_pages(resource, fill):
    table = fill([{"id": "a", "n": n, "ballast": "x" * 300_000} for n in range(8)], ["id", "n"])  # a page holds 1 MB
    output = look(resource, {"id": ["a"]}, table=table, match="id", columns="n", many="list").output
    assert output["n"].to_pylist() == [list(range(8))]


def test_an_index_is_found_by_its_key(resource, fill):
    rows = [{"id": 1, "email": "a@example.com", "plan": "pro"}]
    options = {"match": "email", "columns": "plan"}
    output = look(resource, {"email": ["a@example.com"]}, table=fill(rows, ["id"], index="email"), **options).output
    assert output["plan"].to_pylist() == ["pro"]
    bare = fill(rows, ["id"], index="email", projection="KEYS_ONLY")
    assert "does not hold `plan`" in failure(resource, {"email": ["a"]}, table=bare, **options)
    assert "of an index: id; email" in failure(resource, {"plan": ["a"]}, table=bare, match="plan", columns="id")


def test_a_key_that_dynamodb_would_refuse_matches_nothing(resource, fill):
    table = fill([{"id": "a", "v": 1}], ["id"])
    output = look(resource, {"id": ["", "é" * 1025, "a"]}, table=table, match="id", columns="v").output
    assert output["v"].to_pylist() == [None, None, 1]


@pytest.mark.parametrize(
    ("stored", "kind", "values"),
    [
        ([1, Decimal("2.5")], pa.float64(), [1, 2.5]),
        ([1, 10**37 + 1], pa.decimal128(38, 0), [1, 10**37 + 1]),
        ([1, Decimal("0.12345678901234567891")], pa.decimal128(38, 20), [1, Decimal("0.12345678901234567891")]),
        (["007", "2026-03-14"], pa.string(), ["007", "2026-03-14"]),
        ([True, None], pa.bool_(), [True, None]),
        ([b"\0\xff", b"a"], pa.string(), ["AP8=", "YQ=="]),
        ([5, "5"], pa.json_(), ["5", '"5"']),
        (
            [{"a": [Decimal("0.10000000000000000001")]}, {2, 10}],
            pa.json_(),
            ['{"a":[0.10000000000000000001]}', "[2,10]"],
        ),
    ],
)
def test_a_column_takes_the_type_that_holds_all_its_values(resource, fill, monkeypatch, stored, kind, values):
    monkeypatch.setattr("levada.base.sql.CHUNK_ROWS", 1)
    table = fill([{"id": n, "v": value} for n, value in enumerate(stored)], ["id"])
    column = look(resource, {"id": [0, 1]}, table=table, match="id", columns="v").output["v"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_a_nested_attribute(resource, fill):
    table = fill([{"id": b"\xff", "address": {"city": "Oslo"}}], ["id"])
    output = look(resource, {"id": [b"\xff"]}, table=table, match="id", columns={"address.city": "city"}).output
    assert output["city"].to_pylist() == ["Oslo"]


def test_a_missing_driver_is_named_with_its_extra(resource, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "levada[dynamodb]" in failure(resource, {"id": [1]}, table="t", match="id", columns="v")
