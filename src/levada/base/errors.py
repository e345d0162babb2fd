"""The errors a user sees. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Position(NamedTuple):
    """Where a value stands in a pipeline file. Lines count from 1 and columns from 0."""

    file: Path
    line: int
    column: int
    width: int
    source: str

    @property
    def rest(self) -> str:
        """What follows the value on its line."""
        return self.source[self.column + self.width :]


class Problem(NamedTuple):
    message: str
    at: Position | None = None

    def __str__(self) -> str:
        if self.at is None:
            return self.message
        file, line, column, width, source = self.at
        shown = source[max(0, column - 60) : column + 100].replace("\t", " ")
        marks = " " * min(column, 60) + "^" * min(max(width, 1), 100)
        hint = "\n    This line has a no-break space; type a plain one." if "\N{NO-BREAK SPACE}" in source else ""
        return f"{file}:{line}:{column + 1}: {self.message}\n    {shown}\n    {marks}{hint}"


class LevadaError(Exception):
    """An error whose message is meant for a person."""


class Invalid(LevadaError, ValueError):
    """The command or the pipeline is wrong, and nothing was touched."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(p) if isinstance(p, str) else p for p in problems]
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Failure(LevadaError):
    """A batch cannot be committed."""


class Conflict(Failure):
    """Another writer changed the sink between this attempt's snapshot and its commit."""


class Unreadable(LevadaError):
    """A whole file cannot be read. `reason` never quotes the file; `detail` may."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail
        super().__init__(f"{reason}: {detail}" if detail else reason)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    from difflib import get_close_matches

    by_fold = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(word.casefold(), by_fold, n=1):
        return f"did you mean `{by_fold[close[0]]}`?"
    listed = ", ".join(list(by_fold.values())[:30]) + (", ..." if len(by_fold) > 30 else "")
    return f"choose from {listed}" if listed else "there are none"
