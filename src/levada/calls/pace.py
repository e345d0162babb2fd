"""When the next request may start: under the stated rate, and slower while the service pushes back."""

from collections import deque

from levada.calls.policy import Rate

_CATCH_UP = 0.004  # timers fire late; without this a high rate could not be reached
_MARGIN = 1.01  # requests do not all take equally long to arrive
_WINDOW, _OVERLOAD, _RECOVERY, _SLOWEST = 1.0, 0.2, 1.25, 1.0


class Pace:
    def __init__(self, limit: Rate | None) -> None:
        self._period = limit.period * _MARGIN if limit else 0
        self._least_gap = self._gap = self._period / limit.count if limit else 0
        self._starts = deque[float](maxlen=limit.count if limit else 0)
        self._next = 0.0
        self._since, self._accepted, self._refused = 0.0, 0, 0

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

    def accepted(self, now: float) -> None:
        self._accepted += 1
        if now - self._since > _WINDOW:
            if self._refused < self._accepted * _OVERLOAD:
                self._gap = max(self._gap / _RECOVERY, self._least_gap)
            self._since, self._accepted, self._refused = now, 0, 0

    def refused(self, now: float, started: float, again: bool) -> None:
        """A stray refusal is no reason to slow down. Many are, once pausing has not helped one of them."""
        if started < self._since:  # it left at the earlier pace
            return
        self._refused += 1
        if again and self._refused >= max(self._accepted * _OVERLOAD, 5):
            bearable = max(now - self._since, _WINDOW) / self._accepted if self._accepted else self._gap * 2 or 0.02
            self._gap = max(min(max(bearable, self._gap * _RECOVERY), _SLOWEST), self._least_gap)
            self._since, self._accepted, self._refused = now, 0, 0
