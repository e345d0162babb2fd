import os
import signal
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lookups import QUICKLY, ServerSuite, failure, look, new_name, with_options
from project import ndjson
from services import HOST, Postgres

from levada.connectors.keyed.asking import Asker


@pytest.fixture(scope="module")
def server():
    # Settings that would change how values are spelled, if the connection did not have its own.
    with Postgres(timezone="Asia/Tokyo", datestyle="German", extra_float_digits=-5, bytea_output="escape") as server:
        yield server


@pytest.fixture
def resource(server):
    return {"postgres": {"url": server.url, **QUICKLY}}


@pytest.fixture
def fill(server):
    def fill(rows, key):
        name, kinds = new_name(), {n: "bigint" if isinstance(v, int) else "text" for n, v in rows[0].items()}
        with server.connect() as connection:
            columns = ", ".join(map(" ".join, kinds.items()))
            connection.execute(f"create table {name} ({columns}, primary key ({', '.join(key)}))")
            with connection.cursor().copy(f"copy {name} from stdin") as copy:
                for row in reversed(rows):
                    copy.write_row(list(row.values()))
        return name

    return fill


def view(server, query):
    server.sql(f"create view {(name := new_name())} as {query}")
    return name


class TestPostgres(ServerSuite):
    pass


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("12345678901234567890.1234567890::numeric(38,10)", Decimal("12345678901234567890.1234567890")),
        ("(-0.05)::numeric(4,2)", Decimal("-0.05")),
        ("1e40::numeric + 0.5", "1" + "0" * 40 + ".5"),
        ("'-9223372036854775808'::bigint", -(2**63)),
        ("0.1::float8 + 0.2", 0.1 + 0.2),
        ("'-Infinity'::float8", float("-inf")),
        ("true", True),
        ("''::text", ""),
        ("null::text", None),
        ("date '2026-02-01'", date(2026, 2, 1)),
        ("timestamp '9999-12-31 23:59:59.999999'", datetime(9999, 12, 31, 23, 59, 59, 999999)),
        ("timestamptz '2026-03-14 01:02:03.000004+05:30'", datetime(2026, 3, 13, 19, 32, 3, 4, UTC)),
        ("interval '1 month 2 days'", "P1M2D"),
        ("""'{"n": 0.12345678901234567890123}'::jsonb""", '{"n": 0.12345678901234567890123}'),
        (r"'\x00ff22'::bytea", b'\0\xff"'),
        ("array[1, null, 9007199254740993]", [1, None, 9007199254740993]),
        ("""array['a,"b"', '', null, 'NULL', '[[']""", ['a,"b"', "", None, "NULL", "[["]),
        ("array[0.1::float8 + 0.2]", [0.1 + 0.2]),
        ("array[1.10]::numeric(30,20)[]", [Decimal("1.1")]),
        ("array[0.12345678901234567890123]", ["0.12345678901234567890123"]),
        ("array[timestamptz '2026-03-14 00:00Z']", [datetime(2026, 3, 14, tzinfo=UTC)]),
        ("array[true, false]", [True, False]),
        ("""array['[1]'::jsonb]""", ["[1]"]),
        ("'{}'::int[]", []),
        ("inet '10.0.0.1'", "10.0.0.1"),
    ],
)
def test_values_come_back_unchanged(server, resource, literal, value):
    table = view(server, f"select 1 id, {literal} v")
    assert look(resource, {"id": [1, 2]}, table=table, match="id").output["v"].to_pylist() == [value, None]


@pytest.mark.parametrize(
    "literal", ["date 'infinity'", "date '0044-03-15 BC'", "'NaN'::numeric(5,2)", "array[[1],[2]]", "array[['a']]"]
)
def test_a_value_that_no_column_holds_is_its_rows_error(server, resource, literal):
    result = look(resource, {"id": [1, 2]}, table=view(server, f"select 1 id, {literal} v"), match="id")
    assert result.output["id"].to_pylist() == [2]
    assert result.rejects["reason"].to_pylist() == ["the match's `v` has a value that no column can hold"]


UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.mark.parametrize(
    ("literal", "hits", "misses"),
    [
        ("'abc'::varchar(3)", ["abc"], ["abcd", "ab"]),
        ("'ab'::char(4)", ["ab", "ab  "], ["a"]),
        (f"'{UUID}'::uuid", [UUID, UUID.upper(), UUID.replace("-", "")], ["nope", f"{{{UUID}"]),
        ("2::smallint", [2], [65538]),
        ("1.50::numeric(4,2)", [1.5], [1.499, 1.504]),
        ("1.50::numeric", ["1.5", "1.500"], ["1.51", "x", "1e999"]),
        ("0.1::real", [0.1], [0.100001]),
        ("date '2026-03-14'", ["2026-03-14", "2026-03-14 00:00"], ["2026-03-14 10:00", "2026-02-30"]),
        ("timestamptz '2026-03-14 12:00Z'", ["2026-03-14T13:00:00+01:00", "2026-03-14 12:00"], ["2026-03-14"]),
        ("inet '10.0.0.1'", ["10.0.0.1"], ["10.0.0.2", "x", "300.1.1.1"]),
        (r"'\x00ff'::bytea", [b"\0\xff"], [b"\0"]),
        ("true", ["true"], ["false", "maybe"]),
    ],
)
def test_keys_of_each_type(server, resource, literal, hits, misses):
    table = view(server, f"select {literal} k, 1 v")
    output = look(resource, {"k": misses + hits}, table=table, match="k").output
    assert output["v"].to_pylist() == [None] * len(misses) + [1] * len(hits)


def test_enums_and_domains(server, resource):
    server.sql("create type mood as enum ('ok', 'sad'); create domain price as numeric(6,2) check (value > 0)")
    table = view(server, "select 'ok'::mood m, 2.5::price p, 3.5::price q")
    output = look(resource, {"m": ["odd", "ok", "ok"], "p": [2.5, 2.5, -1]}, table=table, match=["m", "p"]).output
    assert output["q"].to_pylist() == [None, Decimal("3.5"), None]


def test_any_text_makes_the_round_trip(server, resource):
    server.sql("create table texts (k text, v text)")

    @given(st.lists(st.text('ab"\\,(){}\n\r\t \N{BOM}é'), unique=True, min_size=1))
    def check(texts):
        server.sql("with gone as (delete from texts) insert into texts select t, t from unnest(%s::text[]) t", [texts])
        assert look(resource, {"k": texts}, table="texts", match="k").output["v"].to_pylist() == texts

    check()


def test_a_long_value(server, resource):
    table = view(server, "select n, repeat('é\"', n * 2000000) v from generate_series(1, 2) n")
    assert look(resource, {"n": [2]}, table=table, match="n").output["v"].to_pylist() == ['é"' * 4_000_000]


def test_names_are_quoted_and_their_case_is_free(server, resource):
    server.sql("""create schema "My.s"; create table "My.s"."T ""1"";%s" as select 1 "K $1", 2 "a""%b", 3 place""")
    output = look(resource, {"k": [1]}, table='my.s.t "1";%s', match={"k $1": "k"}).output
    assert output.to_pylist() == [{"k": 1, 'a"%b': 2, "place": 3}]


def test_a_misspelled_name_gets_a_suggestion(server, resource):
    server.sql("create table customers (id int, revenue int)")
    assert "did you mean `customers`?" in failure(resource, {"id": [1]}, table="custmers", match="id")
    assert "did you mean `revenue`?" in failure(resource, {"id": [1]}, table="customers", match="id", columns="revenu")


def test_the_first_of_a_table_without_a_key_is_its_lowest(server, resource):
    table = view(server, "select 1 id, n, '{}'::json j from unnest(array[10, 9, 11]) n")
    assert look(resource, {"id": [1]}, table=table, match="id", many="first").output["n"].to_pylist() == [9]


def test_an_error_in_a_view_is_not_taken_for_a_bad_key(server, resource):
    table = view(server, "select n id, 1 / (n - 1) v from generate_series(1, 2) n")
    assert "division by zero" in failure(resource, {"id": [1]}, table=table, match="id")


def test_a_slow_query_fails_the_run_and_rejects_no_row(server, resource):
    table = view(server, "select 1 id, pg_sleep(5)::text v")
    assert "raise `timeout`" in failure(with_options(resource, timeout="200ms"), {"id": [1]}, table=table, match="id")


def test_a_frozen_connection_is_given_up(server, resource, fill, monkeypatch):
    frozen = []

    def freezes_once(asker, request, attempt=Asker._attempt):
        monkeypatch.undo()
        with asker.finder._pool.connection() as connection:
            frozen.append(connection.info.backend_pid)
        os.kill(frozen[0], signal.SIGSTOP)
        attempt(asker, request)

    monkeypatch.setattr(Asker, "_attempt", freezes_once)
    table = fill([{"id": 1, "v": 2}], ["id"])
    try:
        result = look(with_options(resource, timeout="500ms"), {"id": [1]}, table=table, match="id")
    finally:
        os.kill(frozen[0], signal.SIGCONT)
    assert (result.output["v"].to_pylist(), result.summary.resources["db"]["retries"]) == ([2], 1)


def test_connections_are_pooled(server, resource):
    table = view(server, "select n id, pg_backend_pid() pid from generate_series(0, 99) n")
    output = look(
        with_options(resource, batch_size=1, concurrency=3), {"id": pa.arange(0, 100)}, table=table, match="id"
    )
    assert output.output["pid"].null_count == 0
    assert len(output.output["pid"].unique()) <= 3


def test_a_restart_is_ridden_out(server, resource, fill, monkeypatch):
    def restarts_once(asker, request, attempt=Asker._attempt):
        monkeypatch.undo()
        server.stop()
        server.start()
        attempt(asker, request)

    monkeypatch.setattr(Asker, "_attempt", restarts_once)
    result = look(resource, {"id": [1]}, table=fill([{"id": 1, "v": 2}], ["id"]), match="id")
    assert (result.output["v"].to_pylist(), result.summary.resources["db"]["retries"]) == ([2], 1)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://levada:wrong%2Dword@{host}:{port}/postgres", "password authentication failed"),
        ("host={host} port={port} user=levada password=wrong-word", "password authentication failed"),
        ("postgresql://levada:wrong-word%zz@{host}:{port}/postgres", "should look like"),
        ("postgresql://levada:wrong@{host}:{port}/word@{host}", "as `password`"),
        ("postgresql://{host}:wrong/word@{host}:{port}/postgres", "as `password`"),
        ("jdbc:levada:wrong-word@{host}", "should look like"),
    ],
)
def test_no_message_shows_a_password(server, project, url, cause):
    resources = {"db": {"postgres": url.format(host=HOST, port=server.port)}}
    project.pipeline({"lookup": {"resource": "db", "table": "t", "match": "id"}}, resources=resources)
    project.write("inbox/a.ndjson", ndjson({"id": 1}))
    code, out, err = project.command("run", "pipeline.yaml", "--json")
    assert code == 1 and cause in err
    assert "wrong" not in out + err


def test_the_options_may_stand_for_a_url(server, fill):
    options = {name: getattr(server, name) for name in ("port", "database", "user", "password")}
    table = fill([{"id": 1, "v": 2}], ["id"])
    assert (
        look({"postgres": {"host": HOST, **options}}, {"id": [1]}, table=table, match="id").output["v"][0].as_py() == 2
    )


def test_a_missing_driver_is_named_with_its_extra(resource, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "levada[postgres]" in failure(resource, {"id": [1]}, table="t", match="id")
