import base64
import hashlib
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import counts, ndjson

import levada
from levada.steps.cdc import layout

CDC = {"cdc": "debezium"}
SCD1 = {"mode": "scd1", "key": "id"}
UNCHANGED = "__debezium_unavailable_value"


def event(op, lsn, table="people", **row):
    source = {
        "connector": "postgresql",
        "db": "shop",
        "schema": "public",
        "table": table,
        "lsn": lsn,
        "ts_ms": lsn * 1000,
    }
    after = row if op in "cur" else None
    return {"before": row if op == "d" else None, "after": after, "source": source, "op": op, "ts_ms": 9_000_000}


def with_schema(message, **fields):
    row = {"type": "struct", "fields": [{"field": name, **field} for name, field in fields.items()]}
    return {"schema": {"fields": [{**row, "field": "before"}, {**row, "field": "after"}]}, "payload": message}


def unscaled(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def load(project, *messages):
    project.write(f"inbox/{len(project.files('inbox')):03}.ndjson", ndjson(*messages))
    return project.run()


def changed(project, *names):
    return [tuple(row[name] for name in ("_op", *names)) for row in project.table().to_pylist()]


@pytest.mark.parametrize("wrap", [lambda e: e, lambda e: {"payload": e}, lambda e: {"schema": None, "payload": e}])
def test_events_become_rows_that_know_their_change(project, wrap):
    project.pipeline(CDC)
    messages = [event("r", 1, id=1, v="a"), event("u", 1, id=1, v=None), event("d", 3, id=1), None, event("t", 4)]
    assert counts(load(project, *map(wrap, messages))) == {"read": 5, "written": 4, "filtered": 1}
    assert changed(project, "id", "v", "_position", "_subposition") == [
        ("r", 1, "a", 1, -1),
        ("u", 1, None, 1, 0),
        ("d", 1, None, 3, 0),
        ("t", None, None, 4, 0),
    ]
    assert project.table()["_time"][2].as_py() == datetime(1970, 1, 1, 0, 0, 3, tzinfo=UTC)


def test_messages_about_no_row_are_filtered_and_strangers_are_rejected(project):
    project.pipeline(CDC)
    others = [
        {"ts_ms": 1},
        {"status": "BEGIN", "id": "7"},
        {"ddl": "drop table x", "source": {"table": "x"}},
        event("m", 2),
    ]
    strangers = ndjson({"id": 5}, [1], event("x", 3), {**event("c", 4), "after": None}) + '{"before":null,"af\n'
    project.write("inbox/a.ndjson", ndjson(event("c", 1, id=1), *others) + strangers)
    assert counts(project.run()) == {"read": 10, "written": 1, "filtered": 4, "rejected": 5}
    assert project.rows() == [{"id": 1}]
    assert json.loads(project.rows("out_rejects", "origin")[1]["row"]) == {"_text": '{"id": 5}'}


def test_flattened_and_enveloped_events_mix(project):
    project.pipeline(CDC)
    flat = {"id": 2, "op": "x", "__op": "c", "__lsn": 5, "__source_ts_ms": 1, "__table": "people", "__deleted": "false"}
    load(project, event("c", 1, id=1, op_=0), flat, {"ts_ms": 1}, {"id": 2, "__deleted": "true", "__lsn": 6})
    assert changed(project, "id", "op", "_position") == [("c", 1, None, 1), ("c", 2, "x", 5), ("d", 2, None, 6)]
    assert set(project.rows()[0]) == {"id", "op", "op_"}


def test_logical_types_follow_the_schema(project):
    def decimal(precision, scale):
        sizes = {"scale": str(scale), "connect.decimal.precision": str(precision)}
        return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": sizes}

    def named(name, kind="int64"):
        return {"type": kind, "name": f"io.debezium.time.{name}"}

    cases = {
        "price": (decimal(8, 4), "EtaH", Decimal("123.4567")),
        "minus": (decimal(8, 2), "/w==", Decimal("-0.01")),
        "wide": (decimal(38, 9), unscaled(-(10**30) - 1), Decimal("-1000000000000000000000.000000001")),
        "huge": (decimal(65, 1), unscaled(10**50), f"{10**49}.0"),
        "free": (
            {"name": "io.debezium.data.VariableScaleDecimal"},
            {"scale": 3, "value": unscaled(1500)},
            Decimal("1.5"),
        ),
        "day": (named("Date", "int32"), -1, date(1969, 12, 31)),
        "ms": (named("Timestamp"), -1, datetime(1969, 12, 31, 23, 59, 59, 999000)),
        "us": (named("MicroTimestamp"), 1, datetime(1970, 1, 1, 0, 0, 0, 1)),
        "zoned": (named("ZonedTimestamp", "string"), "2026-01-01T01:00:00+01:00", datetime(2026, 1, 1, tzinfo=UTC)),
        "clock": (named("MicroTime"), 3_600_000_000, time(1)),
        "blob": ({"type": "bytes"}, "AAE=", b"\0\1"),
        "days": ({"type": "array", "items": named("Date")}, [0, None], [date(1970, 1, 1), None]),
        "code": ({"type": "string", "default": "x"}, "2026-01-01", "2026-01-01"),
        "none": ({"type": "string", "default": "x"}, None, None),
    }
    message = with_schema(event("c", 1, **{n: c[1] for n, c in cases.items()}), **{n: c[0] for n, c in cases.items()})
    step = {"cdc": {"column": "value"}}
    row = levada.Pipeline(steps=[step]).apply(pa.table({"value": [json.dumps(message), None]})).to_pylist()[0]
    assert {name: row[name] for name in cases} == {name: case[2] for name, case in cases.items()}


def test_a_schema_that_changes_within_a_file(project):
    project.pipeline(CDC)
    small, day = {"type": "int16"}, {"type": "int32", "name": "io.debezium.time.Date"}
    first, second = (
        with_schema(event("c", 1, id=1), id=small),
        with_schema(event("c", 2, id=2**40, d=1), id={"type": "int64"}, d=day),
    )
    summary = load(project, first, second, None, first, with_schema(event("c", 3, id=2**40), id=small))
    assert changed(project, "id", "d") == [("c", 1, None), ("c", 2**40, date(1970, 1, 2)), ("c", 1, None)]
    assert summary.rejected == 1


def test_without_a_schema_the_pipeline_names_the_types(project):
    project.pipeline(
        {"cdc": {"columns": {"born": "date", "at": "timestamp_us", "price": "decimal(8,4)"}}},
        files={"columns": {"id": "text"}},
    )
    load(
        project,
        event("c", 1, id=1, born=365, at=1, price="EtaH"),
        event("c", 2, id=2, born="2026-01-02", at=None, price=1.5),
    )
    assert project.rows() == [
        {
            "id": "1",
            "born": date(1971, 1, 1),
            "at": datetime(1970, 1, 1, 0, 0, 0, 1, UTC),
            "price": Decimal("123.4567"),
        },
        {"id": "2", "born": date(2026, 1, 2), "at": None, "price": Decimal("1.5")},
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": "timestamp"}, "timestamp_ms"),
        ({"price": "decimal(9,0)"}, "decimals: string"),
        ({"prise": "text"}, "`price`"),
    ],
)
def test_a_declared_type_that_leaves_a_doubt_fails(project, columns, message):
    project.pipeline({"cdc": {"columns": columns}}).write("inbox/a.json", ndjson(event("c", 1, n=1, price="12")))
    assert message in project.failure()


def test_types_and_columns_hold_from_run_to_run(project):
    project.pipeline(CDC, {"derive": {"loud": "upper(code)"}}, delta=SCD1)
    load(project, event("d", 1, id=9))
    load(project, event("c", 2, id=1, code="x", n=1))
    assert (
        load(project, event("c", 3, id=2, code="2026-01-01", n=2.5, added=True), event("c", 4, id=3, n="many")).rejected
        == 1
    )
    assert project.rows(by="id") == [
        {"id": 1, "code": "x", "n": 1, "loud": "X", "added": None},
        {"id": 2, "code": "2026-01-01", "n": 2.5, "loud": "2026-01-01", "added": True},
    ]
    assert counts(load(project, None)) == {"read": 1, "filtered": 1}


def test_no_number_is_rounded(project):
    project.pipeline(CDC).write(
        "inbox/a.json", ndjson(event("c", 1, n="N")).replace('"N"', "0.12345678901234567890123")
    )
    project.run()
    assert project.column("n") == [Decimal("0.12345678901234567890123")]


def test_a_file_that_has_grown_gives_only_its_new_events(project):
    project.pipeline(CDC)
    for count in (1, 3):
        project.write("inbox/a.ndjson", ndjson(*(event("c", n + 1, id=n) for n in range(count))))
        project.run()
    assert project.column("id") == [0, 1, 2]


_VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text('a"\\é,}', max_size=4)
_ROWS = st.dictionaries(
    st.sampled_from(["a", "b", "c d"]), _VALUES | st.lists(st.integers(0, 9), max_size=2), min_size=1
)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("cud"), _ROWS), min_size=1, max_size=3), st.booleans())
def test_parsing_once_gives_what_parsing_level_by_level_gives(changes, compact):
    events = [event(op, n, **row) for n, (op, row) in enumerate(changes, 1)]
    texts = pa.table({"value": [json.dumps(e, separators=(",", ":") if compact else None) for e in events]})
    pipeline = levada.Pipeline(steps=[{"cdc": {"column": "value"}}])
    quickly = pipeline.apply(texts).to_pylist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "parse_once", lambda *_: None)
        assert pipeline.apply(texts).to_pylist() == quickly


def test_tables_are_never_merged_unasked(project):
    project.pipeline(CDC).write("inbox/a.json", ndjson(event("c", 1, "orders", id=1, total=5), event("c", 2, id=2)))
    assert "shop.public.orders, shop.public.people" in project.failure()
    project.pipeline({"cdc": {"table": "peple"}})
    assert "did you mean `people`" in project.failure()
    project.pipeline({"cdc": {"table": "public.people"}})
    assert counts(project.run()) == {"read": 2, "written": 1, "filtered": 1}
    assert project.rows() == [{"id": 2}]
    project.pipeline(CDC).write("inbox/b.json", ndjson(event("c", 3, "orders", id=3)))
    assert "several tables" in project.failure()
    project.pipeline({"cdc": {"table": ["people", "ord*"]}}).run()
    assert set(project.table()["_table"].to_pylist()) == {None, "shop.public.orders"}


def test_maxwell(project):
    def message(kind, ts, data, **more):
        return {"database": "shop", "table": "people", "type": kind, "ts": ts, "data": data, **more}

    project.pipeline({"cdc": "maxwell"}, {"rename": {"no": "id"}}, delta=SCD1)
    load(
        project,
        message("bootstrap-start", 1, {}),
        *(message("bootstrap-insert", 1, {"no": n, "v": "a"}) for n in (1, 2, 3)),
        message("update", 1, {"no": 1, "v": "b"}, old={"v": "a"}),
        message("update", 2, {"no": 7, "v": "a"}, old={"no": 2}),
        message("delete", 2, {"no": 3, "v": "a"}),
        message("update", 5, {"no": 8, "v": "last"}, position="bin.000010:4", commit=True),
        message("update", 5, {"no": 8, "v": "x"}, position="bin.000010:4", xoffset=0),
        message("update", 6, {"no": 8, "v": "x"}, position="bin.000009:900", commit=True),
    )
    assert project.rows() == [{"id": 1, "v": "b"}, {"id": 7, "v": "a"}, {"id": 8, "v": "last"}]


def test_canal(project):
    def message(kind, data, old=None):
        types = {"id": "int(11)", "zip": "varchar(5)", "cost": "decimal(5,2)"}
        return {
            "data": data,
            "old": old,
            "es": 1000,
            "table": "t",
            "type": kind,
            "mysqlType": data and types,
            "pkNames": ["id"],
        }

    project.pipeline({"cdc": "canal"})
    one, two = ({"id": id, "zip": "007", "cost": "1.50"} for id in "12")
    load(
        project,
        message("INSERT", [one, two]),
        message("ALTER", None),
        message("UPDATE", [one, {**two, "id": "3"}], [{"zip": "1"}, {"id": "2"}]),
        message("DELETE", [one]),
        message("TRUNCATE", None),
    )
    assert changed(project, "id") == [("c", 1), ("c", 2), ("u", 1), ("d", 2), ("c", 3), ("d", 1), ("t", None)]
    assert project.table().select(["zip", "cost"]).to_pylist()[0] == {"zip": "007", "cost": Decimal("1.50")}


def test_flat_rows(project):
    options = {"operation": "what", "operations": {"gone": "delete"}, "position": "seq", "time": "at"}
    project.pipeline({"cdc": {"format": "flat", **options, "columns": {"at": "timestamp_ms"}}}, delta=SCD1)
    project.write(
        "inbox/a.csv", "id,what,seq,at,v\n1,U,10,5,new\n1,I,9,6,old\n2,gone,4,1,\n2,insert,3,1,x\n3,eh,5,1,x\n"
    )
    assert project.run().rejected == 1
    assert project.rows() == [{"id": 1, "at": datetime(1970, 1, 1, 0, 0, 0, 5000, UTC), "v": "new"}]


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_envelopes_in_other_formats(project, format):
    events = [
        event("c", 1, id=1, v="a"),
        event("u", 2, id=1, v=UNCHANGED),
        event("c", 3, id=2, v="b"),
        event("d", 4, id=2),
    ]
    project.pipeline(CDC, delta=SCD1)
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(events), project.root / "inbox/a.parquet")
    else:
        cells = [
            ['"' + json.dumps(e[part]).replace('"', '""') + '"' for part in ("before", "after", "source")]
            for e in events
        ]
        lines = [",".join([*row, e["op"]]) for row, e in zip(cells, events, strict=True)]
        project.write("inbox/a.csv", "\n".join(["before,after,source,op", *lines, ""]))
    project.run()
    assert project.rows() == [{"id": 1, "v": "a"}]


@pytest.mark.parametrize(
    ("value", "mark"),
    [("YQ==", base64.b64encode(UNCHANGED.encode()).decode()), (["a"], [UNCHANGED]), ([1], list(UNCHANGED.encode()))],
)
def test_other_spellings_of_an_unchanged_value(project, value, mark):
    project.pipeline(CDC)
    load(project, event("c", 1, id=1, doc=value), event("u", 2, id=1, doc=mark))
    assert changed(project, "doc", "_unchanged") == [("c", value, None), ("u", None, ["doc"])]


def test_an_unchanged_value_is_carried_through_steps(project):
    steps = [{"rename": {"doc": "text", "v": "doc"}}, {"derive": {"size": "coalesce(length(text), 0)"}}]
    steps += [{"expect": {"filled": "size > 0"}}, {"anonymize": {"columns": {"text": "sha256"}}}]
    project.pipeline(CDC, *steps, {"select": ["id", "doc", "text", "size"]}, delta=SCD1)
    load(project, event("c", 1, id=1, v="a", doc="long"))
    load(project, event("u", 2, id=1, v="b", doc=UNCHANGED))
    assert project.rows() == [{"id": 1, "doc": "b", "text": hashlib.sha256(b"long").hexdigest(), "size": 4}]


@pytest.mark.parametrize("step", [{"derive": {"both": "v || doc"}, "on_error": "set_null"}, {"filter": "doc <> ''"}])
def test_a_step_that_needs_an_unchanged_value_rejects_the_event(project, step):
    project.pipeline(CDC, step, delta=SCD1)
    load(project, event("c", 1, id=1, v="a", doc="long"), event("u", 2, id=1, v="b", doc=UNCHANGED))
    assert project.column("v") == ["a"]
    assert "REPLICA IDENTITY FULL" in project.column("reason", "out_rejects")[0]


def test_deletes_pass_every_step_and_a_row_that_stops_matching_leaves(project):
    steps = [{"expect": {"has_v": "v is not null"}}, {"cast": {"n": "integer"}}, {"filter": "v = 'keep'"}]
    project.pipeline(CDC, *steps, {"derive": {"id": "id * 10"}}, delta=SCD1)
    load(project, *(event("c", n, id=n, v="keep", n="1") for n in (1, 2, 3)))
    summary = load(project, event("u", 4, id=1, v="other", n="1"), event("d", 5, id=2, n=""))
    assert (counts(summary), project.column("id")) == ({"read": 2, "written": 2}, [30])
    load(project, event("t", 6))
    assert project.rows() == []


def test_a_filter_on_the_operation_chooses_among_events(project):
    project.pipeline(CDC, {"filter": "_op <> 'd'"}, delta=SCD1)
    assert load(project, event("c", 1, id=1), event("d", 2, id=1)).filtered == 1
    assert project.column("id") == [1]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"sql": "from input where v = 'a'"}, "drops change events"),
        ({"sql": "select id from input"}, "`_op`"),
        ({"drop": "_op"}, "`_op`"),
    ],
)
def test_a_step_that_would_lose_deletes_fails(project, step, message):
    project.pipeline(CDC, step, delta=SCD1).write(
        "inbox/a.json", ndjson(event("c", 1, id=1, v="a"), event("d", 2, id=1))
    )
    assert message in project.failure()


@pytest.mark.parametrize(("values", "expected"), [([1, 2.5], [1, 2.5]), ([1, "a"], ["1", "a"]), (["a", 1], ["a", "1"])])
def test_the_first_chunk_does_not_decide_a_type(project, monkeypatch, values, expected):
    monkeypatch.setattr("levada.formats.intake.gathered", iter)
    for n, value in enumerate(values, 1):
        project.write(f"inbox/{n}.json", ndjson(event("c", n, id=n, v=value)))
    project.pipeline(CDC).run()
    assert project.column("v") == expected


def test_changes_can_be_stored_and_applied_later(project):
    first = {
        "name": "a",
        "source": {"files": "inbox"},
        "steps": [CDC],
        "sink": {"files": {"path": "log", "format": "parquet"}},
    }
    second = {
        "name": "b",
        "source": {"files": "log"},
        "steps": [{"filter": "v = 'a'"}],
        "sink": {"delta": {"path": "out", **SCD1}},
    }
    project.write("pipeline.yaml", json.dumps({"stages": [first, second]}))
    load(project, *(event("c", n, id=n, v="a", doc="long") for n in (1, 2, 3)))
    load(project, event("u", 4, id=1, v="a", doc=UNCHANGED), event("u", 5, id=2, v="b", doc=""), event("d", 6, id=3))
    assert project.rows() == [{"id": 1, "v": "a", "doc": "long"}]


def test_envelopes_in_avro(project):
    def optional(name, **fields):
        return ["null", {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}]

    price = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    row, source = optional("Row", id="int", born="int", price=price), optional("Source", lsn="long", ts_ms="long")
    schema = optional("Envelope", before=row, after=["null", "Row"], source=source, op="string")[1]
    project.pipeline({"cdc": {"columns": {"born": "date"}}}, delta=SCD1)
    with (project.root / "inbox/a.avro").open("wb") as file:
        changes = enumerate([("c", 1), ("c", 2), ("d", 2)], 1)
        fastavro.writer(file, schema, [event(op, n, id=id, born=1, price=Decimal("1.50")) for n, (op, id) in changes])
    project.run()
    assert project.rows() == [{"id": 1, "born": date(1970, 1, 2), "price": Decimal("1.50")}]


def test_a_full_load_has_only_its_own_columns_and_table(project):
    project.pipeline(CDC, delta={"mode": "overwrite"})
    for message in (event("c", 1, "a", id=1, gone=1), event("c", 2, "b", id=2)):
        project.write("inbox/a.json", ndjson(message))
        project.run()
    assert project.rows() == [{"id": 2}]


def test_deletes_go_round_a_step_that_skips_them(project, monkeypatch):
    monkeypatch.setattr("levada.steps.derive.Derive.skips_removals", True)
    project.pipeline(CDC, {"derive": {"seen": "true"}})
    load(project, event("c", 1, id=1), event("d", 2, id=1), event("c", 3, id=1))
    assert changed(project, "seen") == [("c", True), ("d", None), ("c", True)]


def test_a_column_that_is_renamed_in_case_stays_one_column(project):
    project.pipeline(CDC, delta=SCD1)
    day = {"type": "int32", "name": "io.debezium.time.Date"}
    load(
        project,
        with_schema(event("c", 1, id=1, Born=1), id={"type": "int32"}, Born=day),
        with_schema(event("c", 2, id=2, born=2), id={"type": "int32"}, born=day),
        with_schema(event("c", 3, id=3, born=3), id={"type": "int32"}, born=day),
        with_schema(event("d", 4, ID=3), ID={"type": "int32"}),
    )
    assert project.rows() == [{"id": 1, "Born": date(1970, 1, 2)}, {"id": 2, "Born": date(1970, 1, 3)}]


def test_a_row_of_an_incremental_snapshot_takes_its_place_in_the_log(project):
    project.pipeline(CDC, delta={"mode": "scd2", "key": "id"})
    read = event("r", 7, id=1, city="Porto")
    read["source"] |= {"lsn": None, "snapshot": "incremental", "sequence": '["6","7"]'}
    load(project, event("u", 9, id=1, city="Faro"), read, event("c", 5, id=1, city="Oslo"))
    history = [(row["city"], row["valid_from"].second) for row in project.rows(by="valid_from")]
    assert history == [("Oslo", 5), ("Porto", 7), ("Faro", 9)]


@pytest.mark.parametrize(
    ("columns", "rejected"),
    [
        ("*", 0),
        ("* replace (upper(body) as body)", 0),
        ("id, input.body, columns('^_')", 0),
        ("columns(lambda body: body <> 'other')", 0),
        ("*, length(body) as size", 1),
        ("*, (to_json(body) -> '$')::text as quoted", 1),
        ("* replace (body || id as body)", 1),
    ],
)
def test_sql_computes_nothing_from_an_unchanged_value(project, columns, rejected):
    project.pipeline(CDC, {"sql": f"select {columns} from input"}, delta=SCD1)
    load(project, event("c", 1, id=1, body="long"))
    before = project.rows()
    assert load(project, event("u", 2, id=1, body=UNCHANGED))["rejected"] == rejected
    assert project.rows() == before


def test_a_key_that_only_some_rows_change_needs_whole_deletes(project):
    project.pipeline(CDC, {"anonymize": {"columns": {"id": "sha256"}}, "when": "area = 'EU'"}, delta=SCD1)
    load(project, event("c", 1, id="a", area="EU"), event("c", 2, id="b", area="US"), event("c", 3, id="c", area="US"))
    load(project, event("d", 4, id="a", area="EU"), event("d", 5, id="b", area="US"))
    assert project.column("id") == ["c"]
    project.write("inbox/last.ndjson", ndjson(event("d", 6, id="c")))
    assert "REPLICA IDENTITY FULL" in project.failure()


def test_a_delete_is_anonymised_whatever_its_condition_says(project):
    project.pipeline(CDC, {"anonymize": {"columns": {"email": "sha256"}}, "when": "area = 'EU'"}, delta=SCD1)
    load(
        project, event("c", 1, id=1, email="ann@private", area="EU"), event("d", 2, id=1, email="ann@private", area="")
    )
    assert not any(b"@private" in (project.root / "out" / name).read_bytes() for name in project.files("out"))
