"""Which files are taken, how much of them, and where they go."""

import gzip
import os
import threading

import pytest
from project import counts

from levada.connectors.files import reading


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("inbox", [1, 2, 3]),
        ("inbox/*.csv", [1, 2]),
        ("inbox/**/c.*", [3]),
        ("inbox/**.csv", [1, 2, 3]),
        ("inbox/de*", [3]),
        ("inbox/a [1].csv", [1]),
        (".", [1, 2, 3]),
    ],
)
def test_paths(project, path, expected):
    for number, name in enumerate(["a [1].csv", "B.CSV", "deep/er/c.csv"], 1):
        project.write(f"inbox/{name}", f"id\n{number}\n")
    for name in (".hidden.csv", "~$a.xlsx", "upload.csv.part", "_SUCCESS", "_temporary/x.csv"):
        project.write(f"inbox/{name}", "id\n9\n")
    project.pipeline(files={"path": path})
    for _ in range(2):
        assert project.run().rejected == 0
    assert project.column("id") == expected


def test_an_empty_folder_is_fine_and_a_missing_one_is_not(project):
    assert project.pipeline().run().status == "ok"
    assert "did you mean `inbox`" in project.pipeline(files={"path": "inbx/*.csv"}).failure()
    assert "inbox/a.csv" in project.pipeline(files={"path": "inbox/a.csv"}).failure()


def test_a_delta_table_is_not_read_as_files(project):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    assert "is a Delta table" in project.pipeline(files={"path": "out"}, delta={"path": "copy"}).failure()


def test_untouched_files_are_not_opened_again(project, monkeypatch):
    path = project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    path.touch()
    project.run()
    monkeypatch.setattr(reading, "Input", None)
    assert project.run().batches == []


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (["id\n1\n", "id\n1\n2\n", "id\n1\n2\n3"], [1, 2, 3]),
        (["id\n1", "id\n1\n2"], [1, 2]),
        (["id\r\n1\r", "id\r\n1\r\n2\r\n"], [1, 2]),
        (["id\n1\n", "id\n2\n", "id\n1\n"], [1, 2]),
        (["id\n1\n2\n\n\n", "id\r\n1\r\n2", "id\n1\n2\n3\n"], [1, 2, 3]),
        (["id\n1\n", "id\n12\n"], [1, 12]),
        (["k,id\na,1\nb,2\n\nTotal,3\n", "k,id\na,1\nb,2\nc,4\n\nTotal,7\n"], [1, 2, 4]),
        (['id,v\n1,a\n2,"one\n', 'id,v\n1,a\n2,"one\ntwo"\n3,c\n'], [1, 2, 3]),
        (["", "id\n", "id\n1\n"], [1]),
        (["id,v\n1,a\n2", "id,v\n1,a\n2,b\n"], [1, 2]),
    ],
)
def test_only_new_content_counts(project, contents, expected):
    project.pipeline()
    for content in contents:
        project.write("inbox/a.csv", content)
        project.run()
    assert project.column("id") == expected


def test_a_rewrite_that_keeps_size_and_time_is_seen(project):
    path = project.pipeline().write("inbox/a.csv", "id\n1\n")
    stat = path.stat()
    project.run()
    path.write_text("id\n2\n")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert project.run().written == 1


def test_a_grown_file_repeats_no_rejects_and_keeps_its_date_order(project):
    old = "id,day\n1,31/03/2026\n2,a,b\n"
    project.pipeline().write("inbox/a.csv", old)
    project.run()
    project.write("inbox/a.csv", old + "3,01/04/2026\n")
    assert counts(project.run()) == {"read": 1, "written": 1}
    assert project.column("day")[-1].month == 4


def test_a_line_that_was_loaded_half_written_is_reported(project):
    project.pipeline().write("inbox/a.csv", "id,v\n1,ab")
    project.run()
    project.write("inbox/a.csv", "id,v\n1,abc\n2,d\n")
    assert counts(project.run()) == {"read": 2, "written": 1, "rejected": 1}
    assert "abc" in project.column("row", "out_rejects")[0]


def test_a_file_that_changes_while_it_is_read_is_left_for_later(project, monkeypatch):
    project.pipeline(files={"archive": "archive"}).write("inbox/a.csv", "id\n1\n2")
    take = reading.Intake.take

    def take_and_grow(intake, arrivals):
        take(intake, arrivals)
        with next(project.root.glob("inbox/_pending/*/a.csv")).open("a") as file:
            file.write("0\n")

    with monkeypatch.context() as patch:
        patch.setattr(reading.Intake, "take", take_and_grow)
        assert project.run().read == 0
    project.run()
    assert project.column("id") == [1, 20]


def test_a_renamed_file_is_not_new_but_a_copy_is(project):
    path = project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    path.rename(path.with_name("a.1.csv"))
    assert project.run().read == 0
    project.write("inbox/b.csv", "id\n1\n")
    assert project.run().written == 1


def test_a_log_that_is_rotated_and_compressed_is_not_new(project):
    path = project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    path.write_text("id\n1\n2\n")
    path = path.rename(path.with_name("a.1.csv"))
    project.run()
    project.write("inbox/a.1.csv.gz", gzip.compress(path.read_bytes()))
    project.run()
    assert project.column("id") == [1, 2]


def test_files_of_one_name_in_two_folders_are_two_files(project):
    for folder in "xy":
        project.write(f"{folder}/a.csv", "id\n1\n")
    assert [project.pipeline(files={"path": folder}).run().written for folder in "xyxy"] == [1, 1, 0, 0]


def test_an_incremental_load_goes_on_from_a_full_one(project):
    project.pipeline(delta={"mode": "overwrite"}).write("inbox/a.csv", "id\n1\n")
    project.run()
    project.pipeline().write("inbox/b.csv", "id\n2\n")
    project.run()
    assert project.column("id") == [1, 2]


def test_links_are_followed_once(project):
    project.pipeline(files={"archive": "archive"}).write("elsewhere.csv", "id\n1\n")
    project.write("inbox/b.csv", "id\n2\n")
    (project.root / "inbox/a.csv").symlink_to("../elsewhere.csv")
    (project.root / "inbox/latest.csv").symlink_to("b.csv")
    project.run()
    assert (project.column("id"), (project.root / "archive/a.csv").read_text()) == ([1, 2], "id\n1\n")


def test_a_pipeline_does_not_read_its_own_output(project):
    assert "its own output" in project.pipeline(sink={"files": "inbox"}).failure()


def test_a_file_with_none_of_the_known_columns_is_refused(project):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    project.run()
    project.write("inbox/b.csv", "<!DOCTYPE html>\n<title>Sign in</title>\n")
    assert (project.run().rejected, project.rows()) == (1, [{"id": 1}])


def test_a_refused_file_takes_only_its_own_columns_with_it(project):
    project.pipeline().write("inbox/a.csv", "id,empty\n1,\n")
    project.write("inbox/b.csv", "id,day\n2,01/02/2026\n")
    project.run()
    assert project.rows() == [{"id": 1, "empty": None}]


def test_a_new_file_in_the_place_of_a_deleted_one_is_new(project):
    path = project.pipeline().write("inbox/mon.csv", "id\n1\n")
    project.run()
    path.rename(path.with_name("tue.csv")).write_text("id\n1\n2\n")  # as if it had got the same inode
    assert project.run().written == 2


def test_the_archive_keeps_folders_and_overwrites_nothing(project):
    project.pipeline(files={"archive": "inbox/done"})
    for id in (1, 2, 2):
        project.write("inbox/eu/daily.csv", f"id\n{id}\n")
        project.run()
    assert (project.column("id"), project.files("inbox")) == ([1, 2], ["done/eu/daily.2.csv", "done/eu/daily.csv"])


def test_a_single_archived_file_may_be_absent_later(project):
    project.pipeline(files={"path": "inbox/a.csv", "archive": "archive"}).write("inbox/a.csv", "id\n1\n")
    assert [project.run().written for _ in range(2)] == [1, 0]


def test_waiting_for_the_days_data(project):
    project.pipeline(files={"path": "inbox/{{ run.date }}", "wait": "200ms", "archive": "archive"})
    assert "no file came to `inbox/2026-03-01`" in project.failure(date="2026-03-01")
    project.pipeline(files={"path": "inbox/{{ run.date }}", "wait": "1m", "archive": "archive"})
    project.write("late/a.csv", "id\n1\n")
    threading.Timer(0.3, (project.root / "late").rename, [project.root / "inbox/2026-03-01"]).start()
    assert [project.run(date="2026-03-01").written for _ in range(2)] == [1, 0]


def test_young_files_can_be_left_alone(project):
    path = project.pipeline(files={"min_age": "1h"}).write("inbox/a.csv", "id\n1\n")
    assert project.run().read == 0
    os.utime(path, (0, 0))
    assert project.run().read == 1


def test_a_full_load_of_nothing_readable_erases_nothing(project):
    project.pipeline(delta={"mode": "overwrite"}).write("inbox/a.csv", "id\n1\n")
    project.run()
    project.write("inbox/a.csv", b"id\n\xff\n")
    assert "encoding" in project.failure()
    project.write("inbox/a.csv", "")
    assert "empty" in project.failure()
    assert project.column("id") == [1]


def test_later_files_join_the_columns_that_are_known(project):
    project.pipeline({"derive": {"has_note": "note is not null"}}).write("inbox/a.csv", "order_id,code,note\n1,A1,x\n")
    project.run()
    project.write("inbox/b.csv", "CODE,Order Id\n1.50,2\n")
    project.run()
    assert project.rows()[1] == {"order_id": 2, "code": "1.50", "note": None, "has_note": False}


@pytest.mark.parametrize(("kept", "misfit"), [("1", "007"), ("2026-03-04", "soon"), ("true", "maybe")])
def test_a_column_can_be_declared_text_later(project, kept, misfit):
    project.pipeline().write("inbox/a.csv", f"id,v\n1,{kept}\n")
    project.run()
    project.write("inbox/b.csv", f"id,v\n2,{misfit}\n")
    assert project.run().rejected == 1
    project.pipeline(files={"columns": {"v": "text"}}).write("inbox/c.csv", f"id,v\n3,{misfit}\n")
    project.run()
    assert project.column("v") == [kept, misfit]
