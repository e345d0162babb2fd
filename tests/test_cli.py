import json
import os
import pty
import subprocess
import sys

import pytest


def test_the_starter_runs_unchanged(project):
    assert project.command("init").code == 0
    code, out, err = project.command("run", "--json")
    assert (code, json.loads(out)["written"]) == (0, 4)
    assert "6 read: 4 written, 1 filtered, 1 duplicates" in err
    assert "nothing new" in project.command("run").err
    assert [json.loads(line)["read"] for line in project.command("runs", "--json").out.splitlines()] == [6, 0]
    assert (
        project.command("query", "pipeline.yaml", "--csv", "select order_id from duplicates").out == "order_id\n1002\n"
    )
    assert project.command("init").code == 2


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run"], 3, "rejected 1 x expect: expected small"),
        (["run", "--set", "limit=9"], 0, "2 written"),
        (["run", "--input", "gone"], 1, "nothing at `gone`"),
        (["run", "--set", "limit"], 2, "NAME=VALUE"),
        (["run", "--date", "14/03/2026"], 2, "not a date"),
        (["run", "--memory", "2"], 2, "such as 512MB"),
        (["run", "gone.yaml"], 2, "cannot read gone.yaml"),
        (["validate", "."], 0, "pipeline.yaml: ok"),
        (["validate", "inbox"], 2, "no pipeline file"),
        (["query", "from output"], 1, "no output"),
        (["query", "delete from rejects"], 2, "one SELECT"),
        (["query", "select nope from rejects"], 1, "nope"),
        (["runs"], 0, "has not run yet"),
    ],
)
def test_exit_codes(project, arguments, code, message):
    project.pipeline({"expect": {"small": "id < $limit"}}, params={"limit": 2}).write("inbox/a.csv", "id\n1\n2\n")
    printed = project.command(*arguments)
    assert (printed.code, printed.out) == (code, "")
    assert message in printed.err
    assert "Traceback" not in printed.err


def test_a_failed_run_ends_with_its_json_line_and_debug_shows_the_traceback(project):
    project.pipeline({"drop": "nope"}).write("inbox/a.csv", "id\n1\n")
    code, out, err = project.command("run", "--json", "--debug")
    assert (code, json.loads(out)["status"], "Traceback" in err) == (1, "failed", True)
    assert "there is no column `nope`" in project.command("runs").out


def test_input_and_output_replace_the_paths(project):
    project.write("steps.yaml", "steps:\n  - derive: {n: id + 1}\n")
    project.write("in.csv", "id\n1\n")
    assert project.command("run", "steps.yaml").code == 2
    for output in ("table", "out.csv"):
        assert project.command("run", "steps.yaml", "--input", "in.csv", "--output", output).code == 0
    assert (project.rows("table"), (project.root / "out.csv").read_text()) == ([{"id": 1, "n": 2}], "id,n\n1,2\n")


def test_cells_do_not_steer_the_terminal(project):
    project.pipeline().write("inbox/a.csv", "id,v\n1,\x1b[2Jx\n")
    project.run()
    assert project.command("query", "from output").out.splitlines() == ["id  v", "--  --------", " 1  \\x1b[2Jx"]


def test_a_terminal_gets_a_bar_and_colour(project):
    project.pipeline().write("inbox/a.csv", "id\n1\n")
    script = "import levada.observe.console as c, levada.cli; c._BAR_AFTER = 0; levada.cli.main()"
    screen, terminal = pty.openpty()
    settings = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script, "run"], cwd=project.root, stderr=terminal, env=settings, check=True)
    shown = os.read(screen, 1 << 16).decode()
    assert "━" in shown
    assert "\x1b[1;32mok" in shown


def test_help_loads_no_engine():
    script = "import sys, levada.cli; levada.cli.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"duckdb", "pyarrow", "pydantic"} & set(loaded)
