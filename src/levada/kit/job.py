"""One run of one pipeline, as its components see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from levada.base import secrets
from levada.kit.events import Listener, Notice
from levada.kit.resources import Resources

UNFINISHED = "answers"
"""The folder in `Job.home` for answers that are needed only until a run ends well."""


@dataclass(frozen=True)
class Job:
    name: str
    date: date
    defaults: Mapping[str, Any]
    """The file's parameters."""
    overrides: Mapping[str, Any]
    """The parameters that this run sets."""
    state: Path
    """Where state is kept for a sink that has no place of its own for it."""
    memory: int
    emit: Listener
    own_paths: frozenset[Path] = frozenset()
    """The pipeline's files and what it writes, which a source must not take for input."""
    resources: Resources = field(default_factory=Resources)
    upstream: Mapping[Path, bool] = field(default_factory=dict)
    """The outputs of the run's earlier stages, each with whether it may lack rows that were rejected or not read."""
    is_fed_by_date: bool = False
    """Whether an earlier stage loads in full from a place that depends on the run's date."""
    home: Path | None = None
    """The folder of this pipeline's own state, which is in the table if the sink is one. `apply` has none."""

    @property
    def sql_memory(self) -> int:
        """DuckDB's share. The rest is for waiting chunks and for the files being written."""
        return self.memory * 3 // 10

    @property
    def params(self) -> dict[str, Any]:
        return {**self.defaults, **self.overrides}

    @property
    def variables(self) -> dict[str, Any]:
        """What templates see."""
        return {"params": self.params, "run": {"date": self.date.isoformat()}}

    @property
    def sql_params(self) -> dict[str, Any]:
        return {"run_date": self.date, **self.params}

    def notice(self, message: str) -> None:
        self.emit(Notice(secrets.hide(message)))
