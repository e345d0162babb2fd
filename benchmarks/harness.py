"""Times whole processes side by side. A peer runs from an environment of its own, made on first use."""

import os
import shutil
import statistics
import subprocess
import sys
import time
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
    with (cwd / "last.log").open("w") as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=os.environ | QUIET, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in exits:
        raise SystemExit(f"{command} failed:\n{(cwd / 'last.log').read_text()[-3000:]}")
    return Timing(seconds, usage.ru_maxrss / 1000)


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
