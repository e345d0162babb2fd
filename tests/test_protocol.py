"""Exactly once: crashes, failures, other writers, and state that has drifted."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given
from hypothesis import strategies as st
from project import PROTOCOL_STEPS, Killed, Project, counts

import levada
from levada.kit.events import Reached

STEPS = ({"cast": {"n": "integer"}}, {"filter": "n <> 3"}, {"dedupe": {"key": "id"}})
SINKS = {
    "append": ({"archive": "archive"}, {"delta": {"path": "out", "partition_by": "n"}}),
    "append without archive": ({}, {"delta": "out"}),
    "overwrite": ({}, {"delta": {"path": "out", "mode": "overwrite"}}),
    "replace": ({}, {"delta": {"path": "out", "mode": "replace_partitions", "partition_by": "n"}}),
    "folder": ({"archive": "archive"}, {"files": {"path": "out", "partition_by": "n"}}),
    "replaced folder": ({"load": "full"}, {"files": {"path": "out", "format": "csv"}}),
    "one file": ({"archive": "archive"}, {"files": "out.csv"}),
}


def drop(project, number):
    project.write(f"inbox/{number}.csv", f"id,n\n{number}1,1\n{number}2,2\n{number}3,3\n11,4\n{number}5,oops\n")


def everything(project):
    pipeline = levada.load(project.root / "pipeline.yaml")
    tables = {"output": "id, n", "duplicates": "id, n, _origin", "rejects": "origin, reason, row"}
    rows = {
        name: pipeline.query(f"select {columns} from {name} order by all").to_pylist()
        for name, columns in tables.items()
    }
    return rows, project.files("inbox"), project.files("archive")


def when(project, step, action, file="pipeline.yaml"):
    """Runs the pipeline, and calls `action` the first time that it reaches the step."""
    actions = [action]

    def listen(event):
        if isinstance(event, Reached) and event.step == step and actions:
            actions.pop()()

    return levada.load(project.root / file).run(listener=listen)


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("step", PROTOCOL_STEPS)
def test_a_run_stopped_at_any_step_is_finished_by_the_next(tmp_path, step, sink):
    clean, crashing = Project(tmp_path / "clean"), Project(tmp_path / "crashing")
    for project in (clean, crashing):
        project.root.mkdir()
        project.pipeline(*STEPS, files=SINKS[sink][0], sink=SINKS[sink][1])
        for number in (1, 2):
            drop(project, number)
            if project is crashing:
                project.kill(step)
            project.run()
    assert everything(crashing) == everything(clean)
    assert [row["id"] for row in everything(clean)[0]["output"]][-2:] == [21, 22]


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 12), max_size=6), st.sampled_from([None, *PROTOCOL_STEPS])), max_size=5)
)
def test_every_row_ends_in_one_place_whatever_crashes(tmp_path_factory, drops):
    project = Project(tmp_path_factory.mktemp("crashes")).pipeline(
        {"expect": {"odd_or_big": "id % 2 = 1 or id > 4"}}, {"dedupe": "id"}, files={"archive": "archive"}
    )
    for number, (ids, step) in enumerate(drops):
        project.write(f"inbox/{number}.csv", "id\n" + "".join(f"{id}\n" for id in ids))
        with pytest.raises(Killed) if step else nullcontext():
            project.run(killed_when=step)
    project.run()
    ids = [id for some, _ in drops for id in some]
    rejected = [json.loads(row)["id"] for row in project.column("row", "out_rejects")]
    assert project.column("id") == sorted({id for id in ids if id % 2 or id > 4})
    assert sorted(project.column("id") + project.column("id", "out_duplicates") + rejected) == sorted(ids)
    assert (project.files("inbox"), len(project.files("archive"))) == ([], len(drops))


def test_processes_that_start_together_load_once(project):
    project.pipeline(*STEPS, files={"archive": "archive"})
    drop(project, 1)
    command = [sys.executable, "-m", "levada", "run", "pipeline.yaml"]
    processes = [subprocess.Popen(command, cwd=project.root, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert sorted(process.wait() for process in processes) == [0, 0, 3]
    assert project.column("id") == [11, 12]


@pytest.mark.parametrize("sink", ["append without archive", "folder"])
@pytest.mark.parametrize("first_batch", [True, False])
def test_of_two_attempts_at_one_batch_only_one_commits_even_without_the_lock(project, monkeypatch, sink, first_batch):
    monkeypatch.setattr("levada.base.storage.lock", lambda *_: nullcontext())
    project.pipeline(*STEPS[:2], files=SINKS[sink][0], sink=SINKS[sink][1])
    if not first_batch:
        project.write("inbox/0.csv", "id,n\n0,3\n")
        project.run()
    drop(project, 2)
    with pytest.raises(levada.RunFailed, match="another run of this pipeline"):
        when(project, "staged", project.run)
    pipeline = levada.load(project.root / "pipeline.yaml")
    assert pipeline.query("select id from output order by 1")["id"].to_pylist() == [11, 21, 22]
    assert pipeline.query("from rejects").num_rows == 1


@pytest.mark.parametrize(("steps", "expected"), [([], [0, 1, 1, 2]), ([{"dedupe": "id"}], [0, 1, 2])])
def test_a_commit_by_another_writer_is_taken_into_account(project, steps, expected):
    project.pipeline(*steps).write("inbox/a.csv", "id\n0\n")
    project.run()
    project.write("inbox/b.csv", "id\n1\n2\n")
    when(project, "staged", lambda: write_deltalake(project.root / "out", pa.table({"id": [1]}), mode="append"))
    assert project.column("id") == expected


def test_a_failed_run_leaves_its_files_for_the_next(project):
    project.pipeline({"derive": {"n": "typo"}}, files={"archive": "archive"}).write("inbox/a.csv", "id\n1\n")
    project.failure()
    assert (project.files("inbox"), project.rows()) == (["a.csv"], [])
    project.write("inbox/a.csv", "id,typo\n1,2\n")
    project.write("inbox/b.csv", "id,typo\n2,3\n")
    assert counts(project.run()) == {"read": 2, "written": 2}


def test_an_unfinished_batch_keeps_its_date_and_parameters(project):
    steps = {"derive": {"day": "$run_date::text", "region": "$region"}}
    project.pipeline(steps, files={"path": "inbox/{{ run.date }}"}, params={"region": "eu"})
    for day in (1, 2):
        project.write(f"inbox/2026-03-0{day}/a.csv", f"id\n{day}\n")
    project.kill("staged", date="2026-03-01", params={"region": "us"})
    project.run(date="2026-03-02")
    assert [tuple(row.values()) for row in project.rows()] == [(1, "2026-03-01", "us"), (2, "2026-03-02", "eu")]


def test_a_parameter_that_made_a_run_fail_can_be_corrected(project):
    project.pipeline({"sql": "select {{ params.column }} from input"}, params={"column": "id"})
    project.write("inbox/a.csv", "id\n1\n")
    project.failure(params={"column": "idd"})
    assert project.run().written == 1


def test_an_archive_that_cannot_be_written_does_not_load_twice(project):
    project.pipeline(files={"archive": "archive"}).write("inbox/a.csv", "id\n1\n")
    blocker = project.write("archive", "a file")
    assert "is committed but not finished" in project.failure()
    blocker.unlink()
    project.run()
    assert (project.column("id"), project.files("archive")) == ([1], ["a.csv"])


@pytest.mark.parametrize("deleted", ["out", "out/_delta_log"])
def test_a_deleted_table_loads_again(project, deleted):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    shutil.rmtree(project.root / deleted)
    project.run()
    assert project.column("id") == [1]


def test_lost_state_is_refused_where_it_could_double_rows(project):
    for sink, state in (
        ({"delta": "out"}, "out/_levada"),
        ({"files": "all.csv"}, ".levada"),
        ({"files": "dir"}, ".levada"),
    ):
        project.pipeline(sink=sink).write("inbox/a.csv", "id\n1\n")
        project.run()
        shutil.rmtree(project.root / state)
        assert state in project.failure()


def test_a_restored_table_gets_back_what_it_lost(project):
    project.pipeline()
    for number in range(3):
        project.write(f"inbox/{number}.csv", f"id\n{number}\n")
        project.run()
    DeltaTable(project.root / "out").restore(0)
    (project.root / "inbox/1.csv").unlink()
    assert counts(project.run()) == {"read": 1, "written": 1}
    assert (counts(project.run()), project.column("id")) == ({}, [0, 2])
    DeltaTable(project.root / "out").restore(2)
    project.write("inbox/1.csv", "id\n1\n")
    project.run()
    assert project.column("id") == [0, 1, 2]


def test_a_renamed_pipeline_is_refused_until_it_says_what_it_is(project):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    assert "name: pipeline" in project.pipeline(name="new").failure()
    assert project.pipeline(file="new.yaml", name="pipeline").run("new.yaml").read == 0
    assert project.pipeline(name="new", independent=True).run().written == 1


def test_a_moved_project_or_inbox_loads_nothing_twice(project, tmp_path_factory):
    project.pipeline().write("inbox/2026/a.csv", "id\n1\n")
    project.run()
    moved = Project(shutil.copytree(project.root, tmp_path_factory.mktemp("moved") / "here", copy_function=shutil.copy))
    assert moved.run().read == 0
    os.rename(moved.root / "inbox", moved.root / "drops")  # noqa: PTH104
    assert moved.pipeline(files={"path": "drops/2026"}).run().read == 0


def test_memory_outlasts_many_batches(project):
    project.pipeline()
    for number in range(25):
        project.write(f"inbox/{number}.csv", f"id\n{number}\n")
        assert project.run().written == 1
    assert project.column("id") == list(range(25))


def test_state_from_a_later_release_is_refused(project):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    (path,) = project.root.glob("out/_levada/*/batches/*.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    assert "later Levada" in project.failure()


@pytest.mark.parametrize(("limits", "status"), [({}, "rejects"), ({"allow": "25%"}, "ok"), ({"max": 0.25}, "rejects")])
def test_shares_of_rejects(project, limits, status):
    project.pipeline({"expect": {"small": "id < 4"}}, rejects=limits).write("inbox/a.csv", "id\n1\n2\n3\n4\n")
    assert project.run().status == status


def test_too_many_rejects_commit_nothing(project):
    project.pipeline({"expect": {"small": "id < 2"}}, rejects={"max": "10%", "path": "bad"})
    project.write("inbox/a.csv", "id\n1\n2\n")
    assert "1 of 2 rows" in project.failure()
    assert project.rows() == project.rows("bad") == list(project.root.glob("out/*.parquet")) == []


def test_stages_run_in_order_and_stop_at_a_failure(project):
    def stage(name, source, sink, *steps):
        return {"name": name, "source": {"files": source}, "steps": steps, "sink": sink}

    def write(expression):
        first = stage(
            "clean", "inbox", {"files": {"path": "clean", "partition_by": "part"}}, {"derive": {"part": expression}}
        )
        project.write(
            "pipeline.yaml",
            json.dumps({"params": {"n": 2}, "stages": [first, stage("load", "clean", {"delta": "out"})]}),
        )

    project.write("inbox/a.csv", "id\n1\n2\n")
    write("typo")
    project.failure()
    write("id % $n")
    assert [(stage.pipeline, stage.written) for stage in project.run().stages] == [
        ("pipeline.clean", 2),
        ("pipeline.load", 2),
    ]
    assert project.rows() == [{"id": 1, "part": 1}, {"id": 2, "part": 0}]
