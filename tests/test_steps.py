from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import counts

import levada

ROWS = [{"id": 1, "n": 4, "v": "1"}, {"id": 2, "n": 0, "v": "1.75"}, {"id": 3, "n": None, "v": None}]


def process(*steps, rows=ROWS, **keys):
    return levada.Pipeline(steps=steps, **keys).process(rows)


def python(body, **options):
    return {"python": {"column": "v", "code": f"def transform(value, row):\n    {body}", **options}}


@pytest.mark.parametrize(
    ("step", "column", "expected", "reason"),
    [
        ({"filter": "N > 0"}, "id", [1], None),
        ({"filter": "8 / n > 1"}, "id", [1], "Division by zero"),
        ({"filter": "8 / n > 1", "on_error": "set_null"}, "id", [1], None),
        ({"filter": "n > 0", "when": "id < 3"}, "id", [1, 3], None),
        ({"derive": {"a": "n + 1", "b": "a * 2 -- twice"}}, "b", [10, 2, None], None),
        ({"derive": {"N": "8 / n"}}, "n", [2.0, None], "Division by zero"),
        ({"derive": {"x": "8 // n"}, "on_error": "set_null"}, "x", [2, None, None], None),
        ({"derive": {"x": "v::integer"}}, "x", [1, None], "round()"),
        ({"derive": {"x": "v::double::int8"}}, "x", [1, None], "round()"),
        ({"derive": {"x": "try_cast(v as integer)"}}, "x", [1, None, None], None),
        ({"derive": {"x": "round(v::double)::integer"}}, "x", [1, 2, None], None),
        ({"derive": {"x": "(1.15::double * 100)::integer"}}, "x", [115] * 3, None),
        ({"derive": {"x": "coalesce(n, null::integer, (select 7))"}}, "x", [4, 0, 7], None),
        ({"derive": {"x": "if(n = 0, error('no stores'), id)"}}, "x", [1, 3], "no stores"),
        ({"derive": {"x": "concat_ws('-', *columns(*))"}}, "x", ["1-4-1", "2-0-1.75", "3"], None),
        ({"derive": {"x": "to_json(input)->>'n'"}}, "x", ["4", "0", None], None),
        (
            {"derive": {"t": "'2026-01-01T23:30:00-05:00'", "x": "day(t::date) * 100 + hour(t::timestamp)"}},
            "x",
            [204] * 3,
            None,
        ),
        ({"derive": {"x": "$run_date::date > '2000-01-01'::date"}}, "x", [True] * 3, None),
        ({"derive": {"empty": "null", "x": "year(empty)"}}, "x", [None] * 3, None),
        ({"derive": {"x": "if(random() < 2 and n = 0, error('no ' || id), id)"}}, "x", [1, 3], "no 2"),
        ({"derive": {"x": "[i + id for i in [1]]"}}, "x", [[2], [3], [4]], None),
        ({"derive": {"n": "n + 0.5"}, "when": "id = 2"}, "n", [4, Decimal("0.5"), None], None),
        ({"derive": {"name": "'x'"}, "when": "8 / n = 2", "name": "mark"}, "name", ["x", None], "Division"),
        ({"cast": {"v": "integer"}}, "v", [1, None], "`v` does not fit the type integer"),
        ({"cast": {"v": "decimal(3,2)"}}, "v", [1, Decimal("1.75"), None], None),
        ({"cast@v1": {"v": "integer"}, "on_error": "set_null"}, "v", [1, None, None], None),
        ({"expect": {"is_known": "n >= 0"}}, "id", [1, 2], "is_known"),
        ({"rename": {"id": "n", "N": "id"}}, "n", [1, 2, 3], None),
        ({"drop": "v", "when": "id = 1"}, "v", [None, "1.75", None], None),
        ({"sql": "select sum(n)::bigint as total from input"}, "total", [4], None),
        (
            {"sql": "select distinct * exclude (id, n, v), 1 as one from (from input select *, 0 as z)"},
            "one",
            [1],
            None,
        ),
        ({"sql": "select -id as id from input", "when": "id = 2"}, "id", [-2, 1, 3], None),
        (python("return value + '!'"), "v", ["1!", "1.75!"], "TypeError"),
        (python("return row['ID'] / 2 if value else row.get('gone', 7)", into="x"), "x", [0.5, 1, 7], None),
        ({**python("return 8 // row['n']"), "on_error": "set_null"}, "v", [2, None, None], None),
        ({"dedupe": "n"}, "id", [1, 2], "the key `n` is null"),
    ],
)
def test_a_step(step, column, expected, reason):
    result = process(step)
    assert result.output[column].to_pylist() == expected
    assert [reason in text for text in result.rejects["reason"].to_pylist()] == ([True] if reason else [])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"derive": {"x": "idd + 1"}}, "step `derive`: there is no column `idd`; did you mean `id`?"),
        ({"derive": {"x": "sum(n)"}}, "use a `sql` step"),
        ({"derive": {"x": "unnest([1, 2])"}}, "one value for each row"),
        ({"derive": {"x": "nope(n)"}}, "nope"),
        ({"derive": {"x": "$nope"}}, "no parameter `nope`"),
        ({"filter": "n"}, "must be a condition"),
        ({"select": ["id", "vv"]}, "did you mean `v`"),
        ({"drop": "x"}, "choose from id, n, v"),
        ({"rename": {"id": "V"}}, "two columns"),
        ({"cast": {"v": "integer"}, "on_error": "fail", "name": "whole"}, "step `whole`: `v` does not fit"),
        ({"sql": "select idd from input"}, "did you mean `id`"),
        ({"sql": "select v::integer from input"}, "round()"),
        ({"sql": "from read_csv('https://localhost:1/a.csv')"}, "httpfs"),
        (python("return row['idd']"), "did you mean `id`"),
        ({"filter": "v > 1"}, "`cast` it first"),
        (python("raise SystemExit(0)"), "SystemExit"),
        (python("return b'\\xff' if value else 'x'"), "mix bytes"),
        (python("return undefined_name"), "NameError"),
        ({"python": {"function": "no_such_module:f"}}, "ModuleNotFoundError"),
    ],
)
def test_a_mistake_that_is_no_rows_fault_fails(step, message):
    with pytest.raises(levada.Failure) as raised:
        process(step)
    assert message in str(raised.value)


def test_a_reject_shows_the_row_as_it_came_to_the_step():
    result = process({"select": ["V", "id"]}, {"cast": {"v": "integer"}})
    assert result.rejects.drop_columns("reason").to_pylist() == [
        {"step": "cast", "origin": "row 2", "row": '{"v":"1.75","id":2}'}
    ]
    assert result.summary.steps == {"select": {"in": 3, "out": 3}, "cast": {"in": 3, "out": 2}}


def test_sql_takes_a_column_that_has_no_values_yet():
    assert process({"sql": "select year(d) as y from input"}, rows=[{"d": None}]).output.to_pylist() == [{"y": None}]


def test_a_cast_gives_the_same_values_whatever_was_inferred(project):
    project.pipeline({"cast": {"code": "text", "n": "double", "day": "date"}})
    project.write("inbox/a.csv", "code;n;day\n1.10;1.234;01/02/2026\n1.50;2,125;31/03/2026\n2;x;soon\n3;2,5;\n")
    assert project.run().rejected == 1
    assert [tuple(row.values()) for row in project.rows()] == [
        ("1.10", 1234, date(2026, 2, 1)),
        ("1.50", 2.125, date(2026, 3, 31)),
        ("3", 2.5, None),
    ]


def test_parameters_are_bound_values():
    step = {"derive": {"a": "$text", "b": "$n + 1", "day": "$run_date"}}
    pipeline = levada.Pipeline(steps=[step], params={"text": "'; drop --", "n": 1})
    row = pipeline.apply([{"id": 1}], {"n": "41"}, date="2026-03-04").to_pylist()[0]
    assert row == {"id": 1, "a": "'; drop --", "b": 42, "day": date(2026, 3, 4)}


def test_apply_does_not_drop_rejects_silently():
    with pytest.raises(levada.RowsRejected) as raised:
        levada.Pipeline(steps=[{"cast": {"v": "integer"}}]).apply(ROWS)
    assert raised.value.result.rejects.num_rows == 1


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 0),
        ({"keep": "last"}, 3),
        ({"order_by": "t"}, 2),
        ({"order_by": "t", "keep": "last"}, 1),
        ({"order_by": "t DESC"}, 1),
    ],
)
def test_which_duplicate_stays(options, kept):
    rows = [{"a": 1, "b": "x", "t": t, "place": place} for place, t in enumerate([5, 9, 2, None])]
    result = process({"dedupe": {"key": ["a", "B"], **options}}, rows=[*rows, {"a": 1, "b": "X", "place": 4}])
    assert (result.output["place"].to_pylist(), result.duplicates.num_rows) == ([kept, 4], 3)


@pytest.mark.parametrize(
    ("options", "later", "written"),
    [
        ({}, [], 1),
        ({"against": "batch"}, [], 2),
        ({"within": "1d"}, [], 1),
        ({"within": "1ms"}, [], 2),
        ({}, [{"rename": {"id": "key"}}, {"cast": {"key": "text"}}, {"sql": "select *, 1 as one from input"}], 1),
    ],
)
def test_dedupe_looks_in_the_table(project, options, later, written):
    project.pipeline({"dedupe": {"key": ["id", "part"], **options}}, *later, delta={"partition_by": "part"})
    project.write("inbox/a.csv", "id,part\n1,a\n2,b\n")
    project.run()
    project.write("inbox/b.csv", "id,part\n1,a\n2,a\n")
    assert project.run().written == written


@pytest.mark.parametrize(
    "step", [{"derive": {"ID": "id + 1"}}, {"drop": "id"}, {"sql": "select * replace (1 as id) from input"}]
)
def test_a_step_that_hides_the_key_from_dedupe_is_refused(project, step):
    assert "against: batch" in project.pipeline({"dedupe": "id"}, step).mistakes()


def test_duplicates_of_any_type_reach_their_table(project):
    project.pipeline({"dedupe": "id"}, {"drop": "v"})
    for name, kind in (("a", "1"), ("b", "'text'"), ("c", "[1]")):
        project.pipeline({"derive": {"v": kind}}, {"dedupe": "id"}, {"drop": "v"}).write(
            f"inbox/{name}.csv", "id\n1\n1\n"
        )
        project.run()
    assert sorted(project.column("v", "out_duplicates")) == ["1", "[1]", "[1]", "text", "text"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_function_beside_the_file_takes_and_gives_tables(project, chunked):
    project.write(
        "beside_the_file.py", "def double(rows):\n    return {'id': [2 * n for n in rows['id'].to_pylist()][1:]}"
    )
    project.pipeline({"python": {"function": "beside_the_file:double", "chunked": chunked}}).write(
        "inbox/a.csv", "id\n1\n2\n"
    )
    summary = project.run()
    assert (counts(summary), summary.steps, project.column("id")) == (
        {"read": 2, "written": 1},
        {"python": {"in": 2, "out": 1}},
        [4],
    )


def test_sql_reads_files_beside_the_pipeline(project):
    project.write("names.csv", "id,name\n1,Ann\n")
    project.pipeline({"sql": "from input join 'names.csv' using (id)"}).write("inbox/a.csv", "id\n1\n")
    project.run()
    assert project.rows() == [{"id": 1, "name": "Ann"}]


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["1", "2.5", "x", None])), min_size=1, max_size=12))
def test_the_size_of_chunks_changes_nothing(pairs):
    steps = [
        {"derive": {"n": "v::double / id"}, "when": "id <> 5"},
        {"filter": "id <> 4"},
        python("return row['id'] if value else 0.5", into="mixed"),
        {"dedupe": {"key": "id", "keep": "last"}, "when": "v is not null"},
    ]
    rows = pa.table(list(zip(*pairs, strict=True)), pa.schema({"id": pa.int64(), "v": pa.string()}))
    results = []
    for size in (2, 1000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("levada.base.sql.CHUNK_ROWS", size)
            result = process(*steps, rows=rows)
        asides = (sorted(table.to_pylist(), key=str) for table in (result.rejects, result.duplicates))
        results.append((result.output.to_pylist(), *asides, counts(result.summary)))
    assert results[0] == results[1]
