"""A run as a person follows it on standard error: a bar at a terminal, plain lines otherwise, then the summary."""

import os
import re
import sys
import time
from typing import TYPE_CHECKING, Any

from levada.kit.events import Event, Finished, Notice, Progress, Started
from levada.kit.summary import Summary

if TYPE_CHECKING:
    import rich.progress

_COLOURS = {"ok": 32, "rejects": 33, "failed": 31}
_BAR_AFTER, _LINE_EVERY = 0.3, 10.0  # seconds; a quick run shows only its summary


def printable(text: str) -> str:
    """Text from data must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text)


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _usage(usage: dict[str, Any]) -> str:
    parts = [counted(usage["requests"], "request"), counted(usage["retries"], "retry", "retries")]
    parts.append(f"{usage['cache_hit_rate']:.0%} cache hits")
    latency = ", ".join(f"{name} {ms:,.{int(ms < 10)}f} ms" for name, ms in usage["latency_ms"].items())
    return "; ".join(filter(None, [", ".join(parts), latency]))


class Console:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._colour = self._is_terminal and "NO_COLOR" not in os.environ
        self._name, self._next = "", 0.0
        self._bar: rich.progress.Progress | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Started(name):
                self._name, self._next = name, time.monotonic() + (_BAR_AFTER if self._is_terminal else _LINE_EVERY / 5)
            case Progress() if time.monotonic() >= self._next:
                self._show(event)
            case Notice(message):
                self._say(printable(f"{self._name}: {message}"))
            case Finished(summary):
                self._say(*self._summary(summary))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def _say(self, *lines: str) -> None:
        self.close()
        print("\n".join(lines), file=sys.stderr, flush=True)

    def _show(self, progress: Progress) -> None:
        activity, done, total = progress
        amount = f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB" if total else f"{done:,} rows"
        if not self._is_terminal:
            self._next = time.monotonic() + _LINE_EVERY
            self._say(f"{self._name}: {activity}, {amount}")
            return
        if self._bar is None:
            from rich.console import Console as Screen
            from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
            from rich.progress import Progress as Bar

            columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
            self._bar = Bar(*columns, console=Screen(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task("")
            self._bar.start()
        task = self._bar.tasks[0]
        task.description, task.completed, task.total = f"{self._name}: {activity}, {amount}", done, total

    def _summary(self, summary: Summary) -> list[str]:
        status = f"\x1b[1;{_COLOURS[summary.status]}m{summary.status}\x1b[0m" if self._colour else summary.status
        title = f"{printable(summary.pipeline)}: {status} in {summary.seconds:.1f} s"
        if summary.stages:
            return [f"{title}, after {len(summary.stages)} stages"]
        lines = [summary.counts] if summary.batches else [] if summary.error else ["nothing new"]
        changing = {name: flow for name, flow in summary.steps.items() if flow["in"] != flow["out"]}
        lines += [f"{name}: {flow['in']:,} in, {flow['out']:,} out" for name, flow in changing.items()]
        lines += [f"{name}: {_usage(usage)}" for name, usage in summary.resources.items()]
        lines += [f"rejected {reason}" for reason in summary.main_reasons()]
        lines += [f"error: {summary.error}"] if summary.error else []
        return [title, *(f"  {printable(line)}" for line in lines)]
