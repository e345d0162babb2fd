import csv
import hashlib
import io
import json
import shutil
import threading
from datetime import date
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import PROTOCOL_STEPS, Killed, ndjson

import levada
from levada.kit.changes import PLACEHOLDER
from levada.kit.events import Reached

EXAMPLES = Path(__file__).parent.parent / "examples"
FILE = "people.json"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def rule(column, method="hash", type="string"):
    return {"col_name": column, "type": type, "anonymization_type": method}


def configure(project, type="postgres", load="incremental", table="scd1", rules=None, config=(), **events):
    rules = [rule("name")] if rules is None else rules
    raw, clean = ({"path": path, "format": "parquet"} for path in ("formatted", "anonymized"))
    file = {
        "dag_name": "people",
        "type": type,
        "load_type": load,
        "event_formatter": {"input": {"path": "inbox", "format": "json", **events}, "output": raw},
        **({"anonymization": {"input": raw, "output": clean, "rules": rules}} if rules else {}),
        "snapshot": {
            "type": table,
            "config": {"identifiers": ["id"], **dict(config)},
            "input": clean if rules else raw,
            "output": {"path": "out", "format": "delta"},
        },
    }
    project.write(FILE, json.dumps(file, indent=1))
    return project


def event(op, lsn, id=None, before=None, **values):
    return {
        "before": {"id": id, **(before or {})} if op == "d" or before else None,
        "after": None if op in "dt" else {"id": id, **values},
        "source": {"connector": "postgresql", "table": "people", "lsn": lsn, "ts_ms": lsn * 1000},
        "op": op,
    }


def arrive(project, *events):
    project.write(f"inbox/{len(project.files('inbox')):03}.json", ndjson(*events))
    return project.run(FILE)


def stored(project):
    """How many events each of the first stages holds."""
    folders = (project.root / name for name in ("formatted", "anonymized"))
    return [sum(pq.read_metadata(path).num_rows for path in top.glob("*.parquet")) for top in folders if top.exists()]


def leaks(project, *values):
    """The files, apart from the input and the formatter's output, that hold one of these."""
    paths = (project.root / name for name in project.files(".") if not name.startswith(("inbox", "formatted")))
    contents = {
        p: repr(pq.read_table(p).to_pylist()).encode() if p.suffix == ".parquet" else p.read_bytes() for p in paths
    }
    return [path for path, content in contents.items() if any(value.encode() in content for value in values)]


def example(project, name):
    shutil.copytree(EXAMPLES / name, project.root, ignore=shutil.ignore_patterns("lake", ".levada"), dirs_exist_ok=True)
    return project


def test_the_curation_example(project):
    example(project, "curation").run("subscribers.json")
    assert [(row["email"], row["born"], row["plan"], "phone" in row) for row in project.rows("lake/subscribers")] == [
        (digest("ines@example.com"), date(1985, 1, 1), "family", False),
        (digest("vera@example.com"), date(2000, 1, 1), "trial", False),
    ]
    spec = levada.load(project.root / "subscribers.json").spec
    assert (spec.schedule, spec.start_date, spec.owner["squad"]) == ("30 5 * * *", date(2026, 3, 1), "membership")


def test_the_converted_example_goes_on_where_the_foreign_file_stopped(project):
    example(project, "curation").run("subscribers.json")
    project.write("native.yaml", project.command("convert", "subscribers.json").out)
    assert project.run("native.yaml").read == 0
    shutil.rmtree(project.root / "lake")
    project.run("native.yaml")
    assert project.column("plan", "lake/subscribers") == ["family", "trial"]


def test_the_customer_history_example(project, monkeypatch):
    monkeypatch.setenv("PII_KEY", "a-long-secret-of-your-own")
    example(project, "customer-history").run()
    rows = project.rows("lake/customers")
    assert sorted((r["id"], r["valid_from"].day, r["valid_to"] and r["valid_to"].day, r["plan"]) for r in rows) == [
        (1, 1, 5, "basic"),
        (1, 5, 9, "plus"),
        (1, 9, None, "family"),
        (2, 1, 6, "basic"),
        (2, 6, 10, "plus"),
        (3, 2, None, "trial"),
    ]
    assert leaks(project, "@example.com", "555-01") == []


@pytest.mark.parametrize("type", ["postgres", "generic"])
def test_the_first_two_stages_write_the_agreed_schema(project, type):
    arrive(configure(project, type), event("u", 1, 1, name="Ana") if type == "postgres" else {"id": 1, "name": "Ana"})
    for folder, name in (("formatted", "Ana"), ("anonymized", digest("Ana"))):
        (row,) = pq.read_table(project.root / folder).to_pylist()
        assert list(row) == ["event", "operation", "meta"]
        assert row["event"] == {"source_data": {"id": 1, "name": name}}
        assert (row["operation"], row["meta"]["source_type"]) == ("u" if type == "postgres" else "c", type)
    assert project.table().column_names == ["id", "name"]


@pytest.mark.parametrize("load", ["incremental", "full"])
@pytest.mark.parametrize("rules", [None, []])
def test_late_events_a_new_column_and_unchanged_values(project, load, rules):
    configure(project, load=load, rules=rules)
    arrive(project, event("c", 1, 9, name="Old", city=None), event("c", 3, 1, name="Ana", city=None))
    arrive(project, event("d", 8, 2))
    arrive(project, event("t", 2))
    arrive(project, event("u", 7, 1, name=PLACEHOLDER, city="Faro", level=2), event("c", 4, 2, name="Rui", city="Beja"))
    arrive(project, event("u", 5, 1, name="Anabela", city=None))
    project.run(FILE)
    assert project.rows() == [
        {"id": 1, "name": "Anabela" if rules == [] else digest("Anabela"), "city": "Faro", "level": 2}
    ]
    assert stored(project) == [7] * (1 if rules == [] else 2)


def test_history_with_a_hashed_identifier(project):
    configure(project, table="scd2", rules=[rule("id")])
    arrive(project, event("c", 1, "k1", v="a"), event("d", 9, "k1"))
    arrive(project, event("u", 4, "k1", v="b"))
    versions = [(r["id"], r["valid_from"].second, r["valid_to"].second) for r in project.rows(by="v")]
    assert versions == [(digest("k1"), 1, 4), (digest("k1"), 4, 9)]


def test_a_full_load_rewrites_every_stage(project):
    arrive(configure(project, load="full"), event("c", 1, 1, name="Ana", city="Faro"))
    arrive(project, event("c", 2, 2, name="Rui", city="Beja"))
    (project.root / "inbox/000.json").unlink()
    configure(project, load="full", rules=[rule("name"), rule("city")]).run(FILE)
    assert [(row["id"], row["city"]) for row in project.rows()] == [(2, digest("Beja"))]
    assert stored(project) == [1, 1]


@pytest.mark.parametrize("stage", range(3))
@pytest.mark.parametrize("step", PROTOCOL_STEPS[1:4])
def test_a_kill_in_any_stage_loses_and_doubles_nothing(project, stage, step):
    configure(project, table="scd2").write("inbox/000.json", ndjson(event("c", 1, 1, name="Ana")))
    lives = iter(range(stage))

    def listen(event):
        if isinstance(event, Reached) and event.step == step and next(lives, None) is None:
            raise Killed

    with pytest.raises(Killed):
        levada.load(project.root / FILE).run(listener=listen)
    arrive(project, event("u", 2, 1, name="Anabela"))
    assert project.column("name", by="valid_from") == [digest("Ana"), digest("Anabela")]
    assert stored(project) == [2, 2]


def encoded(format, rows):
    out = io.BytesIO()
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), out)
    elif format == "avro":
        fastavro.writer(out, avro_type(pa.array(rows).type, "row")[1], rows)
    elif format == "csv":
        csv.writer(text := io.StringIO()).writerows(
            [rows[0], *([json.dumps(v) if isinstance(v, dict) else v for v in row.values()] for row in rows)]
        )
        return text.getvalue()
    return out.getvalue() or ndjson(*rows)


def avro_type(kind, name):
    if not pa.types.is_struct(kind):
        return ["null", "long" if kind == pa.int64() else "string"]
    fields = [{"name": field.name, "type": avro_type(field.type, field.name)} for field in kind]
    return ["null", {"type": "record", "name": name, "fields": fields}]


@pytest.mark.parametrize("format", ["parquet", "csv", "avro", "json"])
@pytest.mark.parametrize("type", ["mysql", "postgres", "generic"])
def test_each_type_in_each_format(project, type, format):
    rows = [{"id": 1, "name": name, "at": f"2026-03-0{day}T08:00:00Z"} for day, name in ((2, "Anabela"), (1, "Ana"))]
    if type != "generic":
        rows = [event("u", 20, **rows[0]), event("c", 3, **rows[1]), event("c", 4, 2, name="Rui"), event("d", 30, 2)]
    for row in rows if type == "mysql" else ():
        row["source"] = {"connector": "mysql", "file": "bin.000001", "pos": row["source"]["lsn"], "row": 0, "ts_ms": 1}
    project.write(f"inbox/a.{format}", encoded(format, rows))
    assert configure(project, type, format=format, config={"timestamp_column": "at"}).run(FILE).status == "ok"
    assert [(row["id"], row["name"]) for row in project.rows()] == [(1, digest("Anabela"))]


def test_protobuf_events(project):
    project.write("person.proto", 'syntax = "proto3"; message Person { int32 id = 1; string name = 2; int32 age = 3; }')
    project.write("inbox/a.bin", b"\x07\x08\x01\x12\x03Ana")
    configure(project, "protobuf", format="protobuf", proto="person.proto").run(FILE)
    assert project.rows() == [{"id": 1, "name": digest("Ana"), "age": 0}]


@pytest.mark.parametrize("type", ["postgres", "generic"])
def test_the_timestamp_column_orders_events_without_a_position(project, type):
    configure(project, type, config={"timestamp_column": "at"})
    for day, name in ((2, "Anabela"), (1, "Ana")):
        row = {"id": 1, "name": name, "at": f"2026-03-0{day}T08:00:00Z"}
        arrive(
            project, row if type == "generic" else {"op": "u", "before": None, "after": row, "source": {"table": "t"}}
        )
    assert project.column("name") == [digest("Anabela")]


def test_no_raw_value_outlives_the_formatter(project):
    configure(project, rules=[rule("name"), rule("born", "start_of_year"), rule("home.street", "delete")])
    row = {"name": "Secret One", "born": "1985-06-17", "home": {"street": "Secret Lane", "city": "Faro"}}
    events = [
        event("u", 1, 1, {"name": "Secret Before"}, **row),
        event("c", 2, 2, **row),
        event("d", 3, 2, {**row, "born": "Secret day"}),
        event("c", 4, 3, **{**row, "born": "Secret day"}),
        event("c", 5, None, **row),
    ]
    project.write("inbox/a.json", ndjson(*events) + '{"after": {"name": "Secret Broken"\n')
    printed = project.command("run", FILE, "--json")
    assert (printed.code, json.loads(printed.out)["rejected"]) == (3, 3)
    assert project.rows() == [
        {"id": 1, "name": digest("Secret One"), "born": date(1985, 1, 1), "home": {"city": "Faro"}}
    ]
    assert leaks(project, "Secret", "1985-06-17") == [] and "Secret" not in printed.err


def test_a_first_run_without_a_change_is_fine(project):
    assert arrive(configure(project), None).status == "ok"
    arrive(project, event("c", 1, 1, name="Ana"))
    assert project.column("id") == [1]


def test_a_row_that_an_earlier_stage_rejects_is_not_taken_for_deleted(project):
    configure(project, "generic", "full", rules=[rule("born", "start_of_year")])
    for born, rejected in (("1990-02-03", 0), ("unknown", 1)):
        project.write("inbox/a.json", ndjson({"id": 1, "born": "1985-06-17"}, {"id": 2, "born": born}))
        assert project.run(FILE).rejected == rejected
        assert project.column("born") == [date(1985, 1, 1), date(1990, 1, 1)]


def test_a_misspelled_rule_lets_nothing_through(project):
    configure(project, rules=[rule("nmae")]).write("inbox/a.json", ndjson(event("c", 1, 1, name="Secret")))
    assert "nmae" in project.failure(file=FILE)
    assert leaks(project, "Secret") == []


def test_the_sensor_waits_for_the_period_of_the_run(project):
    configure(project, path="inbox/{{ ds }}", wait="100ms")
    project.write("inbox/2026-03-01/a.json", ndjson(event("c", 1, 1, name="Ana")))
    assert "no file came to `inbox/2026-03-02`" in project.failure(file=FILE, date="2026-03-02")

    draft = project.write("draft/a.json", ndjson(event("c", 2, 2, name="Rui"))).parent
    threading.Timer(0.3, draft.rename, [project.root / "inbox/2026-03-02"]).start()
    configure(project, path="inbox/{{ ds }}").run(FILE, date="2026-03-02")
    assert project.column("id") == [2]
    for _ in range(2):
        assert project.command("backfill", FILE, "--from", "2026-03-01", "--to", "2026-03-02").code == 0
    assert project.column("id") == [1, 2]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('"postgres",', '"postgres", -- or mysql, say', 3, "no `--` remarks"),
        ("2026-03-01", "2026–03–01", 4, "long dashes"),
        ('"postgres"', '"postgre"', 3, "did you mean `postgres`?"),
        ("30 5 * * *", "daily", 5, "cron expression"),
        ('"inbox"', '"s3://bucket/events"', 11, "only local paths"),
        ('"json"', '"jsno"', 11, "did you mean `json`?"),
        ('"json"', '"json", "wiat": "1h"', 11, "did you mean `wait`?"),
        ('"col_name": "phone"', '"col_name": "id"', 20, "is an identifier"),
        ('"col_name": "phone"', '"col_name": "Email"', 20, "has a rule already"),
        ('"input": {"path": "lake/anonymized"', '"input": {"path": "lake/formatted/"', 26, "raw personal data"),
        ('"lake/subscribers"', '"lake"', 27, "a folder of its own"),
    ],
)
def test_mistakes_name_their_line(project, old, new, line, message):
    project.write(FILE, (EXAMPLES / "curation/subscribers.json").read_text().replace(old, new))
    found = project.mistakes(FILE)
    assert found.startswith(f"{FILE}:{line}:") and message in found


def test_dashes_within_a_text_are_no_remark(project):
    assert levada.load(configure(project, path="in -- box").root / FILE).spec.name == "people"


def test_a_log_may_begin_with_a_truncate(project):
    arrive(configure(project), event("t", 2))
    arrive(project, event("c", 1, 1, name="Ana"), event("c", 3, 2, name="Bo"))
    assert project.rows() == [{"id": 2, "name": digest("Bo")}]


def test_a_time_in_unknown_units_stops_the_first_stage_until_its_rule_names_them(project):
    configure(project, rules=[rule("born", "start_of_year", "timestamp")])
    project.write("inbox/a.json", ndjson(event("c", 1, 1, born=500_000_000_000)))
    assert "timestamp_ms" in project.failure(file=FILE)
    configure(project, rules=[rule("born", "start_of_year", "timestamp_ms")]).run(FILE)
    assert project.column("born")[0].isoformat().startswith("1985-01-01T00:00")


def test_an_older_full_load_is_refused_through_the_stages(project):
    configure(project, "generic", "full", path="inbox/{{ ds }}")
    for day in (1, 2):
        project.write(f"inbox/2026-03-0{day}/a.json", ndjson({"id": 1, "name": "Ana", "day": day}))
    project.run(FILE, date="2026-03-02")
    assert "load the dates in order" in project.failure(file=FILE, date="2026-03-01")
    assert project.column("day") == [2]


def test_a_full_load_without_rows_reaches_the_table(project):
    configure(project, "generic", "full", format="csv")
    for content, ids in (("id,name\n1,Ana\n", [1]), ("id,name\n", []), ("id,name\n2,Bo\n", [2])):
        project.write("inbox/a.csv", content)
        project.run(FILE)
        assert project.column("id") == ids


def test_a_key_that_a_reject_spared_stays_when_the_next_run_finds_no_file(project):
    configure(project, "generic", "full", format="csv", wait="0s")
    for last in ("2,Bo", '2,"Bo'):
        path = project.write("inbox/a.csv", f"id,name\n1,Ana\n{last}\n")
        project.run(FILE)
    path.unlink()
    project.run(FILE)
    assert project.column("id") == [1, 2]
