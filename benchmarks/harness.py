"""Times whole processes side by side. A peer runs from an environment of its own, made on first use."""

import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("LEVADA_BENCH_WORK", HERE / ".work"))
PEERS = Path(os.environ.get("LEVADA_BENCH_PEERS", HERE / ".peers"))
LEVADA = str(Path(sys.executable).with_name("levada"))
QUIET = {
    "DO_NOT_TRACK": "1",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
}
# A process's peak memory starts from its parent's, so a small one does the starting.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss, file=open(sys.argv[1], "w"))
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.megabytes:7,.0f} MB"


def peer(name):
    """The Python of the environment that `peers/NAME.txt` describes."""
    home, wanted = PEERS / name, HERE / "peers" / f"{name}.txt"
    if not (home / "ready").exists() or (home / "ready").read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "--requirement", wanted], check=True)
        shutil.copy(wanted, home / "ready")
    return str(home / "bin/python")


def folder(name):
    (path := WORK / name).mkdir(parents=True, exist_ok=True)
    return path


def remove(*paths):
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)


def timed(command, cwd, exits=(0,)):
    """Wall time and peak resident memory of one process."""
    log, figures = cwd / "last.log", cwd / "last.timing"
    with log.open("w") as output:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures, *command]
        subprocess.run(
            list(map(str, launch)), cwd=cwd, env=os.environ | QUIET, stdout=output, stderr=output, check=True
        )
    code, seconds, kilobytes = map(float, figures.read_text().split())
    if code not in exits:
        raise SystemExit(f"{command} failed:\n{log.read_text()[-3000:]}")
    return Timing(seconds, kilobytes / 1000)


def compare(title, contenders, rounds=3):
    """Calls each contender in turn, round after round, and prints the medians. Each call returns a Timing."""
    timings = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            timings[name].append(contender())
    medians = {name: Timing(*map(statistics.median, zip(*runs, strict=True))) for name, runs in timings.items()}
    first = next(iter(medians.values()))
    print(f"\n{title} (median of {rounds})")
    for name, median in medians.items():
        print(f"  {name:<28}{median}  {median.seconds / first.seconds:5.1f}x", flush=True)
    return medians
