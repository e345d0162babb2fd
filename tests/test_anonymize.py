import hashlib
import hmac
import json
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import counts, ndjson

import levada
from levada.base import sql

EMAIL = {"anonymize": {"columns": {"email": "sha256"}}}


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def anonymized(columns, key=None, **values):
    return levada.Pipeline(steps=[{"anonymize": {"columns": columns, "key": key}}]).apply(pa.table(values)).to_pydict()


def leaks(project, *printed, but=("inbox",)):
    """Where the word `private` can be found."""
    found = [text for text in printed if "@private" in text]
    for name in project.files("."):
        path = project.root / name
        if not name.startswith(but):
            content = str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
            found += [name] * (b"@private" in content)
    return found


@settings(max_examples=15)
@given(st.text(min_size=12, max_size=90).map(lambda text: f"key-{text}"), st.text())
def test_hash_is_hmac_sha256(key, value):
    expected = hmac.new(key.encode(), value.encode(), "sha256").hexdigest()
    assert anonymized({"v": "hash"}, key, v=[value, None]) == {"v": [expected, None]}


@pytest.mark.parametrize(
    ("method", "values", "expected"),
    [
        ("sha256", [12, None], [sha("12"), None]),
        ("sha256", [b"a"], [sha("a")]),
        ("sha256", [["a", None]], [[sha("a"), None]]),
        ("sha256", [None], [None]),
        ("mask", ["Zoë", "123-45-6789", "", None], ["***", "*******6789", "", None]),
        ("start_of_year", [date(1965, 6, 17), None], [date(1965, 1, 1), None]),
        ("start_of_year", [datetime(1965, 6, 17, 3)], [datetime(1965, 1, 1)]),
        ("start_of_year", ["1985-06-17", "01/02/1990"], [date(1985, 1, 1), date(1990, 1, 1)]),
    ],
)
def test_methods(method, values, expected):
    assert anonymized({"V": method}, v=values) == {"v": expected}


def test_hash_needs_a_key(project):
    assert "`key`" in project.pipeline({"anonymize": {"columns": {"email": "hash"}}}).mistakes()


def test_fields_of_structs_lists_and_maps():
    people = [{"name": "Ann", "phones": [{"number": "1", "kind": "home"}, None]}, None]
    tags = pa.array([[("mail", "a"), ("k", "v"), ("ssn", "1")], None], pa.map_(pa.string(), pa.string()))
    columns = {"p.name": "delete", "p.phones.number": "sha256", "tags.mail": "sha256", "tags.ssn": "delete"}
    assert anonymized(columns, p=people, tags=tags) == {
        "p": [{"phones": [{"number": sha("1"), "kind": "home"}, None]}, None],
        "tags": [[("mail", sha("a")), ("k", "v")], None],
    }


@pytest.mark.parametrize("kind", [pa.string(), pa.json_()])
def test_fields_of_json(kind):
    documents = [
        '{"n":0.12345678901234567890,"a":[{"mail":"x","Mail":7,"ssn":1},3,{"mail":null}],"born":"1985-06-17"}',
        '{"a":"{\\"mail\\":\\"x\\"}"}',
        "5",
        None,
    ]
    columns = {"j.a.mail": "sha256", "j.a.ssn": "delete", "j.born": "start_of_year"}
    assert anonymized(columns, j=pa.array(documents).cast(kind))["j"] == [
        f'{{"n":0.12345678901234567890,"a":[{{"mail":"{sha("x")}","Mail":"{sha("7")}"}},3,{{"mail":null}}],'
        '"born":"1985-01-01"}',
        f'{{"a":"{{\\"mail\\":\\"{sha("x")}\\"}}"}}',
        "5",
        None,
    ]


@pytest.mark.parametrize("path", ["usr.email", "user.emial"])
def test_a_misspelled_path_fails_before_any_row_is_printed(project, path):
    project.pipeline({"anonymize": {"columns": {path: "sha256"}}}, sink="stdout")
    project.write("inbox/a.json", ndjson({"user": {"email": "a@private"}}))
    printed = project.command("run")
    assert printed.code == 1
    assert not leaks(project, printed.out, printed.err)


def test_a_field_that_was_met_before_may_be_absent(project):
    project.pipeline({"anonymize": {"columns": {"user.email": "sha256"}}}, files={"columns": {"user": "json"}})
    for name, user in (("a", {"email": "a@private"}), ("b", {"age": 3})):
        project.write(f"inbox/{name}.json", ndjson({"user": user}))
        assert project.run().written == 1


def test_rows_set_aside_keep_their_origin_and_no_value(project):
    steps = [{"derive": {"n": "if(id = 2, email::int, 0)"}}, {"dedupe": "id"}]
    columns = {"email": "sha256", "born": "start_of_year"}
    project.pipeline(*steps, {"anonymize": {"columns": columns}}, {"expect": {"small": "id < 5"}})
    lines = [
        "1,a@private,",
        "1,b@private,",
        "2,c@private,",
        "3,d@private,,more",
        "4,e@private,e@private",
        "5,f@private,",
    ]
    project.write("inbox/a.csv", "\n".join(["id,email,born", *lines, ""]))
    printed = project.command("run", "--json")
    assert not leaks(project, printed.out, printed.err)
    assert project.table("out_duplicates")["_origin"].to_pylist() == ["inbox/a.csv:3"]
    *early, late = project.column("row", "out_rejects", by="origin")
    assert (early, json.loads(late)["email"]) == (["{}"] * 3, sha("f@private"))


@pytest.mark.parametrize(
    "step",
    [
        {"derive": {"n": "email::int"}, "on_error": "fail"},
        {"sql": "select email::int as email from input"},
        {"python": {"function": "mine:angry"}},
        {"python": {"column": "email", "code": "def transform(value, row): int(value)"}, "on_error": "fail"},
    ],
)
def test_failures_quote_no_value(project, step):
    project.write("mine.py", "def angry(rows):\n    raise ValueError(rows.to_pylist())\n")
    project.pipeline(step, EMAIL).write("inbox/a.csv", "id,email\n1,a@private\n")
    printed = project.command("run", "--debug", "--json")
    assert (printed.code, "Traceback" in printed.err) == (1, True)
    assert not leaks(project, printed.out, printed.err)


def test_a_mistake_in_the_pipeline_is_still_explained(project):
    project.pipeline({"derive": {"x": "upper(emial)"}}, EMAIL).write("inbox/a.csv", "id,email\n1,a@private\n")
    assert "did you mean `email`" in project.failure()


def test_a_row_whose_condition_fails_does_not_pass_as_it_is(project):
    project.pipeline({**EMAIL, "when": "consent::int = 0", "on_error": "set_null"})
    project.write("inbox/a.csv", "email,consent\na@private,0\nb@private,what\nc@public,1\n")
    assert counts(project.run()) == {"read": 3, "written": 2, "rejected": 1}
    assert not leaks(project)


def test_the_copy_in_before_is_anonymised_too(project):
    project.pipeline({"anonymize": {"columns": {"after.email": "sha256"}}})
    project.write("inbox/a.json", ndjson({"before": {"email": "a@private"}, "after": {"email": "b@private"}}))
    project.run()
    assert project.rows() == [{"before": {"email": sha("a@private")}, "after": {"email": sha("b@private")}}]


def test_an_earlier_stage_keeps_no_value_in_its_rejects(project):
    first = {
        "name": "a",
        "source": {"files": "inbox"},
        "steps": [{"cast": {"id": "integer"}}],
        "sink": {"files": "raw/x.csv"},
    }
    second = {"name": "b", "source": {"files": "raw"}, "steps": [EMAIL], "sink": {"delta": "out"}}
    project.write("pipeline.yaml", json.dumps({"stages": [first, second]}))
    project.write("inbox/a.csv", "id,email\n1,a@private\nx,b@private\n")
    assert project.run().rejected == 1
    assert not leaks(project, but=("inbox", "raw"))


def test_a_key_that_is_hashed_later_is_found_in_the_sink(project):
    project.pipeline({"dedupe": "email"}, {"anonymize": {"key": "a-long-secret", "columns": {"email": "hash"}}})
    for name, duplicates in (("a", 0), ("b", 1)):
        project.write(f"inbox/{name}.csv", f"id,email\n1,same@private\n2,{name}@private\n")
        assert project.run().duplicates == duplicates
    assert not leaks(project)


def test_duckdb_may_not_spill_until_the_rows_are_anonymised():
    room = "current_setting('max_temp_directory_size')"
    pipeline = levada.Pipeline(steps=[{"derive": {"room": room}}, EMAIL])
    assert pipeline.apply(pa.table({"email": ["a"]}))["room"].to_pylist() == ["0 bytes"]
    assert sql.query(f"select {room}")[0].to_pylist() != ["0 bytes"]


@pytest.mark.parametrize("kind", [{}, {"a": "json"}])
def test_a_name_with_dots_is_covered_wherever_it_stands(project, kind):
    project.pipeline({"anonymize": {"columns": {"a.b.c": "sha256"}}}, files={"columns": kind})
    nested = {"b": {"c": "1@private"}, "b.c": "2@private"}
    project.write("inbox/a.ndjson", ndjson({"a": nested, "a.b": {"c": "3@private"}, "a.b.c": "4@private"}))
    project.run()
    assert all(sha(f"{number}@private") in str(project.rows()) for number in (1, 2, 3, 4))
    assert not leaks(project)


@pytest.mark.parametrize("method", ["mask", "start_of_year", "delete"])
def test_a_method_that_would_merge_keys_is_refused(project, method):
    steps = {"anonymize": {"columns": {"day": method}}}, {"rename": {"day": "id"}}
    project.pipeline(*steps, delta={"mode": "scd1", "key": "id"})
    project.write("inbox/a.csv", "day\n2026-01-01\n2026-02-01\n")
    assert "would merge different rows; use `hash`" in project.failure()


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("100", [pa.array([100]), pa.array([100.0]), pa.array([100]).cast(pa.decimal128(30, 2))]),
        ("1.5", [pa.array(["1.5"]).cast(kind) for kind in (pa.float64(), pa.decimal128(9, 1), pa.decimal128(9, 4))]),
        (
            "2026-03-10",
            [
                pa.array([date(2026, 3, 10)]).cast(kind)
                for kind in ("date32", "timestamp[us]", pa.timestamp("ns", "UTC"))
            ],
        ),
        (
            "2026-03-10 09:30:00.25",
            [pa.array(["2026-03-10 09:30:00.25"]).cast(f"timestamp[{u}]") for u in ("us", "ns")],
        ),
        ('{"a":1}', [pa.array([{"a": 1}]), pa.array([{"a": 1, "b": None}])]),
    ],
)
def test_a_hash_outlasts_a_widening_of_its_column(text, columns):
    for values in columns:
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        assert anonymized({"v": "sha256"}, v=values) == {"v": [sha(text), None]}


def test_a_column_that_a_file_has_twice_does_not_slip_through(project):
    project.pipeline({"anonymize": {"columns": {"email": "sha256"}}})
    project.write("inbox/a.csv", "id,email,Email\n1,a@example.com,b@example.com\n")
    assert "`Email_2` may be a second `email`" in project.failure()
    project.pipeline({"anonymize": {"columns": {"email": "sha256", "email_2": "delete"}}}).run()
    assert list(project.rows()[0]) == ["id", "email"]
