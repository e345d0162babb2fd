"""However a log is shuffled, repeated, batched and interrupted, the table is its plain fold."""

from contextlib import suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from change_log import SAME, drop, event, fold, history
from hypothesis import given
from hypothesis import strategies as st
from project import PROTOCOL_STEPS, Killed, Project

from levada.tables.scd import memory


def random_log(random, keys):
    log, live = [], set()
    for at in range(1, random.randint(2, 60)):
        id, op = random.choice(keys), random.choices("udt", [14, 5, 1])[0]
        time = at + random.choice([0, 0, 0, -5])
        if op == "u":
            doc = random.choice(["x", "y", None, *[SAME] * 3 * (id in live)])
            log.append(event("u" if id in live else "c", at, id, time, v=random.choice(["a", "b", "", None]), doc=doc))
            live.add(id)
        else:
            log.append(event(op, at, id if op == "d" else None, time))
            live = live - {id} if op == "d" else set()
    return log


@pytest.mark.parametrize("mode", ["scd1", "scd2"])
@given(random=st.randoms(use_true_random=True))
def test_any_delivery_gives_the_ordered_fold(mode, random):
    log = random_log(random, random.choice([range(3), range(12), "abcdefg"]))
    track = ["v"] if mode == "scd2" and random.random() < 0.3 else []
    arrivals = log + random.choices(log, k=random.randint(0, 20))
    if random.random() < 0.8:
        random.shuffle(arrivals)
    cuts = sorted(random.choices(range(len(arrivals)), k=random.randint(0, 6)))
    # Tiny ranges, so that they are cut, joined and left alone as in a large table.
    with TemporaryDirectory() as folder, patch.object(memory, "MOST_EVENTS", random.choice([2, 5, 1000])):
        project = Project(folder).pipeline(delta={"mode": mode, "key": "id", "track": track})
        for start, end in zip([0, *cuts], [*cuts, len(arrivals)], strict=True):
            if start < end:
                drop(project, [{"v": None, "doc": None} | change for change in arrivals[start:end]])
                with suppress(Killed):
                    project.run(killed_when=random.choice([None, None, *PROTOCOL_STEPS]))
            if start < end and random.random() < 0.2:
                assert project.command("maintain", "--retain", "0s").code == 0
        project.run()
        expected = fold(log, ["v", "doc"], track)
        if mode == "scd2":
            assert history(project, "v", "doc") == expected
        else:
            live = [{"id": id, "v": v, "doc": doc} for id, _, to, v, doc in expected if to is None]
            assert project.rows(by="id") == live
