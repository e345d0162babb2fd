"""What a lookup does in every resource. Each resource's tests subclass `Suite` and say how to fill a table."""

import json
from itertools import count

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import ndjson

import levada
from levada.base import sql

QUICKLY = {"retry": {"max_tries": 2, "backoff": "10ms"}}
_numbers = count()


def new_name():
    return f"table{next(_numbers)}"


def look(resource, rows, step=(), **options):
    steps = [{"lookup": {"resource": "db", **options}, **dict(step)}]
    return levada.Pipeline(resources={"db": resource}, steps=steps).process(rows)


def failure(resource, rows, **options):
    with pytest.raises(levada.LevadaError) as raised:
        look(resource, rows, **options)
    return str(raised.value)


def with_options(resource, **options):
    return {kind: {**given, **options} for kind, given in resource.items()}


COMPANIES = [
    {"domain": "acme.com", "name": "Acme", "staff": 120},
    {"domain": "bolt.io", "name": "Bolt", "staff": None},
    {"domain": "7", "name": "Seven", "staff": 9007199254740993},
]
OFFICES = [
    {"company": "acme", "floor": 1, "city": "Oslo"},
    {"company": "acme", "floor": 2, "city": "Bern"},
    {"company": "acme", "floor": 3, "city": "Rome"},
    {"company": "bolt", "floor": 1, "city": "Riga"},
]
AWKWARD = ["o'hara", 'a"b', "a\\b", "NULL", "{a,b}", "%s $1 ?", "*", " x ", "x", "X", "a\nb", "é😀", "(,)", "--"]


class Suite:
    """Needs the fixtures `resource`, and `fill(rows, key)`, which makes a table and returns its name."""

    @pytest.fixture
    def companies(self, fill):
        return {"table": fill(COMPANIES, ["domain"]), "match": {"domain": "site"}, "columns": ["name", "staff"]}

    @pytest.fixture
    def offices(self, fill):
        return {"table": fill(OFFICES, ["company", "floor"]), "match": "company", "columns": ["city"]}

    def test_rows_keep_their_order_and_no_match_gives_nulls(self, resource, companies):
        sites = ["bolt.io", "none.org", None, "acme.com", "7", "bolt.io", "", "ACME.COM", "nul\0"]
        assert look(resource, {"site": sites}, **companies).output.to_pydict() == {
            "site": sites,
            "name": ["Bolt", None, None, "Acme", "Seven", "Bolt", None, None, None],
            "staff": [None, None, None, 120, 9007199254740993, None, None, None, None],
        }

    def test_no_rows_and_only_null_keys(self, resource, companies):
        assert look(resource, {"site": pa.array([], pa.string())}, **companies).output.num_columns == 3
        assert look(resource, {"site": [None]}, **companies).output["name"].to_pylist() == [None]

    def test_values_stay_values(self, resource, fill):
        table = fill([{"word": word, "echo": word} for word in AWKWARD], ["word"])
        output = look(resource, {"word": AWKWARD}, table=table, match="word", columns="echo").output
        assert output["echo"].to_pylist() == AWKWARD

    def test_a_composite_key(self, resource, offices):
        rows = {"c": ["acme", "bolt", "bolt", "acme", None, "acme"], "F": [2, 2, 1, None, 1, 2]}
        output = look(resource, rows, **offices | {"match": {"floor": "f", "Company": "c"}}).output
        assert output["city"].to_pylist() == ["Bern", None, "Riga", None, None, "Bern"]

    @pytest.mark.parametrize(
        ("keys", "words"),
        [
            (["2", "002", "2.0", "1.5", "two", "9" * 50, "NaN"], ["two", "two", "two", None, None, None, None]),
            ([2.0, 1.5, 1.9999, 1e300, float("nan")], ["two", None, None, None, None]),
            ([2**53 + 1, 2**53], ["big", None]),
        ],
    )
    def test_keys_of_another_type_match_only_what_they_equal(self, resource, fill, keys, words):
        table = fill([{"n": 1, "word": "one"}, {"n": 2, "word": "two"}, {"n": 2**53 + 1, "word": "big"}], ["n"])
        assert look(resource, {"n": keys}, table=table, match="n", columns="word").output["word"].to_pylist() == words

    @pytest.mark.parametrize("seven", [7, 7.0])
    def test_a_number_finds_its_text(self, resource, companies, seven):
        assert look(resource, {"site": [seven]}, **companies).output["name"].to_pylist() == ["Seven"]

    def test_several_matches_are_the_rows_error(self, resource, offices):
        rows = {"company": ["acme", "bolt", "acme"]}
        result = look(resource, rows, **offices)
        assert result.output.to_pylist() == [{"company": "bolt", "city": "Riga"}]
        assert [reason[:18] for reason in result.rejects["reason"].to_pylist()] == ["several rows match"] * 2
        output = look(resource, rows, {"on_error": "set_null"}, **offices).output
        assert output["city"].to_pylist() == [None, "Riga", None]

    @pytest.mark.parametrize(
        ("options", "cities"),
        [
            ({"many": "first"}, ["Oslo", None, "Riga"]),
            ({"many": "first", "order_by": "floor desc"}, ["Rome", None, "Riga"]),
            ({"many": "list"}, [["Oslo", "Bern", "Rome"], None, ["Riga"]]),
            ({"many": "list", "order_by": "city"}, [["Bern", "Oslo", "Rome"], None, ["Riga"]]),
        ],
    )
    def test_many(self, resource, offices, options, cities):
        output = look(resource, {"company": ["acme", "none", "bolt"]}, **offices, **options).output
        assert output["city"].to_pylist() == cities

    def test_a_name_that_the_rows_have_is_not_overwritten_unasked(self, resource, companies):
        rows = {"site": ["acme.com"], "Name": ["mine"]}
        assert "the rows have a column `name` already" in failure(resource, rows, **companies)
        assert look(resource, rows, **companies, prefix="crm_").output.column_names[2:] == ["crm_name", "crm_staff"]
        assert look(resource, rows, **companies, replace=True).output["Name"].to_pylist() == ["Acme"]
        output = look(resource, rows, **companies | {"columns": {"name": "legal"}}).output
        assert output.to_pylist() == [{"site": "acme.com", "Name": "mine", "legal": "Acme"}]

    def test_a_missing_table_fails_the_run(self, resource, companies):
        assert "absent" in failure(resource, {"site": ["a"]}, **companies | {"table": "absent"})

    def test_each_key_is_asked_once_and_types_do_not_follow_the_chunks(self, resource, companies, monkeypatch):
        monkeypatch.setattr(sql, "CHUNK_ROWS", 2)
        result = look(resource, {"site": ["none.org", "bolt.io", "bolt.io", "acme.com"] * 3}, **companies)
        assert result.output["staff"].to_pylist() == [None, None, None, 120] * 3
        assert result.output.schema.field("staff").type == pa.int64()
        usage = result.summary.resources["db"]
        assert (usage["requests"], usage["cache_hits"]) == (3, 9)  # the description, and two chunks' new keys

    def test_how_the_work_is_split_changes_nothing(self, resource, offices):
        @settings(max_examples=settings().max_examples // 3)
        @given(
            st.lists(st.sampled_from(["acme", "bolt", "none", None]), max_size=6), st.integers(1, 4), st.integers(1, 3)
        )
        def check(companies, chunk, batch):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sql, "CHUNK_ROWS", chunk)
                output = look(with_options(resource, batch_size=batch), {"company": companies}, **offices, many="list")
            cities = {"acme": ["Oslo", "Bern", "Rome"], "bolt": ["Riga"]}
            assert output.output["city"].to_pylist() == list(map(cities.get, companies))

        check()

    def test_lists_reach_a_table_and_the_cache(self, resource, offices, project):
        lookup = {"resource": "db", **offices, "many": "list"}
        project.pipeline({"lookup": lookup}, resources={"db": with_options(resource, cache="1d")})
        for number, company in enumerate(["none", "acme", "acme"]):
            project.write(f"inbox/{number}.ndjson", ndjson({"n": number, "company": company}))
            project.run()
        assert project.column("city", by="n") == [None, *[["Oslo", "Bern", "Rome"]] * 2]

    def test_the_cache_serves_later_runs_and_a_dry_run_counts(self, resource, companies, project):
        resources = {"db": with_options(resource, cache="1d", batch_size=2)}
        project.pipeline({"lookup": {"resource": "db", **companies}}, resources=resources)
        project.write("inbox/a.ndjson", ndjson(*({"site": site} for site in ("acme.com", "none.org", "7"))))
        assert json.loads(project.command("run", "pipeline.yaml", "--dry-run", "--json").out)["requests"] == 3
        assert project.rows() == []
        assert project.run().resources["db"]["requests"] == 3
        project.write("inbox/b.ndjson", ndjson({"site": "7"}, {"site": "none.org"}))
        usage = project.run().resources["db"]
        assert (usage["requests"], usage["cache_hit_rate"]) == (1, 1)
        assert project.column("staff") == [9007199254740993, 9007199254740993, 120, None, None]


class ServerSuite(Suite):
    """Needs the fixture `server` too."""

    def test_a_server_that_goes_away_fails_the_run_and_the_next_completes(
        self, server, resource, fill, project, monkeypatch
    ):
        from levada.connectors.keyed.asking import Asker

        def stops_after_a_request(asker, request, attempt=Asker._attempt):
            attempt(asker, request)
            server.stop()

        rows = [{"id": n, "word": f"w{n}"} for n in range(30)]
        lookup = {"resource": "db", "table": fill(rows, ["id"]), "match": "id", "columns": "word"}
        project.pipeline({"lookup": lookup}, resources={"db": with_options(resource, batch_size=10, concurrency=1)})
        project.write("inbox/a.ndjson", ndjson(*({"id": n} for n in range(30))))
        with monkeypatch.context() as patch:
            patch.setattr(Asker, "_attempt", stops_after_a_request)
            try:
                assert "run again when it" in project.failure()
            finally:
                server.start()
        assert project.rows() == project.rows("out_rejects") == []
        self.restore(fill, rows, ["id"], lookup["table"])
        assert project.run().status == "ok"
        assert project.rows() == rows

    def restore(self, fill, rows, key, table):
        """For a server that forgets."""
