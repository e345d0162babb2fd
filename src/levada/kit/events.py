"""What a run reports as it goes. The engine emits these and never prints."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from levada.kit.summary import Summary


class Started(NamedTuple):
    pipeline: str


class Progress(NamedTuple):
    activity: str
    done: int
    total: int | None


class Notice(NamedTuple):
    """Something a person should know that does not change the outcome."""

    message: str


class Reached(NamedTuple):
    """A step of the batch protocol is complete."""

    step: Literal["planned", "staged", "committed", "published", "acknowledged"]
    batch: int


class Finished(NamedTuple):
    summary: Summary


Event = Started | Progress | Notice | Reached | Finished
Listener = Callable[[Event], None]
