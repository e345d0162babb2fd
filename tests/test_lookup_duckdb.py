from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from lookups import Suite, failure, look, new_name
from project import ndjson


@pytest.fixture
def database(tmp_path):
    return tmp_path / "reference.duckdb"


def execute(database, statement, **tables):
    with duckdb.connect(database) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        connection.execute(statement)


class TestDatabase(Suite):
    @pytest.fixture
    def resource(self, database):
        return {"duckdb": {"path": str(database)}}

    @pytest.fixture
    def fill(self, database):
        def fill(rows, key):
            execute(database, f"create table {(name := new_name())} as from given", given=pa.Table.from_pylist(rows))
            return name

        return fill


class TestFolder(Suite):
    @pytest.fixture
    def resource(self, tmp_path):
        return {"duckdb": {"path": str(tmp_path / "lake")}}

    @pytest.fixture(params=["parquet", "delta"])
    def fill(self, request, tmp_path):
        def fill(rows, key):
            (path := tmp_path / "lake" / new_name()).parent.mkdir(exist_ok=True)
            if request.param == "delta":
                write_deltalake(path, pa.Table.from_pylist(rows))
            else:
                pq.write_table(pa.Table.from_pylist(rows), f"{path}.parquet")
            return path.name

        return fill


def test_a_file_is_read_as_the_source_reads_it(project):
    project.write("zips.csv", "zip;town;rate\n01234;NO;1,5\n98765;Bern;2,25\n")
    project.pipeline({"lookup": {"resource": "zips", "match": "zip"}}, resources={"zips": {"duckdb": "zips.csv"}})
    project.write("inbox/a.ndjson", ndjson({"zip": "01234"}, {"zip": "1234"}))
    project.run()
    assert project.rows() == [{"zip": "01234", "town": "NO", "rate": 1.5}, {"zip": "1234", "town": None, "rate": None}]


def test_a_broken_line_or_a_missing_file_fails_the_run(project):
    path = project.write("a.ndjson", '{"id": 1}\n{"id": \n{"id": 3}\n')
    assert "a.ndjson:2" in failure({"duckdb": str(path)}, {"id": [1]}, match="id")
    assert "did you mean `a.ndjson`?" in failure({"duckdb": str(path.with_stem("b"))}, {"id": [1]}, match="id")


def test_a_delta_table_gives_its_live_rows(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1, 2], "part": ["a", "b"]}), partition_by=["part"])
    DeltaTable(tmp_path).delete("id = 1")
    assert look({"duckdb": str(tmp_path)}, {"id": [1, 2]}, match="id").output["part"].to_pylist() == [None, "b"]


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("1.10::decimal(30,2)", Decimal("1.10")),
        (f"{2**127 - 1}::hugeint", str(2**127 - 1)),
        ("timestamptz '2026-03-14 01:00+01'", datetime(2026, 3, 14, tzinfo=UTC)),
        ("""'{"a": 1.10}'::json""", '{"a": 1.10}'),
        ("[{'a': 1}, null]", [{"a": 1}, None]),
        ("'b'::enum('a', 'b')", "b"),
    ],
)
def test_values_come_back_unchanged_and_may_be_keys(database, literal, value):
    execute(database, f"create schema s; create view s.t as select 1 id, {literal} v")
    output = look({"duckdb": str(database)}, {"id": [1, 2]}, table="S.T", match="id").output
    assert output["v"].to_pylist() == [value, None]
    again = look({"duckdb": str(database)}, output.select(["v"]), table="s.t", match="v").output
    assert again["id"].to_pylist() == [1, None]


def test_uuids_and_infinity(database):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    execute(database, f"create table t as select '{uuid}'::uuid id, date 'infinity' until")
    result = look({"duckdb": str(database)}, {"id": [uuid.upper(), "x"]}, table="t", match="id")
    assert result.output["id"].to_pylist() == ["x"]
    assert "`until` has a value" in result.rejects["reason"][0].as_py()
    assert "a database needs `table`; choose from t" in failure({"duckdb": str(database)}, {"id": [1]}, match="id")


def test_when_fills_gaps_and_keys_that_cannot_match_get_a_notice(project):
    project.write("sizes.csv", "id,size\n1,10\n2,20\n")
    step = {"lookup": {"resource": "sizes", "match": "id", "replace": True}, "when": "size is null"}
    project.pipeline(step, resources={"sizes": {"duckdb": "sizes.csv"}})
    project.write("inbox/a.csv", "id,size\n1,\n2,5\nn/a,\n")
    project.run()
    assert project.column("size") == [10, 5, None]
    assert "some values of `id` cannot be keys in `sizes`, so they match nothing" in project.notices


def test_a_forgotten_answer_is_asked_for_again(project, monkeypatch):
    monkeypatch.setattr("levada.base.sql.CHUNK_ROWS", 1)
    monkeypatch.setattr("levada.connectors.keyed.asking._REMEMBERED", 1)
    path = project.write("a.csv", "id,v\n1,a\n2,b\n3,c\n")
    result = look({"duckdb": str(path)}, {"id": [1, 1, 2, 3, 1]}, match="id")
    assert result.output["v"].to_pylist() == list("aabca")
    assert result.summary.resources["db"]["requests"] == 1 + 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resource": "crm"}, "a lookup in `crm` needs `table`"),
        ({"resource": "zip"}, "did you mean `zips`?"),
        ({"order_by": "a"}, "`order_by` needs `many: first`"),
        ({"columns": {"a": "x", "b": "X"}}, "the same name"),
    ],
)
def test_mistakes(project, options, message):
    resources = {"zips": {"duckdb": "zips.csv"}, "crm": {"postgres": {"database": "crm"}}}
    project.pipeline({"lookup": {"resource": "zips", "match": "id", **options}}, resources=resources)
    assert message in project.mistakes()


def test_a_union_is_text_and_each_date_has_its_own_database(project):
    for day in (1, 2):
        with duckdb.connect(project.root / f"2026-01-0{day}.duckdb") as database:
            database.execute(f"create table t as select 1 id, union_value(n := {day}) v")
        project.write(f"inbox/2026-01-0{day}/a.csv", f"day,id\n{day},1\n")
    step = {"lookup": {"resource": "db", "table": "t", "match": "id"}}
    project.pipeline(
        step, files={"path": "inbox/{{ run.date }}"}, resources={"db": {"duckdb": "{{ run.date }}.duckdb"}}
    )
    project.kill("planned", date="2026-01-01")
    project.run(date="2026-01-02")
    assert project.column("v") == ["1", "2"]
