"""The `scd1` and `scd2` modes of the Delta sink."""

import shutil
from datetime import date
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest
from change_log import SAME, drop, event, fold, history, load
from deltalake import DeltaTable, write_deltalake
from project import counts, ndjson

from levada.tables.scd import memory

MODES = pytest.mark.parametrize("mode", ["scd1", "scd2"])


def scd(project, mode="scd2", *steps, full=False, file="pipeline.yaml", files=(), **delta):
    files = dict(files) | ({"load": "full"} if full else {})
    return project.pipeline(*steps, files=files, delta={"mode": mode, "key": "id", **delta}, file=file)


def current(project, column="v"):
    return {row["id"]: row[column] for row in project.rows() if row.get("is_current", True)}


def data_files(project):
    return set(DeltaTable(project.root / "out").file_uris())


def snapshot(project, text, **arguments):
    project.write("inbox/all.csv", text)
    return project.run(**arguments)


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(memory, "MOST_EVENTS", 10)


def test_scd1_has_only_live_rows_and_no_columns_of_ours(project):
    load(scd(project, "scd1"), [event("c", 1, 1, v="a"), event("c", 2, 2, v="b")], [event("d", 9, 1)])
    load(project, [event("u", 5, 1, v="late")])
    assert project.table().to_pylist() == [{"id": 2, "v": "b"}]


def test_a_late_change_splits_a_version_and_a_deleted_row_can_return_unchanged(project):
    load(scd(project), [event("c", 1, 1, v="a"), event("u", 3, 1, v="a"), event("c", 5, 1, v="a")])
    load(project, [event("u", 2, 1, v="b"), event("d", 4, 1)])
    assert history(project, "v") == [(1, 1, 2, "a"), (1, 2, 3, "b"), (1, 3, 4, "a"), (1, 5, None, "a")]


@pytest.mark.parametrize(
    "values",
    [[1.0, float("nan"), float("nan"), None], [[1], [1, None], [1, None], None], [{"a": 1}, None, None, {"a": 2}]],
)
def test_nan_nulls_and_nested_values_compare_as_values(project, values):
    load(scd(project), [event("u", at, 1, v=v) for at, v in enumerate(values, 1)])
    assert history(project) == [(1, 1, 2), (1, 2, 4), (1, 4, None)]


@MODES
def test_arrival_breaks_a_tie_and_a_repeat_does_not_undo_that(project, mode):
    first, second = event("u", 1, 1, v="first"), event("u", 1, 1, v="second")
    load(scd(project, mode), [first], [second], [first])
    assert project.column("v") == ["second"]


@MODES
def test_without_positions_time_and_then_arrival_decide(project, mode):
    events = [event("u", None, 1, time, v=v) for time, v in [(5, "on"), (5, "off"), (5, "on"), (2, "late")]]
    load(scd(project, mode), events[:2], events[2:])
    assert current(project) == {1: "on"}


@MODES
def test_an_unchanged_value_is_filled_in_when_its_event_arrives(project, mode):
    load(scd(project, mode), [event("u", 5, 1, v="c", doc=SAME)])
    assert "in 1 of the rows, an unchanged" in project.notices[0]
    load(project, [event("c", 1, 1, v="a", doc="old")], [event("u", 3, 1, v="b", doc="new")])
    assert (current(project), current(project, "doc")) == ({1: "c"}, {1: "new"})


@MODES
@pytest.mark.parametrize("seed", range(8))
def test_an_unchanged_value_follows_a_change_of_key(project, mode, seed, monkeypatch):
    monkeypatch.setattr(memory, "MOST_EVENTS", 2)
    log = [event("c", 1, 1, v="a", doc="old"), event("u", 2, 1, v="a", doc="long"), event("c", 3, 7, v="a", doc="own")]
    log += [event("d", 4, 1), event("c", 4, 9, v="b", doc=SAME), event("u", 5, 9, v="c", doc=SAME)]
    log += [event("d", 6, 9), event("c", 6, 5, v="d", doc=SAME)]
    arrivals = Random(seed).sample(log * 2, 16) if seed > 1 else log
    size = [8, 1, 1, 1, 2, 3, 5, 16][seed]
    load(scd(project, mode, full=not seed), *(arrivals[n : n + size] for n in range(0, len(arrivals), size)))
    project.run()
    assert (current(project), current(project, "doc")) == ({5: "d", 7: "a"}, {5: "long", 7: "own"})
    if mode == "scd2":
        assert history(project, "v", "doc")[-2:] == [(9, 4, 5, "b", "long"), (9, 5, 6, "c", "long")]


def test_composite_keys_and_null_keys(project, small_ranges):
    scd(project, "scd1", key=["Shop", "id"])
    rows = [(shop, id) for shop in ("a", "ab", "b") for id in range(-10, 10)]
    load(project, [event("c", 1, id, shop=shop, v=0) for shop, id in rows])
    changes = [event("u", 2, 3, shop="ab", v=1), event("d", 2, 3, shop="a"), event("c", 2, 3, shop=None, v=2)]
    assert counts(load(project, changes)) == {"read": 3, "written": 2, "rejected": 1}
    expected = dict.fromkeys(set(rows) - {("a", 3)}, 0) | {("ab", 3): 1}
    assert sorted((r["shop"], r["id"], r["v"]) for r in project.rows()) == sorted((*k, v) for k, v in expected.items())
    assert project.column("reason", "out_rejects") == ["the key `shop` is null"]


@MODES
def test_only_files_with_a_changed_key_are_rewritten(project, mode, small_ranges):
    events = [event("c", id, id, v="a", half=id % 2) for id in range(50)]
    load(scd(project, mode, partition_by="half"), events)
    before = data_files(project)
    load(project, events, [event("u", 60, 7, v="a", half=1)])
    assert data_files(project) == before and len(before) == 10
    load(project, [event("u", 70, 7, v="b", half=1), event("c", 71, 99, v="a", half=1)])
    assert len(before - data_files(project)) == 1
    load(project, [event("u", 80, 7, v="b", half=0), event("d", 81, 8)])
    assert current(project, "half") == {id: id % 2 for id in [*range(50), 99] if id != 8} | {7: 0}


def test_a_delete_without_its_key_and_an_unknown_operation_are_rejected(project):
    summary = load(scd(project), [event("c", 1, 1, v="a"), event("d", 2, None), event("x", 3, 1, v="b")])
    assert (summary.rejected, history(project, "v")) == (2, [(1, 1, None, "a")])
    assert "REPLICA IDENTITY FULL" in project.column("reason", "out_rejects")[1]


@MODES
@pytest.mark.parametrize("first", [event("d", 2, 1), {k: v for k, v in event("t", 2, v=None).items() if k != "id"}])
def test_a_table_can_begin_with_removals_that_lack_its_columns(project, mode, first):
    load(scd(project, mode, partition_by="n", **({"track": "w"} if mode == "scd2" else {})), [first])
    load(project, [event("c", 1, 1, v="a", w=1, n=1), event("c", 3, 2, v="a", w=1, n=2)])
    assert current(project, "n") == {2: 2}


def test_a_misspelled_partition_column_of_a_log_is_named(project):
    drop(scd(project, partition_by="twon"), [event("c", 1, 1, town="Porto")])
    assert "did you mean `town`" in project.failure()


def test_columns_are_added_and_widened(project, small_ranges):
    load(scd(project), [event("c", 1, id, n=1, blank=None) for id in range(30)])
    load(project, [event("u", 3, 1, n=1, new="x")], [event("u", 2, 1, n=Decimal("1.5"), blank=4)])
    assert history(project, "n", "new", "blank")[:5] == [
        (0, 1, None, 1, None, None),
        (1, 1, 2, 1, None, None),
        (1, 2, 3, 1.5, None, 4),
        (1, 3, None, 1, "x", None),
        (2, 1, None, 1, None, None),
    ]


def test_a_key_that_becomes_text_keeps_its_history(project, small_ranges):
    load(scd(project, "scd1"), [event("c", 5, id, v="a") for id in range(40)])
    scd(project, "scd1", {"cast": {"id": "text"}})
    load(project, [event("u", 6, 9, v="b"), event("u", 4, 10, v="late"), event("d", 6, 39)])
    assert project.rows() == [{"id": id, "v": "b" if id == "9" else "a"} for id in sorted(map(str, range(39)))]


def test_track_can_change_and_history_follows(project):
    log = [event("c", 1, 1, v="a", seen=1), event("u", 2, 1, v="a", seen=2), event("u", 3, 1, v="b", seen=3)]
    load(scd(project, track="v"), log)
    assert history(project, "v", "seen") == [(1, 1, 3, "a", 2), (1, 3, None, "b", 3)]
    load(scd(project), [event("c", 4, 2, v="a", seen=1)])
    assert history(project)[:3] == [(1, 1, 2), (1, 2, 3), (1, 3, None)]


def test_plain_rows_are_ordered_by_order_by(project):
    scd(project, order_by="at", track="v")
    project.write("inbox/1.csv", "id,v,at\n1,c,2026-01-01T00:00:30Z\n1,a,2026-01-01T00:00:10Z\n2,x,\n")
    assert project.run().rejected == 1
    project.write("inbox/2.csv", "id,v,at\n1,b,2026-01-01T00:00:20Z\n1,a,2026-01-01T00:00:10Z\n")
    project.run()
    assert history(project, "v") == [(1, 10, 20, "a"), (1, 20, 30, "b"), (1, 30, None, "c")]


@MODES
def test_plain_rows_without_an_order_go_by_arrival(project, mode):
    scd(project, mode)
    for number, rows in enumerate(["1,a\n1,b\n", "1,a\n2,c\n"]):
        project.write(f"inbox/{number}.csv", "id,v\n" + rows)
        project.run()
    assert current(project) == {1: "a", 2: "c"}


def test_snapshots_close_and_reopen_keys(project, small_ranges):
    scd(project, full=True)
    for day, rows in enumerate(["1,a\n2,a\n3,a\n", "1,a\n2,b\n", "1,a\n2,b\n", "2,a\n3,a\n"], 1):
        snapshot(project, "id,v\n" + rows, date=date(2026, 1, day))
    days = [(id, start // 86400, end and end // 86400, v) for id, start, end, v in history(project, "v")]
    assert days == [
        (1, 0, 3, "a"),
        (2, 0, 1, "a"),
        (2, 1, 3, "b"),
        (2, 3, None, "a"),
        (3, 0, 1, "a"),
        (3, 3, None, "a"),
    ]


@MODES
def test_ordered_snapshots_can_be_run_again(project, mode):
    scd(project, mode, full=True, order_by="at")
    text = "id,v,at\n1,b,2026-01-02\n1,a,2026-01-01\n2,a,2026-01-01\n"
    snapshot(project, text)
    before = data_files(project)
    snapshot(project, text)
    assert data_files(project) == before
    snapshot(project, "id,v,at\n1,c,2026-01-02\n")
    assert current(project) == {1: "c"}
    snapshot(project, text)
    assert current(project) == {1: "b", 2: "a"}
    assert len(project.rows()) == (2 if mode == "scd1" else 6)


def test_a_rejected_row_or_an_unreadable_file_deletes_nothing(project):
    scd(project, "scd1", {"expect": {"known": "v <> 'bad'"}}, full=True)
    project.write("inbox/more.csv", "id,v\n4,a\n")
    snapshot(project, "id,v\n1,a\n2,a\n3,a\n")
    snapshot(project, "id,v\n1,b\n2,bad\n")
    assert current(project) == {1: "b", 2: "a", 4: "a"}
    project.write("inbox/more.csv", b"\x00\xff\xfe\x00broken\xff")
    assert snapshot(project, "id,v\n1,c\n2,a\n").rejected == 1
    assert current(project) == {1: "c", 2: "a", 4: "a"}
    assert "no key counts as deleted" in project.notices[-1]


def test_a_rejected_row_whose_key_a_step_changes_holds_back_all_deletes(project):
    scd(project, "scd1", {"expect": {"known": "v <> 'bad'"}}, {"derive": {"id": "id + 1"}}, full=True)
    snapshot(project, "id,v\n1,a\n2,a\n")
    snapshot(project, "id,v\n1,a\n2,bad\n")
    assert current(project) == {2: "a", 3: "a"}


def test_an_older_dated_snapshot_is_refused(project):
    scd(project, full=True, files={"path": "inbox/{{ run.date }}.csv"})
    for day in ("2026-01-01", "2026-01-02"):
        project.write(f"inbox/{day}.csv", f"id,v\n1,{day}\n")
    project.run(date="2026-01-02")
    assert "would pass for a later one" in project.failure(date="2026-01-01")


@pytest.mark.parametrize("positions", [True, False])
def test_a_full_load_of_a_log_gives_the_same_table_on_every_run(project, positions):
    log = [event("c", 1, 1, v="a"), event("t", 2), event("c", 3, 2, v="a"), event("u", 4, 2, v="b"), event("d", 5, 2)]
    log += [event("c", 6, 3, v="a"), event("u", 7, 3, v="b")]
    scd(project, full=True)
    drop(project, log if positions else [change | {"_position": None} for change in log])
    for _ in range(2):
        project.run()
        assert history(project, "v") == fold(log, ["v"])


@MODES
def test_a_full_load_of_a_log_replaces_what_earlier_steps_made_of_it(project, mode):
    drop(project, [event("c", 1, 1, v="a"), event("c", 2, 2, v="a")], "first")
    drop(project, [event("u", 3, 1, v="b"), event("c", 4, 3, v="a")], "second")
    scd(project, mode, full=True).run()
    (project.root / "inbox/second.parquet").unlink()
    scd(project, mode, {"derive": {"v": "upper(v)"}}, full=True).run()
    assert current(project) == {1: "A", 2: "A"}


def test_a_restore_takes_the_memory_back_too(project):
    load(scd(project, files={"archive": "done"}), [event("c", 1, 1, v="a")], [event("u", 5, 1, v="a")])
    load(project, [event("d", 9, 1), event("c", 9, 2, v="a")])
    DeltaTable(project.root / "out").restore(1)
    load(project, [event("u", 3, 1, v="b")])
    assert history(project, "v") == [(1, 1, 3, "a"), (1, 3, 5, "b"), (1, 5, None, "a")]


def test_lost_memory_is_refused(project):
    load(scd(project), [event("d", 9, 1, v="a")])
    shutil.rmtree(project.root / "out/_levada/.scd")
    drop(project, [event("u", 3, 1, v="b")])
    assert "Put the folder back" in project.failure()


def test_other_writers_are_refused_and_compaction_by_them_is_not(project, small_ranges):
    load(scd(project, "scd1"), [event("c", 1, id, v="a") for id in range(30)])
    DeltaTable(project.root / "out").optimize.compact()
    load(project, [event("d", 2, 0)])
    assert project.column("id") == list(range(1, 30))
    write_deltalake(project.root / "out", pa.table({"id": [1], "v": ["theirs"]}), mode="append")
    drop(project, [event("d", 2, 1)])
    assert "another writer has changed the rows" in project.failure()


def test_two_pipelines_share_the_memory_if_they_agree(project):
    load(scd(project, "scd1"), [event("d", 9, 1, v="a"), event("c", 9, 2, v="a")])
    project.write("other/a.ndjson", '{"id": 1, "v": "late", "_op": "u", "_position": 3}\n')
    other = {"file": "other.yaml", "files": {"path": "other"}}
    assert "built with `mode: scd1`" in scd(project, **other).failure(file="other.yaml")
    assert "is an SCD table" in project.pipeline(**other).failure(file="other.yaml")
    assert "would delete the keys" in scd(project, "scd1", full=True, **other).failure(file="other.yaml")
    scd(project, "scd1", **other).run("other.yaml")
    assert current(project) == {2: "a"}


def test_a_table_that_was_appended_to_is_refused(project):
    load(project.pipeline(), [{"id": 1}])
    drop(scd(project), [event("c", 1, 2)])
    assert "write to a new path" in project.failure()


def test_mistakes(project):
    assert "needs `key`" in project.pipeline(delta={"mode": "scd1"}).mistakes()
    assert "`track` needs `mode: scd2`" in scd(project, "scd1", track="v").mistakes()
    drop(scd(project, track="nane"), [event("c", 1, 1, name="a", valid_to=None)])
    assert "`rename` theirs" in project.failure()
    assert "did you mean `name`" in scd(project, "scd2", {"drop": "valid_to"}, track="nane").failure()


def test_a_bootstrap_without_a_position_leaves_the_logged_history_alone(project):
    def message(kind, second, id, city):
        place = {} if kind == "bootstrap-insert" else {"position": f"bin.000001:{second}"}
        return {"table": "people", "type": kind, "ts": second, "data": {"id": id, "city": city}, **place}

    project.pipeline({"cdc": "maxwell"}, delta={"mode": "scd2", "key": "id"})
    logged = message("insert", 1, 1, "Oslo"), message("update", 2, 1, "Porto"), message("update", 9, 2, "Beja")
    read = message("bootstrap-insert", 5, 1, "Porto"), message("bootstrap-insert", 6, 2, "Faro")
    project.write("inbox/a.ndjson", ndjson(*logged, *read, message("bootstrap-insert", 7, 3, "Braga")))
    project.run()
    history = [(row["valid_from"].second, row["city"]) for row in project.rows(by="valid_from")]
    assert history == [(1, "Oslo"), (2, "Porto"), (6, "Faro"), (7, "Braga"), (9, "Beja")]
