"""`levada maintain` and `levada forget`."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from change_log import drop, event, fold, history, load
from deltalake import DeltaTable
from project import Killed, counts

import levada
from levada.base import storage
from levada.kit.events import Reached
from levada.tables import erase
from levada.tables.scd import memory
from levada.tables.snapshot import Snapshot

ANN = "ann@private.example"


def command(project, *arguments):
    printed = project.command(arguments[0], "pipeline.yaml", "--json", *arguments[1:])
    assert printed.code == 0, printed.err
    return [json.loads(line) for line in printed.out.splitlines()]


def add(project, *texts):
    for text in texts:
        project.write(f"inbox/{time.time_ns()}.csv", text)
        summary = project.run()
    return summary


def parquet_files(project, table="out"):
    return [name for name in project.files(table) if name.endswith(".parquet") and "_delta_log" not in name]


def holding(project, text):
    """The files outside the inbox that show the text, in their name or their content."""

    def content(path):
        if path.suffix == ".parquet":
            return str(pq.ParquetFile(path).read().to_pylist())
        return str(pa.ipc.open_file(path).read_all().to_pylist() if path.suffix == ".arrow" else path.read_bytes())

    names = (name for name in project.files(".") if not name.startswith("inbox"))
    return [name for name in names if text in name or text in content(project.root / name)]


def test_maintain_joins_files_and_keeps_old_versions_as_long_as_asked(project):
    project.pipeline({"expect": {"small": "id < 90"}}, delta={"partition_by": "part"})
    add(project, *(f"id,part\n{n},a\n{n + 10},\n99,a\n" for n in range(3)))
    rows = project.rows()
    out, rejects = command(project, "maintain")
    assert (out["files_joined"], out["files_written"], out["files_deleted"], rejects["files_joined"]) == (6, 2, 0, 3)
    assert pa.table(DeltaTable(project.root / "out", version=0).scan()).num_rows == 2
    assert command(project, "maintain", "--retain", "0s")[0]["files_deleted"] == 6
    assert (len(parquet_files(project)), len(parquet_files(project, "out_rejects"))) == (2, 1)
    assert project.run().read == 0 and project.rows() == rows


def test_compaction_keeps_what_dedupe_goes_by(project):
    project.pipeline({"dedupe": {"key": "id", "within": "1h"}})
    with patch("levada.tables.files.time.time_ns", return_value=time.time_ns() - 7200 * 10**9):
        add(project, "id\n1\n")
    add(project, "id\n2\n")
    command(project, "maintain")
    (file,) = Snapshot(project.root / "out").files
    assert (file.low, file.high) == ({"id": 1}, {"id": 2})
    add(project, "id\n1\n2\n")
    assert project.column("id") == [1, 1, 2]


def test_maintain_removes_what_a_killed_attempt_left_and_nothing_of_a_running_one(project):
    load(project.pipeline(delta={"mode": "scd1", "key": "id"}), [event("c", 1, 1, v="a")])
    before = project.files("out/_levada/.scd"), parquet_files(project)
    drop(project, [event("u", 2, 1, v="b")])
    project.kill("staged")
    command(project, "maintain", "--retain", "0s")
    assert (len(project.files("out/_levada/.scd")), parquet_files(project)) == (len(before[0]), before[1])

    def maintain_midway(event):
        if isinstance(event, Reached) and event.step == "staged":
            assert command(project, "maintain", "--retain", "0s")[0]["files_deleted"] == 0

    levada.load(project.root / "pipeline.yaml").run(listener=maintain_midway)
    assert project.column("v") == ["b"]


@pytest.mark.parametrize("delta", [{}, {"mode": "scd2", "key": "id"}])
def test_maintain_beside_a_running_pipeline(project, delta):
    log = [event("u", at, at if at % 3 else 1, v=str(at)) for at in range(1, 16)]
    load(project.pipeline(delta=delta), log[:1])
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load, project, *([change] for change in log[1:]))
        while not loading.done():
            levada.load(project.root / "pipeline.yaml").maintain(retain="0s")
        loading.result()
    assert sorted(project.column("v"), key=int) == [change["v"] for change in log]


def test_an_scd_table_takes_late_events_after_maintain_and_a_restore(project):
    log = [event("c", at, at, v="a") for at in range(1, 5)] + [event("u", 7, 1, v="b"), event("d", 9, 1)]
    load(project.pipeline(delta={"mode": "scd2", "key": "id"}), *([change] for change in log[:4]), log[5:])
    assert command(project, "maintain")[0]["files_joined"] == 4
    assert command(project, "maintain")[0]["files_joined"] == 0
    DeltaTable(project.root / "out").restore(4)
    command(project, "maintain", "--retain", "0s")
    assert len(parquet_files(project)) == 1 and len(project.files("out/_levada/.scd")) <= 8
    load(project, log[4:5])
    assert history(project, "v") == fold(log, ["v"])


@pytest.fixture(params=["scd1", "scd2"])
def customers(project, request, monkeypatch):
    monkeypatch.setattr(memory, "MOST_EVENTS", 2)
    delta = {"mode": request.param, "key": "id", "partition_by": "town"}
    project.pipeline({"expect": {"has_town": "town <> '?' or _op = 'd'"}}, delta=delta)
    others = [event("c", 1, f"other-{n}", email=f"{n}@example.com", town="Porto") for n in range(6)]
    ann = [
        event("u", at, "key-of-ann", email=email, town=town)
        for at, email, town in [(1, "old@private.example", "Annsville"), (2, ANN, "Porto"), (3, None, "?")]
    ]
    load(project, [*others, ann[0]], [*ann[1:], event("u", 3, "other-0", email="", town="?")])
    return project


def check_ann_is_gone(project):
    assert [holding(project, text) for text in ("key-of-ann", "private.example", "Annsville")] == [[], [], []]
    assert project.column("id") == [f"other-{n}" for n in range(6)]
    assert len(project.rows("out_rejects")) == 1


@pytest.mark.parametrize("where", ["id = 'key-of-ann'", f"email = '{ANN}'"])
def test_forget_erases_every_trace_and_keeps_late_events_out(customers, where):
    out, rejects = command(customers, "forget", "--where", where)
    assert out["rows_erased"] and rejects["rows_erased"] == 1
    check_ann_is_gone(customers)
    late = [event("u", 9, "key-of-ann", email=ANN, town="Porto"), event("u", 0, "other-1", email="", town="Porto")]
    assert counts(load(customers, late[:1])) == {"read": 1, "filtered": 1}
    load(customers, [late[1] | {"_op": "d"}])
    check_ann_is_gone(customers)


def test_forget_can_be_killed_at_any_write_and_run_again(customers, tmp_path_factory):
    saved = shutil.copytree(customers.root, tmp_path_factory.mktemp("saved") / "project")
    writes = [(storage, "write"), (Snapshot, "commit"), (Snapshot, "checkpoint"), (erase.upkeep, "delete")]
    for allowed in range(100):
        left = iter(range(allowed))

        def mortal(function, left=left):
            def call(*arguments, **named):
                if next(left, None) is None:
                    raise Killed
                return function(*arguments, **named)

            return call

        with pytest.MonkeyPatch.context() as patches:
            for owner, name in writes:
                patches.setattr(owner, name, mortal(getattr(owner, name)))
            try:
                command(customers, "forget", "--where", f"email = '{ANN}'")
                break
            except Killed:
                pass
        command(customers, "forget", "--where", f"email = '{ANN}'")
        check_ann_is_gone(customers)
        shutil.rmtree(customers.root)
        shutil.copytree(saved, customers.root)
    assert 8 < allowed < 99


def test_forget_on_an_appending_table(project):
    project.pipeline({"dedupe": "n"}, files={"columns": {"n": "integer"}})
    add(
        project,
        f"n,email\n1,{ANN}\n2,joann@private.example\n1,{ANN}\nx,{ANN}\n3,{ANN},surplus\ny,joann@private.example\n",
    )
    project.write("inbox/unfinished.csv", f"n,email\n4,{ANN}\nz,{ANN}\n")
    project.kill("committed")
    project.write("out/_levada/pipeline/answers/crm.sqlite", f",{ANN}")
    assert [r["rows_erased"] for r in command(project, "forget", "--where", f"email = '{ANN}'")] == [2, 2, 1]
    assert counts(add(project, f"n,email\n5,{ANN}\n6,bo@example.com\n"))["filtered"] == 1
    assert project.column("n") == [2, 6] and len(project.rows("out_rejects")) == 1
    assert holding(project, f'"{ANN}') == holding(project, f"'{ANN}") == holding(project, f",{ANN}") == []


def test_forget_someone_who_has_not_arrived_yet(project):
    load(project.pipeline(delta={"mode": "scd1", "key": "id"}), [event("c", 1, 1, v="a")])
    assert "no row matched" in project.command("forget", "--where", "id in (7, 8)").err
    load(project, [event("c", 2, 7, v="a"), event("c", 3, 9, v="a")], [event("c", 4, 8.0), event("c", 5, 9.5)])
    assert project.column("id") == [1, 9, 9.5]


def test_forget_someone_by_the_digest_of_their_address(project):
    add(project.pipeline({"anonymize": {"columns": {"email": "sha256"}}}), "n,email\n1,bo@example.com\n")
    command(project, "forget", "--where", f"email = sha256('{ANN}')")
    assert add(project, f"n,email\n2,{ANN}\n").filtered == 1


def test_forget_by_a_nested_field(project):
    person = lambda n, email: {"n": n, "user": {"email": email, "age": n}}  # noqa: E731
    load(project.pipeline(), [person(1, ANN), person(2, "bo@example.com")])
    command(project, "forget", "--where", f"\"user\".email = '{ANN}'")
    load(project, [person(3, ANN)])
    assert project.column("n") == [2] and holding(project, ANN) == []


def test_a_restore_is_still_noticed_after_forget_has_cut_the_log(project):
    add(project.pipeline(), "id\n1\n2\n", "id\n3\n")
    DeltaTable(project.root / "out").restore(0)
    command(project, "forget", "--where", "id = 1")
    project.run()
    assert project.column("id") == [2, 3]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("emial = 'x'", "did you mean `email`"),
        ("true", "a condition on"),
        ("email", "true or false"),
        ("id =", "parse"),
    ],
)
def test_a_wrong_condition_touches_nothing(project, where, message):
    add(project.pipeline(), f"id,email\n1,{ANN}\n")
    printed = project.command("forget", "--where", where)
    assert printed.code == 2 and message in printed.err
    assert DeltaTable(project.root / "out").version() == 0


@pytest.mark.parametrize(
    ("first", "where"),
    [
        ("2026-01-01 10:00:00,ann@private.example,1", "email = 'ann@private.example'"),
        ("2026-01-03 10:00:00,bo@example.com,1", "lower(email) like 'ann@%'"),
    ],
)
def test_forget_reads_rejects_in_the_types_of_the_table(project, first, where):
    project.pipeline({"expect": {"positive": "n > 0"}}, delta={"mode": "scd1", "key": "at"})
    add(project, f"at,email,n\n{first}\n2026-01-01 10:00:00,ANN@private.example,0\n2026-01-02 10:00:00,cy,0\n")
    command(project, "forget", "--where", where)
    assert not holding(project, "private.example")
    assert len(project.rows("out_rejects")) == 1


def test_forget_says_that_it_erased_someone_who_was_deleted_already(project):
    project.pipeline(delta={"mode": "scd1", "key": "id"})
    load(project, [event("c", 1, 1, email=ANN), event("d", 2, 1), event("c", 3, 2, email="bo")])
    printed = project.command("forget", "pipeline.yaml", "--where", "id = 1")
    assert "0 rows and 2 remembered events erased" in printed.err
    assert "no row matched" not in printed.err
