import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from api import Says, ask
from project import ndjson

SECRET = {"bearer": "t0ken-0123456789"}


def drop(project, name, *values):
    project.write(f"inbox/{name}.ndjson", ndjson(*({"q": value} for value in values)))


def contents(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


def test_a_failed_run_keeps_its_answers_until_one_commits(project, api):
    project.pipeline(ask(), resources=api.resources(concurrency=1))
    drop(project, "a", "a", "b", "c")
    api.answer = lambda asked: Says(403) if asked.q == "c" and asked.number == 1 else 1
    project.failure()
    usage = project.run().resources["api"]
    assert (usage["requests"], usage["cache_hits"], list(usage["latency_ms"])) == (1, 2, ["p50", "p95", "p99"])
    assert not list(project.root.rglob("*.sqlite*"))
    drop(project, "b", "a")
    printed = project.command("run")
    assert "api: 1 request, 0 retries, 0% cache hits; p50" in printed.err


def test_a_killed_process_keeps_its_answers(project, api):
    project.pipeline(ask(), resources=api.resources(concurrency=1))
    drop(project, "a", *range(50), 999)
    with subprocess.Popen([sys.executable, "-m", "levada", "run"], cwd=project.root) as process:
        api.answer = lambda asked: asked.q == "999" and asked.number == 1 and (time.sleep(1), process.kill())
    assert project.run().written == 51
    assert len(api.asked) == 52


@pytest.mark.parametrize("cache", [None, "1d"])
def test_a_fresh_container_finds_the_answers_with_the_table(project, api, cache):
    project.pipeline(ask(), resources=api.resources(cache=cache))
    drop(project, "a", "a", "b")
    project.kill("staged")
    shutil.rmtree(project.root / ".levada", ignore_errors=True)
    assert project.run().written == len(api.asked) == 2
    assert not list((project.root / "out").rglob("*.sqlite*"))


def test_the_cache_outlives_the_table(project, api):
    drop(project, "a", "a")
    project.pipeline(ask(), resources=api.resources(cache="1d")).run()
    shutil.rmtree(project.root / "out")
    assert project.run().written == len(api.asked) == 1


def staged(project, api, **options):
    stages = [
        {"name": name, "source": {"files": "inbox"}, "steps": [ask(path=name)], "sink": {"delta": whole}}
        for name in ("one", "two")
        for whole in [{"path": name, "mode": "overwrite"}]
    ]
    project.write("pipeline.yaml", json.dumps({"resources": api.resources(**options), "stages": stages}))
    drop(project, "a", "a")


def test_a_stage_keeps_its_answers_until_the_later_ones_succeed(project, api):
    staged(project, api)
    api.answer = lambda asked: Says(403) if asked.path == "/two" and asked.number == 1 else 1
    project.failure()
    project.run()
    assert [asked.path for asked in api.asked] == ["/one", "/two", "/two"]
    assert not list(project.root.rglob("*.sqlite*"))


def test_stages_share_the_rate(project, api):
    staged(project, api, rate_limit="1/s")
    began = time.monotonic()
    project.run()
    assert api.asked[1].time - began >= 1


@pytest.mark.parametrize(("says", "rows"), [(429, 1), (503, 2), (500, 3)])
def test_rows_that_look_like_an_outage_are_rejected_when_they_fail_again(project, api, says, rows):
    api.answer = lambda asked: Says(says)
    project.pipeline(ask(), resources=api.resources())
    drop(project, "a", *range(rows))
    assert "seems to be down" in project.failure()
    assert project.command("run", "--dry-run").code == 0
    assert project.run().rejected == rows


def test_a_lasting_outage_fails_every_run(project, api):
    api.answer = lambda asked: Says(503)
    project.pipeline(ask(), resources=api.resources())
    drop(project, "a", *range(200))
    assert all("seems to be down" in project.failure() for _ in range(3))


def test_bad_rows_do_not_block_a_full_load_whose_other_rows_are_cached(project, api):
    api.answer = lambda asked: Says(500) if int(asked.q) < 12 else time.sleep(0.1)
    project.pipeline(ask(), delta={"mode": "overwrite"}, resources=api.resources(cache="1d", retry={"max_tries": 2}))
    drop(project, "a", *range(14))
    assert [project.run().rejected for _ in range(3)] == [12] * 3


def test_nothing_is_sent_once_a_later_step_has_failed(project, api):
    project.pipeline(ask(), {"python": {"column": "q", "code": "transform = undefined"}}, resources=api.resources())
    drop(project, "a", *range(5000))
    api.answer = lambda asked: time.sleep(0.05) if int(asked.q) >= 2048 else 1
    project.failure()
    sent = len(api.asked)
    time.sleep(0.2)
    assert len(api.asked) == sent < 5000


def test_the_cache_expires_and_holds_no_failure(project, api):
    api.answer = lambda asked: Says(400) if asked.q == "bad" else 1
    for name, cache, requests in [("a", "1d", 2), ("b", "1d", 1), ("c", "1ms", 2)]:
        drop(project, name, "good", "bad", "bad")
        assert (
            project.pipeline(ask(), resources=api.resources(cache=cache)).run().resources["api"]["requests"] == requests
        )


def test_a_stored_answer_is_judged_by_the_present_status(project, api):
    drop(project, "a", "a")
    project.pipeline(ask(status="'empty'"), resources=api.resources(cache="1d")).run()
    drop(project, "b", "a", "a")
    project.pipeline(ask(), resources=api.resources(cache="1d")).run()
    assert project.table()["response"].null_count == 1 and len(api.asked) == 1


def test_rows_of_a_batch_are_cached_one_by_one(project, api):
    api.answer = lambda asked: asked.json
    step = ask(method="POST", query={}, body="{{ rows | map(attribute='q') | list }}")
    project.pipeline(step, resources=api.resources(cache="1d", batch_size=10))
    for name, values in [("a", [1, 2]), ("b", [2, 3, 1])]:
        drop(project, name, *values)
        project.run()
    assert [asked.json for asked in api.asked] == [[1, 2], [3]]


@pytest.mark.parametrize(("account", "requests"), [(None, 2), ("ours", 1)])
def test_other_credentials_ask_again_unless_the_account_is_the_same(project, api, account, requests):
    for name in "ab":
        drop(project, name, "same", *["same"] * (name == "b"))
        project.pipeline(ask(), resources=api.resources(cache="1d", auth={"bearer": name * 9}, account=account)).run()
    assert len(api.asked) == requests


@pytest.mark.parametrize(("auth", "requests"), [(SECRET, 3), (None, 4)])
def test_personal_data_is_in_no_file(project, api, auth, requests):
    api.answer = lambda asked: Says(400 if "bad" in asked.q else 200, {"echo": asked.q})
    hide = {"anonymize": {"columns": {"q": "sha256", "response": "delete"}}}
    project.pipeline(ask(), hide, resources=api.resources(cache="1d", auth=auth))
    for name in "ab":
        drop(project, name, "ann@example.com", f"bad{name}@example.com")
        project.run()
    assert len(api.asked) == requests
    (project.root / "pipeline.yaml").unlink()
    written = [content for path, content in contents(project).items() if content and "inbox" not in path.parts]
    assert not any(b"@example.com" in content or b"t0ken" in content for content in written)


def test_a_sealed_answer_that_was_changed_is_asked_for_again(project, api):
    hide = {"anonymize": {"columns": {"q": "sha256"}}}
    project.pipeline(ask(), hide, resources=api.resources(cache="1d", auth=SECRET))
    drop(project, "a", "ann")
    project.run()
    with closing(sqlite3.connect(next(project.root.rglob("*.sqlite")), isolation_level=None)) as database:
        ((sealed,),) = database.execute("select answer from answers")
        database.execute("update answers set answer = ?", [sealed[:-3] + bytes([sealed[-3] ^ 1]) + sealed[-2:]])
    drop(project, "b", "ann", "ann")
    project.run()
    assert project.column("response") == ['{"echo": "ann"}'] * 3 and len(api.asked) == 2


def test_a_later_format_and_a_damaged_file_are_refused(project, api):
    drop(project, "a", "a")
    project.pipeline(ask(), resources=api.resources(cache="1d")).run()
    drop(project, "b", "b")
    (path,) = project.root.rglob("*.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.execute("pragma user_version = 99")
    assert "a later Levada" in project.failure()
    path.write_bytes(b"?" * 5000)
    assert "delete it" in project.failure()


def test_a_dry_run_counts_and_changes_nothing(project, api):
    second = ask(query={"q": "{{ row.response.echo }}"}, path="second", into="second")
    project.pipeline(ask(), second, files={"archive": "done"}, resources=api.resources(cache="1d"))
    for name, values, first, waiting in [("a", "aab", 2, 3), ("b", "abcd", 2, 2), ("c", "dd", 0, 0)]:
        drop(project, name, *values)
        before, sent = contents(project), len(api.asked)
        printed = project.command("run", "--dry-run", "--json")
        assert (contents(project), len(api.asked)) == (before, sent)
        forecast = json.loads(printed.out)
        assert (forecast["read"], forecast["requests"], forecast["exact"]) == (len(values), first, not waiting)
        assert (f"about {waiting} rows that first need" in printed.err) == bool(waiting)
        assert project.run().resources["api"]["requests"] == first * 2
