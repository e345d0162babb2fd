import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from project import ndjson

from levada.base.usersql import Select
from levada.dialects.enrichment import columns

KEY = "k3y-0123456789"
RESOURCE = """name: atlas
connector:
  type: REST@v1
  base_url: "${ATLAS_URL}/v2/find"
  auth:
    type: api_key
    parameters: {app: demo, key: "${ATLAS_KEY}"}
    add_to: query_parameters
  timeout_seconds: 5
retry_policy: {type: exponential, max_tries: 3, max_time: 20}
batch_size: 1
concurrency: 8
"""
PIPELINE = """name: whereabouts
pipelines:
- input_schema:
    fields:
    - {name: Site, type: Domain}
    - {name: Land, type: CountryCode}
  steps:
  - name: by site
    action: {type: duckdb@v1, query: "select *, Land as Town, null::double as \\"North Of\\" from {{ _.data }}"}
- input_schema:
    fields:
    - {name: Where, type: PostalAddress}
  steps:
  - name: ask
    action:
      type: rest@v1
      resource_name: atlas
      method: GET
      parameters:
        q: "{{_.data[0].Where }}"
      status_resolver: !include 'whereabouts/verdict.sql'
  - name: flatten
    action:
      type: duckdb@v1
      query: !include 'whereabouts/flatten.sql'
signals:
- Town
- North Of
"""
VERDICT = """with seen as (select state ->> '$' as state from {{ _.data }})
select case state when 'HIT' then 'ok' when 'MISS' then 'empty' when 'BUSY' then 'retry' else 'reject' end from seen;
"""
FLATTEN = """-- one row for each answer
{%- set paths = {'Town': 'town', 'North Of': 'lat'} %}
select id, "Where", warning,
{% for name, key in paths.items() -%}
  matches ->> '$[0].{{ key }}' as "{{ name }}",
{% endfor %}
from {{_.data}}
"""
PLACES = 'id,Where\n1,"1  Quay St, Cork"\n2,Atlantis\n3,junk\n4,n/a\n'
FOUND = [
    {"id": 1, "Where": "1 Quay St, Cork", "Town": "Cork", "North Of": "51.9"},
    {"id": 2, "Where": "Atlantis", "Town": None, "North Of": None},
]


class Atlas(BaseHTTPRequestHandler):
    def do_GET(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        asked = {"path": url.path, **dict(parse_qsl(url.query)), **json.loads(self.rfile.read(size) or "{}")}
        self.server.asked.append(asked)
        content = json.dumps(self.server.answer(asked)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def atlas(project, monkeypatch):
    def answer(asked):
        if "Cork" not in asked["q"]:
            return {"state": "MISS" if asked["q"] == "Atlantis" else "BAD"}
        state = "BUSY" if server.asked.count(asked) == 1 else "HIT"
        return {"State": state, "matches": [{"town": "Cork", "lat": 51.9}]}

    with ThreadingHTTPServer(("127.0.0.1", 0), Atlas) as server:
        server.asked, server.answer = [], answer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("ATLAS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ATLAS_KEY", KEY)
        files = {"resources/a.yaml": RESOURCE, "whereabouts/verdict.sql": VERDICT, "whereabouts/flatten.sql": FLATTEN}
        for name, content in (files | {"pipeline.yaml": PIPELINE, "in.csv": PLACES}).items():
            project.write(name, content)
        yield server
        server.shutdown()


def run(project, file="pipeline.yaml", input="in.csv"):
    return project.command("run", file, "--input", input, "--output", "out")


def of_steps(project, *actions, signals):
    steps = [{"action": {"type": "duckdb@v1", "query": a} if isinstance(a, str) else a} for a in actions]
    pipeline = {"input_schema": {"fields": [{"name": "firm", "type": "OrganizationName"}]}, "steps": steps}
    project.write("pipeline.json", json.dumps({"pipelines": [pipeline], "signals": signals}))
    project.write("in.ndjson", ndjson({"id": 1, "firm": "Acme Ltd"}, {"id": 2, "firm": "Bolt AB"}))
    return run(project, "pipeline.json", "in.ndjson")


def ask(**options):
    return {"type": "rest@v1", "resource_name": "atlas", **options}


def test_a_fetch_with_a_status_resolver_and_a_templated_query(project, atlas):
    assert run(project).code == 3
    assert project.rows() == FOUND
    assert len(project.rows("out_rejects")) == 2
    assert sorted(asked["q"] for asked in atlas.asked) == ["1 Quay St, Cork", "1 Quay St, Cork", "Atlantis", "junk"]
    assert {(asked["path"], asked["app"], asked["key"]) for asked in atlas.asked} == {("/v2/find", "demo", KEY)}


def test_a_run_in_which_no_answer_has_a_key_keeps_its_columns(project, atlas):
    project.write("in.csv", "id,Where\n2,Atlantis\n")
    assert (run(project).code, project.rows()) == (0, FOUND[1:])


def test_the_first_pipeline_whose_fields_the_input_has_is_used(project, atlas):
    project.write("in.csv", "site,land,Where\nhttp://www.example.com/a,United Kingdom,x\nexample.de,DEU,y\n")
    assert run(project).code == 0
    assert [list(row.values())[:4] for row in project.rows()] == [
        ["example.com", "uk", "x", "uk"],
        ["example.de", "de", "y", "de"],
    ]
    assert atlas.asked == []


def test_an_input_that_fits_no_pipeline(project, atlas):
    project.write("in.csv", "Site,n\na.com,1\n")
    printed = run(project)
    assert printed.code == 2
    assert "must have the fields (Site, Land) or (Where), and it has (Site, n)" in printed.err


def test_a_later_request_and_the_signals_see_earlier_answers(project, atlas):
    atlas.answer = lambda asked: (
        {"ticker": asked["q"].upper(), "kind": "name", "size": 1} if "q" in asked else {"kind": f"of {asked['t']}"}
    )
    first, second = ask(parameters={"q": "{{ _.data[0].firm }}"}), ask(parameters={"t": "{{ _.data[0].ticker }}"})
    printed = of_steps(
        project, first, second, "select *, kind ->> '$' as told from {{ _.data }}", signals=["told", "size"]
    )
    assert printed.code == 0, printed.err
    assert project.rows() == [
        {"id": 1, "firm": "acme", "told": "of ACME", "size": "1"},
        {"id": 2, "firm": "bolt", "told": "of BOLT", "size": "1"},
    ]


def test_a_batch_of_records_in_one_request(project, atlas):
    project.write("resources/a.yaml", RESOURCE.replace("batch_size: 1", "batch_size: 10"))
    atlas.answer = lambda asked: [{"length": len(name)} for name in asked["names"]]
    fetch = ask(method="POST", body={"names": "{{ _.data | map(attribute='firm') | list }}"})
    printed = of_steps(project, fetch, "select firm, length::int as n from {{ _.data }}", signals=["n"])
    assert project.rows() == [{"firm": "acme", "n": 4}, {"firm": "bolt", "n": 4}], printed.err
    assert len(atlas.asked) == 1


def test_a_signal_that_no_answer_has_fails_the_run(project, atlas):
    atlas.answer = lambda asked: {"size": None}
    printed = of_steps(project, ask(), signals=["size", "sice"])
    assert (printed.code, project.rows()) == (1, [])
    assert "no step produces the signal `sice`" in printed.err


def test_all_mistakes_are_named_in_the_file_that_holds_them(project, atlas):
    project.write("resources/a.yaml", RESOURCE.replace("concurrency: 8", "concurrency: many\nbatchsize: 2"))
    project.write("whereabouts/verdict.sql", "select 'ok',, from {{ _.data }}")
    wrong = PIPELINE.replace("type: Domain", "type: Domian").replace("GET", "FETCH").replace("- Town", "- Twn")
    project.write("pipeline.yaml", wrong + "owner: me\n")
    places = [line.split(":")[:2] for line in project.mistakes().splitlines() if not line.startswith(" ")]
    assert list(dict.fromkeys(map(":".join, places))) == [
        *("pipeline.yaml:5", "pipeline.yaml:18", "pipeline.yaml:27", "pipeline.yaml:29"),
        *("resources/a.yaml:12", "resources/a.yaml:13", "whereabouts/verdict.sql:1"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("name: atlas", "name: atlass", "did you mean `atlas`?"),
        ("rest@v1", "rest@v2", "unknown action `rest@v2`"),
        ("      resource_name: atlas\n", "", "pipeline.yaml:16:7: the option `resource_name` is required"),
        ("      type: rest@v1\n", "", "pipeline.yaml:14:5: an action needs a `type`"),
        ("- Town", "- Towns", "no step produces the signal `Towns`; did you mean `Town`?"),
        ("  steps:", " steps:", "pipeline.yaml:7:2: `steps` must line up with `input_schema`"),
    ],
)
def test_mistakes(project, atlas, before, after, message):
    project.write("pipeline.yaml", PIPELINE.replace(before, after))
    assert message in project.mistakes()


def test_only_the_resources_in_use_need_their_variables(project, atlas, monkeypatch):
    project.write("resources/b.yaml", RESOURCE.replace("atlas", "other").replace("ATLAS_KEY", "OTHER_KEY"))
    assert project.command("validate", "pipeline.yaml").code == 0
    monkeypatch.delenv("ATLAS_KEY")
    assert "resources/a.yaml:7:34: the environment variable ATLAS_KEY is not set" in project.mistakes()


def test_the_converted_file_runs_the_same_and_holds_no_secret(project, atlas, monkeypatch):
    arguments = ("convert", "pipeline.yaml", "--input", "in.csv", "--output", "out")
    native = project.command(*arguments).out
    assert "${ATLAS_KEY}" in native and KEY not in native and "127.0.0.1" not in native and "_.data" not in native
    project.write("native.yaml", native)
    assert (project.command("run", "native.yaml").code, project.rows()) == (3, FOUND)
    monkeypatch.delenv("ATLAS_KEY")
    monkeypatch.delenv("ATLAS_URL")
    assert project.command(*arguments).out == native


def test_convert_keeps_how_values_are_typed_and_where_paths_lead(project):
    project.write("parts/source.yaml", "files: {path: inbox}")
    project.write("p.yaml", 'params: {a: 1.50, b: "12", c: NO, d: "$${HOME}"}\nsource: !include parts/source.yaml\n')
    native = project.command("convert", "p.yaml").out
    assert 'params:\n  a: 1.50\n  b: "12"\n  c: NO\n  d: "$${HOME}"\n' in native
    assert "files: {path: parts/inbox}" in native


@pytest.mark.parametrize(
    ("query", "taken", "given"),
    [
        ("select trim(a) as a, a || b as c, c as d from input", "a b", "a c d"),
        ("select j -> 'x' as p, list_transform(l, lambda e: e + n) as q from input", "j l n", "p q"),
        ("select t.a, u.v from input t, unnest(t.l) u(v) where w", "l a w", "a v"),
        ("with c as (select *, a as b from input) select * exclude (y) from c order by b", "a y", "x b"),
        ("select * rename (x as z) from (select x, s.f from input) union all select 1, k from input", "x s k", "z f"),
        ("select unnest(s) from input", "s", columns.UNKNOWN),
    ],
)
def test_the_columns_that_a_query_takes_and_gives(query, taken, given):
    tree = Select(query).tree
    assert set(columns.taken(tree)) == set(taken.split())
    assert columns.given(tree, {"input": ["x", "y"]}) == given.split()
