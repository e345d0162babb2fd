"""What a run did, in numbers that add up."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

OUTCOMES = ("written", "filtered", "duplicates", "rejected")


@dataclass
class Summary:
    """`read`, with what the `steps` that reshape rows added or removed, is the sum of the four outcomes."""

    pipeline: str
    status: Literal["ok", "rejects", "failed"] = "ok"
    read: int = 0
    written: int = 0
    filtered: int = 0
    duplicates: int = 0
    rejected: int = 0
    steps: dict[str, dict[str, int]] = field(default_factory=dict)
    """Rows `in` and `out` of each step."""
    reasons: dict[str, int] = field(default_factory=dict)
    """How many rows were rejected for each reason."""
    resources: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The requests, retries, cache hits and latency of each resource. Each stage has its own."""
    batches: list[int] = field(default_factory=list)
    error: str | None = None
    started: str = ""
    seconds: float = 0
    stages: list["Summary"] = field(default_factory=list)

    def add(self, other: "Summary") -> None:
        for count in ("read", *OUTCOMES):
            setattr(self, count, self[count] + other[count])
        for step, flow in other.steps.items():
            self.steps[step] = {way: rows + self.steps.get(step, {}).get(way, 0) for way, rows in flow.items()}
        for reason, rows in other.reasons.items():
            self.reasons[reason] = self.reasons.get(reason, 0) + rows
        self.batches += other.batches
        self.status = max(self.status, other.status, key=("ok", "rejects", "failed").index)
        self.error = self.error or other.error

    @property
    def rejected_share(self) -> float:
        return self.rejected / max(self.read, self.rejected, 1)

    def judge(self, allowed: float) -> None:
        self.status = "rejects" if self.rejected_share > allowed else "ok"

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def counts(self) -> str:
        """Such as `10 read: 7 written, 1 filtered, 2 duplicates`."""
        outcomes = (f"{self[name]:,} {name}" for name in OUTCOMES if self[name] or name == "written")
        return f"{self.read:,} read: {', '.join(outcomes)}"

    def main_reasons(self) -> list[str]:
        ranked = sorted(self.reasons.items(), key=lambda item: -item[1])
        more = [f"and {len(ranked) - 5} more reasons"] if len(ranked) > 5 else []
        return [f"{rows:,} x {reason}" for reason, rows in ranked[:5]] + more
