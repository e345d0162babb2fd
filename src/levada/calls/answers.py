"""Answers on disk, so that none is paid for twice. A request is stored only as a digest.

With `cache`, all pipelines with the same state folder share them until they expire. A pipeline's own are with the rest
of its state, and are deleted when a run ends well.
"""

import hashlib
import shutil
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, product
from pathlib import Path

from levada.base import storage
from levada.base.errors import Failure
from levada.calls.policy import Service
from levada.kit.batch import Scope
from levada.kit.job import UNFINISHED, Job

FORMAT = 1
_UNFINISHED_FOR = 7 * 86400  # a run that is taken up later than this asks again
_AT_ONCE, _LINGER = 500, 0.1
_SETUP = f"""
    pragma journal_mode = wal; pragma synchronous = normal;
    create table if not exists answers (key blob primary key, answer blob, stored real, expires real);
    create index if not exists by_expiry on answers (expires);
    pragma user_version = {FORMAT};
"""


def digest(request: str) -> bytes:
    return hashlib.blake2b(request.encode(errors="surrogatepass"), digest_size=16).digest()


def discard_answers(job: Job, services: Iterable[str], homes: Iterable[Path]) -> None:
    """All that the pipelines may have stored. Nothing tells whose request an answer was for."""
    for home in homes:
        shutil.rmtree(home / UNFINISHED, ignore_errors=True)
    for name, suffix in product(services, ("-wal", "-shm", "")):
        storage.named(job.state / "answers" / "cache", f"{name}.sqlite{suffix}").unlink(missing_ok=True)


class Answers:
    """Bytes by the `digest` of all that decides them. Its methods may be called from several threads."""

    @classmethod
    def of(cls, scope: Scope, service: Service) -> "Answers":
        """The cache. It is not with the table, since it must outlive a table that is deleted to be loaded again."""
        if scope.private and not service.credential():
            why = "it sees personal data, and has no secret to seal that with"
            scope.job.notice(f"`{scope.name}` caches nothing: {why}")
        return cls._in(scope.job.state / "answers" / "cache", service.cache or 0, scope, service)

    @classmethod
    def for_paid(cls, scope: Scope, service: Service) -> list["Answers"]:
        """All the places for an answer that a run must not ask for again, even in a fresh container."""
        job, stores = scope.job, [cls.of(scope, service)] if service.cache else []
        if not stores or (job.home and not job.home.is_relative_to(job.state)):
            lifetime = min(service.cache or _UNFINISHED_FOR, _UNFINISHED_FOR)
            stores.append(cls._in(job.home and job.home / UNFINISHED, lifetime, scope, service))
        return stores

    @classmethod
    def _in(cls, folder: Path | None, lifetime: float, scope: Scope, service: Service) -> "Answers":
        resources, secret = scope.job.resources, service.credential() if scope.private else ""
        path = storage.named(folder, f"{service.name}.sqlite") if folder and (secret or not scope.private) else None
        return resources.shared(
            (cls, service.name, path, scope.private),
            lambda: closing(cls(path, lifetime if path else _UNFINISHED_FOR, secret if path else "", resources.dry)),
        )

    def __init__(self, path: Path | None, lifetime: float, secret: str = "", dry: bool = False) -> None:
        """Without a path they are in a file with no name, which vanishes with the process."""
        self._path, self._lifetime, self._seal = path, lifetime, None
        if secret:
            from levada.calls.seal import Seal

            self._seal = Seal(secret)
        self._oldest, self._lock = time.time() - lifetime, threading.RLock()
        self._unwritten = deque[tuple[bytes, bytes]]()
        self._timer: threading.Timer | None = None
        with self._turn():
            if path and dry and path.exists():
                # Without a log left by a killed run, `immutable` keeps SQLite from making its helper files.
                how = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
                self._database = self._connect(f"{path.absolute().as_uri()}?{how}")
                return
            if path and not dry:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._database = self._connect(path.absolute().as_uri() if path and not dry else "")
            self._database.executescript(_SETUP)
            self._database.execute("delete from answers where expires < ?", [time.time()])

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those that are stored and fresh."""
        self.flush()
        asked = {self._seal.name(key): key for key in keys} if self._seal else {}
        wanted, found = list(asked or keys), dict[bytes, bytes]()
        for start in range(0, len(wanted), _AT_ONCE):
            some = wanted[start : start + _AT_ONCE]
            statement = f"select key, answer from answers where stored > ? and key in ({','.join('?' * len(some))})"
            with self._turn():
                found.update(self._database.execute(statement, [self._oldest, *some]))
        return dict(self._seal.open({asked[name]: found[name] for name in found})) if self._seal else found

    def put(self, answers: Sequence[tuple[bytes, bytes]]) -> None:
        """They outlive a kill once this returns."""
        if seal := self._seal:
            answers = [(seal.name(key), seal.close(key, answer)) for key, answer in answers]
        now = time.time()
        for start in range(0, len(answers), _AT_ONCE):
            some = answers[start : start + _AT_ONCE]
            statement = f"replace into answers select *, ?, ? from (values {','.join(['(?,?)'] * len(some))})"
            with self._turn():
                self._database.execute(statement, [now, now + self._lifetime, *chain.from_iterable(some)])

    def add(self, key: bytes, answer: bytes) -> None:
        """Returns at once. The answer is written within a tenth of a second, with the others of that time."""
        self._unwritten.append((key, answer))
        if self._timer is None:
            self._timer = threading.Timer(_LINGER, self._flush_later)
            self._timer.start()

    def flush(self) -> None:
        with self._lock:
            some = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            try:
                self.put(some)
            except Failure:
                self._unwritten += some
                raise

    def close(self) -> None:
        if timer := self._timer:
            timer.cancel()
        with self._turn(), closing(self._database):
            self.flush()

    def _flush_later(self) -> None:
        self._timer = None
        with suppress(Failure):  # the next `get` or `close` meets it again, and can report it
            self.flush()

    def _connect(self, uri: str) -> sqlite3.Connection:
        # A cached statement would hold on to the last answers that it wrote.
        database = sqlite3.connect(
            uri, timeout=60, isolation_level=None, check_same_thread=False, uri=True, cached_statements=0
        )
        if database.execute("pragma user_version").fetchone()[0] > FORMAT:
            raise Failure(f"{self._path} was written by a later Levada; upgrade, or delete it and ask again")
        return database

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            place = self._path or "a temporary file"
            raise Failure(f"cannot keep answers in {place}: {error}. If it is damaged, delete it") from error
