import socket
import time
from email.utils import formatdate

import pytest
from api import Says, answers, ask, reasons
from hypothesis import given
from hypothesis import strategies as st

from levada.base.errors import Failure
from levada.calls.pace import Pace
from levada.calls.policy import Rate
from levada.connectors.rest.reply import wait_asked


@given(st.integers(1, 3000), st.lists(st.floats(0, 0.02), min_size=1, max_size=20))
def test_no_period_holds_more_than_the_rate_however_late_timers_fire(count, lateness):
    pace, now, starts = Pace(Rate(f"{count}/s")), 100.0, []
    while len(starts) < 3 * count:
        if wait := pace.take(now):
            now += wait + 1e-9 + lateness[len(starts) % len(lateness)]
        else:
            starts.append(now)
    assert all(later - earlier >= 1 for earlier, later in zip(starts, starts[count:], strict=False))
    assert sum(start < 100.1 for start in starts) <= count / 10 + 1


def test_steps_share_the_concurrency(api):
    api.delay = 0.001
    result = api.process(list(range(2200)), ask(), ask(path="again", into="second"), concurrency=6)
    assert answers(result, "second") == [{"echo": str(n)} for n in range(2200)]
    assert api.busiest <= 6


def test_the_rate_counts_retries(api):
    api.answer = lambda asked: Says(500) if asked.number == 1 else 1
    began = time.monotonic()
    usage = api.process(list(range(10)), rate_limit="50/s").summary.resources["api"]
    assert time.monotonic() - began >= 19 / 50
    assert (usage["requests"], usage["retries"]) == (20, 10)


def test_it_slows_down_for_an_api_that_pushes_back(api):
    bucket = {"left": 10, "at": time.monotonic()}

    def answer(asked):
        with api.lock:
            now = time.monotonic()
            bucket.update(left=min(10, bucket["left"] + (now - bucket["at"]) * 100), at=now)
            if bucket["left"] < 1:
                return Says(429)
            bucket["left"] -= 1
            return 1

    api.answer = answer
    assert answers(api.process(list(range(200)), concurrency=50, retry={})) == [1] * 200
    assert len(api.asked) < 500


def test_retry_after_pauses_all_requests(api):
    api.answer = lambda asked: Says(429, headers={"Retry-After": 0.3}) if len(api.asked) == 1 else 1
    api.process(["a", "b"], concurrency=1)
    assert all(asked.time - api.asked[0].time >= 0.3 for asked in api.asked[1:])
    assert 58 < wait_asked(formatdate(time.time() + 60, usegmt=True)) <= 60
    assert wait_asked("soon") == wait_asked("-1") == wait_asked("nan") == 0


def test_a_spent_quota_fails_the_run(api):
    api.answer = lambda asked: Says(429, headers={"Retry-After": 86400})
    with pytest.raises(Failure, match="asks for a pause of 86,400 s"):
        api.process(["a"])


@pytest.mark.parametrize("status", [500, 503])
def test_a_row_out_of_tries_is_a_reject(api, status):
    api.answer = lambda asked: Says(status) if asked.q == "bad" else 1
    result = api.process(["a", "b", "bad"], concurrency=1)
    assert reasons(result) == [f"HTTP {status}, and no tries are left"]
    assert len(api.asked) == 7


def test_timeout_and_max_time(api):
    api.answer = lambda asked: time.sleep(2) if asked.q == "slow" else 1
    result = api.process(["a", "slow"], timeout="500ms", retry={"max_time": "400ms"})
    assert "`timeout` of 0.5 s" in reasons(result)[0] and len(api.asked) == 2


@pytest.mark.parametrize(("rows", "good"), [(1, 0), (2000, 0), (2000, 100)])
def test_an_outage_fails_the_run_early(api, rows, good):
    api.answer = lambda asked: 1 if len(api.asked) <= good else Says(503)
    with pytest.raises(Failure, match="seems to be down"):
        api.process(list(range(rows)), retry={"max_tries": 2, "backoff": "20ms"})
    assert len(api.asked) < 500


def test_a_closed_port_is_an_outage(api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(Failure, match=r"down \(cannot connect"):
            api.process(["a"], base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")


def test_refusals_that_no_pace_would_stop_do_not_slow_the_run_for_ever():
    pace, now = Pace(None), 100.0
    for number in range(20_000):
        while wait := pace.take(now):
            now += wait + 1e-9
        pace.note(now + 0.001, now, refused=number % 3 == 0)
        now += 0.001
    assert now - 100 < 25
