"""What one run holds of its resources: whatever its steps share, and the count of what they asked."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from levada.kit.batch import Scope

T = TypeVar("T")
_STEP = 1.02  # latencies are counted in buckets 2% apart, so a long run needs no more memory than a short one


@dataclass
class Usage:
    requests: int = 0
    """Round trips, retries among them. In a dry run, those that would be made."""
    retries: int = 0
    hits: int = 0
    """Rows whose answer was stored, or was asked for by an earlier row."""
    misses: int = 0
    answer_bytes: float = 0
    """The size of a row's answer, lately. 0 until there is one."""
    latencies: Counter[int] = field(default_factory=Counter)

    def took(self, seconds: float) -> None:
        self.latencies[round(math.log(seconds + 1e-6, _STEP))] += 1

    def report(self) -> dict[str, Any]:
        latency, seen, total = dict[str, float](), 0, self.latencies.total()
        for bucket, count in sorted(self.latencies.items()):
            seen += count
            for percent in (50, 95, 99):
                if seen * 100 >= total * percent:
                    latency.setdefault(f"p{percent}", round(_STEP**bucket * 1000, 1))
        return {
            "requests": self.requests,
            "retries": self.retries,
            "cache_hits": self.hits,
            "cache_hit_rate": round(self.hits / max(self.hits + self.misses, 1), 4),
            "latency_ms": latency,
        }


class Resources:
    """The engine enters this for the length of a run. Leaving it closes all that was opened, the latest first."""

    def __init__(self, dry: bool = False) -> None:
        self.dry = dry
        """Whether requests are only counted."""
        self.usage = defaultdict[str, Usage](Usage)
        self.withheld = Counter[str]()
        """In a dry run: how many rows went no further, by the step whose answer they lack."""
        self._open: dict[object, Any] = {}
        self._first, self._rest, self._lock = ExitStack(), ExitStack(), threading.RLock()

    def shared(self, key: object, opener: Callable[[], AbstractContextManager[T]], first_to_close: bool = False) -> T:
        """Such as a pool of connections: opened by the first step that asks, and the same for those that follow."""
        with self._lock:
            if key not in self._open:
                self._open[key] = (self._first if first_to_close else self._rest).enter_context(opener())
            return self._open[key]  # type: ignore[no-any-return]

    def withhold(self, scope: "Scope", rows: int) -> None:
        with self._lock:
            self.withheld[scope.name] += rows

    def report(self) -> dict[str, dict[str, Any]]:
        return {name: usage.report() for name, usage in self.usage.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.clear()
        self._rest.push(self._first)
        self._rest.__exit__(*error)
