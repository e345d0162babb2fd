import json
from datetime import UTC, datetime, timedelta

import pytest

DATED = {"path": "inbox/{{ run.date }}"}


def drop(project, *days):
    for day in days:
        project.write(f"inbox/2026-03-{day:02}/a.csv", f"n\n{day}\n")


def backfill(project, first, last, *more):
    printed = project.command(
        "backfill", "--from", f"2026-03-{first:02}", "--to", f"2026-03-{last:02}", "--json", *more
    )
    return printed.code, json.loads(printed.out), printed.err


@pytest.mark.parametrize("delta", [{}, {"mode": "replace_partitions", "partition_by": "day"}])
def test_each_date_runs_and_a_repeat_changes_nothing(project, delta):
    project.pipeline({"derive": {"day": "$run_date", "tag": "$tag"}}, files=DATED, delta=delta, params={"tag": "a"})
    drop(project, 1, 2, 3, 4)
    code, summary, said = backfill(project, 1, 3, "--set", "tag=b")
    assert (code, summary["status"], summary["read"], summary["written"]) == (0, "ok", 3, 3)
    assert said.count("read:") == 1 and "2026-03-02 (2 of 3)" in said
    assert backfill(project, 1, 3, "--set", "tag=b")[0] == 0
    assert [(row["n"], row["day"].day, row["tag"]) for row in project.rows()] == [(n, n, "b") for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("schedule", "days"),
    [("0 0 * * 1,3", [2, 4, 9]), ("*/5 * 3-4 * *", [3, 4]), ("@weekly", [1, 8]), ("59 23 9 * ?", [9])],
)
def test_only_the_dates_of_the_schedule(project, schedule, days):
    drop(project.pipeline(files=DATED, schedule=schedule), *range(1, 11))
    assert list(backfill(project, 1, 9)[1]["dates"]) == [f"2026-03-{day:02}" for day in days]
    assert project.column("n") == days


def test_a_failure_stops_it_and_the_same_command_goes_on(project):
    drop(project.pipeline(files=DATED), 1, 3)
    code, summary, said = backfill(project, 1, 3)
    assert (code, list(summary["dates"].values())) == (1, ["ok", "failed", "not run"])
    assert "the run of 2026-03-02 failed" in summary["error"] and "--from 2026-03-02" in said
    drop(project, 2)
    assert backfill(project, 1, 3)[0] == 0
    assert project.column("n") == [1, 2, 3]


def test_rejects_do_not_stop_it(project):
    drop(project.pipeline({"expect": {"odd": "n % 2 = 1"}}, files=DATED), 1, 2, 3)
    code, summary, _ = backfill(project, 1, 3)
    assert (code, summary["rejected"], list(summary["dates"].values())) == (3, 1, ["ok", "rejects", "ok"])


def test_it_runs_from_the_start_date_to_today_unless_told(project):
    first = datetime.now(UTC).date() - timedelta(2)
    dates = json.loads(project.pipeline(schedule="@daily", start_date=str(first)).command("backfill", "--json").out)[
        "dates"
    ]
    assert list(dates)[:3] == [str(first + timedelta(n)) for n in range(3)]


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({}, "", "give the first date"),
        ({}, "--from March", "is not a date"),
        ({}, "--date 2026-03-01", "not --date"),
        ({}, "--from 2026-03-02 --to 2026-03-01", "is after the last"),
        ({}, "--from 1026-03-02", "100 years"),
        ({"schedule": "@monthly"}, "--from 2026-03-02 --to 2026-03-09", "has no date"),
        ({"schedule": "0 99 * * *"}, "--from 2026-03-02", "cron expression"),
        ({}, "--from 2026-03-01 --to 2026-03-02", "would take the rows of all dates"),
    ],
)
def test_a_wrong_command_touches_nothing(project, keys, arguments, message):
    drop(project.pipeline({"filter": "n = day($run_date)"}, **keys), 1)
    code, _, said = project.command("backfill", *arguments.split())
    assert code == 2 and message in said and not (project.root / "out").exists()
