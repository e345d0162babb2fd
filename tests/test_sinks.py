import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from project import counts, ndjson

import levada


def drops(project, *contents):
    for content in contents:
        project.write(f"inbox/{len(project.files('inbox'))}.{'ndjson' if content[0] == '{' else 'csv'}", content)
        summary = project.run()
    return counts(summary)


def query(project, statement):
    return levada.load(project.root / "pipeline.yaml").query(statement).to_pylist()


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ("10", "1.75", [10.0, 1.75]),
        ("10", "12345678901234567891", [Decimal(10), Decimal(12345678901234567891)]),
        ("9007199254740993", "1.75", [Decimal("9007199254740993.00"), Decimal("1.75")]),
        ("", "5", [None, 5]),
        ("2026-03-04", "2026-03-04 10:00", [datetime(2026, 3, 4, tzinfo=UTC), datetime(2026, 3, 4, 10, tzinfo=UTC)]),
    ],
)
def test_a_column_widens_in_one_commit(project, first, later, expected):
    project.pipeline(delta={"partition_by": "part"})
    drops(project, f"id,part,v\n1,a b/c,{first}\n", f"id,part,v,new\n2,,{later},x\n")
    assert [(type(v), v) for v in project.column("v")] == [(type(v), v) for v in expected]
    assert (project.column("part"), project.column("new")) == (["a b/c", None], [None, "x"])
    assert DeltaTable(project.root / "out").version() == 1


@pytest.mark.parametrize(("stored", "expected"), [("1.5", Decimal("1.50")), ("1.505", 1.505)])
def test_a_type_that_is_declared_later_is_taken_if_it_holds_the_stored_values(project, stored, expected):
    drops(project.pipeline(), f"id,v\n1,{stored}\n")
    drops(project.pipeline(files={"columns": {"v": "decimal(10,2)"}}), "id,v\n2,2\n")
    assert [(type(v), v) for v in project.column("v")] == [(type(expected), expected), (type(expected), 2)]


def test_the_types_of_a_table_made_elsewhere_are_checked(project):
    schema = pa.schema(
        [pa.field("id", pa.int32(), nullable=False), ("cost", pa.decimal128(6, 2)), ("day", pa.date32())]
    )
    write_deltalake(project.root / "out", pa.table([[0], [Decimal(1)], [date(2026, 1, 1)]], schema), partition_by="day")
    rows = "ID,cost,day\n1,2.50,2026-01-01\n007,1,2026-01-01\n,1,2026-01-01\n2,free,2026-01-01\n3,1,2026-01-01 10:00\n"
    assert drops(project.pipeline(), rows) == {"read": 5, "written": 1, "rejected": 4}
    assert project.rows()[1] == {"id": 1, "cost": Decimal("2.50"), "day": date(2026, 1, 1)}
    assert project.table().schema.field("id").type == pa.int32()


def test_a_column_without_values_is_not_retyped_once_another_writer_has_filled_it(project):
    drops(project.pipeline(), "id,v\n1,\n")
    write_deltalake(project.root / "out", pa.table({"id": [2], "v": ["theirs"]}), mode="append")
    drops(project, "id,v\n3,5\n")
    assert project.column("v") == [None, "theirs", "5"]


def test_a_table_with_rules_that_levada_does_not_enforce_is_refused(project):
    write_deltalake(project.root / "out", pa.table({"id": [1]}))
    DeltaTable(project.root / "out").alter.add_constraint({"positive": "id > 0"})
    project.pipeline().write("inbox/a.csv", "id\n-1\n")
    assert "delta.constraints.positive" in project.failure()


def test_a_table_made_by_an_empty_batch_takes_its_shape_later(project):
    drops(project.pipeline(delta={"partition_by": "part"}), "\n", "id,part\n1,a\n")
    assert project.table().to_pylist() == [{"id": 1, "part": "a"}]
    project.write("inbox/z.csv", "id\n2\n")
    assert "partitioned by part" in project.pipeline(delta={"partition_by": "id"}).failure()


@pytest.mark.parametrize("sink", ["delta", "files"])
def test_partition_values_that_a_folder_cannot_hold_are_rejected(project, sink):
    values = ["", "é" * 100, "../up", "a=b%20", None, "x" * 200]
    project.pipeline(sink={sink: {"path": "out", "partition_by": "part"}})
    assert drops(project, ndjson(*({"id": n, "part": v} for n, v in enumerate(values))))["rejected"] == 2
    assert [row["part"] for row in query(project, "from output order by id")] == values[2:]


@pytest.mark.parametrize("sink", ["delta", "files"])
@pytest.mark.parametrize("part", ["a b%/c", "2026-03-04 10:00:00.5", "true", "1.5", ""])
def test_only_the_partitions_of_the_batch_are_replaced(project, sink, part):
    project.pipeline(sink={sink: {"path": "out", "partition_by": ["part", "n"], "mode": "replace_partitions"}})
    for content in (f"id,part,n\n1,{part},1\n2,{part},2\n", f"id,part,n\n3,{part},2\n"):
        project.write("inbox/a.csv", content)
        project.run()
    assert query(project, "select id from output order by 1") == [{"id": 1}, {"id": 3}]


def test_overwrite_replaces_rows_columns_and_rejects(project):
    project.pipeline(delta={"mode": "overwrite"})
    for content in ("id,old\n1,a\n1,2,3\n", "id,new\n2,b\n"):
        project.write("inbox/a.csv", content)
        project.run()
    assert (project.rows(), project.rows("out_rejects")) == ([{"id": 2, "new": "b"}], [])


def test_statistics_never_prune_a_matching_row(project):
    drops(project.pipeline(), "id,t,name,x\n1,2026-03-04 10:00:00.000500,é,NaN\n2,2026-03-04 10:00:00.000400,a,1.5\n")
    table = DeltaTable(project.root / "out")
    for condition in ("t > '2026-03-04T10:00:00.000450Z'", "name = 'é'", "id = 1"):
        assert pa.table(table.scan(predicate=condition))["id"].to_pylist() == [1]


def test_a_load_larger_than_its_memory_gives_the_same_table(project, monkeypatch):
    monkeypatch.setattr("levada.base.sql.default_memory", lambda: 200_000)
    monkeypatch.setattr("levada.base.sql.limit_memory", lambda size: None)
    monkeypatch.setattr("levada.formats.input.BLOCK", 30_000)
    monkeypatch.setattr("levada.kit.rows.CHUNK_ROWS", 1000)
    steps = [{"sql": "from input a semi join input b on a.id = b.id"}, {"dedupe": "id"}]
    project.pipeline(*steps, delta={"partition_by": "part"})
    rows = "id,part\n" + "".join(f"{n % 25_000},{n % 5}\n" for n in range(30_000))
    assert drops(project, rows) == {"read": 30_000, "written": 25_000, "duplicates": 5000}
    assert project.rows() == [{"id": n, "part": n % 5} for n in range(25_000)]
    assert len(list(project.root.glob("out/part=0/*"))) > 1


@pytest.mark.parametrize("name", ["all.csv", "all.tsv.gz", "all.json", "all.ndjson.zst", "all.parquet", "all.orc"])
def test_one_file_keeps_its_rows_as_columns_come(project, name):
    project.pipeline(sink={"files": name})
    text = 'a,"b"\t\n{c},'
    drops(project, ndjson({"id": 1, "v": text, "none": None}), "id\n", ndjson({"id": 2, "v": "007", "new": 1.5}))
    assert query(project, "select id, v, new from output") == [
        {"id": 1, "v": text, "new": None},
        {"id": 2, "v": "007", "new": 1.5},
    ]


@pytest.mark.parametrize("format", ["csv", "json", "parquet", "orc"])
def test_files_take_every_type_and_give_text_back_as_text(project, format):
    steps = {"derive": {"span": "[interval 1 day]", "doc": "'[1]'::json", "n": "1::ubigint", "day": "'01/02/2026'"}}
    drops(project.pipeline(steps, sink={"files": {"path": "out", "format": format}}), "id\n1\n")
    assert query(project, "select day, n::integer as n from output") == [{"day": "01/02/2026", "n": 1}]


def test_csv_is_quoted_only_where_needed(project):
    drops(project.pipeline(sink={"files": "all.csv"}), ndjson({"id": 1, "a,b": "", "c": None, "d": [1, 2]}))
    drops(project, ndjson({"id": 2, "a,b": "x"}))
    assert (project.root / "all.csv").read_text() == 'id,"a,b",c,d\n1,"",,"[1,2]"\n2,x,,\n'


def test_text_can_be_kept_from_becoming_a_formula(project):
    drops(project.pipeline(sink={"files": {"path": "all.csv", "spreadsheet": True}}), "n,=v\n-1,=1+1\n2,a-b\n")
    assert (project.root / "all.csv").read_text() == "n,'=v\n-1,'=1+1\n2,a-b\n"


def test_a_full_load_replaces_only_what_levada_wrote(project):
    project.pipeline(files={"load": "full"}, sink={"files": "out"}).write("out/notes.txt", "mine")
    drops(project, "id\n1\n", "id\n2\n")
    notes, part = project.files("out")
    assert (notes, pq.read_table(project.root / "out" / part)["id"].to_pylist()) == ("notes.txt", [1, 2])


def test_a_deleted_output_file_loads_again_but_each_days_file_gets_only_new_rows(project):
    drops(project.pipeline(sink={"files": "all.csv"}), "id\n1\n")
    (project.root / "all.csv").unlink()
    assert project.run().written == 1
    project.pipeline(sink={"files": "days/{{ run.date }}.csv"}).run(date="2026-03-01")
    project.write("inbox/b.csv", "id\n2\n")
    project.run(date="2026-03-02")
    assert (project.root / "days/2026-03-02.csv").read_text() == "id\n2\n"


def test_stdout_is_the_default_and_prints_everything_each_time(project):
    project.write("pipeline.yaml", "source: {files: a.ndjson}")
    record = {"id": 1, "t": "2026-03-04T10:00:00Z", "deep": {"x": [1, "two"]}, "v": "é"}
    project.write("a.ndjson", ndjson(record))
    assert [json.loads(project.command("run").out) for _ in range(2)] == [record, record]
