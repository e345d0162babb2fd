import asyncio
import json
from datetime import date
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pytest
from api import Says, answers, ask, reasons
from hypothesis import given
from hypothesis import strategies as st

import levada
from levada.base.errors import Failure


@pytest.mark.parametrize("method", ["GET", "post", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"])
def test_every_method(api, method):
    result = api.process(["a"], ask(method=method))
    assert [asked.method for asked in api.asked] == [method.upper()]
    assert answers(result) == [None if method == "HEAD" else {"echo": "a"}]


@given(st.lists(st.text(min_size=1).filter(lambda text: text not in (".", "..")), min_size=1, max_size=5, unique=True))
def test_any_text_arrives_as_it_is(api, values):
    api.answer = lambda asked: [asked.path.split("/")[1:], asked.pairs, asked.json]
    step = ask(method="POST", path="v/{{ row.q }}/{{ row.q ~ '' }}", body={"a": "{{ row.q }}", "b": ["<{{ row.q }}>"]})
    for value, (path, pairs, body) in zip(values, answers(api.process(values, step)), strict=True):
        assert [unquote(part) for part in path] == ["v", value, value]
        assert (pairs, body) == ([["q", value]], {"a": value, "b": [f"<{value}>"]})


def test_a_value_cannot_lead_to_another_path(api):
    result = api.process(["..", ".", "", None, "../x", "%2e%2e"], ask(path="/a/{{ row.q }}/b"))
    assert sorted(asked.path for asked in api.asked) == ["/a/%252e%252e/b", "/a/..%2Fx/b"]
    assert result.summary.rejected == 4


def test_a_value_cannot_add_a_header(api):
    result = api.process(["a\r\nX-Admin: 1", "b", None], ask(headers={"X-Name": "{{ row.q }}"}))
    assert {asked.headers.get("x-name") for asked in api.asked} == {"b", None}
    assert "line break" in reasons(result)[0]


def test_values_keep_their_type_and_their_digits(api):
    long = Decimal("12345678901234567890.123456789")
    rows = pa.table({"n": [7], "d": [long], "on": [date(2026, 3, 14)], "no": [None], "l": [[1, 2]], "a b": [True]})
    body = {"n": "{{ row.N + 1 }}", "d": "{{ row.d }}", "on": "{{ row.on }}", "no": "{{ row.no }}", "fixed": 1.5}
    query = {"l": "{{ row.l }}", "no": "{{ row.no }}", "yes": "{{ row['a b'] }}", "d": "{{ row.d or 0 }}"}
    api.process(rows, ask(method="POST", body=body, query=query), base_url=f"{api.url}/v1?fixed=1")
    (asked,) = api.asked
    assert json.loads(asked.content, parse_float=Decimal) == {
        "n": 8, "d": long, "on": "2026-03-14", "no": None, "fixed": Decimal("1.5"),
    }  # fmt: skip
    assert asked.pairs == [("fixed", "1"), ("l", "1"), ("l", "2"), ("yes", "true"), ("d", str(long))]
    assert (asked.path, asked.headers["content-type"]) == ("/v1", "application/json")


def test_a_form_and_a_whole_row(api):
    api.process(["a&b"], ask(method="POST", form={"x": "{{ row.q }}"}), ask(method="PUT", body="{{ row }}"))
    assert (api.asked[0].content, api.asked[1].json) == (b"x=a%26b", {"q": "a&b", "response": {"echo": "a&b"}})


def test_a_null_is_never_printed(api):
    result = api.process([None, "x"], ask(query={"q": "in {{ row.q }}"}))
    assert answers(result) == [{"echo": "in x"}] and "null" in reasons(result)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "{{ row.qq }}"}, "no column `qq`; did you mean `q`"),
        ({"status": "respons->>'a'"}, "did you mean `response`"),
    ],
)
def test_a_mistake_fails_before_any_request(api, options, message):
    with pytest.raises(Failure, match=message):
        api.process(["a"], ask(**options))
    assert not api.asked


def test_a_bad_answer_is_its_rows_error(api):
    bodies = {"html": b"<html>", "big": b'"' + b"x" * 2_000_000 + b'"', "nan": b"NaN", "bom": b"\xef\xbb\xbf[1]"}
    api.answer = lambda asked: bodies.get(asked.q, Says(204))
    result = api.process([*bodies, "none"], max_response="1MB")
    assert answers(result) == [[1], None]
    assert sorted(reasons(result)) == [
        "the answer is larger than `max_response`, 1 MB",
        "the answer is not JSON: <html>",
        "the answer is not JSON: NaN",
    ]


def test_the_status_decides(api):
    api.answer = lambda asked: Says(404) if asked.q == "404" else {"s": "ok" if asked.number > 1 else asked.q}
    step = ask(status="if(http_status = 404, 'empty', response->>'s')")
    result = api.process(["ok", "empty", "retry", "reject", "404", None], step)
    assert answers(result) == [{"s": "ok"}, None, {"s": "ok"}, None, {"s": None}]
    assert result.summary.rejected == 1
    with pytest.raises(Failure, match="did you mean `ok`"):
        api.process(["a"], ask(status="'okay'"))
    for word, message in [("abort", "refuses the requests"), ("okay", "a value that is none of ok")]:
        with pytest.raises(Failure, match=message):
            api.process([word], step)


def test_when_and_set_null_keep_the_order_over_many_chunks(api):
    api.answer = lambda asked: Says(400) if asked.q == "1" else int(asked.q)
    values = [n % 50 for n in range(10_000)]
    result = api.process(values, ask() | {"when": "q % 7 > 0", "on_error": "set_null"})
    assert answers(result) == [n if n % 7 and n != 1 else None for n in values]
    assert set(api.seen.values()) == {1}


def test_no_rows_and_a_running_event_loop(api):
    async def inside():
        return api.process(["a"])

    assert answers(asyncio.run(inside())) == [{"echo": "a"}]
    assert api.process(pa.table({"q": pa.array([], pa.string())})).output.column_names == ["q", "response"]


BATCH = {"method": "POST", "query": {}, "body": "{{ rows | map(attribute='q') | list }}"}


def test_batches_pair_by_position_and_check_the_length(api):
    api.answer = lambda asked: [] if 5 in asked.json else [n * 2 for n in asked.json]
    result = api.process([1, 2, 1, 3, 4, 5], ask(**BATCH), batch_size=3)
    assert answers(result) == [2, 4, 2, 6]
    assert result.summary.rejected == 2 and "0 answers for 2 rows" in reasons(result)[0]


def test_batches_pair_by_key(api):
    api.answer = lambda asked: b'{"r":[{"id":"3","v":0.12345678901234567890123},{"id":1.0},{"id":4},{"id":4,"v":1}]}'
    result = api.process([1, 2, 3, 4], ask(**BATCH, split="$.r", match={"q": "$.id"}), batch_size=10)
    assert result.output["response"].to_pylist() == ['{"id":1.0}', None, '{"id":"3","v":0.12345678901234567890123}']
    assert reasons(result) == ["several different answers match the row"]


BATCHED = ask(method="POST", query={}, body="{{ rows | map(attribute='q') | list }}")


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("bad", [{7}, {0, 49, 50, 119}, set(range(0, 120, 3))])
def test_a_refused_batch_loses_only_the_rows_at_fault(api, status, bad):
    api.answer = lambda asked: Says(status) if bad & set(asked.json) else asked.json
    if status == 500 and len(bad) > 1:
        bad = {min(bad), 49}  # more would look like an outage
    result = api.process(list(range(120)), BATCHED, batch_size=50)
    good = [n for n in range(120) if n not in bad]
    assert answers(result) == result.output["q"].to_pylist() == good
    assert sorted(n for asked in api.asked if not bad & set(asked.json) for n in asked.json) == good


@pytest.mark.parametrize(("tries", "requests"), [(5, 20 + 60), (1, 20)])
def test_an_api_that_refuses_everything_is_not_asked_row_by_row(api, tries, requests):
    api.answer = lambda asked: Says(404)
    assert api.process(list(range(1000)), BATCHED, batch_size=50, retry={"max_tries": tries}).summary.rejected == 1000
    assert len(api.asked) == requests


def test_a_batch_too_long_for_an_address_is_sent_in_parts(api):
    api.answer = lambda asked: [len(value) for _, value in asked.pairs]
    step = ask(query={"q": "{{ rows | map(attribute='q') | list }}"})
    assert answers(api.process([letter * 20_000 for letter in "abcd"], step, batch_size=4)) == [20_000] * 4


def test_resources_are_checked_with_everything_else(project):
    project.write(
        "pipeline.yaml",
        """resources:
  maps: {rest: {base_url: "http://localhost", batch_size: 5}}
  broken: {rest: {base_url: nowhere, rate_limit: fast}}
  lake: {duckdb: {path: a.db}}
steps:
  - rest: {resource: mapz}
  - rest: {resource: lake}
  - rest: {resource: broken}
  - rest: {resource: maps, path: "{{ row.a }}"}
  - rest: {resource: maps, method: POST, body: {a: "{{ params.nope }}"}}
""",
    )
    found = [line for line in project.mistakes().splitlines() if line.startswith("pipeline.yaml")]
    expected = [(3, "a rate"), (3, "an address"), (6, "did you mean `maps`"), (7, "is a `duckdb` resource")]
    for line, (number, words) in zip(found, [*expected, (9, "see `rows`"), (10, "params.nope")], strict=True):
        assert line.startswith(f"pipeline.yaml:{number}:") and words in line


def test_stages_inherit_resources_and_keep_their_own(api):
    stage = {"source": {"files": {"path": "in"}}, "steps": [ask()]}
    own = {"name": "a", **stage, "resources": api.resources(concurrency=3)}
    spec = levada.Pipeline(resources=api.resources(concurrency=9), stages=[own, {"name": "b", **stage}]).spec
    assert [part.steps[0].action.resource.concurrency for part in spec.pipelines()] == [3, 9]
    with pytest.raises(levada.Invalid, match="no resource `api`"):
        levada.Pipeline(stages=[own, {"name": "b", **stage}])


@pytest.mark.parametrize(
    "template",
    ["{{ row.q | upper }}", "{{ 'a' ~ row.q }}", "a {{ row.q | trim }}", "{{ [row.q, 'a'] | join(',') }}"],
)
def test_no_filter_makes_a_word_of_a_null(api, template):
    result = api.process(["None", None], ask(query={"q": template}))
    assert result.output["q"].to_pylist() == ["None"] and len(api.asked) == 1
    assert "prints a null" in reasons(result)[0]


def test_a_null_that_the_template_deals_with_is_no_error(api):
    step = ask(query={"q": "{{ (row.q or '') ~ row.r | upper }}", "s": "{{ (row.q or 'None') | lower }}"})
    api.process([{"q": None, "r": "nonesuch"}, {"q": "a", "r": ""}], step, concurrency=1)
    assert api.asked[0].pairs == [("q", "NONESUCH"), ("s", "none")]


def test_an_unknown_filter_is_no_rows_fault(api):
    with pytest.raises(Failure, match="filter uper is unknown"):
        api.process(["a"], ask(query={"q": "{{ row.q | uper }}"}))


def test_times_that_python_cannot_hold(api):
    result = api.process(pa.table({"q": pa.array([1577836800123456789, None, 0], pa.timestamp("ns"))}))
    assert [a["echo"] for a in answers(result)] == ["2020-01-01T00:00:00.123456789", None, "1970-01-01T00:00:00"]
    result = api.process([1, 2], {"derive": {"q": "if(q = 1, 'infinity', '2020-01-01')::date"}}, ask())
    assert answers(result) == [{"echo": "2020-01-01"}] and "infinite" in reasons(result)[0]


def test_what_is_taken_from_the_first_row_holds_for_the_whole_batch(api):
    api.answer = lambda asked: [f"{asked.q}{n}" for n in asked.json]
    step = ask(method="POST", query={"q": "{{ rows[0].land }}"}, body="{{ rows | map(attribute='n') | list }}")
    result = api.process([{"land": land, "n": n} for n, land in enumerate("abaab")], step, batch_size=10)
    assert answers(result) == ["a0", "b1", "a2", "a3", "b4"] and len(api.asked) == 2


@pytest.mark.parametrize("otherwise", ["ok", "empty", "reject"])
def test_an_else_does_not_hide_an_outage_or_a_refused_key(api, otherwise):
    step = ask(status=f"case response->>'state' when 'LATER' then 'retry' else '{otherwise}' end")
    for says, message in [(Says(503, b"<html>"), "seems to be down"), (Says(401, {"error": 1}), "check its `auth`")]:
        api.answer = lambda asked, says=says: says
        with pytest.raises(Failure, match=message):
            api.process(list("abcd"), step)
    api.answer = lambda asked: Says(503)
    assert answers(api.process(["a"], ask(status="if(http_status = 503, 'empty', 'empty')"))) == [None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"status": "if((response->'echo') = 'x', 'ok', 'empty')"}, "compute `status`.*JSON"),
        ({"split": "$.no"}, "split"),
    ],
)
def test_a_step_that_can_use_no_answer_stops_paying(api, options, message):
    with pytest.raises(Failure, match=f"none of the first 20 answers could be used: .*{message}"):
        api.process(list(range(500)), ask(**options), concurrency=4)
    assert len(api.asked) < 30
