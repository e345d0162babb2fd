"""When the next request may start: under the stated rate, and slower while the service pushes back."""

from collections import deque
from math import inf

from levada.calls.policy import Rate

_CATCH_UP = 0.004  # timers fire late; without this a high rate could not be reached
_MARGIN = 1.01  # requests do not all take equally long to arrive
_WINDOW, _FIRST_GAP, _SLOWEST = 1.0, 0.05, 1.0  # seconds
_OVERLOAD, _RECOVERY = 0.2, 0.05  # shares
_TELLING, _FUTILE, _AT_EASE = 8, 4, 3  # tries in a window; cuts that have not helped; windows without trouble


class Pace:
    def __init__(self, limit: Rate | None) -> None:
        self._period = limit.period * _MARGIN if limit else 0
        self._least_gap = self._gap = self._period / limit.count if limit else 0
        self._starts = deque[float](maxlen=limit.count if limit else 0)
        self._next = 0.0
        self._changed, self._since, self._accepted, self._refused = 0.0, 0.0, 0, 0
        self._tolerated, self._calm, self._easy_gap = _OVERLOAD, 0, inf
        self._cuts: list[float] = []
        """The refused share before each slowing since the service was last at ease."""

    def take(self, now: float) -> float:
        """0 if a request may start, which is then counted. Otherwise how long to wait."""
        due = self._next
        if self._starts and len(self._starts) == self._starts.maxlen:
            due = max(due, self._starts[0] + self._period)
        if now < due:
            return due - now
        self._next = (due if now - due < _CATCH_UP else now) + self._gap
        self._starts.append(now)
        return 0

    def hold(self, until: float) -> None:
        self._next = max(self._next, until)

    def note(self, now: float, started: float, refused: bool) -> None:
        """Takes the outcome of a try. About once a second, the share that was refused adjusts the pace."""
        if started < self._changed:  # it left at the earlier pace
            return
        self._since = self._since or started
        self._refused += refused
        self._accepted += not refused
        is_telling = self._accepted and (not self._refused or self._accepted + self._refused >= _TELLING)
        if now - self._since < _WINDOW or not is_telling:
            return
        share = self._refused / (self._refused + self._accepted)
        if share > self._tolerated:
            self._slow_down((now - self._since) / self._accepted, share)
            self._changed, self._calm = now, 0
        elif share < self._tolerated / 4:
            self._gap = max(self._gap / (1 + _RECOVERY * 2 ** min(self._calm, 6)), self._least_gap)
            self._calm += 1
            self._easy_gap = min(self._easy_gap, self._gap) if self._cuts else inf
            if self._calm >= _AT_EASE:
                self._cuts, self._easy_gap = [], inf
        self._since, self._accepted, self._refused = now, 0, 0

    def _slow_down(self, bearable_gap: float, share: float) -> None:
        self._cuts.append(share)
        if len(self._cuts) <= _FUTILE and self._gap < self._easy_gap * 2.5:
            gap = max(bearable_gap * 1.1, self._gap * 1.5)
            gap = min(gap, max(self._gap * 3, _FIRST_GAP))  # a short outage looks like a very low limit
            self._gap = max(min(gap, _SLOWEST), self._least_gap)
            return
        # Slowing down has not helped, so this many are refused for reasons other than the pace.
        self._gap, self._tolerated = self._least_gap, min(max(self._cuts) * 1.25, 0.95)
        self._cuts, self._easy_gap = [], inf
