"""CSV as people and programs save it."""

import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import Project, counts

from levada.formats import input

CLEAN = [
    {"id": 1, "name": "Åsa", "cost": 1234.5, "day": date(2026, 3, 31)},
    {"id": 2, "name": "Bo, Jr", "cost": 20.25, "day": date(2026, 2, 1)},
]
HEADER, FIRST, SECOND = "id,name,cost,day\n", "1,Åsa,1234.5,2026-03-31\n", '2,"Bo, Jr",20.25,2026-02-01\n'
ROWS = FIRST + SECOND
SAVED = {
    "crlf": (HEADER + ROWS).replace("\n", "\r\n"),
    "cr": (HEADER + ROWS).replace("\n", "\r"),
    "mixed line ends": HEADER.replace("\n", "\r\n") + ROWS.rstrip(),
    "bom": "\ufeff" + HEADER + ROWS,
    "empty rows": "\n" + HEADER + "\n" + FIRST + ",,,\n   \n" + SECOND + "\n\n",
    "title": "Costs, March\n\n" + HEADER + ROWS,
    "title without a gap": "Costs\n" + HEADER + ROWS,
    "padded title": "Costs,,,\n,,,\n" + HEADER + ROWS,
    "export details": "Exported,2026-04-01\nBy,Ann\n\n" + HEADER + ROWS,
    "comments": "# Exported: 2026-04-01\n# Source: a, b, c, d, e\n" + HEADER + ROWS,
    "group names": "Who,,What,\n" + HEADER + ROWS,
    "repeated header": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "trailing delimiter": (HEADER + ROWS).replace("\n", ",\n"),
    "trailing delimiter in rows": HEADER + ROWS.replace("\n", ",\n"),
    "trailing delimiter in header": HEADER.replace("\n", ",\n") + ROWS,
    "spaces without quotes": "id; name; cost; day\n1; Åsa; 1234.5; 2026-03-31\n2; Bo, Jr; 20.25; 2026-02-01\n",
    "spaces": 'id, name, cost, day\n1, Åsa, 1234.5, 2026-03-31\n2, "Bo, Jr", 20.25, 2026-02-01\n',
    "european": "id;name;cost;day\n1;Åsa;1.234,5;31.03.2026\n2;Bo, Jr;20,25;01.02.2026\n",
    "american": 'id,name,cost,day\n1,Åsa,"1,234.5",3/31/2026\n2,"Bo, Jr",20.25,2/1/2026\n',
    "tabs": "id\tname\tcost\tday\n1\tÅsa\t1234.5\t31 Mar 2026\n2\tBo, Jr\t20.25\t1 Feb 2026\n",
    "pipes": "id|name|cost|day\n1|Åsa|1.2345e3|2026/03/31\n2|Bo, Jr|20.25|2026/02/01\n",
    "stated separator": "sep=;\nid;name;cost;day\n1;Åsa;1234.5;2026-03-31\n2;Bo, Jr;20.25;2026-02-01\n",
    "all quoted": '"id","name","cost","day"\n"1","Åsa","1234.5","2026-03-31"\n"2","Bo, Jr","20.25","2026-02-01"\n',
}


def load(project, content, **options):
    project.pipeline(files=options).write("inbox/a.csv", content)
    return project.run()


def refusal(project, content, **options):
    assert counts(load(project, content, **options)) == {"read": 1, "rejected": 1}
    return project.rows("out_rejects")[0]["reason"]


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_gives_the_clean_result(project, how):
    assert counts(load(project, SAVED[how])) == {"read": 2, "written": 2}
    assert project.rows() == CLEAN


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2"], [1, 2]),
        (["1", "2.0"], [1.0, 2.0]),
        (["12345", "00123"], ["12345", "00123"]),
        (["NO", "SE"], ["NO", "SE"]),
        (["NA", "1"], ["NA", "1"]),
        (["true", "FALSE"], [True, False]),
        (["1", "12345678901234567891"], [Decimal(1), Decimal(12345678901234567891)]),
        (["9007199254740993", "0.5"], [Decimal("9007199254740993.0"), Decimal("0.5")]),
        (["1", "1" * 40], ["1", "1" * 40]),
        (["12E3", "5E1"], ["12E3", "5E1"]),
        (["555 123 456", "555 123 457"], ["555 123 456", "555 123 457"]),
        (["10.100.200.123", "192.168.100.200"], ["10.100.200.123", "192.168.100.200"]),
        (["1.200.300", "7"], ["1.200.300", "7"]),
        (["123456", "1234e5"], ["123456", "1234e5"]),
        (["(5)", "7"], ["(5)", "7"]),
        (["-inf", "7"], [float("-inf"), 7.0]),
        (["Nan", "inf"], ["Nan", "inf"]),
        (["1.5", "inf"], [1.5, float("inf")]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (['"1,2"', "3"], ["1,2", "3"]),
        (['"80,00"', '"1,5"'], [80.0, 1.5]),
        (["2026-03-04", "2026-03-04 10:00"], [datetime(2026, 3, 4, tzinfo=UTC), datetime(2026, 3, 4, 10, tzinfo=UTC)]),
        (["2026-03-04", "2026-02-30"], ["2026-03-04", "2026-02-30"]),
        (["3-Nov-23", "4-Nov-23"], ["3-Nov-23", "4-Nov-23"]),
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_a_type_holds_every_value(project, monkeypatch, cells, expected, late):
    first, second = cells
    monkeypatch.setattr("levada.kit.rows.CHUNK_ROWS", 100)
    monkeypatch.setattr(input, "BLOCK", 1000)
    load(project, "id,v\n" + "".join(f"{n},{first}\n" for n in range(300 if late else 1)) + f"300,{second}\n")
    values = project.column("v")
    assert [(type(v), v) for v in (values[0], values[-1])] == [(type(v), v) for v in expected]


@pytest.mark.parametrize(
    ("content", "option", "value", "expected"),
    [
        ("id,v\n1,01/02/2026\n", "date_format", "%m/%d/%Y", date(2026, 1, 2)),
        ("id,v\n1,01/02/2026\n2,31/03/2026\n3,03/31/2026\n", "columns", {"v": "text"}, "01/02/2026"),
        ("id;v\n1;1.234\n2;999\n", "decimal", ",", 1234),
        ('id,v\n1,"1,234"\n', "decimal", ".", 1234),
        ("id,v\n1,Köln\n".encode("cp1252"), "encoding", "cp1252", "Köln"),
        ("id,v\n1,Köln\n".encode("utf-16"), "encoding", "utf-16", "Köln"),
        ("id;v;n\n1;59.329;12,5\n", "decimal", ".", 59.329),
        ('id,v\n1,1.250\n2,"3,05"\n', "decimal", ".", 1.25),
        ("Full list\nid,v\nx,a\n", "skip", 1, "a"),
        ('{"id": 1, "v": "a"}\n', "format", "json", "a"),
        ("1,a\n2,b\n", "header", ["id", "v"], "a"),
        ("v\nSmith, Ann\nWu, Bo\n", "delimiter", "none", "Smith, Ann"),
    ],
)
def test_a_file_in_doubt_waits_for_the_option_that_its_reject_names(project, content, option, value, expected):
    assert option in refusal(project, content, archive="archive")
    assert (project.rows(), project.files("inbox")) == ([], ["a.csv"])
    assert counts(project.run()) == {}
    project.pipeline(files={"archive": "archive", option: value}).run()
    assert project.column("v")[0] == expected


def test_a_stated_decimal_mark_does_not_overrule_what_a_column_shows(project):
    load(project, "a;b\n1.5;1.500\n1.500;7\n", decimal=",")
    assert project.rows(by="b") == [{"a": 1.5, "b": 7}, {"a": 1.5, "b": 1500}]


def test_each_file_settles_its_own_spelling_with_any_of_its_columns(project):
    project.pipeline()
    project.write("inbox/eu.csv", "id;day;other;n;m\n1;01/02/2026;31/03/2026;1.234;1.000,5\n")
    project.write("inbox/us.csv", 'id,day,other,n,m\n2,01/02/2026,03/31/2026,"1,234",1.5\n')
    project.write("inbox/unclear.csv", "id,day,extra\n3,01/02/2026,x\n")
    assert counts(project.run()) == {"read": 3, "written": 2, "rejected": 1}
    assert [(r["day"], r["n"], len(r)) for r in project.rows()] == [
        (date(2026, 2, 1), 1234, 5),
        (date(2026, 1, 2), 1234, 5),
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("name\nann\nx;y\n", [{"name": "ann"}, {"name": "x;y"}]),
        ("name\nx;y\n", [{"name": "x;y"}]),
        ("city,2025,2026\nOslo,1,2\n", [{"city": "Oslo", "2025": 1, "2026": 2}]),
        (",a,A\n0,x,y\n", [{"column1": 0, "a": "x", "A_2": "y"}]),
        ("a,b\n\nx,y\n", [{"a": "x", "b": "y"}]),
        ("#,b\n1,y\n", [{"#": 1, "b": "y"}]),
        ("a,b\nx;1;2;3,y\nx;4;5;6,z\n", [{"a": "x;1;2;3", "b": "y"}, {"a": "x;4;5;6", "b": "z"}]),
        ('a,b\n1,5" pipe\n2,6" pipe\n', [{"a": 1, "b": '5" pipe'}, {"a": 2, "b": '6" pipe'}]),
        ("Customers\nname,city,zip\nAnn,Oslo,A\n", [{"name": "Ann", "city": "Oslo", "zip": "A"}]),
        ("k,v\r\r\nA1,x\r\r\n1,y\r\r\n", [{"k": "1", "v": "y"}, {"k": "A1", "v": "x"}]),
        ("#tag\n#a\nb\n", [{"#tag": "#a"}, {"#tag": "b"}]),
        (
            "k,v,\na,X,note\nb,5,\nc,6,\n",
            [{"k": k, "v": v, "column3": n} for k, v, n in (("a", "X", "note"), ("b", "5", None), ("c", "6", None))],
        ),
        ("k,v\nABC,n/a\n1,6\n2,7\n", [{"k": "1", "v": "6"}, {"k": "2", "v": "7"}, {"k": "ABC", "v": "n/a"}]),
        ("k,v\n1, 2\n2, \n", [{"k": 1, "v": 2}, {"k": 2, "v": None}]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_awkward_tables(project, content, expected):
    assert load(project, content).rejected == 0
    assert project.rows() == expected


def test_rejects_name_the_line_where_their_record_starts(project):
    summary = load(project, 'Title\n\nid,v\n1,"two\nlines"\n\n2,a,b\n3,"open\n4,d\n5\n6,"x"y\n7,"g"\n')
    assert counts(summary) == {"read": 7, "written": 3, "rejected": 4}
    assert project.column("v") == ["two\nlines", "d", "g"]
    assert sorted(project.column("origin", "out_rejects")) == [f"inbox/a.csv:{line}" for line in (10, 11, 7, 8)]


def test_a_row_of_totals_is_found_in_a_long_file_too(project, monkeypatch):
    monkeypatch.setattr(input, "BLOCK", 1000)
    for count in (500, 600):
        load(project, "item,cost\n" + "a,1\n" * count + f"Total,{count}\n")
    assert sum(project.column("cost")) == 600


def test_columns_that_look_like_levadas_own_are_kept(project):
    load(project, "_id,_levada_at\nx,y\n")
    assert project.table().to_pylist() == [{"_id": "x", "_levada_at_2": "y"}]


def test_a_row_of_units_does_not_make_the_columns_text(project):
    assert load(project, "item,weight\n,kg\na,1.5\nb,2\n").rejected == 1
    assert project.column("weight") == [1.5, 2]


def test_a_column_that_a_few_words_make_text_is_pointed_out(project):
    load(project, "id,cost,zip\n1,1.5,123\n2,2,00123\n3,n/a,456\n")
    (notice,) = project.notices
    assert all(word in notice for word in ("`cost`", "inbox/a.csv:4", "`nulls`"))


def test_a_row_of_totals_is_not_data(project):
    assert counts(load(project, "item,cost\na,1.5\nb,2\nTotal,3.5\n")) == {"read": 3, "written": 2, "rejected": 1}
    project.write("inbox/b.csv", "item,cost\nShell,1.5\nBP,2\nTotal,7\n")
    assert counts(project.run()) == {"read": 3, "written": 3}


def test_what_stands_around_the_table_is_not_passed_over_in_silence(project):
    load(project, "Costs\n\nitem,cost\na,1\n\nMade on Monday,\n")
    assert (project.column("item"), project.notices) == (
        ["a"],
        ["passed over what stands above the header in inbox/a.csv"],
    )
    assert "a note" in project.column("reason", "out_rejects")[0]


def test_reader_options(project):
    options = {"skip": 1, "header": False, "delimiter": ":", "quote": "'", "escape": "\\", "nulls": "NA"}
    load(project, "x:y\n1:'it\\'s: ok':NA\n", columns={"column3": "integer"}, **options)
    assert project.rows() == [{"column1": 1, "column2": "it's: ok", "column3": None}]


def test_a_misspelled_declared_column_fails_the_run(project):
    project.pipeline(files={"columns": {"zipp": "text"}}).write("inbox/a.csv", "id,zip\n1,12345\n")
    assert "did you mean `zip`" in project.failure()


def test_a_record_past_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(input, "BLOCK", 1000)
    monkeypatch.setattr(input, "LONGEST_RECORD", 5000)
    assert "longer than the limit" in refusal(project, "id,v\n1," + "x" * 20_000)


@given(
    st.lists(st.text('ab ,;"\r\né', min_size=1, max_size=8), min_size=1, max_size=40),
    st.sampled_from([30, 64, 1 << 20]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_survives_however_the_file_is_cut_into_blocks(tmp_path_factory, texts, block, line_end):
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC).writerows([("id", "v"), *enumerate(texts)])
    project = Project(tmp_path_factory.mktemp("blocks"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input, "BLOCK", block)
        load(project, text.getvalue())
    assert project.column("v") == texts
