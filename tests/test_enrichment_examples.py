import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from project import counts

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def provider():
    command = [sys.executable, EXAMPLES / "provider/provider.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        yield process.stdout.readline().strip()
        process.terminate()


@pytest.fixture
def run(project, provider, monkeypatch):
    def copy_and_run(name):
        monkeypatch.setenv("PROVIDER_URL", provider)
        shutil.copytree(EXAMPLES / name, project.root, ignore=shutil.ignore_patterns("lake*"), dirs_exist_ok=True)
        summary = project.run()
        assert summary.status == "ok"
        return counts(summary)

    return copy_and_run


def test_geocoding(project, run):
    assert run("geocoding") == {"read": 6, "written": 5, "rejected": 1}
    assert project.column("city", "lake/shops") == ["Funchal", "Leeds", "Leeds", "Umeå", None]
    assert project.column("lat", "lake/shops")[0] == 32.6455


def test_stock_prices(project, run):
    assert run("stock-prices") == {"read": 4, "written": 4, "filtered": 1, "duplicates": 1}
    assert sorted(tuple(row.values())[1:] for row in project.rows("lake/monthly")) == [
        ("LKR", "2026-01", 72.5, 80, 76.25, 31_000),
        ("LKR", "2026-02", 65.5, 72.25, 68.875, 28_000),
        ("NWT", "2026-01", 100, 115, 107.5, 31_000),
        ("NWT", "2026-02", 115.5, 129, 122.25, 28_000),
    ]


def test_fill_missing(project, run):
    run("fill-missing")
    rows = [(row["employees"], row["estimated"]) for row in project.rows("lake/firms")]
    assert rows == [(25, False), (105, False), (45, False), (75, True), (None, False)]


def test_llm_question(project, run):
    run("llm-question")
    assert project.column("trend", "lake/trends") == ["down", "up"]
