"""A real Debezium captures a random workload from a real PostgreSQL, and the table must end equal to the database's."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from random import Random
from uuid import UUID

import pyarrow.parquet as pq
import pytest
from project import needs
from psycopg.rows import dict_row
from services import Postgres

from levada.kit.changes import PLACEHOLDER

HELPERS = Path(__file__).parent / "debezium"
INSTALLED = Path(os.environ.get("LEVADA_DEBEZIUM", Path.home() / ".cache/levada/debezium"))
SEED = int(os.environ.get("LEVADA_DEBEZIUM_SEED", 1))
LAST = "the last row"
TABLE = """create table items (
    id bigint primary key, name text, doc text, photo bytea, price numeric(12, 2), ratio numeric, weight float8,
    sold boolean, born date, seen timestamp, stamped timestamptz, token uuid, sizes integer[]
)"""


class Workload:
    def __init__(self, connection):
        self._connection, self._ids, self._live = connection, count(1), []
        self._random = random = Random(SEED)

        def moment():
            return datetime(1970, 1, 1) + timedelta(microseconds=random.randint(-(10**15), 3 * 10**15))

        # Random content of this size does not compress, so PostgreSQL stores it out of line.
        self._makers = {
            "name": lambda: random.choice(["", "007", "null", "São Tomé ☀", 'a "b"\n\\c', "2026-03-14"]),
            "doc": lambda: random.randbytes(random.choice([3, 4000])).hex(),
            "photo": lambda: random.randbytes(random.choice([0, 5, 6000])),
            "price": lambda: Decimal(random.randint(-(10**11), 10**11)).scaleb(-2),
            "ratio": lambda: Decimal(random.randint(-(10**6), 10**6)).scaleb(-random.randrange(7)),
            "weight": lambda: random.choice([0.0, 3.0, random.uniform(-1e9, 1e9)]),
            "sold": lambda: random.random() < 0.5,
            "born": lambda: date(1970, 1, 1) + timedelta(random.randint(-30_000, 30_000)),
            "seen": moment,
            "stamped": lambda: moment().replace(tzinfo=UTC),
            "token": lambda: UUID(int=random.getrandbits(128)),
            "sizes": lambda: random.sample(range(50), random.randrange(3)),
        }

    def _values(self, names):
        return [None if self._random.random() < 0.15 else self._makers[name]() for name in names]

    def insert(self):
        self._live.append(id := next(self._ids))
        names, marks = ", ".join(self._makers), ", %s" * len(self._makers)
        self._connection.execute(
            f"insert into items (id, {names}) values (%s{marks})", [id, *self._values(self._makers)]
        )

    def update(self):
        names = self._random.sample(sorted(self._makers), 2)
        statement = f"update items set {names[0]} = %s, {names[1]} = %s where id = %s"
        self._connection.execute(statement, [*self._values(names), self._random.choice(self._live)])

    def delete(self):
        self._connection.execute("delete from items where id = %s", [self._take()])

    def change_key(self):
        old = self._take()
        self._live.append(new := next(self._ids))
        self._connection.execute("update items set id = %s where id = %s", [new, old])

    def update_many(self):
        self._connection.execute("update items set sold = not sold where id %% 7 = %s", [self._random.randrange(7)])

    def truncate(self):
        self._connection.execute("truncate items")
        self._live.clear()

    def add_column(self):
        self._connection.execute("alter table items add column level integer")
        self._makers["level"] = lambda: self._random.randrange(5)

    def _take(self):
        return self._live.pop(self._random.randrange(len(self._live)))

    def run(self, transactions):
        actions = [self.insert, self.update, self.delete, self.change_key, self.update_many]
        for _ in range(transactions):
            with self._connection.transaction():
                for action in self._random.choices(actions, [8, 12, 3, 2, 1], k=self._random.randint(1, 4)):
                    (action if self._live else self.insert)()


@contextmanager
def debezium(postgres, folder):
    """Gives a function that waits for some text in the capture, and returns all messages so far."""
    settings = {
        "name": "items",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": folder / "offsets",
        "database.hostname": "127.0.0.1",
        "database.port": postgres.port,
        "database.user": postgres.user,
        "database.password": postgres.password,
        "database.dbname": postgres.database,
        "plugin.name": "pgoutput",
        "topic.prefix": "shop",
        "skipped.operations": "none",  # truncates are skipped by default
        "provide.transaction.metadata": "true",
        "poll.interval.ms": 20,
    }
    properties, log = folder / "debezium.properties", folder / "capture.ndjson"
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    log.touch()
    command = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{INSTALLED}/lib/*",
        HELPERS / "Capture.java",
        properties,
        log,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:

        def until(text):
            deadline = time.monotonic() + 120
            while text.encode() not in (content := log.read_bytes().rpartition(b"\n")[0]):
                assert process.poll() is None and time.monotonic() < deadline, "Debezium has stopped"
                time.sleep(0.1)
            return content.decode().split("\n")

        yield until


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Debezium's messages, and the rows that the database is left with."""
    needs((INSTALLED / "installed").exists(), "run .ci/debezium")
    with Postgres() as postgres, postgres.connect() as connection:
        connection.execute(TABLE)
        workload = Workload(connection)
        workload.run(20)
        with debezium(postgres, tmp_path_factory.mktemp("debezium")) as until:
            until('"snapshot":"last"')
            for action in (workload.truncate, workload.add_column):
                workload.run(70)
                action()
            workload.run(70)
            connection.execute("insert into items (id, name) values (0, %s)", [LAST])
            messages = until(LAST)
        rows = connection.cursor(row_factory=dict_row).execute("select * from items order by id").fetchall()
    for row in rows:  # a table holds a UUID as text, and every timestamp in UTC
        row.update(token=row["token"] and str(row["token"]), seen=row["seen"] and row["seen"].replace(tzinfo=UTC))
    return messages, rows


def load(project, messages, batches, file="pipeline.yaml"):
    size = len(messages) // batches + 1
    for start in range(0, len(messages), size):
        project.write(f"inbox/{start:05}.ndjson", "\n".join(messages[start : start + size]) + "\n")
        assert (summary := project.run(file)).status == "ok", summary.reasons


def assert_equal(rows, expected):
    rows = sorted(rows, key=lambda row: row["id"])
    assert [row["id"] for row in rows] == [row["id"] for row in expected]
    cells = (
        (row["id"], name, row[name], right[name])
        for row, right in zip(rows, expected, strict=True)
        for name in row | right
    )
    wrong = [f"{id} {name}: {ours!r:.60} is not {right!r:.60}" for id, name, ours, right in cells if ours != right]
    assert not wrong, "\n".join(wrong)


def test_the_capture_has_every_kind_of_event(captured):
    payloads = [message and message["payload"] for message in map(json.loads, captured[0])]
    assert {payload and payload.get("op", "transaction") for payload in payloads} == {*"rcudt", "transaction", None}
    unchanged = {p["op"] for p in payloads if p and (p.get("after") or {}).get("doc") == PLACEHOLDER}
    assert unchanged == {"u", "c"}, "a changed key leaves large values out of its create"


@pytest.mark.parametrize("batches", [1, 5])
def test_the_table_ends_equal_to_the_database(project, captured, batches):
    load(project.pipeline({"cdc": "debezium"}, delta={"mode": "scd1", "key": "id"}), captured[0], batches)
    assert_equal(project.rows(), captured[1])


def test_in_any_order_and_with_repeats_and_another_reader_agrees(project, captured):
    random = Random(SEED)
    messages = captured[0] + random.sample(captured[0], 100)
    random.shuffle(messages)
    load(project.pipeline({"cdc": "debezium"}, delta={"mode": "scd1", "key": "id"}), messages, 4)
    assert_equal(project.rows(), captured[1])

    copy = project.root / "sail.parquet"
    subprocess.run(
        [INSTALLED / "sail/bin/python", HELPERS / "read_with_sail.py", project.root / "out", copy], check=True
    )
    assert_equal(pq.read_table(copy).to_pylist(), captured[1])


def test_through_the_stages_of_a_curation_file(project, captured):
    snapshot = {"type": "scd1", "config": {"identifiers": ["id"]}, "input": {"path": "raw"}, "output": {"path": "out"}}
    formatter = {"input": {"path": "inbox"}, "output": {"path": "raw"}}
    file = {"type": "postgres", "load_type": "incremental", "event_formatter": formatter, "snapshot": snapshot}
    project.write("items.json", json.dumps({"dag_name": "items", **file}))
    load(project, captured[0], 3, "items.json")
    assert_equal(project.rows(), captured[1])
