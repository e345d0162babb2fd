"""JSON, Parquet, ORC, Avro and Excel, and compression."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import counts, ndjson
from pyarrow import orc

from levada.formats import input

RECORDS = [{"id": 1, "tags": ["a", "}"], "place": {"zip": "01067"}}, {"id": 2, "tags": [], "place": {"zip": None}}]


def load(project, name, content, *steps, **options):
    project.pipeline(*steps, files=options).write(f"inbox/{name}", content)
    return counts(project.run())


def saved(write):
    write(content := io.BytesIO())
    return content.getvalue()


def zipped(content, name="inner.csv"):
    def write(out):
        with zipfile.ZipFile(out, "w") as archive:
            archive.writestr(name, content)

    return saved(write)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


@pytest.mark.parametrize("block", [40, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        ndjson(*RECORDS),
        "\ufeff\n" + ndjson(*RECORDS).replace("\n", "\r\n \r\n"),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "[\n" + ndjson(*RECORDS).replace("\n", ",\n") + "]",
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
        "".join(map(json.dumps, RECORDS)),
    ],
)
def test_json_in_any_layout(project, monkeypatch, content, block):
    if content.lstrip("\ufeff\n").startswith(("[", "{\n")):
        monkeypatch.setattr(input, "BLOCK", block)
    assert load(project, "a.json", content) == {"read": 2, "written": 2}
    assert project.rows() == RECORDS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "1e3"], [1, 1000]),
        (["1", "true"], ["1", "true"]),
        (["1", '"2"'], ["1", "2"]),
        (['"12"', '"13"'], ["12", "13"]),
        (['""', '"a\\"\\u00e9"'], ["", 'a"é']),
        (["1", "0.12345678901234567890123"], [1, Decimal("0.12345678901234567890123")]),
        (['{"n": 9007199254740993}', '{"n": 0.5}'], [{"n": 9007199254740993}, {"n": 0.5}]),
        (['{"a": 1}', '{"b": [null]}'], [{"a": 1, "b": None}, {"a": None, "b": [None]}]),
        (['{"a": 1}', '"x"'], ['{"a":1}', "x"]),
        (["{}", "null"], ["{}", None]),
        (['{"a": 1, "A": 2}', "null"], ['{"a":1,"A":2}', None]),
        (['"2026-03-04T01:00:00+01:00"', "null"], [datetime(2026, 3, 4, tzinfo=UTC), None]),
        (['"01/02/2026"', '"03/31/2026"'], [date(2026, 1, 2), date(2026, 3, 31)]),
    ],
)
def test_json_values_are_not_forced_into_one_type(project, values, expected):
    first, second = values
    lines = [f'{{"id": {n}, "v": {first}}}\n' for n in range(100)] + [f'{{"id": 100, "v": {second}}}']
    assert load(project, "a.ndjson", "".join(lines)) == {"read": 101, "written": 101}
    assert project.column("v")[99:] == expected


def test_bad_json_lines_are_rejected_one_by_one(project):
    lines = '{"id": 1,\n{"id": 2}\n[3]\n{"id": 4, "id": 5}\nnull\n{"ID": 6, "": "x"}\n'
    assert load(project, "a.ndjson", lines) == {"read": 6, "written": 2, "rejected": 4}
    assert project.rows() == [{"id": 2, "column": None}, {"id": 6, "column": "x"}]
    assert sorted(project.column("origin", "out_rejects")) == [f"inbox/a.ndjson:{line}" for line in (1, 3, 4, 5)]


def test_nested_json_gains_fields_and_widens_in_later_runs(project):
    load(project, "a.ndjson", ndjson({"id": 1, "v": {"n": 1, "later": None, "list": []}}))
    load(project, "b.ndjson", ndjson({"id": 2, "v": {"n": 2, "new": "x"}}))
    later = ndjson({"id": 3, "v": {"n": 1.5, "later": 7, "list": [{"a": 1}]}}, {"id": 4, "v": "text"})
    assert load(project, "c.ndjson", later) == {"read": 2, "written": 1, "rejected": 1}
    assert project.column("v") == [
        {"n": 1, "later": None, "list": [], "new": None},
        {"n": 2, "later": None, "list": None, "new": "x"},
        {"n": 1.5, "later": 7, "list": [{"a": 1}], "new": None},
    ]


@pytest.mark.parametrize(
    ("extension", "compress"),
    [
        ("csv.gz", gzip.compress),
        ("CSV.BZ2", bz2.compress),
        ("csv.xz", lzma.compress),
        ("csv.zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressed_files_load_whole_or_not_at_all(project, extension, compress):
    content = compress(b"id\n" + "".join(f"{n}\n" for n in range(5000)).encode())
    project.write(f"inbox/cut.{extension}", content[:-30])
    assert load(project, f"whole.{extension}", content) == {"read": 5001, "written": 5000, "rejected": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '[{"id": 1}, {"id": 2'),
        ("a.json", '[{"id": 1} {"id": 2}]'),
        ("a.json", "[" * 100_000),
        *(
            (f"a.{extension}", b"\x00\xffnot what it says")
            for extension in ("parquet", "orc", "avro", "xlsx", "json", "pdf")
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unreadable_file_is_one_reject(project, name, content):
    project.write("inbox/good.csv", "id\n7\n")
    assert load(project, name, content) == {"read": 2, "written": 1, "rejected": 1}
    assert project.column("origin", "out_rejects") == [f"inbox/{name}"]


def test_a_zip_that_cannot_be_opened_is_one_reject(project):
    content = bytearray(zipped("id\n1\n"))
    content[content.index(b"PK\x01\x02") + 8] |= 1  # says that it has a password
    assert load(project, "a.zip", bytes(content)) == {"read": 1, "rejected": 1}


def test_struct_fields_that_differ_only_in_case_are_both_kept(project):
    load(project, "a.parquet", saved(lambda out: pq.write_table(pa.table({"id": [1], "v": [{"a": 1, "A": 2}]}), out)))
    assert project.column("v") == [{"a": 1, "A_2": 2}]


def test_text_cells_are_spelled_as_in_csv(project):
    load(project, "a.xlsx", workbook(Sheet=[["a", "b"], ["1.200", "1.249,5"]]))
    assert project.rows() == [{"a": 1200, "b": 1249.5}]


def test_number_cells_are_never_respelled(project):
    load(project, "a.xlsx", workbook(Sheet=[["id", "a", "b"], [1, 1.234, 1.234], [2, "n/a", "1,5"]]))
    assert project.rows() == [{"id": 1, "a": "1.234", "b": 1.234}, {"id": 2, "a": "n/a", "b": 1.5}]


def test_spark_timestamps_do_not_wrap_around(project):
    end = datetime(9999, 12, 31, 23, 59, 59, 999999)
    load(project, "a.parquet", saved(lambda out: pq.write_table(pa.table({"t": [end]}), out, flavor="spark")))
    assert project.column("t") == [end.replace(tzinfo=UTC)]


@pytest.mark.parametrize("write", [pq.write_table, lambda rows, out: pq.write_table(rows, out, flavor="spark")])
def test_nanoseconds_are_not_cut(project, write):
    rows = pa.table({"id": [1, 2], "t": pa.array([1000, 1001], pa.timestamp("ns"))})
    assert load(project, "a.parquet", saved(lambda out: write(rows, out))) == {"read": 2, "written": 1, "rejected": 1}
    assert "cast it to text" in project.column("reason", "out_rejects")[0]
    assert "00.000001001" in project.column("row", "out_rejects")[0]


def test_orc_timestamps_of_distant_years_are_right_or_refused(project):
    end = datetime(9999, 12, 31, 23, 59, 59)
    summary = load(project, "a.orc", saved(lambda out: orc.write_table(pa.table({"t": [end]}), out)))
    assert project.column("t") == [end.replace(tzinfo=UTC)] or summary == {"read": 1, "rejected": 1}


def test_avro_types(project):
    def logical(kind, base, **more):
        return {"type": base, "logicalType": kind, **more}

    node = {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]}]}
    columns = {
        "cost": (logical("decimal", "bytes", precision=5, scale=2), Decimal("1.25"), Decimal("1.25")),
        "huge": (logical("decimal", "bytes", precision=50, scale=1), Decimal("1" * 45), "1" * 45 + ".0"),
        "day": (logical("date", "int"), date(1, 1, 1), date(1, 1, 1)),
        "clock": (logical("time-millis", "int"), time(1, 2, 3), "01:02:03"),
        "seen": (logical("local-timestamp-micros", "long"), datetime(2026, 3, 4), datetime(2026, 3, 4, tzinfo=UTC)),
        "uuid": (logical("uuid", "string"), UUID(int=1), str(UUID(int=1))),
        "span": (logical("duration", "fixed", name="Span", size=12), bytes([1, 0, 0, 0] * 3), "P1M1DT0.001S"),
        "either": (["null", "int", "string"], 5, "5"),
        "by_name": ({"type": "map", "values": ["int", "string"]}, {"k": "v"}, [("k", "v")]),
        "chain": (node, {"next": {"next": None}}, {"next": '{"next":null}'}),
    }
    schema = {"type": "record", "name": "Row", "fields": [{"name": k, "type": v[0]} for k, v in columns.items()]}
    record = {name: value for name, (_, value, _) in columns.items()}
    load(project, "a.avro", saved(lambda out: fastavro.writer(out, schema, [record], codec="snappy")))
    assert project.rows() == [{name: expected for name, (_, _, expected) in columns.items()}]


def test_a_workbook_as_people_make_it(project):
    rows = [
        [],
        [None, "Costs"],
        [],
        [None, "id", "zip", "cost", "day", "paid", "note"],
        [None, 1, "00123", 1.234, date(2026, 3, 4), True, 'two\n"lines"'],
        [],
        [None, 2, "12345", "2", "2026-03-05", False, "#DIV/0!"],
    ]
    content = workbook(About=[["Exported today"]], Costs=rows)
    load(project, "a.xlsx", content, {"expect": {"first": "id = 1"}}, decimal=",")
    assert project.rows() == [
        {"id": 1, "zip": "00123", "cost": 1.234, "day": date(2026, 3, 4), "paid": True, "note": 'two\n"lines"'}
    ]
    (reject,) = project.rows("out_rejects")
    assert (reject["origin"], json.loads(reject["row"])["note"]) == ("inbox/a.xlsx:row 7", "#DIV/0!")


def test_one_of_several_tables_in_a_workbook_must_be_named(project):
    content = workbook(Jan=[["id", "v"], [1, "a"]], Feb=[["id", "v"], [2, "b"]])
    load(project, "a.xlsx", content)
    assert "set `sheet` to one of Jan, Feb" in project.column("reason", "out_rejects")[0]
    load(project, "a.xlsx", content, sheet="feb")
    assert project.column("id") == [2]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.xlsx", lambda rows: workbook(Sheet=[["id"], *([row["id"]] for row in rows)])),
        ("a.json", lambda rows: json.dumps(rows, indent=1)),
        ("a.ndjson.gz", lambda rows: gzip.compress(ndjson(*rows).encode())),
    ],
)
def test_rows_added_to_a_file_that_is_saved_anew_are_the_only_new_rows(project, name, save):
    for count in (2, 3):
        load(project, name, save([{"id": n} for n in range(count)]))
    assert project.column("id") == [0, 1, 2]
